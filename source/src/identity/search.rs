//! Finding the oplog's last event, when a stream can only be asked for the first one from some time. No I/O.

use crate::Time;

/// The search counts in ticks, this many to a second, because no increment is larger. Asked to start at a larger one,
/// MongoDB reads its whole oplog.
const SECOND: u64 = 1 << 31;
/// How fast steps grow, back in time and then forward again.
const GROWTH: u64 = 16;

fn tick_of(time: Time) -> u64 {
    u64::from(time.seconds()) * SECOND + u64::from(time.0 as u32).min(SECOND)
}

fn time_at(tick: u64) -> Time {
    Time(((tick / SECOND) << 32) + tick % SECOND)
}

/// What a stream that starts at some time finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Probe {
    Event(Time),
    Nothing,
    /// The oplog does not reach back that far.
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Next {
    Try(Time),
    /// The last event that was found is the last one.
    Found,
    /// The oplog holds no event, and begins within a second after this time.
    LostAt(Time),
    /// The oplog is whole and holds no event.
    Never,
}

pub(super) struct Search {
    /// There is no event from here on.
    quiet_from: u64,
    /// The latest tick that is known to be lost or to have an event.
    earlier: Option<(u64, Probe)>,
    step: u64,
}

impl Search {
    /// Events from `end` on are of no interest.
    pub fn before(end: Time) -> Self {
        Self { quiet_from: tick_of(end), earlier: None, step: 1 }
    }

    pub fn next(&self) -> Next {
        let Some((earlier, probe)) = self.earlier else {
            let tick = self.quiet_from.saturating_sub(self.step).max(SECOND);
            return if self.quiet_from <= SECOND { Next::Never } else { Next::Try(time_at(tick)) };
        };
        let gap = self.quiet_from.saturating_sub(earlier);
        match probe {
            Probe::Lost if gap <= SECOND => Next::LostAt(time_at(earlier)),
            Probe::Lost => Next::Try(time_at(earlier + gap / 2)),
            _ if gap <= 1 => Next::Found,
            _ => Next::Try(time_at(earlier + self.step.min(gap / 2))),
        }
    }

    pub fn note(&mut self, tried: Time, probe: Probe) {
        let tried = tick_of(tried);
        let had_event = matches!(self.earlier, Some((_, Probe::Event(_))));
        match probe {
            Probe::Nothing if self.earlier.is_none() => {
                self.quiet_from = tried;
                self.step = self.step.saturating_mul(GROWTH).max(SECOND);
            }
            Probe::Nothing => self.quiet_from = tried,
            Probe::Event(time) => {
                self.earlier = Some((tick_of(time), probe));
                self.step = if had_event { self.step.saturating_mul(GROWTH) } else { 1 };
            }
            Probe::Lost => self.earlier = Some((tried, probe)),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    /// In a `Time`.
    const SECOND: u64 = 1 << 32;
    const END: u64 = 2_000_000_000 * SECOND;

    /// The outcome, and the last event that was found.
    fn search(oplog_start: u64, events: &[u64]) -> (Next, Option<u64>) {
        let mut search = Search::before(Time(END));
        let mut found = None;
        for _ in 0..100 {
            let Next::Try(time) = search.next() else { return (search.next(), found) };
            assert!(time.0 % SECOND <= i32::MAX as u64, "MongoDB cannot seek {time:?}");
            let first = events.iter().copied().filter(|event| *event >= time.0).min();
            let probe = if time.0 < oplog_start {
                Probe::Lost
            } else {
                first.map_or(Probe::Nothing, |at| Probe::Event(Time(at)))
            };
            found = first.filter(|_| probe != Probe::Lost).or(found);
            search.note(time, probe);
        }
        panic!("the search does not end");
    }

    #[test]
    fn an_oplog_without_events_is_whole_or_has_a_known_start() {
        assert_eq!(search(0, &[]).0, Next::Never);
        let start = END - 5000 * SECOND;
        let (Next::LostAt(lost), None) = search(start, &[]) else { panic!("it is not lost") };
        assert!((start - SECOND..start).contains(&lost.0));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_last_event_is_found(places in proptest::collection::vec((1..1000u64, 1..3000u64), 1..200), is_whole: bool) {
            let events: Vec<u64> = places.iter().map(|(ago, increment)| END - ago * SECOND + increment).collect();
            let start = if is_whole { 0 } else { END - 1001 * SECOND };
            prop_assert_eq!(search(start, &events), (Next::Found, events.iter().copied().max()));
        }
    }
}
