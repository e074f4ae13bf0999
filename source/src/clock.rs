//! Wall clocks, and which of them tells the real time.
//!
//! A cluster time never goes back. After one member's clock was an hour ahead for a moment, it stays an hour ahead, so
//! the rules need a second opinion. MongoDB's wall clock may be that very member's, and this machine's may be wrong too.
//! So the real time starts from MongoDB's clock, runs on steadily, and is moved only where both clocks are on one side
//! of it. A jump of either clock alone changes nothing.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crate::Time;

/// A wall clock, read once. It turns that clock's times into instants, whatever this machine's clock says later.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    read_at: Instant,
    epoch_ms: i64,
}

impl Clock {
    pub fn new(read_at: Instant, epoch_ms: i64) -> Self {
        Self { read_at, epoch_ms }
    }

    pub(crate) fn of_this_machine() -> Self {
        Self::new(Instant::now(), SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64)
    }

    /// The middle one of three clocks.
    pub(crate) fn median(mut clocks: [Self; 3]) -> Self {
        let now = clocks.iter().fold(clocks[0].read_at, |latest, clock| latest.max(clock.read_at));
        clocks.sort_by_key(|clock| clock.shows(now));
        clocks[1]
    }

    /// How far this clock is ahead of the other, or zero.
    pub fn lead_over(&self, other: Self) -> Duration {
        let now = self.read_at.max(other.read_at);
        self.since(other.shows(now), now)
    }

    /// The last cluster time within the second that the clock shows.
    pub(crate) fn as_cluster_time(&self, now: Instant) -> Time {
        let second = (self.shows(now) / 1000).clamp(0, u32::MAX.into()) as u64;
        Time(second << 32 | u64::from(u32::MAX))
    }

    /// How long before `now` the clock showed `epoch_ms`, or zero.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_real_time_moves_only_where_both_clocks_are_on_one_side_of_it() {
        let start = Instant::now();
        let now = start + Duration::from_secs(10);
        let known = Clock::new(start, 5_000_000);
        for (what, mongo, own, expected) in [
            ("all agree", 5010, 5010, 5010),
            ("MongoDB's clock jumps ahead", 8610, 5010, 5010),
            ("this machine's is an hour slow", 5010, 1410, 5010),
            ("this machine was suspended", 9000, 9001, 9000),
            ("the first reading fell into a jump", 1410, 1409, 1410),
        ] {
            let real = Clock::median([known, Clock::new(now, mongo * 1000), Clock::new(now, own * 1000)]);
            assert_eq!(real.as_cluster_time(now).seconds(), expected, "{what}");
            assert_eq!(known.lead_over(real).as_secs(), 5010u64.saturating_sub(expected.into()), "{what}");
        }
    }
}
