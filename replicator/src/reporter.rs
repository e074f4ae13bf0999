//! What the leader says of itself: how old the data is that devices can see, and why. No I/O.
//!
//! It reports ages, measured on this process's monotonic clock, so no two machines' clocks are ever compared.

use std::time::{Duration, Instant};

use sakia_source::{IDLE_WAIT, Time};
use sakia_storage::{Cause, Failure, Held, Report};

/// Even an idle stream answers sooner.
const SILENCE_MAX: Duration = IDLE_WAIT.saturating_mul(2);
/// After a commit this slow, a silent stream is only waiting its turn.
const SLOW_COMMIT: Duration = Duration::from_secs(2);
/// MongoDB logs a no-op every 10 s. If the position stands still for longer, it has lost its majority.
const STILLNESS_MAX: Duration = Duration::from_secs(20);

/// A moment in the past, which may lie before this process began.
#[derive(Clone, Copy)]
struct Moment {
    noted_at: Instant,
    age_then: Duration,
}

impl Moment {
    fn at(now: Instant) -> Self {
        Self { noted_at: now, age_then: Duration::ZERO }
    }

    fn age(self, now: Instant) -> Duration {
        self.age_then + now.saturating_duration_since(self.noted_at)
    }
}

/// An answer of the stream.
#[derive(Clone, Copy)]
struct Heard {
    at: Moment,
    /// How far it trailed the source then.
    behind: Duration,
}

pub struct Reporter {
    heard: Heard,
    /// The answer that the newest checkpoint stands for.
    published: Heard,
    position: Time,
    moved_at: Instant,
    hold: Option<Cause>,
    commit_took: Duration,
    window_lag: Duration,
    error: Option<String>,
    last_failure: Option<(String, Moment)>,
    warnings: Vec<String>,
    documents: u64,
}

impl Reporter {
    /// Goes on from the last leader's report, which is `age` old.
    pub fn new(last: Report, age: Duration, now: Instant) -> Self {
        let before = |ms: u64| Moment { noted_at: now, age_then: age + Duration::from_millis(ms) };
        let held_ms = last.held.map_or(0, |held| held.age_ms);
        let heard = Heard { at: before(held_ms), behind: Duration::from_millis(last.lag_ms.saturating_sub(held_ms)) };
        Self {
            heard,
            published: heard,
            position: Time::default(),
            moved_at: now,
            hold: Some(Cause::Source),
            commit_took: Duration::ZERO,
            window_lag: Duration::ZERO,
            error: None,
            last_failure: last.last_failure.map(|failure| (failure.message, before(failure.age_ms))),
            warnings: Vec::new(),
            documents: 0,
        }
    }

    pub fn note_stream(&mut self, position: Time, behind: Duration, now: Instant) {
        if position != self.position {
            self.position = position;
            self.moved_at = now;
        }
        if now.saturating_duration_since(self.moved_at) <= STILLNESS_MAX {
            self.heard = Heard { at: Moment::at(now), behind };
        }
    }

    /// `None` says that everything heard so far is published.
    pub fn note_hold(&mut self, hold: Option<Cause>) {
        self.hold = hold;
        if hold.is_none() {
            self.published = self.heard;
        }
    }

    pub fn note_commit(&mut self, took: Duration) {
        self.commit_took = took;
    }

    pub fn note_documents(&mut self, count: usize) {
        self.documents += count as u64;
    }

    pub fn note_error(&mut self, message: String, now: Instant) {
        self.note_past_error(message.clone(), now);
        self.error = Some(message);
    }

    /// For an error that is over.
    pub fn note_past_error(&mut self, message: String, at: Instant) {
        self.last_failure = Some((message, Moment::at(at)));
    }

    pub fn note_recovery(&mut self) {
        self.error = None;
    }

    pub fn note_window_lag(&mut self, lag: Duration) {
        self.window_lag = lag;
    }

    /// Replaces the warnings, and logs the new ones.
    pub fn warn(&mut self, warnings: Vec<String>) {
        for warning in warnings.iter().filter(|warning| !self.warnings.contains(warning)) {
            tracing::warn!("{warning}");
        }
        self.warnings = warnings;
    }

    pub fn report(&self, now: Instant) -> Report {
        let wait = self.published.at.age(now);
        let cause = match self.hold {
            _ if self.error.is_some() => Some(Cause::Source),
            None if wait <= SILENCE_MAX => None,
            None | Some(Cause::Source) if self.commit_took > SLOW_COMMIT => Some(Cause::Storage),
            None => Some(Cause::Source),
            Some(cause) => Some(cause),
        };
        let held = cause.map(|cause| Held { cause, age_ms: wait.as_millis() as u64 });
        let failure = |(message, at): &(String, Moment)| Failure {
            message: message.clone(),
            age_ms: at.age(now).as_millis() as u64,
        };
        Report {
            error: self.error.clone(),
            last_failure: self.last_failure.as_ref().map(failure),
            warnings: self.warnings.clone(),
            lag_ms: self.published.behind.as_millis() as u64 + held.map_or(0, |held| held.age_ms),
            window_lag_ms: self.window_lag.as_millis() as u64,
            held,
            documents: self.documents,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After a checkpoint at second 0 that trailed by a second, `step` runs each second up to `seconds`.
    fn after(seconds: u64, step: impl Fn(&mut Reporter, u64, Instant)) -> Report {
        let start = Instant::now();
        let mut reporter = Reporter::new(Report::default(), Duration::ZERO, start);
        reporter.note_stream(Time(1), Duration::from_secs(1), start);
        reporter.note_hold(None);
        (1..=seconds).for_each(|second| step(&mut reporter, second, start + Duration::from_secs(second)));
        reporter.report(start + Duration::from_secs(seconds))
    }

    fn answering(hold: Option<Cause>, closed: fn(u64) -> u64) -> impl Fn(&mut Reporter, u64, Instant) {
        move |reporter, second, now| {
            reporter.note_stream(Time(closed(second)), Duration::ZERO, now);
            reporter.note_hold(hold);
        }
    }

    #[test]
    fn lag_is_the_age_of_what_devices_see_and_a_wait_has_a_cause() {
        let slow = |reporter: &mut Reporter, _, _| reporter.note_commit(Duration::from_secs(6));
        for (what, report, lag_seconds, held) in [
            ("between two answers", after(3, |_, _, _| {}), 1, None),
            ("a moving stream", after(78, answering(None, |second| second)), 0, None),
            ("a scan beside it", after(78, answering(Some(Cause::Snapshot), |it| it)), 79, Some((Cause::Snapshot, 78))),
            ("no answer", after(9, |_, _, _| {}), 10, Some((Cause::Source, 9))),
            ("no majority", after(50, answering(None, |_| 1)), 30, Some((Cause::Source, 30))),
            ("slow commits", after(7, slow), 8, Some((Cause::Storage, 7))),
        ] {
            assert_eq!(report.lag_ms / 1000, lag_seconds, "{what}");
            assert_eq!(report.held.map(|held| (held.cause, held.age_ms / 1000)), held, "{what}");
        }
    }

    #[test]
    fn a_new_leader_does_not_make_old_data_look_fresh() {
        let now = Instant::now();
        let last = after(40, answering(Some(Cause::Snapshot), |second| second));
        let report = Reporter::new(last, Duration::from_secs(5), now).report(now);
        assert_eq!(report.lag_ms, 46_000);
        assert_eq!(report.held.map(|held| held.age_ms), Some(45_000));
    }
}
