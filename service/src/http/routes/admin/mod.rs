//! The reference service's admin routes. `docs/deployment.md` lists them.

mod report;
mod schema;

use std::time::Duration;

use axum::body::HttpBody;
use axum::extract::{self, Request};
use axum::http::header::CONTENT_TYPE;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use sakia_rules::{Compiled, Diagnostic};
use sakia_source::Source;
use sakia_storage::{Deployment, Version};
use sakia_sync::refusal::{Kind, Refusal};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::config::decode_text;
use crate::deploy::audit;
use crate::http::lobby::Place;
use crate::http::{Answer, State, body, data};

/// These routes sample collections and share the pool with clients, so few run at once.
static TURNS: Semaphore = Semaphore::const_new(10);
const TURN_WAIT: Duration = Duration::from_secs(2);
/// A request whose body may be larger takes more than half the turns, so that only one such is in memory.
const SMALL_BODY_BYTES_MAX: u64 = 256 << 10;
const LARGE_BODY_TURNS: u32 = 6;

pub fn router(state: &State) -> Router<State> {
    Router::new()
        .route("/api/admin/v1/diagnostics", post(diagnostics))
        .route("/api/admin/v1/schema", post(schema::describe))
        .route("/api/admin/v1/validate", post(validate))
        .route("/api/admin/v1/reprocess", post(reprocess))
        .route("/api/admin/v1/execute-sql", post(execute_sql))
        .route("/api/sync-rules/v1/deploy", post(deploy))
        .route("/api/sync-rules/v1/validate", post(validate_rules))
        .route("/api/sync-rules/v1/current", get(current))
        .route("/api/sync-rules/v1/reprocess", post(reprocess_rules))
        .route_layer(middleware::from_fn_with_state(state.clone(), admit))
}

pub(super) async fn admit(state: extract::State<State>, request: Request, next: Next) -> Answer {
    state.keyring.check_admin(request.headers())?;
    let is_small = request.body().size_hint().upper().is_some_and(|bytes| bytes <= SMALL_BODY_BYTES_MAX);
    let turn = tokio::time::timeout(TURN_WAIT, TURNS.acquire_many(if is_small { 1 } else { LARGE_BODY_TURNS })).await;
    let _turn = turn.map_err(|_| Refusal::new(Kind::TooMany, "Too many admin requests are running: try again"))?;
    let _admitted = Place::of(&request).admit();
    Ok(next.run(request).await)
}

async fn diagnostics(state: extract::State<State>, request: Request) -> Answer {
    let with_content = body::json(request).await?["sync_rules_content"] == true;
    let (active, next) = state.storage.inspect().current_deployments().await.map_err(unavailable)?;
    let mut answer = json!({ "connections": [] });
    let mut reachable = None;
    if let Some(source) = &state.source {
        let (settings, failure) = (source.settings(), source.head().await.err());
        let errors: Vec<Value> = failure.iter().map(report::fatal).collect();
        answer["connections"] = json!([{ "id": settings.id, "postgres_uri": settings.address(), "connected": errors.is_empty(), "errors": errors }]);
        reachable = failure.is_none().then_some(source);
    }
    for (key, deployment) in [("active_sync_rules", active), ("deploying_sync_rules", next)] {
        let Some(deployment) = deployment else { continue };
        answer[key] = report::deployment(&state, reachable, &deployment).await.map_err(unavailable)?;
        if with_content {
            answer[key]["content"] = deployment.rules.into();
        }
    }
    Ok(data(answer))
}

async fn validate(state: extract::State<State>, request: Request) -> Answer {
    let text = text_field(body::json(request).await?, "sync_rules")?;
    Ok(data(report::validation(&state, &text).await))
}

async fn validate_rules(state: extract::State<State>, request: Request) -> Answer {
    let compiled = audit::compile(state.source.as_ref(), &rules_text(request).await?).await;
    Ok(Json(report::info(&state, &compiled).await).into_response())
}

