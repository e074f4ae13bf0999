//! An error that a loop keeps meeting: logged when it begins or changes, and retried with a growing pause.

use std::{
    fmt::Display,
    time::{Duration, Instant},
};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
/// Recovery should take seconds, however long the outage.
const PAUSE_MAX: Duration = Duration::from_secs(1);
const REMIND_AFTER: Duration = Duration::from_secs(60);

pub struct Trouble {
    what: &'static str,
    pause: Duration,
    /// Set while the trouble lasts.
    logged_at: Option<Instant>,
    last: Option<(String, i64)>,
}

impl Trouble {
    pub fn new(what: &'static str) -> Self {
        Self { what, pause: FIRST_PAUSE, logged_at: None, last: None }
    }

    pub fn pause_after(&mut self, error: &dyn Display) -> tokio::time::Sleep {
        let message = error.to_string();
        let is_known = self.last.as_ref().is_some_and(|(last, _)| *last == message);
        if !is_known || self.logged_at.is_none_or(|at| at.elapsed() > REMIND_AFTER) {
            tracing::error!("{} is interrupted, and will be retried: {message}", self.what);
            self.logged_at = Some(Instant::now());
        }
        self.last = Some((message, now_ms()));
        let pause = self.pause;
        self.pause = (pause * 2).min(PAUSE_MAX);
        tokio::time::sleep(pause)
    }

    /// Call it once the loop has really done some work.
    pub fn end(&mut self) {
        if self.logged_at.take().is_some() {
            tracing::info!("{} has resumed", self.what);
        }
        self.pause = FIRST_PAUSE;
    }
}

pub fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
