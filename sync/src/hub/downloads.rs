//! Tells the leader which checkpoints slow clients are still downloading, so that compaction waits for them.
//!
//! A download that loses its checkpoint goes on to a newer one. If its rows change faster than its link carries them, it
//! would do so for ever. The reports only spare it that: each read still checks its checkpoint against the horizon.

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use sakia_common::trouble::Failures;
use sakia_storage::{OpId, Storage};

/// Well within the time for which the horizon trails a checkpoint by default, and for which a report counts.
const REPORT_INTERVAL: Duration = Duration::from_secs(2);
/// A download that asks for no page for so long makes no progress. A full page takes this long at 7 kB/s.
const PAUSE_MAX: Duration = Duration::from_secs(300);
/// Of downloads that began this close together, only the one with the oldest checkpoint is reported.
const SPACING: Duration = Duration::from_secs(10);

/// It is reported until it is dropped.
pub struct SlowDownload {
    checkpoint: OpId,
    began_at: Instant,
    progressed_at: Mutex<Instant>,
}

impl SlowDownload {
    pub fn note_progress(&self) {
        *self.progressed_at.lock() = Instant::now();
    }
}

#[derive(Default)]
pub struct Downloads(Mutex<Vec<Weak<SlowDownload>>>);

impl Downloads {
    pub fn begin(&self, checkpoint: OpId) -> Arc<SlowDownload> {
        let now = Instant::now();
        let download = Arc::new(SlowDownload { checkpoint, began_at: now, progressed_at: Mutex::new(now) });
        self.0.lock().push(Arc::downgrade(&download));
        download
    }

    /// The checkpoints to report, each with the age of its download.
    fn slow(&self, now: Instant) -> Vec<(OpId, Duration)> {
        let mut downloads = self.0.lock();
        downloads.retain(|download| download.strong_count() > 0);
        let mut slow: Vec<(OpId, Duration)> = Vec::new();
        for download in downloads.iter().filter_map(Weak::upgrade) {
            let age = now.saturating_duration_since(download.began_at);
            if age < REPORT_INTERVAL || now.saturating_duration_since(*download.progressed_at.lock()) > PAUSE_MAX {
                continue;
            }
            match slow.last_mut() {
                Some((checkpoint, older)) if older.saturating_sub(age) < SPACING => {
                    *checkpoint = download.checkpoint.min(*checkpoint);
                }
                _ => slow.push((download.checkpoint, age)),
            }
        }
        slow
    }

    pub(super) async fn keep_reporting(&self, storage: &Storage) {
        let failures = Failures::new("telling the leader of slow downloads");
        loop {
            tokio::time::sleep(REPORT_INTERVAL).await;
            let slow = self.slow(Instant::now());
            if !slow.is_empty()
                && let Err(error) = storage.requests().report_downloads(&slow).await
            {
                failures.note(&error);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_download_is_reported_while_it_is_slow_and_makes_progress() {
        let downloads = Downloads::default();
        let [newer, older] = [9, 7].map(|op| downloads.begin(OpId(op)));
        let start = older.began_at;
        let reported = |after| downloads.slow(start + after).into_iter().map(|(op, _)| op.0).collect::<Vec<_>>();
        assert!(reported(Duration::ZERO).is_empty());
        assert_eq!(reported(REPORT_INTERVAL), [7]);

        *newer.progressed_at.lock() = start + PAUSE_MAX;
        assert_eq!(reported(PAUSE_MAX + REPORT_INTERVAL), [9]);
        drop((newer, older));
        assert!(reported(REPORT_INTERVAL).is_empty() && downloads.0.lock().is_empty());
    }
}
