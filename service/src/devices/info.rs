//! The part of a sync request that is kept for operators. A client chooses all of it, so all of it is bounded.

use std::collections::BTreeMap;

use axum::http::{HeaderMap, header};
use sakia_rules::Subscription;
use sakia_storage::{DeviceInfo, ExactRequest};
use sakia_sync::Token;
use sakia_sync::refusal::excerpt;
use sakia_sync::request::SyncRequest;
use serde::Serialize;
use serde_json::{Map, Value};

const SUBSCRIPTIONS_MAX: usize = 20;
const APP_METADATA_ENTRIES_MAX: usize = 8;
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
        app_metadata: app_metadata(request),
        includes_defaults: request.include_defaults,
        subscriptions: request.subscriptions.iter().take(SUBSCRIPTIONS_MAX).map(describe).collect(),
        subscription_count: request.subscriptions.len(),
        exact: exact(token, request),
    }
}

/// The version comes first, so that other entries cannot crowd it out.
fn app_metadata(request: &SyncRequest) -> BTreeMap<String, String> {
    let mut entries: Vec<_> = request.app_metadata.iter().filter(|(_, value)| !value.is_null()).collect();
    entries.sort_by_key(|(key, _)| !DeviceInfo::VERSION_KEYS.contains(&key.as_str()));
    let text = |value: &Value| value.as_str().map_or_else(|| excerpt(&value.to_string()), excerpt);
    entries.into_iter().take(APP_METADATA_ENTRIES_MAX).map(|(key, value)| (excerpt(key), text(value))).collect()
}

fn exact(token: &Token, request: &SyncRequest) -> Option<ExactRequest> {
    #[derive(Serialize)]
    struct Listed<'a> {
        stream: &'a str,
        parameters: &'a Option<Map<String, Value>>,
    }
    let listed = request.subscriptions.iter().map(|each| Listed { stream: &each.stream, parameters: &each.parameters });
    let mut subscriptions = serde_json::to_string(&listed.collect::<Vec<_>>()).ok()?;
    subscriptions.shrink_to_fit();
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
