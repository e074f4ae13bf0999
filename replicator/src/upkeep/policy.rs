//! Decides when a bucket is compacted and when space is given back. Every threshold is here. No I/O.

use std::time::Duration;

use sakia_storage::compact::{CompactionRule, Garbage, Totals};

/// What an operator can set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compaction {
    /// The age of the horizon.
    pub delay: Duration,
    /// How long superseded data may stay in a bucket that has too little garbage to be compacted for it.
    pub erase_within: Duration,
}

/// After this many dropped ops, a quiet moment is used to give space back.
const SHRINK_FROM_OPS: i64 = 1000;
/// So many bytes are worth reclaiming, however few ops hold them.
const MANY_BYTES: i64 = 8 << 20;
/// After this many dropped bytes, later writes get to reuse their space without waiting for a quiet moment.
const REUSE_FROM_BYTES: i64 = 64 << 20;

#[derive(Clone, Copy)]
pub struct Policy {
    delay: Duration,
    erase_within: Duration,
}

/// What has happened since the last vacuum.
#[derive(Clone, Copy, Default)]
pub struct DeadRows {
    pub dropped_ops: i64,
    pub dropped_bytes: i64,
    /// Those that vacuums have freed since space was last given back.
    pub freed_bytes: i64,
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

    /// A checkpoint becomes the horizon once it is old enough for downloads from it to have finished.
    pub fn may_be_horizon(&self, checkpoint_age: Duration) -> bool {
        checkpoint_age >= self.delay
    }

    /// How long compaction waits for a slow download. A task and a vacuum may take the rest of the time for erasure.
    pub fn download_max(&self) -> Duration {
        self.erase_within / 4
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

    pub fn cleaning(&self, dead_rows: DeadRows, traffic: Traffic) -> Option<Cleaning> {
        let is_much = dead_rows.has_retired_view || dead_rows.dropped_ops >= SHRINK_FROM_OPS;
        // With the half that a task may wait, a quarter keeps erasure within its time.
        let is_overdue = (is_much || dead_rows.dropped_ops > 0) && dead_rows.age >= self.erase_within / 4;
        let has_many_bytes = dead_rows.dropped_bytes + dead_rows.freed_bytes >= MANY_BYTES;
        if (is_much || has_many_bytes) && traffic == Traffic::Quiet {
            Some(Cleaning::Shrink)
        } else {
            (is_overdue || dead_rows.dropped_bytes >= REUSE_FROM_BYTES).then_some(Cleaning::Erase)
        }
    }
}

impl CompactionRule for Policy {
    fn small_segment_bytes(&self) -> i32 {
        4096
    }

    fn many_bytes(&self) -> i64 {
        MANY_BYTES
    }

    /// A bucket is compacted at once if a fifth of its PUTs are superseded, if it has many small segments, or if some
    /// PUTs are superseded and a fifth of its bytes are new. Any other superseded PUT waits half the time that erasure
    /// may take.
    fn wait(&self, Garbage { superseded, small_segments, live, new_bytes, all_bytes }: Garbage) -> Option<Duration> {
        let has_grown = superseded > 0 && all_bytes.is_some_and(|all_bytes| new_bytes * 5 > all_bytes);
        if superseded * 4 > live || small_segments >= 64 || has_grown {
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
            let wait = POLICY.wait(Garbage { superseded, small_segments, live: 100, new_bytes: 0, all_bytes: None });
            assert_eq!(wait, seconds.map(Duration::from_secs), "{superseded} superseded, {small_segments} small");
        }
    }

    #[test]
    fn a_few_ops_count_by_their_bytes() {
        for (superseded, all_bytes, seconds) in [(1, 49, Some(0)), (1, 50, Some(1800)), (0, 10, None)] {
            let (new_bytes, all_bytes) = (10 << 20, Some(all_bytes << 20));
            let wait = POLICY.wait(Garbage { superseded, small_segments: 0, live: 100, new_bytes, all_bytes });
            assert_eq!(wait, seconds.map(Duration::from_secs), "{superseded} superseded, {all_bytes:?}");
        }
        for (dropped_bytes, freed_bytes, traffic, expected) in [
            (MANY_BYTES - 1, 0, Traffic::Quiet, None),
            (MANY_BYTES, 0, Traffic::Quiet, Some(Cleaning::Shrink)),
            (MANY_BYTES, 0, Traffic::Busy, None),
            (REUSE_FROM_BYTES, 0, Traffic::Busy, Some(Cleaning::Erase)),
            (0, REUSE_FROM_BYTES, Traffic::Busy, None),
            (0, REUSE_FROM_BYTES, Traffic::Quiet, Some(Cleaning::Shrink)),
        ] {
            let dead_rows = DeadRows { dropped_ops: 1, dropped_bytes, freed_bytes, ..DeadRows::default() };
            assert_eq!(POLICY.cleaning(dead_rows, traffic), expected, "{dropped_bytes} {freed_bytes} {traffic:?}");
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
            let dead_rows = DeadRows { dropped_ops, age: Duration::from_secs(minutes * 60), ..DeadRows::default() };
            assert_eq!(POLICY.cleaning(dead_rows, traffic), expected, "{dropped_ops} ops, {minutes} min, {traffic:?}");
        }
    }
}
