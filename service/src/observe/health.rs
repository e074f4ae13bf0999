//! One verdict on replication, for probes, metrics, diagnostics and commands alike.

use sakia_storage::Status;

/// MongoDB logs a no-op every 10 s, so even an idle stream moves well within this time.
const STILL_SECONDS_MAX: i64 = 60;

/// Why writes do not reach clients now, if they do not.
pub fn stall(status: &Status) -> Option<String> {
    if status.leader.is_none() {
        return Some("no replicator is running: start one with `sakia start`".into());
    }
    let still = still_seconds(status);
    let silence = (still > STILL_SECONDS_MAX).then(|| format!("the replicator has not moved for {still} s"));
    status.report.error.clone().or(silence)
}

/// A stalled replicator cannot see the changes that wait for it, so its lag is the time since it last moved.
pub fn lag_seconds(status: &Status) -> i64 {
    status.report.lag_seconds + if stall(status).is_some() { still_seconds(status) } else { 0 }
}

fn still_seconds(status: &Status) -> i64 {
    match status.report.moved_at_ms {
        0 => 0,
        moved_at_ms => (status.now_ms - moved_at_ms).max(0) / 1_000,
    }
}

/// ISO 8601, in UTC.
pub fn iso_time(epoch_ms: i64) -> String {
    format!("{:.3}", jiff::Timestamp::from_millisecond(epoch_ms).unwrap_or_default())
}
