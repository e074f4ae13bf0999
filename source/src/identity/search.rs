//! Finding the oplog's last event, when a stream can only be asked for the first one from some time. No I/O.

use crate::Time;

const SECOND: u64 = 1 << 32;
/// How fast steps grow, back in time and then forward again.
const GROWTH: u64 = 16;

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
    /// The latest time that is known to be lost or to have an event.
    earlier: Option<(u64, Probe)>,
    step: u64,
}

impl Search {
    /// Events from `end` on are of no interest.
    pub fn before(end: Time) -> Self {
        Self { quiet_from: end.0, earlier: None, step: 1 }
    }

    pub fn next(&self) -> Next {
        let Some((earlier, probe)) = self.earlier else {
            let time = self.quiet_from.saturating_sub(self.step).max(SECOND);
            return if self.quiet_from <= SECOND { Next::Never } else { Next::Try(Time(time)) };
        };
        let gap = self.quiet_from.saturating_sub(earlier);
        match probe {
            Probe::Lost if gap <= SECOND => Next::LostAt(Time(earlier)),
            Probe::Lost => Next::Try(Time(earlier + gap / 2)),
            _ if gap <= 1 => Next::Found,
            _ => Next::Try(Time(earlier + self.step.min(gap / 2))),
        }
    }

    pub fn note(&mut self, tried: Time, probe: Probe) {
        let had_event = matches!(self.earlier, Some((_, Probe::Event(_))));
        match probe {
            Probe::Nothing if self.earlier.is_none() => {
                self.quiet_from = tried.0;
                self.step = self.step.saturating_mul(GROWTH).max(SECOND);
            }
            Probe::Nothing => self.quiet_from = tried.0,
            Probe::Event(time) => {
                self.earlier = Some((time.0, probe));
                self.step = if had_event { self.step.saturating_mul(GROWTH) } else { 1 };
            }
            Probe::Lost => self.earlier = Some((tried.0, probe)),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const END: u64 = 2_000_000_000 * SECOND;

    /// The outcome, and the last event that was found.
    fn search(oplog_start: u64, events: &[u64]) -> (Next, Option<u64>) {
        let mut search = Search::before(Time(END));
        let mut found = None;
        for _ in 0..100 {
            let Next::Try(time) = search.next() else { return (search.next(), found) };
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
