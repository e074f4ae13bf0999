//! The three routes by which a client learns when its uploads have come back.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::time::Duration;

use axum::Router;
use axum::extract::{self, Request};
use axum::http::{HeaderMap, Uri};
use axum::response::Response;
use axum::routing::{get, post};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use super::{State, body, data};
use crate::auth::Token;
use crate::base::rate::Rate;
use crate::base::refusal::ApiError;
use crate::sync::request::{CheckpointRequest, check_client_id};

/// An SDK asks once per emptied upload queue, one request at a time.
const DEVICE_RATE: Rate = Rate { burst: 1000, interval: Duration::from_millis(5) };
/// Stops a user who makes up client ids, yet lets a fleet of devices share one `sub`.
const USER_RATE: Rate = Rate { burst: 20_000, interval: Duration::from_millis(1) };

pub fn router() -> Router<State> {
    Router::new()
        .route("/write-checkpoint2.json", get(allocate))
        .route("/sync/checkpoint-request", post(record))
        .route("/write-checkpoint.json", get(await_head))
}

async fn allocate(
    extract::State(state): extract::State<State>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let mut query = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let client_id = query.find(|(name, _)| name == "client_id").map(|(_, id)| id.into_owned());
    client_id.as_deref().map_or(Ok(()), check_client_id)?;
    let token = state.token(&headers).await?;
    state.write_checkpoint_rates.check(&token, client_id.as_deref())?;
    let number = state.hub()?.write_checkpoint(&token, client_id.as_deref()).await?;
    Ok(data(json!({ "write_checkpoint": number.to_string() })))
}

async fn record(extract::State(state): extract::State<State>, request: Request) -> Result<Response, ApiError> {
    let (token, request) = body::with_token(&state, request, CheckpointRequest::from_json).await?;
    state.write_checkpoint_rates.check(&token, Some(&request.client_id))?;
    let number = state.hub()?.checkpoint_request(&token, &request.client_id, request.id).await?;
    Ok(data(json!({ "checkpoint_request_id": number.to_string() })))
}

async fn await_head(extract::State(state): extract::State<State>, headers: HeaderMap) -> Result<Response, ApiError> {
    let token = state.token(&headers).await?;
    state.write_checkpoint_rates.check(&token, None)?;
    let op_id = state.hub()?.await_head(&token).await?;
    Ok(data(json!({ "checkpoint": op_id.to_string() })))
}

/// Holds an entry only for callers who have asked lately.
#[derive(Default)]
pub struct Rates {
    hasher: RandomState,
    rested_at: Mutex<HashMap<u64, Instant>>,
}

impl Rates {
    fn check(&self, token: &Token, client_id: Option<&str>) -> Result<(), ApiError> {
        self.admit(&DEVICE_RATE, (&token.user, client_id), "device")?;
        self.admit(&USER_RATE, &token.user, "user")
    }

    fn admit(&self, rate: &Rate, caller: impl Hash, kind: &str) -> Result<(), ApiError> {
        let (now, mut callers) = (Instant::now(), self.rested_at.lock());
        if callers.len() == callers.capacity() {
            callers.retain(|_, rested_at| *rested_at > now);
            let left = callers.len();
            callers.reserve(left);
        }
        if rate.admits(callers.entry(self.hasher.hash_one(caller)).or_insert(now), now) {
            return Ok(());
        }
        let per_second = 1000 / rate.interval.as_millis();
        let description = format!("Too many write checkpoints for one {kind} (limit of {per_second} a second)");
        Err(ApiError::new(429, "PSYNC_S2304", description))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_past_the_rate_is_refused_alone_and_quiet_ones_are_forgotten() {
        let (rates, slow) = (Rates::default(), Rate { burst: 2, interval: Duration::from_secs(1000) });
        assert!(rates.admit(&slow, "ann", "user").is_ok() && rates.admit(&slow, "ann", "user").is_ok());
        for caller in 0..10_000 {
            rates.admit(&Rate { burst: 1, interval: Duration::ZERO }, caller, "user").unwrap();
        }
        assert_eq!(rates.admit(&slow, "ann", "user").unwrap_err().status, 429);
        assert!(rates.rested_at.lock().len() < 100);
    }
}
