//! A lasting fault logs one line when it begins, a count now and then, and one line when it ends.

use std::{
    fmt::Display,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

const FIRST_PAUSE: Duration = Duration::from_millis(20);
/// Recovery should take seconds, however long the outage.
const PAUSE_MAX: Duration = Duration::from_secs(1);
const REMIND_AFTER: Duration = Duration::from_secs(60);
/// One fault often shows in a few ways, or names a new bucket each time. Further wordings wait for a reminder.
const WORDINGS_MAX: usize = 4;
/// Longer than SDKs wait before they try again.
const OVER_AFTER: Duration = Duration::from_secs(15);

#[derive(Debug, PartialEq, Eq)]
enum Entry {
    /// A wording that has not been logged.
    New,
    Reminder,
    Nothing,
}

/// One stretch of failures.
struct Episode {
    began_at: Instant,
    failed_at: Instant,
    reminded_at: Instant,
    failures: u64,
    /// Those logged since the last reminder, or repeated in it.
    wordings: Vec<String>,
}

impl Episode {
    fn new(now: Instant) -> Self {
        Self { began_at: now, failed_at: now, reminded_at: now, failures: 0, wordings: Vec::new() }
    }

    /// Counts a failure, and decides what to log of it.
    fn fail(&mut self, message: &str, now: Instant) -> Entry {
        self.failures += 1;
        self.failed_at = now;
        let is_known = self.wordings.iter().any(|known| known == message);
        if !is_known && self.wordings.len() < WORDINGS_MAX {
            self.wordings.push(message.to_owned());
            return Entry::New;
        }
        if now < self.reminded_at + REMIND_AFTER {
            return Entry::Nothing;
        }
        self.reminded_at = now;
        if !is_known {
            // Makes room for one that is new.
            self.wordings.remove(0);
        }
        Entry::Reminder
    }

    fn summary(&self) -> String {
        let plural = if self.failures == 1 { "" } else { "s" };
        format!("{} failure{plural} in {} s", self.failures, (self.failed_at - self.began_at).as_secs())
    }
}

/// For a loop, which retries with a growing pause.
pub struct Trouble {
    what: &'static str,
    pause: Duration,
    episode: Option<Episode>,
}

impl Trouble {
    pub fn new(what: &'static str) -> Self {
        Self { what, pause: FIRST_PAUSE, episode: None }
    }

    pub fn pause_after(&mut self, error: &dyn Display) -> tokio::time::Sleep {
        let message = error.to_string();
        let now = Instant::now();
        let episode = self.episode.get_or_insert_with(|| Episode::new(now));
        match episode.fail(&message, now) {
            Entry::New => tracing::error!("{} is interrupted, and will be retried: {message}", self.what),
            Entry::Reminder => tracing::error!("{} is still interrupted ({}): {message}", self.what, episode.summary()),
            Entry::Nothing => {}
        }
        let pause = self.pause;
        self.pause = (pause * 2).min(PAUSE_MAX);
        tokio::time::sleep(pause)
    }

    /// Call it once the loop has really done some work.
    pub fn end(&mut self) {
        if let Some(episode) = self.episode.take() {
            tracing::info!("{} has resumed, after {}", self.what, episode.summary());
        }
        self.pause = FIRST_PAUSE;
    }
}

/// For what many clients may run into at once. Others succeed meanwhile, so only quiet shows that it is over.
#[derive(Clone)]
pub struct Failures {
    what: &'static str,
    episode: Arc<Mutex<Option<Episode>>>,
}

impl Failures {
    pub fn new(what: &'static str) -> Self {
        Self { what, episode: Arc::default() }
    }

    pub fn note(&self, error: &dyn Display) {
        let message = error.to_string();
        let now = Instant::now();
        let mut episode = self.episode.lock();
        let episode = episode.get_or_insert_with(|| {
            tokio::spawn(self.clone().log_end());
            Episode::new(now)
        });
        match episode.fail(&message, now) {
            Entry::New => tracing::error!("{} failed: {message}", self.what),
            Entry::Reminder => tracing::error!("{} keeps failing ({}): {message}", self.what, episode.summary()),
            Entry::Nothing => {}
        }
    }

    async fn log_end(self) {
        let ended = loop {
            tokio::time::sleep(OVER_AFTER / 3).await;
            if let Some(ended) = self.episode.lock().take_if(|episode| episode.failed_at.elapsed() >= OVER_AFTER) {
                break ended;
            }
        };
        tracing::info!("{} has stopped failing, after {}", self.what, ended.summary());
    }
}

pub fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_hour_of_failures_logs_a_line_or_two_a_minute_however_they_are_worded() {
        for (wordings, expected_new) in [(1, 1), (2, 2), (u64::MAX, WORDINGS_MAX + 59)] {
            let start = Instant::now();
            let mut episode = Episode::new(start);
            let entries: Vec<Entry> = (0..3600)
                .map(|second| episode.fail(&(second % wordings).to_string(), start + Duration::from_secs(second)))
                .collect();
            let count = |wanted: Entry| entries.iter().filter(|entry| **entry == wanted).count();
            assert_eq!(entries[0], Entry::New);
            assert_eq!([count(Entry::New), count(Entry::Reminder)], [expected_new, 59]);
            assert_eq!(episode.summary(), "3600 failures in 3599 s");
        }
    }
}