async fn current(state: extract::State<State>) -> Answer {
    let describe = async |deployment: Deployment| {
        let mut info = report::info(&state, &sakia_rules::compile_stored(&deployment.rules)).await;
        info["slot_name"] = slot_name(deployment.version).into();
        info["content"] = deployment.rules.into();
        info
    };
    let (active, next) = state.storage.inspect().current_deployments().await.map_err(unavailable)?;
    let current = describe(active.ok_or_else(no_rules)?).await;
    let next = match next {
        Some(next) => describe(next).await,
        None => Value::Null,
    };
    Ok(data(json!({ "current": current, "next": next })))
}

async fn deploy(state: extract::State<State>, request: Request) -> Answer {
    let text = rules_text(request).await?;
    if state.config.rules.is_some() {
        let description = "The config supplies the rules: remove sync_config from it to deploy through the API";
        return Err(Refusal::new(Kind::RulesFromConfig, description).into());
    }
    let lines = |all: &[Diagnostic]| all.iter().map(ToString::to_string).collect::<Vec<_>>();
    let Compiled { errors, warnings, .. } = audit::compile(state.source.as_ref(), &text).await;
    if !errors.is_empty() {
        let refusal = Refusal::new(Kind::InvalidRules, "The sync rules are not valid");
        return Err(refusal.with_details(lines(&errors).join("\n")).into());
    }
    let version = state.storage.requests().request_deployment(&text, "admin API", false).await.map_err(unavailable)?;
    warnings.iter().for_each(|warning| tracing::warn!("version {version} of the sync rules: {warning}"));
    Ok(data(json!({ "slot_name": slot_name(version), "warnings": lines(&warnings) })))
}

async fn reprocess(state: extract::State<State>) -> Answer {
    Ok(data(json!({ "connections": [report::connection(&state, &rebuild(&state).await?)] })))
}

async fn reprocess_rules(state: extract::State<State>) -> Answer {
    Ok(data(json!({ "slot_name": rebuild(&state).await? })))
}

/// Deploys the active rules with all views built anew, and gives the slot name.
async fn rebuild(state: &State) -> Result<String, Refusal> {
    let (active, next) = state.storage.inspect().current_deployments().await.map_err(unavailable)?;
    if next.is_some() {
        return Err(Refusal::new(
            Kind::DeploymentInProgress,
            "A deployment is in progress: wait for it, or run `sakia rules cancel`",
        ));
    }
    let rules = active.ok_or_else(no_rules)?.rules;
    Ok(slot_name(state.storage.requests().request_deployment(&rules, "reprocess", true).await.map_err(unavailable)?))
}

async fn execute_sql() -> Response {
    data(
        json!({ "success": false, "results": { "columns": [], "rows": [] }, "error": "A MongoDB source cannot run SQL" }),
    )
}

/// `{"content": ..}`, or the rules themselves as YAML.
async fn rules_text(request: Request) -> Result<String, Refusal> {
    let content_type = request.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    if content_type.is_some_and(|value| value.to_ascii_lowercase().contains("yaml")) {
        return decode_text(&body::bytes(request).await?)
            .map_err(|error| Refusal::invalid(format!("the body: {error}")));
    }
    text_field(body::json(request).await?, "content")
}

fn text_field(mut body: Value, name: &str) -> Result<String, Refusal> {
    match body[name].take() {
        Value::String(text) => Ok(text),
        _ => Err(Refusal::invalid(format!("{name} must be the text of the rules"))),
    }
}

/// What the admin API calls a deployment.
fn slot_name(version: Version) -> String {
    format!("sakia_{version}")
}

fn source(state: &State) -> Result<&Source, Refusal> {
    let description = "The config of this process names no source: add replication.connections";
    state.source.as_ref().ok_or_else(|| Refusal::new(Kind::NoSource, description))
}

fn no_rules() -> Refusal {
    Refusal::new(Kind::NoActiveRules, "No sync rules are active yet")
}

/// An admin may see the cause, which a client may not.
fn unavailable(cause: impl std::fmt::Display) -> Refusal {
    Refusal::new(Kind::Unavailable, "A database cannot be read").with_details(cause.to_string())
}
