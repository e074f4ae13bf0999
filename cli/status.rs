//! `sakia status`: how replication is doing, as storage knows it.

use std::fmt::Display;
use std::process::ExitCode;

use anyhow::Result;
use futures_util::future::OptionFuture;
use indicatif::HumanCount;
use sakia::config::ConfigArgs;
use sakia::connect;
use sakia::observe::health::{Health, iso_time};
use sakia::observe::logging::escape;
use sakia::uploads::Refusals;
use sakia_storage::{Problem, ReplicaSettings, Status, Storage};
use serde_json::json;

use super::output::{ago, print, print_json, share};

/// Tells a stall from a failure to ask.
const STALLED: u8 = 3;

#[derive(clap::Args)]
#[command(after_help = "Exits with 0 if replication runs, 3 if it is stalled, and 1 if the storage cannot be read.")]
pub struct Args {
    /// How many skipped documents to list
    #[arg(long, value_name = "COUNT", default_value_t = 20)]
    limit: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn run(self, config: &ConfigArgs) -> Result<ExitCode> {
        let config = config.load()?;
        let storage = connect(&config).await?;
        let refusals = Refusals::if_uploads_are_taken(&config, &storage).await;
        let (status, skipped) =
            (storage.inspect().status().await?, storage.inspect().problems(self.limit as usize).await?);
        let replica =
            OptionFuture::from(config.read_replica.as_ref().map(|replica| replica_fault(&storage, replica))).await;
        if self.json {
            let mut json = to_json(&status, &skipped);
            json["upload_refusals"] = json!(refusals);
            json["read_replica"] = json!(replica.map(|fault| json!({ "fault": fault })));
            print_json(&json)
        } else {
            print_text(&status, replica, &skipped);
            refusals.iter().flat_map(Refusals::lines).for_each(|line| print(escape(&line)));
        }
        Ok(if Health::of(&status).stall.is_some() { STALLED.into() } else { ExitCode::SUCCESS })
    }
}

async fn replica_fault(storage: &Storage, settings: &ReplicaSettings) -> Option<String> {
    match storage.examine_replica(settings).await {
        Ok(fault) => fault.map(|fault| fault.to_string()),
        Err(error) => Some(error.to_string()),
    }
}

fn to_json(status: &Status, skipped: &[Problem]) -> serde_json::Value {
    let (scanned, estimated) = status.progress();
    let snapshot = json!({ "collections": scanning(status), "scanned": scanned, "estimated": estimated });
    let checkpoint = |at_ms| json!({ "op_id": status.checkpoint_op.to_string(), "lsn": status.checkpoint_lsn, "at": iso_time(at_ms) });
    let health = Health::of(status);
    json!({
        "stalled": health.stall,
        "hold": health.hold,
        "leader": status.leader,
        "rules_version": status.deployment,
        "epoch": status.epoch,
        "lsn": status.lsn,
        "lag_seconds": health.lag_seconds,
        "checkpoint": status.checkpoint_at_ms.map(checkpoint),
        "snapshot": (!status.reconciling.is_empty()).then_some(snapshot),
        "last_error": status.last_failure().map(|(message, at_ms)| json!({ "message": message, "at": iso_time(at_ms) })),
        "warnings": status.report.warnings,
        "skipped": { "count": status.problems, "documents": skipped },
    })
}

/// `replica` is present if one is configured, and holds its fault.
fn print_text(status: &Status, replica: Option<Option<String>>, skipped: &[Problem]) {
    fn row(name: &str, value: impl Display) {
        print(format!("{name:<12} {}", escape(&value.to_string())));
    }
    let or_none = |value: Option<String>| value.unwrap_or_else(|| "none".into());
    let health = Health::of(status);
    row("Replication", health.stall.map_or("running".into(), |why| format!("stalled: {why}")));
    row("Leader", or_none(status.leader.clone()));
    row("Rules", or_none(status.deployment.map(|version| format!("version {version}"))));
    row("LSN", or_none(status.lsn.as_deref().map(sakia_sync::refusal::excerpt)));
    row("Lag", format!("{} s", health.lag_seconds));
    if let Some(hold) = health.hold {
        row("Held", format!("for {} s, because {}", hold.age_seconds, hold.description));
    }
    let checkpoint =
        status.checkpoint_at_ms.map(|at_ms| format!("op {}, {}", status.checkpoint_op, ago(status.now_ms, at_ms)));
    row("Checkpoint", or_none(checkpoint));
    if let Some(fault) = replica {
        row("Read replica", fault.map_or("follows the primary".into(), |fault| format!("bypassed: {fault}")));
    }
    if !status.reconciling.is_empty() {
        let (scanned, estimated) = status.progress();
        row("Snapshot", format!("{} of {}", share(scanned, estimated), scanning(status).join(", ")));
    }
    let last_error = status.last_failure();
    row("Last error", or_none(last_error.map(|(message, at_ms)| format!("{message} ({})", ago(status.now_ms, at_ms)))));
    status.report.warnings.iter().for_each(|warning| row("Warning", warning));
    row("Skipped", or_none((status.problems > 0).then(|| HumanCount(status.problems as u64).to_string())));
    for Problem { collection, id, reason } in skipped {
        row("", format!("{collection} {id}: {reason}"));
    }
    if status.problems > skipped.len() as i64 {
        row("", "and more: raise --limit to see them");
    }
}

fn scanning(status: &Status) -> Vec<String> {
    let name = |collection: &sakia_storage::Collection| match &collection.database {
        Some(database) => format!("{database}.{}", collection.name),
        None => collection.name.clone(),
    };
    status.reconciling.iter().map(name).collect()
}
