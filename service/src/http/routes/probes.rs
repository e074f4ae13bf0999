//! Probes for orchestrators and load balancers, over HTTP and as files. A failed one answers 400, as the reference
//! service's do.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router, extract};
use sakia_common::trouble::now_ms;
use sakia_storage::Storage;
use sakia_sync::{Hub, Outage};
use serde_json::json;

use crate::http::State;
use crate::observe::health::{Health, iso_time};
use crate::observe::replica::ReplicaHealth;

const BEAT: Duration = Duration::from_secs(5);
const BEAT_AGE_MS_MAX: i64 = 10_000;
/// A hub polls every second.
const STALENESS_MAX: Duration = Duration::from_secs(10);
/// Orchestrators give up on a probe after a few seconds, and should hear why.
const STORAGE_DEADLINE: Duration = Duration::from_secs(3);
/// Kubernetes gives a probe one second by default.
const SCHEMA_DEADLINE: Duration = Duration::from_millis(500);

static BEAT_AT_MS: AtomicI64 = AtomicI64::new(0);

pub fn router() -> Router<State> {
    // The port answers only once the start is complete.
    Router::new()
        .route("/probes/startup", get(async || report(StatusCode::OK)))
        .route("/probes/readiness", get(readiness))
        .route("/probes/liveness", get(liveness))
        .route("/probes/replication", get(replication))
}

async fn liveness() -> Response {
    let is_alive = now_ms() - BEAT_AT_MS.load(Ordering::Relaxed) <= BEAT_AGE_MS_MAX;
    report(if is_alive { StatusCode::OK } else { StatusCode::BAD_REQUEST })
}

async fn readiness(extract::State(state): extract::State<State>) -> Response {
    let Some(outage) = outage(&state.storage, state.hub.as_deref()).await else { return report(StatusCode::OK) };
    let body = json!({ "ready": false, "started": true, "touched_at": touched_at(), "reason": outage.reason() });
    (StatusCode::BAD_REQUEST, Json(body)).into_response()
}

/// Why the process is not ready. One that only replicates takes no traffic, so it merely says if it can never go on.
async fn outage(storage: &Storage, hub: Option<&Hub>) -> Option<Outage> {
    if let Some(hub) = hub {
        return hub.outage();
    }
    let checked = tokio::time::timeout(SCHEMA_DEADLINE, storage.check_schema()).await;
    matches!(checked, Ok(Err(sakia_storage::Error::SchemaTooNew))).then_some(Outage::SchemaTooNew)
}

/// Shows that the task which polls it is alive. Run it beside the replicator, in the same task.
pub fn heartbeat(mut writes_files: bool, storage: Storage, hub: Option<Arc<Hub>>) -> impl Future<Output = ()> {
    BEAT_AT_MS.store(now_ms(), Ordering::Relaxed);
    async move {
        let mut names = ["startup", "poll"].as_slice();
        loop {
            let now = now_ms();
            BEAT_AT_MS.store(now, Ordering::Relaxed);
            if writes_files && let Err(error) = write_files(names, outage(&storage, hub.as_deref()).await, now).await {
                // A folder that could be written once may only be full for a while.
                writes_files = names.len() == 1;
                tracing::warn!(
                    "cannot write the files in .probes ({error}): if they are not needed, set healthcheck.probes.use_http"
                );
            }
            names = &["poll"];
            tokio::time::sleep(BEAT).await;
        }
    }
}

async fn write_files(names: &[&str], outage: Option<Outage>, now_ms: i64) -> std::io::Result<()> {
    let folder = Path::new(".probes");
    tokio::fs::create_dir_all(folder).await?;
    let ready = folder.join("ready");
    match (outage, tokio::fs::try_exists(&ready).await?) {
        (None, false) => tokio::fs::write(ready, now_ms.to_string()).await?,
        (Some(_), true) => tokio::fs::remove_file(ready).await?,
        _ => {}
    }
    for name in names {
        tokio::fs::write(folder.join(name), now_ms.to_string()).await?;
    }
    Ok(())
}

fn answer(passes: bool, body: serde_json::Value) -> Response {
    (if passes { StatusCode::OK } else { StatusCode::BAD_REQUEST }, Json(body)).into_response()
}

fn report(status: StatusCode) -> Response {
    (status, Json(json!({ "ready": true, "started": true, "touched_at": touched_at() }))).into_response()
}

fn touched_at() -> String {
    iso_time(BEAT_AT_MS.load(Ordering::Relaxed))
}

/// Anyone may ask, so the reason names no host and repeats no error.
async fn replication(extract::State(state): extract::State<State>) -> Response {
    // One query at a time, so that strangers cannot take the pool from clients.
    static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let status = tokio::time::timeout(STORAGE_DEADLINE, async {
        let _turn = TURN.lock().await;
        state.storage.inspect().status().await
    });
    let status = status.await.ok().and_then(Result::ok);
    let health = status.as_ref().map(Health::of);
    let is_stalled = health.as_ref().is_some_and(|health| health.stall.is_some());
    let reason = match &status {
        None => Some("the storage cannot be read"),
        Some(status) if status.leader.is_none() => Some("no replicator is running"),
        _ if is_stalled => Some("replication is stalled: `sakia status` says why"),
        Some(status) if status.deployment.is_none() => Some("the first snapshot is not yet published"),
        _ if state.hub.is_some_and(|hub| hub.staleness() > STALENESS_MAX) => {
            Some("this process serves a stale checkpoint")
        }
        _ => None,
    };
    let mut body = json!({ "healthy": reason.is_none(), "reason": reason, "lag_seconds": health.as_ref().map(|health| health.lag_seconds), "hold": health.and_then(|health| health.hold) });
    // A bypass fails nothing, since the primary serves in the replica's place.
    if let Some(replica) = state.storage.serve().replica() {
        body["read_replica"] = json!(ReplicaHealth::of(replica));
    }
    answer(reason.is_none(), body)
}
