//! The part of a sync request that is kept for operators. A client chooses all of it, so all of it is bounded.

use axum::http::{HeaderMap, header};
use sakia_rules::Subscription;
use sakia_storage::{DeviceInfo, ExactRequest};
use sakia_sync::Token;
use sakia_sync::refusal::excerpt;
use sakia_sync::request::SyncRequest;
use serde_json::{Value, json};

const SUBSCRIPTIONS_MAX: usize = 20;
/// This holds about a thousand subscriptions with an id each.
const EXACT_BYTES_MAX: usize = 64 << 10;

/// A browser does not let a page set `User-Agent`, so SDKs there send a header of their own.
pub fn sdk(headers: &HeaderMap) -> Option<String> {
    let agent = headers.get("x-user-agent").or_else(|| headers.get(header::USER_AGENT))?;
    Some(excerpt(&String::from_utf8_lossy(agent.as_bytes())))
}

pub fn info(token: &Token, request: &SyncRequest, sdk: Option<&str>) -> DeviceInfo {
    DeviceInfo {
        user: excerpt(&token.user),
        client_id: request.client_id.as_deref().map(excerpt),
        sdk: sdk.map(excerpt),
        includes_defaults: request.include_defaults,
        subscriptions: request.subscriptions.iter().take(SUBSCRIPTIONS_MAX).map(describe).collect(),
        subscription_count: request.subscriptions.len(),
        exact: exact(token, request),
    }
}

fn exact(token: &Token, request: &SyncRequest) -> Option<ExactRequest> {
    let listed =
        request.subscriptions.iter().map(|each| json!({ "stream": each.stream, "parameters": each.parameters }));
    let subscriptions = listed.collect::<Value>().to_string();
    let sub = token.claims.get("sub")?.to_string();
    (sub.len() + subscriptions.len() <= EXACT_BYTES_MAX).then_some(ExactRequest { sub, subscriptions })
}

fn describe(subscription: &Subscription) -> String {
    let stream = &subscription.stream;
    match subscription.parameters.as_ref().and_then(|parameters| serde_json::to_string(parameters).ok()) {
        Some(parameters) => excerpt(&format!("{stream} {parameters}")),
        None => excerpt(stream),
    }
}
