use std::time::{Duration, Instant};

/// MongoDB's wall clock, read once. It turns that clock's times into instants, whatever this machine's clock says.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    read_at: Instant,
    epoch_ms: i64,
}

impl Clock {
    pub fn new(read_at: Instant, epoch_ms: i64) -> Self {
        Self { read_at, epoch_ms }
    }

    /// How long before `now` MongoDB's clock showed `epoch_ms`, or zero.
    pub fn since(&self, epoch_ms: i64, now: Instant) -> Duration {
        millis(self.shows(now).saturating_sub(epoch_ms))
    }

    /// How long after `now` it will, or zero.
    pub fn until(&self, epoch_ms: i64, now: Instant) -> Duration {
        millis(epoch_ms.saturating_sub(self.shows(now)))
    }

    fn shows(&self, now: Instant) -> i64 {
        self.epoch_ms.saturating_add(now.saturating_duration_since(self.read_at).as_millis() as i64)
    }
}

fn millis(count: i64) -> Duration {
    Duration::from_millis(count.try_into().unwrap_or(0))
}
