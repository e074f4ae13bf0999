//! Whether reads go past a replica, and why. No I/O.

use std::time::Instant;

use super::mark::{Mark, Replayed};

/// Reads go to the primary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bypass {
    pub cause: BypassCause,
    /// When they began to, for whatever cause.
    pub since: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BypassCause {
    Unexamined,
    Unreadable,
    Behind,
    Promoted,
    OtherHistory,
}

impl BypassCause {
    pub const ALL: [Self; 5] = [Self::Unexamined, Self::Unreadable, Self::Behind, Self::Promoted, Self::OtherHistory];

    /// `wanted` is where the primary was before the replica was given its time. `is_in_history` says whether the primary
    /// has been where the replica is.
    pub(super) fn of(wanted: Mark, replica: Replayed, is_in_history: bool) -> Option<Self> {
        if !is_in_history {
            Some(Self::OtherHistory)
        } else if !replica.is_in_recovery {
            // Even if it keeps up: a logical copy may have a checkpoint before it has the segments.
            Some(Self::Promoted)
        } else {
            (replica.mark < wanted).then_some(Self::Behind)
        }
    }

    /// As probes and metrics spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unexamined => "unexamined",
            Self::Unreadable => "unreadable",
            Self::Behind => "behind",
            Self::Promoted => "promoted",
            Self::OtherHistory => "other_history",
        }
    }

    /// Anyone may read this, so it names no host and no error.
    pub fn description(self) -> &'static str {
        match self {
            Self::Unexamined => "the replica has yet to be compared with the primary",
            Self::Unreadable => "the replica cannot be read",
            Self::Behind => "the replica is too far behind the primary",
            Self::Promoted => "the replica has been promoted, or never was a streaming replica",
            Self::OtherHistory => "the replica holds another storage, or has diverged from the primary",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::{CommitNumber, LeaseToken};

    #[test]
    fn only_a_streaming_replica_that_has_reached_the_primary_on_its_own_history_is_read() {
        use BypassCause::*;
        let mark = |lease, commit| Mark { lease: LeaseToken(lease), commit: CommitNumber(commit) };
        for (what, at, is_in_recovery, is_in_history, expected) in [
            ("level", mark(20, 5), true, true, None),
            ("a commit since", mark(20, 6), true, true, None),
            ("a takeover since", mark(30, 6), true, true, None),
            ("a commit short", mark(20, 4), true, true, Some(Behind)),
            ("a takeover short", mark(10, 3), true, true, Some(Behind)),
            ("promoted and left alone", mark(20, 4), false, true, Some(Promoted)),
            ("the primary itself", mark(20, 5), false, true, Some(Promoted)),
            ("promoted and led", mark(30, 9), false, false, Some(OtherHistory)),
            ("with commits that the primary has lost", mark(10, 9), true, false, Some(OtherHistory)),
        ] {
            let replica = Replayed { mark: at, is_in_recovery };
            assert_eq!(BypassCause::of(mark(20, 5), replica, is_in_history), expected, "{what}");
        }
    }
}
