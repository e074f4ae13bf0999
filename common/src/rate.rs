//! A rate limit whose whole state is one instant.

use std::time::Duration;

use tokio::time::Instant;

/// Allows `burst` calls at once, then one per `interval`.
pub struct Rate {
    pub burst: u32,
    pub interval: Duration,
}

impl Rate {
    /// `rested_at` is when the caller has its whole burst again. Any time in the past will do for a new caller.
    pub fn admits(&self, rested_at: &mut Instant, now: Instant) -> bool {
        let next = now.max(*rested_at) + self.interval;
        let is_admitted = next <= now + self.interval * self.burst;
        if is_admitted {
            *rested_at = next;
        }
        is_admitted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_passes_and_then_one_call_per_interval() {
        let (rate, start) = (Rate { burst: 3, interval: Duration::from_secs(10) }, Instant::now());
        let mut rested_at = start;
        let mut admitted =
            |second| (0..9).filter(|_| rate.admits(&mut rested_at, start + Duration::from_secs(second))).count();
        assert_eq!([0, 9, 10, 30, 1000].map(&mut admitted), [3, 0, 1, 2, 3]);
    }
}
