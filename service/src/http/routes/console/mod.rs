//! The operator's console: its files, which hold no data, and the read-only routes behind the admin token.

mod explain;
mod holdings;

use axum::Router;
use axum::extract::{self, Path};
use axum::http::header;
use axum::middleware;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use serde_json::{Value, json};

use super::admin;
use crate::base::refusal::{Kind, Refusal};
use crate::http::{State, data, no_route};
use crate::observe::health::Health;

const DEPLOYMENTS_SHOWN: usize = 50;
const SKIPPED_SHOWN: usize = 100;
const BUCKETS_SHOWN: usize = 20;

/// Only our own files may load, and Trusted Types turns any attempt to parse a string as markup into an error.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../../../console/", $name)))),*] };
}

const FILES: &[(&str, &str)] = &files![
    "index.html",
    "icon.svg",
    "style.css",
    "api.js",
    "buckets.js",
    "dom.js",
    "inspect.js",
    "main.js",
    "overview.js",
    "plot.js",
    "rules.js"
];

pub fn router(state: &State) -> Router<State> {
    Router::new()
        .route("/console/api/health", get(health))
        .route("/console/api/deployments", get(deployments))
        .route("/console/api/skipped", get(skipped))
        .route("/console/api/stored", get(stored))
        .route("/console/api/holdings", post(holdings::show))
        .route("/console/api/explain", post(explain::show))
        .route_layer(middleware::from_fn_with_state(state.clone(), admin::admit))
        .route("/console", get(async || file("index.html")))
        .route("/console/", get(async || Redirect::temporary("../console")))
        .route("/console/{name}", get(async |Path(name): Path<String>| file(&name)))
}

fn file(name: &str) -> Result<Response, Refusal> {
    let (_, text) =
        FILES.iter().find(|(known, _)| *known == name).ok_or_else(|| no_route(&format!("/console/{name}")))?;
    let content_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    Ok((headers, *text).into_response())
}

/// Unlike a client, an operator is told the cause.
fn unavailable(cause: impl ToString) -> Refusal {
    Refusal::new(Kind::Unavailable, cause.to_string())
}

async fn health(extract::State(state): extract::State<State>) -> Result<Response, Refusal> {
    let status = state.storage.inspect().status().await.map_err(unavailable)?;
    let (_, next) = state.storage.inspect().current_deployments().await.map_err(unavailable)?;
    let scans = status.reconciling.iter().filter_map(|collection| {
        let reconcile = collection.reconcile.as_ref()?;
        let database = collection.database.as_ref().map(|database| format!("{database}.")).unwrap_or_default();
        Some(json!({ "collection": database + &collection.name, "scanned": reconcile.scanned, "estimate": reconcile.estimate }))
    });
    let health = Health::of(&status);
    Ok(data(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "source": state.config.source.as_ref().map(|source| source.address()),
        "storage": state.config.storage.address(),
        "now_ms": status.now_ms,
        "stall": health.stall,
    "hold": health.hold,
        "lag_seconds": health.lag_seconds,
        "leader": status.leader,
        "lsn": status.lsn,
        "checkpoint": status.checkpoint_op.to_string(),
        "checkpoint_at_ms": status.checkpoint_at_ms,
        "deployment": status.deployment,
        "next_deployment": next.map(|next| next.version),
        "skipped": status.problems,
        "scans": scans.collect::<Value>(),
        "report": status.report,
        "process": state.hub.as_ref().map(|hub| json!({
            "connections": hub.metrics().concurrent_connections.get(),
            "ops_sent": hub.metrics().operations_synced.get(),
        })),
    })))
}

async fn deployments(extract::State(state): extract::State<State>) -> Result<Response, Refusal> {
    let deployments = state.storage.inspect().deployments().await.map_err(unavailable)?;
    let shown = deployments.into_iter().take(DEPLOYMENTS_SHOWN).map(|deployment| {
        json!({
            "version": deployment.version,
            "state": deployment.state,
            "origin": deployment.origin,
            "rules": deployment.rules,
            "error": deployment.error,
            "requested_at_ms": deployment.requested_at_ms,
            "activated_at_ms": deployment.activated_at_ms,
        })
    });
    Ok(data(shown.collect::<Value>()))
}

async fn skipped(extract::State(state): extract::State<State>) -> Result<Response, Refusal> {
    Ok(data(state.storage.inspect().problems(SKIPPED_SHOWN).await.map_err(unavailable)?))
}

async fn stored(extract::State(state): extract::State<State>) -> Result<Response, Refusal> {
    let sizes = state.storage.inspect().sizes().await.map_err(unavailable)?;
    let buckets = state.storage.inspect().largest_buckets(BUCKETS_SHOWN).await.map_err(unavailable)?;
    Ok(data(json!({ "sizes": sizes, "buckets": buckets })))
}
