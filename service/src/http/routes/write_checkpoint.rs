//! The three routes by which a client learns when its uploads have come back.
//!
//! An offboarded user gets an answer that is not stored, so that her device goes on to the checkpoint that empties it.

use axum::Router;
use axum::extract::{self, Request};
use axum::routing::{get, post};
use sakia_storage::OpId;
use sakia_sync::request::{CheckpointRequest, check_client_id};
use sakia_sync::{emptying, write_checkpoint};
use serde_json::json;

use crate::http::caller::Caller;
use crate::http::{Answer, State, body, data};

pub fn router() -> Router<State> {
    Router::new()
        .route("/write-checkpoint2.json", get(allocate))
        .route("/sync/checkpoint-request", post(record))
        .route("/write-checkpoint.json", get(await_head))
}

async fn allocate(extract::State(state): extract::State<State>, request: Request) -> Answer {
    let mut query = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let client_id = query.find(|(name, _)| name == "client_id").map(|(_, id)| id.into_owned());
    client_id.as_deref().map_or(Ok(()), check_client_id)?;
    let Caller { token, account, .. } = &Caller::of(&state, &request).await?;
    state.write_checkpoint_rates.check(token, client_id.as_deref())?;
    let number = match state.devices.is_offboarded(token) {
        true => emptying::write_checkpoint(),
        false => {
            account.eviction().interrupt(write_checkpoint::allocate(state.hub()?, token, client_id.as_deref())).await?
        }
    };
    Ok(data(json!({ "write_checkpoint": number.to_string() })))
}

async fn record(extract::State(state): extract::State<State>, request: Request) -> Answer {
    let (Caller { token, account, .. }, request) =
        &body::with_token(&state, request, CheckpointRequest::from_json).await?;
    state.write_checkpoint_rates.check(token, Some(&request.client_id))?;
    let number = match state.devices.is_offboarded(token) {
        true => request.id,
        false => {
            account
                .eviction()
                .interrupt(write_checkpoint::record(state.hub()?, token, &request.client_id, request.id))
                .await?
        }
    };
    Ok(data(json!({ "checkpoint_request_id": number.to_string() })))
}

async fn await_head(extract::State(state): extract::State<State>, request: Request) -> Answer {
    let Caller { token, account, .. } = &Caller::of(&state, &request).await?;
    state.write_checkpoint_rates.check(token, None)?;
    let op_id = match state.devices.is_offboarded(token) {
        true => OpId(0),
        false => account.eviction().interrupt(write_checkpoint::await_head(state.hub()?, token)).await?,
    };
    Ok(data(json!({ "checkpoint": op_id.to_string() })))
}
