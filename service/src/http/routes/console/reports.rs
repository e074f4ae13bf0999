//! What the console's pages show of the whole deployment.

use std::time::SystemTime;

use axum::extract::{self, Request};
use sakia_storage::{BucketSize, Collection, Deployment, DeploymentState, ListedDevice};
use sakia_sync::request::parse_object;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::http::{Answer, State, body, data};
use crate::observe::health::Health;
use crate::observe::replica::ReplicaHealth;
use crate::observe::verify::Summary;
use crate::trace::{DeviceForm, Tracer, bare, unavailable};
use crate::uploads::Refusals;

const DEPLOYMENTS_SHOWN: usize = 50;
const SKIPPED_SHOWN: usize = 100;
const BUCKETS_SHOWN: usize = 20;
const DEVICES_SHOWN: u32 = 100;

pub async fn health(extract::State(state): extract::State<State>) -> Answer {
    let status = state.storage.inspect().status().await.map_err(unavailable)?;
    let (_, next) = state.storage.inspect().current_deployments().await.map_err(unavailable)?;
    let verification = Summary::last(&state.storage).await.map_err(unavailable)?;
    let health = Health::of(&status);
    let metrics = state.hub()?.metrics();
    let replica = state.storage.serve().replica();
    Ok(data(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "source": state.config.source.as_ref().map(|source| source.address()),
        "storage": state.config.storage.address(),
        "read_replica": replica.map(|replica| replica.settings().server.address()),
        "replica_bypass": replica.and_then(|replica| ReplicaHealth::of(replica).bypass),
        "now_ms": status.now_ms,
        "stall": health.stall,
        "hold": health.hold,
        "lag_seconds": health.lag_seconds,
        "window_lag_seconds": health.window_lag_seconds,
        "last_failure": status.last_failure().map(|(message, at_ms)| json!({ "message": message, "at_ms": at_ms })),
        "warnings": status.report.warnings,
        "leader": status.leader,
        "documents": status.report.documents,
        "lsn": status.lsn,
        "checkpoint": status.checkpoint_op.to_string(),
        "checkpoint_at_ms": status.checkpoint_at_ms,
        "deployment": status.deployment,
        "next_deployment": next.map(|next| json!({ "version": next.version, "state": next.state })),
        "skipped": status.problems,
        "verification": verification.map(|last| json!({
            "verdict": last.verdict,
            "is_sound": last.error.is_none() && last.unrepaired == 0,
            "at_ms": last.finished_at_ms,
        })),
        "scans": status.reconciling.iter().map(scan).collect::<Value>(),
        "process": { "connections": metrics.concurrent_connections.get(), "ops_sent": metrics.operations_synced.get() },
    })))
}

fn scan(collection: &Collection) -> Value {
    let (scanned, estimate) = collection.progress();
    json!({ "collection": collection.qualified_name(), "scanned": scanned, "estimate": estimate })
}

/// The newest, and the one in force however old it is.
pub async fn deployments(extract::State(state): extract::State<State>) -> Answer {
    let all = state.storage.inspect().deployments().await.map_err(unavailable)?;
    let shown =
        all.iter().enumerate().filter(|(age, one)| *age < DEPLOYMENTS_SHOWN || one.state == DeploymentState::Active);
    Ok(data(shown.map(|(_, one)| deployment(one)).collect::<Value>()))
}

fn deployment(deployment: &Deployment) -> Value {
    json!({
        "version": deployment.version,
        "state": deployment.state,
        "origin": deployment.origin,
        "rules": deployment.rules,
        "error": deployment.error,
        "requested_at_ms": deployment.requested_at_ms,
        "activated_at_ms": deployment.activated_at_ms,
    })
}

/// The report is null unless the active rules take uploads.
pub async fn refusals(extract::State(state): extract::State<State>) -> Answer {
    let takes_uploads = state.hub()?.deployed().await.is_ok_and(|deployed| deployed.rules.writes().is_some());
    let report = match &state.uploader {
        Some(uploader) if takes_uploads => Some(Refusals::read(uploader, SystemTime::now()).await),
        _ => None,
    };
    Ok(data(json!({ "report": report })))
}

pub async fn skipped(extract::State(state): extract::State<State>) -> Answer {
    Ok(data(state.storage.inspect().problems(SKIPPED_SHOWN).await.map_err(unavailable)?))
}

pub async fn stored(extract::State(state): extract::State<State>) -> Answer {
    let sizes = state.storage.inspect().sizes().await.map_err(unavailable)?;
    let buckets = state.storage.inspect().largest_buckets(BUCKETS_SHOWN).await.map_err(unavailable)?;
    let keys: Vec<_> = buckets.iter().map(|bucket| bucket.key).collect();
    let owners = Tracer::new(&state.storage, &state.config.limits).owners(state.source.as_ref(), &keys).await?;
    let buckets = buckets.iter().zip(owners).map(|(BucketSize { view, key, rows, ops, bytes }, owner)| {
        json!({ "view": view, "key": key.to_string(), "rows": rows, "ops": ops, "bytes": bytes, "owner": owner })
    });
    Ok(data(json!({ "sizes": sizes, "buckets": buckets.collect::<Value>() })))
}

/// It is posted, so that no proxy logs the user.
#[derive(Deserialize)]
struct DevicesQuestion {
    /// Blank for everyone.
    user: String,
}

pub async fn devices(extract::State(state): extract::State<State>, request: Request) -> Answer {
    let question: DevicesQuestion = parse_object(&body::bytes(request).await?)?;
    let user = Some(bare(&question.user)).filter(|user| !user.is_empty());
    let list = state.storage.devices().list(user, DEVICES_SHOWN).await.map_err(unavailable)?;
    let devices: Value = list.devices.iter().map(device).collect();
    Ok(data(
        json!({ "now_ms": list.now_ms, "total": list.total, "connected": list.connected, "app_versions": list.app_versions, "devices": devices }),
    ))
}

fn device(device: &ListedDevice) -> Value {
    let info = &device.info;
    json!({
        "user": info.user,
        "client_id": info.client_id,
        "sdk": info.sdk,
        "app_metadata": info.app_metadata,
        "includes_defaults": info.includes_defaults,
        "subscriptions": info.subscriptions,
        "subscription_count": info.subscription_count,
        "form": DeviceForm::of_device(info),
        "is_form_whole": info.exact.is_some(),
        "is_connected": device.is_connected,
        "process": device.process,
        "connected_at_ms": device.connected_at_ms,
        "seen_at_ms": device.seen_at_ms,
        "behind_ms": device.behind_ms,
        "pending_write_checkpoint": device.pending_write_checkpoint.map(|number| number.to_string()),
        "last_error": device.last_error.as_ref().map(|error| json!({ "message": error.message, "at_ms": error.at_ms })),
    })
}
