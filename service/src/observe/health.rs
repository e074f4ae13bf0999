//! One verdict on replication, for probes, metrics, diagnostics, commands and the console alike. No I/O.

use std::time::Duration;

use sakia_storage::{Cause, Held, Status};
use serde::Serialize;

/// A leader reports every 2 s. After this long, it is its commits that do not get through.
const REPORT_AGE_MS_MAX: u64 = 5000;
/// A checkpoint that waits longer is a stall.
const HELD_MS_MAX: u64 = 30_000;
const READ_ONLY: &str = "Postgres is read-only, so no replicator can write: point storage.uri at the primary, or turn \
    default_transaction_read_only off. Some hosts turn it on when the disk is full";
/// How long a command waits for a replicator that is just starting.
pub const FIRST_LEADER_WAIT: Duration = Duration::from_secs(3);
/// How long it waits for a standby to take over, or for a database to restart.
pub const OUTAGE_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Health {
    /// The age of what devices can see.
    pub lag_seconds: u64,
    /// How long rows have waited to enter or leave a time window. Checkpoints do not wait for them.
    pub window_lag_seconds: u64,
    pub hold: Option<CheckpointHold>,
    /// Why writes do not reach clients now, if they do not. It may name hosts and repeat errors.
    pub stall: Option<String>,
}

/// What holds the next checkpoint back. Anyone may be told.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CheckpointHold {
    pub cause: Cause,
    pub description: &'static str,
    pub age_seconds: u64,
}

impl Health {
    pub fn of(status: &Status) -> Self {
        let report = &status.report;
        let is_silent = status.leader.is_none() || status.report_age_ms > REPORT_AGE_MS_MAX;
        // A replicator that cannot write cannot lead, so none shows, however many run.
        let is_locked_out = is_silent && status.is_read_only;
        let cause = if status.leader.is_none() && !is_locked_out {
            Some(Cause::NoLeader)
        } else if is_silent {
            Some(Cause::Storage)
        } else {
            report.held.map(|held| held.cause)
        };
        let age_ms = report.held.map_or(0, |held| held.age_ms) + status.report_age_ms;
        let held = cause.map(|cause| Held { cause, age_ms });
        // Nobody is served old data while the first snapshot runs, however long it takes.
        let is_first_snapshot = status.deployment.is_none() && cause == Some(Cause::Snapshot);
        let stall = match held {
            _ if is_locked_out => Some(READ_ONLY.into()),
            Some(Held { cause: Cause::NoLeader, .. }) => {
                Some("no replicator is running: start one with `sakia start`".into())
            }
            _ if report.error.is_some() => report.error.clone(),
            Some(Held { cause, age_ms }) if age_ms > HELD_MS_MAX && !is_first_snapshot => {
                Some(format!("no checkpoint for {} s, because {}", age_ms / 1000, describe(cause)))
            }
            _ => None,
        };
        Self {
            lag_seconds: (report.lag_ms + held.map_or(0, |_| status.report_age_ms)) / 1000,
            window_lag_seconds: report.window_lag_ms / 1000,
            hold: held.map(|Held { cause, age_ms }| CheckpointHold {
                cause,
                description: describe(cause),
                age_seconds: age_ms / 1000,
            }),
            stall,
        }
    }
}

fn describe(cause: Cause) -> &'static str {
    match cause {
        Cause::Snapshot => "a collection that clients read is being scanned",
        Cause::Transaction => "a transaction is only partly committed or stored",
        Cause::CatchingUp => "the change stream is catching up with documents that were read ahead of it",
        Cause::Due => "rows are entering or leaving a time window",
        Cause::Moving => "rows are moving with their parent, or into or out of a limit",
        Cause::Switch => "rows are being switched to new rules",
        Cause::Source => "MongoDB's change stream does not move",
        Cause::Storage => "commits to Postgres are slow or fail",
        Cause::NoLeader => "no replicator is running",
    }
}

/// ISO 8601, in UTC.
pub fn iso_time(epoch_ms: i64) -> String {
    format!("{:.3}", jiff::Timestamp::from_millisecond(epoch_ms).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use sakia_storage::{Report, Version};

    use super::*;

    fn held(cause: Cause, seconds: u64) -> Report {
        Report { lag_ms: seconds * 1000, held: Some(Held { cause, age_ms: seconds * 1000 }), ..Report::default() }
    }

    /// The report is a second old.
    fn status(report: Report, change: fn(&mut Status)) -> Status {
        let leader = Some("one".into());
        let mut status =
            Status { leader, deployment: Some(Version(1)), report, report_age_ms: 1000, ..Status::default() };
        change(&mut status);
        status
    }

    #[test]
    fn whatever_holds_a_checkpoint_has_a_cause_and_an_age_and_in_the_end_is_a_stall() {
        use Cause::*;
        let failing = Report { error: Some("refused".into()), ..held(Source, 0) };
        for (what, status, lag_seconds, hold, is_stalled) in [
            ("all is well", status(Report::default(), |_| {}), 0, None, false),
            ("a backlog", status(Report { lag_ms: 90_000, ..Report::default() }, |_| {}), 90, None, false),
            ("a short scan", status(held(Snapshot, 5), |_| {}), 6, Some((Snapshot, 6)), false),
            ("a long one", status(held(Snapshot, 77), |_| {}), 78, Some((Snapshot, 78)), true),
            ("the first", status(held(Snapshot, 77), |it| it.deployment = None), 78, Some((Snapshot, 78)), false),
            ("an error", status(failing, |_| {}), 1, Some((Source, 1)), true),
            ("a slow commit", status(Report::default(), |it| it.report_age_ms = 6000), 6, Some((Storage, 6)), false),
            ("no commit", status(held(Due, 1), |it| it.report_age_ms = 40_000), 41, Some((Storage, 41)), true),
            ("no leader", status(Report::default(), |it| it.leader = None), 1, Some((NoLeader, 1)), true),
            (
                "a read-only Postgres",
                status(Report::default(), |it| (it.leader, it.is_read_only) = (None, true)),
                1,
                Some((Storage, 1)),
                true,
            ),
            ("a read-only login", status(Report::default(), |it| it.is_read_only = true), 0, None, false),
        ] {
            let health = Health::of(&status);
            assert_eq!(health.lag_seconds, lag_seconds, "{what}");
            assert_eq!(health.hold.map(|hold| (hold.cause, hold.age_seconds)), hold, "{what}");
            assert_eq!(health.stall.is_some(), is_stalled, "{what}");
        }
    }
}
