//! Decides what each commit publishes. No I/O.
//!
//! The gate judges the session's newest progress, but commits happen at other moments too: progress with nothing to
//! tell is not committed until the next save, and compaction commits ops of its own. Those commits must publish exactly
//! when the stored rows are one moment of the source.

use sakia_storage::{NewCheckpoint, Publication};

/// What the stored rows are, counting the commit in flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoredRows {
    /// Those of the newest checkpoint.
    Published,
    /// The source at the position, which no commit has said yet.
    Publishable,
    /// No moment of the source.
    Torn,
}

impl StoredRows {
    /// Takes in a session's progress and whether ops come with it. Returns whether clients wait for its commit.
    pub fn advance<E>(&mut self, checkpoint: &Result<NewCheckpoint, E>, has_ops: bool) -> bool {
        let was_torn = *self == Self::Torn;
        *self = match checkpoint {
            Ok(_) => Self::Publishable,
            Err(_) if was_torn || has_ops => Self::Torn,
            Err(_) => Self::Published,
        };
        checkpoint.as_ref().is_ok_and(|checkpoint| was_torn || !checkpoint.is_empty())
    }

    /// Says what the commit that starts now publishes.
    pub fn commit(&mut self, checkpoint: NewCheckpoint) -> Publication {
        match self {
            Self::Torn => Publication::None,
            Self::Published => Publication::Unchanged,
            Self::Publishable => {
                *self = Self::Published;
                Publication::New(checkpoint)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `o` is progress through an open gate, `h` through a held one, a capital comes with ops, and `.` is a commit.
    fn published(mut rows: StoredRows, steps: &str) -> String {
        let mut seen = String::new();
        for step in steps.chars() {
            if step == '.' {
                seen += match rows.commit(NewCheckpoint::default()) {
                    Publication::None => "none ",
                    Publication::Unchanged => "unchanged ",
                    Publication::New(_) => "new ",
                };
            } else {
                let gate = if step.eq_ignore_ascii_case(&'o') { Ok(NewCheckpoint::default()) } else { Err(()) };
                seen += if rows.advance(&gate, step.is_uppercase()) { "awaited " } else { "" };
            }
        }
        seen.trim_end().to_owned()
    }

    #[test]
    fn a_commit_publishes_only_rows_that_are_one_moment_of_the_source() {
        for (what, rows, steps, expected) in [
            ("a change, then a save", StoredRows::Published, "O..", "new unchanged"),
            ("an idle stream is published by the next save", StoredRows::Published, "oo.", "new"),
            ("a hold with no ops lets compaction publish", StoredRows::Published, "oh.", "unchanged"),
            ("half a transaction", StoredRows::Published, "H..h.", "none none none"),
            ("its end brings no op", StoredRows::Published, "H.o.", "none awaited new"),
            ("the last leader died in a scan", StoredRows::Torn, "h.o.", "none awaited new"),
        ] {
            assert_eq!(published(rows, steps), expected, "{what}");
        }
    }
}
