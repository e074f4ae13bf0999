//! Whether a device that connects is given a write checkpoint unasked. No I/O.
//!
//! After an upload a device shows no change until it is told a number as high as the one that it was given, and it does
//! not ask again before its next local write. Where that number may be one that its record will never reach, a new one
//! from the clock releases it.

use sakia_storage::{DeviceHistory, OpId, Record};

/// What a device's buckets tell of its past.
#[derive(Debug, Default)]
pub struct Past {
    /// Its distinct positions in buckets of the present views.
    positions: Vec<OpId>,
    /// It holds buckets of another server, or of views that are gone.
    has_foreign_buckets: bool,
}

impl Past {
    pub fn of<'a>(buckets: impl Iterator<Item = (&'a str, OpId)>, is_ours: impl Fn(&str) -> bool) -> Self {
        let mut past = Self::default();
        for (name, position) in buckets {
            if is_ours(name) {
                past.positions.push(position);
            } else {
                past.has_foreign_buckets = true;
            }
        }
        past.positions.sort_unstable();
        past.positions.dedup();
        past
    }

    pub fn positions(&self) -> &[OpId] {
        &self.positions
    }
}

pub fn needs_release(history: &DeviceHistory, past: &Past) -> bool {
    match history.record {
        // It tells us its number at each connect.
        Record::Chosen => false,
        Record::Allocated => history.is_ahead || history.has_later_user,
        Record::None => {
            let has_changed_hands = history.has_later_user && !past.positions.is_empty();
            history.is_ahead || history.may_be_forgotten || past.has_foreign_buckets || has_changed_hands
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_is_released_only_if_it_may_wait_for_a_number_that_is_not_stored() {
        let plain = DeviceHistory::default();
        let shared = DeviceHistory { has_later_user: true, ..plain };
        let forgotten = DeviceHistory { may_be_forgotten: true, ..plain };
        let ahead = DeviceHistory { is_ahead: true, ..plain };
        // The columns are the records None, Allocated and Chosen.
        for (history, bucket, expected) in [
            (plain, None, [false, false, false]),
            (plain, Some("ours"), [false, false, false]),
            (plain, Some("foreign"), [true, false, false]),
            (shared, None, [false, true, false]),
            (shared, Some("ours"), [true, true, false]),
            (forgotten, None, [true, false, false]),
            (ahead, Some("ours"), [true, true, false]),
        ] {
            let past = Past::of(bucket.map(|name| (name, OpId(5))).into_iter(), |name| name == "ours");
            let records = [Record::None, Record::Allocated, Record::Chosen];
            let released = records.map(|record| needs_release(&DeviceHistory { record, ..history }, &past));
            assert_eq!(released, expected, "{history:?} {past:?}");
        }
    }
}
