//! Decides when a bucket is compacted and when space is given back. Every threshold is here. No I/O.

use std::time::Duration;

use sakia_storage::compact::{ChoreRule, Garbage, Totals};

/// What an operator can set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compaction {
    /// The age of the floor.
    pub delay: Duration,
    /// How long superseded data may stay in a bucket that has too little garbage to be compacted for it.
    pub erase_within: Duration,
}

/// After this many dropped ops, a quiet moment is used to give space back.
const SHRINK_FROM_OPS: i64 = 1000;

#[derive(Clone, Copy)]
pub struct Policy {
    delay: Duration,
    erase_within: Duration,
}

/// What has happened since the last vacuum.
#[derive(Clone, Copy)]
pub struct Litter {
    pub dropped_ops: i64,
    pub has_retired_view: bool,
    pub age: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    /// No op was published during the last delay.
    Quiet,
    Busy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cleaning {
    /// Remove deleted rows from the tables' pages.
    Erase,
    /// Also give free space back to the file system.
    Shrink,
}

impl Policy {
    pub fn new(config: Compaction) -> Self {
        Self { delay: config.delay, erase_within: config.erase_within }
    }

    /// A checkpoint becomes the floor once it is old enough for downloads from it to have finished.
    pub fn may_be_floor(&self, checkpoint_age: Duration) -> bool {
        checkpoint_age >= self.delay
    }

    /// How often to look for work.
    pub fn tick(&self) -> Duration {
        self.delay.clamp(Duration::from_millis(20), Duration::from_secs(1))
    }

    /// Whether to append a bucket's old live rows again, so that the REMOVEs and MOVEs between them can be cleared.
    pub fn is_worth_repeating(&self, Totals { puts, removes, moves }: Totals) -> bool {
        // A REMOVE is sent to every new device. A MOVE is two stored bytes.
        removes > puts.min(puts / 2 + 100).max(4) || moves > puts * 32 + 4096
    }

    pub fn cleaning(&self, litter: Litter, traffic: Traffic) -> Option<Cleaning> {
        let is_much = litter.has_retired_view || litter.dropped_ops >= SHRINK_FROM_OPS;
        // With the half that a chore may wait, a quarter keeps erasure within its time.
        let is_overdue = (is_much || litter.dropped_ops > 0) && litter.age >= self.erase_within / 4;
        if is_much && traffic == Traffic::Quiet {
            Some(Cleaning::Shrink)
        } else {
            is_overdue.then_some(Cleaning::Erase)
        }
    }
}

impl ChoreRule for Policy {
    fn small_segment_bytes(&self) -> i32 {
        4096
    }

    /// A bucket is compacted at once if a fifth of its PUTs are superseded or it has many small segments. Any other
    /// superseded PUT waits half the time that erasure may take.
    fn wait(&self, Garbage { superseded, small_segments, live }: Garbage) -> Option<Duration> {
        if superseded * 4 > live || small_segments >= 64 {
            Some(Duration::ZERO)
        } else {
            (superseded > 0).then_some(self.erase_within / 2)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POLICY: Policy = Policy { delay: Duration::from_secs(15), erase_within: Duration::from_secs(3600) };

    #[test]
    fn a_bucket_is_compacted_at_once_when_much_is_garbage_and_in_time_when_any_is() {
        for (superseded, small_segments, seconds) in
            [(0, 63, None), (0, 64, Some(0)), (25, 0, Some(1800)), (26, 0, Some(0))]
        {
            let wait = POLICY.wait(Garbage { superseded, small_segments, live: 100 });
            assert_eq!(wait, seconds.map(Duration::from_secs), "{superseded} superseded, {small_segments} small");
        }
    }

    #[test]
    fn live_rows_are_repeated_only_when_the_history_between_them_outweighs_them() {
        for (puts, removes, moves, expected) in [
            (1, 4, 0, false),
            (1, 5, 0, true),
            (1000, 600, 0, false),
            (1000, 601, 0, true),
            (10, 0, 4416, false),
            (10, 0, 4417, true),
        ] {
            assert_eq!(
                POLICY.is_worth_repeating(Totals { puts, removes, moves }),
                expected,
                "{puts} {removes} {moves}"
            );
        }
    }

    #[test]
    fn space_is_given_back_in_a_quiet_moment_and_rows_are_erased_in_time() {
        for (dropped_ops, minutes, traffic, expected) in [
            (0, 60, Traffic::Quiet, None),
            (1, 14, Traffic::Quiet, None),
            (1, 15, Traffic::Busy, Some(Cleaning::Erase)),
            (1000, 0, Traffic::Busy, None),
            (1000, 0, Traffic::Quiet, Some(Cleaning::Shrink)),
        ] {
            let litter = Litter { dropped_ops, has_retired_view: false, age: Duration::from_secs(minutes * 60) };
            assert_eq!(POLICY.cleaning(litter, traffic), expected, "{dropped_ops} ops, {minutes} min, {traffic:?}");
        }
    }
}
