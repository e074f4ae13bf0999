//! `sakia status`: how replication is doing, as storage knows it.

use std::fmt::Display;
use std::process::ExitCode;

use anyhow::Result;
use indicatif::HumanCount;
use sakia::config::ConfigArgs;
use sakia::connect;
use sakia::observe::health::iso_time;
use sakia::observe::logging::escape;
use sakia::status::{ReplicaStatus, StatusReport};
use sakia::uploads::Refusals;
use sakia_storage::{Collection, Problem, Status};
use serde_json::json;

use super::output::{ago, print, print_json, share};
use super::rules::describe_errors;

/// Tells a stall from a failure to ask.
const STALLED: u8 = 3;
const MORE: &str = "and more: raise --limit to see them";

#[derive(clap::Args)]
#[command(after_help = "Exits with 0 if replication runs, 3 if it is stalled, and 1 if the storage cannot be read.")]
pub struct Args {
    /// How many skipped documents to list, and how many row ids that clash
    #[arg(long, value_name = "COUNT", default_value_t = 20)]
    limit: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn run(self, config: &ConfigArgs) -> Result<ExitCode> {
        let config = config.load()?;
        let report = StatusReport::read(&config, &connect(&config).await?, self.limit as usize).await?;
        if self.json {
            print_json(&to_json(&report))
        } else {
            print_text(&report)
        }
        Ok(if report.health.stall.is_some() { STALLED.into() } else { ExitCode::SUCCESS })
    }
}

fn to_json(report: &StatusReport) -> serde_json::Value {
    let StatusReport { status, health, skipped, clashes, rule_errors, replica, refusals, verification } = report;
    let (scanned, estimated) = status.progress();
    let snapshot = json!({ "collections": scanning(status), "scanned": scanned, "estimated": estimated });
    let checkpoint = |at_ms| json!({ "op_id": status.checkpoint_op.to_string(), "lsn": status.checkpoint_lsn, "at": iso_time(at_ms) });
    json!({
        "stalled": health.stall,
        "hold": health.hold,
        "leader": status.leader,
        "rules_version": status.deployment,
        "epoch": status.epoch,
        "lsn": status.lsn,
        "lag_seconds": health.lag_seconds,
        "window_lag_seconds": health.window_lag_seconds,
        "checkpoint": status.checkpoint_at_ms.map(checkpoint),
        "snapshot": (!status.reconciling.is_empty()).then_some(snapshot),
        "last_error": status.last_failure().map(|(message, at_ms)| json!({ "message": message, "at": iso_time(at_ms) })),
        "warnings": status.report.warnings,
        "skipped": { "count": status.problems, "documents": skipped },
        "clashes": clashes,
        "rule_errors": rule_errors,
        "upload_refusals": refusals,
        "read_replica": replica,
        "verification": verification,
    })
}

fn print_text(
    StatusReport { status, health, skipped, clashes, rule_errors, replica, refusals, verification }: &StatusReport,
) {
    fn row(name: &str, value: impl Display) {
        print(format!("{name:<12} {}", escape(&value.to_string())));
    }
    let or_none = |value: Option<String>| value.unwrap_or_else(|| "none".into());
    row("Replication", health.stall.as_ref().map_or("running".into(), |why| format!("stalled: {why}")));
    row("Leader", or_none(status.leader.clone()));
    row("Rules", or_none(status.deployment.map(|version| format!("version {version}"))));
    row("LSN", or_none(status.lsn.as_deref().map(sakia_sync::refusal::excerpt)));
    row("Lag", format!("{} s", health.lag_seconds));
    if health.window_lag_seconds > 0 {
        row("Window lag", format!("{} s, since many rows cross the edge of a time window", health.window_lag_seconds));
    }
    if let Some(hold) = &health.hold {
        row("Held", format!("for {} s, because {}", hold.age_seconds, hold.description));
    }
    let checkpoint =
        status.checkpoint_at_ms.map(|at_ms| format!("op {}, {}", status.checkpoint_op, ago(status.now_ms, at_ms)));
    row("Checkpoint", or_none(checkpoint));
    if let Some(ReplicaStatus { fault }) = replica {
        row("Read replica", fault.as_ref().map_or("follows the primary".into(), |fault| format!("bypassed: {fault}")));
    }
    if !status.reconciling.is_empty() {
        let (scanned, estimated) = status.progress();
        row("Snapshot", format!("{} of {}", share(scanned, estimated), scanning(status).join(", ")));
    }
    let last_error = status.last_failure();
    row("Last error", or_none(last_error.map(|(message, at_ms)| format!("{message} ({})", ago(status.now_ms, at_ms)))));
    let verified =
        verification.as_ref().map(|last| format!("{} ({})", last.verdict, ago(status.now_ms, last.finished_at_ms)));
    row("Verified", verified.unwrap_or_else(|| "never".into()));
    status.report.warnings.iter().for_each(|warning| row("Warning", warning));
    describe_errors(rule_errors).iter().for_each(|line| row("Unsafe rules", line));
    row("Skipped", or_none((status.problems > 0).then(|| HumanCount(status.problems as u64).to_string())));
    for Problem { collection, id, reason } in skipped {
        row("", format!("{collection} {id}: {reason}"));
    }
    if status.problems > skipped.len() as i64 {
        row("", MORE);
    }
    clashes.rows.iter().for_each(|clash| row("Clash", clash));
    if clashes.count > clashes.rows.len() {
        row("Clash", MORE);
    }
    clashes.caveat().into_iter().for_each(|caveat| row("Note", caveat));
    refusals.iter().flat_map(Refusals::lines).for_each(|line| print(escape(&line)));
}

fn scanning(status: &Status) -> Vec<String> {
    status.reconciling.iter().map(Collection::qualified_name).collect()
}
