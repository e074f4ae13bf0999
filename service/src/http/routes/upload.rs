//! `POST /api/data`: the writes that devices have queued.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::extract::{self, Request};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use sakia_common::deployed::Deployed;
use sakia_common::rate::Rate;
use sakia_common::trouble::Failures;
use sakia_sync::Limits;
use sakia_sync::refusal::{Kind, Refusal};
use sakia_uploads::limits::BODY_BYTES_MAX;
use sakia_uploads::{Answer, Body, Code, Device, Outcome, Reach, Refused, Upload, Uploader};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::http::caller::Caller;
use crate::http::limits::{Rates, Slots};
use crate::http::{State, body};
use crate::observe::upload_metrics::UploadMetrics;

/// Each request holds up to 50 transactions.
const USER_RATE: Rate = Rate { burst: 2000, interval: Duration::from_millis(2) };
/// That are being applied. One user gets a quarter of them.
const REQUESTS_MAX: usize = 1024;
/// A process that has not heard from storage for longer may have missed a deployment that took a right away.
const RULES_AGE_MAX: Duration = Duration::from_secs(30);
/// A small first snapshot ends sooner than a device would try again.
const FIRST_RULES_WAIT: Duration = Duration::from_secs(3);

/// What the route's requests share.
struct Intake {
    rates: Rates,
    requests: Slots,
    failures: Failures,
}

pub fn router() -> Router<State> {
    let intake = Arc::new(Intake {
        rates: Rates::default(),
        requests: Slots::new(&Limits { connections: REQUESTS_MAX, ..Limits::default() }),
        failures: Failures::new("uploading"),
    });
    let handler = async move |extract::State(state): extract::State<State>, request: Request| {
        upload(&state, intake, request).await.unwrap_or_else(|refusal| refuse(&state, refusal))
    };
    Router::new().route("/api/data", post(handler))
}

/// Connectors read `message`.
fn refuse(state: &State, refusal: Refusal) -> Response {
    refusal.cause.iter().for_each(|cause| state.failed_requests.note(cause));
    let status = StatusCode::from_u16(refusal.kind.status()).expect("the table holds valid statuses");
    let details = refusal.details.map(|details| format!(": {details}")).unwrap_or_default();
    (status, Json(json!({ "message": refusal.description + &details, "code": refusal.kind.code() }))).into_response()
}

async fn upload(state: &State, intake: Arc<Intake>, request: Request) -> Result<Response, Refusal> {
    if state.hub()?.deployed().await.is_ok_and(|deployed| deployed.rules.writes().is_none()) {
        return Err(no_write_rules());
    }
    let mut caller = Caller::of(state, &request).await?;
    if !intake.rates.admits(&USER_RATE, &caller.token.user) {
        let per_second = 1000 / USER_RATE.interval.as_millis();
        return Err(Refusal::new(
            Kind::TooMany,
            format!("Too many uploads for one user (limit of {per_second} a second)"),
        ));
    }
    let eviction = caller.account.eviction();
    let upload = eviction.clone().interrupt(read(request, &mut caller)).await?;
    let Caller { token, account, admitted: _admitted, .. } = caller;
    let place = intake.requests.take(&token.user).map_err(|_| busy())?;
    // The body may have taken minutes, so the rules and the revocations are looked at after it.
    let deployed = rules_in_force(state).await?;
    state.devices.admit(&token).await?;
    if upload.user_id.as_ref().is_some_and(|author| *author != token.user) {
        return Err(Refusal::new(Kind::BadToken, "The token is not that of the user who made these writes")
            .with_details("`user_id`, which the app gave to `signIn`, must be the token's `sub`"));
    }
    if state.devices.is_offboarded(&token) {
        return Ok(offboarded(&upload));
    }
    let (uploader, devices) = (uploader(state)?, state.devices.clone());
    let metrics = state.upload_metrics.clone();
    // A task of its own, so that a device that hangs up leaves no transaction open.
    let outcomes = tokio::spawn(async move {
        let _held = (account, place);
        let rules = deployed.rules.writes().ok_or_else(no_write_rules)?;
        let device = Device {
            user: &token.user,
            claims: &token.claims,
            client_id: upload.client_id.as_deref(),
            synced_at: upload.synced_at.as_deref(),
        };
        let evicted = async { _ = eviction.wait().await };
        let outcomes = uploader.upload(rules, device, &upload.transactions, SystemTime::now(), evicted).await;
        outcomes.iter().for_each(|outcome| intake.observe(outcome, &metrics));
        // The command that offboards may have finished before this upload did.
        if devices.is_offboarded(&token)
            && let Err(fault) = uploader.erase(&token.user, device.client_id.as_slice(), Reach::KnownDevices).await
        {
            tracing::error!("cannot erase the last upload of an offboarded user, so offboard her again: {fault}");
        }
        Ok::<_, Refusal>(outcomes)
    });
    let results: Vec<_> = outcomes.await.map_err(Refusal::internal)??.iter().map(Outcome::to_json).collect();
    Ok(Json(json!({ "results": results })).into_response())
}

/// Refuses each transaction and keeps none. That empties the queue, behind which a device takes no checkpoint.
fn offboarded(upload: &Upload) -> Response {
    let refused = Refused {
        error_code: Code::Offboarded,
        rule: "offboarding".into(),
        message: "The user's access has ended, so this write is neither applied nor kept".into(),
        operation_index: None,
    };
    Json(json!({ "results": vec![Answer::refusing(refused).to_json(); upload.transactions.len()] })).into_response()
}

async fn rules_in_force(state: &State) -> Result<Arc<Deployed>, Refusal> {
    let hub = state.hub()?;
    let deadline = Instant::now() + FIRST_RULES_WAIT;
    loop {
        match hub.deployed().await {
            Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(50)).await,
            Ok(_) if hub.staleness() > RULES_AGE_MAX => {
                return Err(Refusal::new(
                    Kind::Unavailable,
                    "The storage cannot be read, so the write rules are unknown",
                ));
            }
            deployed => return deployed,
        }
    }
}

fn uploader(state: &State) -> Result<Arc<Uploader>, Refusal> {
    let description = "This process cannot write: its config names no MongoDB under replication.connections";
    state.uploader.clone().ok_or_else(|| Refusal::new(Kind::Unavailable, description))
}

fn no_write_rules() -> Refusal {
    Refusal::new(Kind::NotFound, "The rules have no `writes` section, so this service takes no uploads")
}

fn busy() -> Refusal {
    Refusal::new(Kind::Unavailable, "Too many uploads are under way: try again")
}

/// The body counts toward the memory of all clients, so whoever takes the most of that gives way.
async fn read(request: Request, caller: &mut Caller) -> Result<Upload, Refusal> {
    let mut gathered = Body::default();
    let reading = body::each_chunk(request, BODY_BYTES_MAX, |chunk| {
        gathered.push(chunk).map_err(|_| Refusal::new(Kind::TooLarge, "The request is too large"))?;
        caller.hold(gathered.capacity())
    });
    reading.await?;
    body::parse_in_turn(gathered.held().len(), || Upload::parse(gathered.held()).map_err(Refusal::invalid)).await
}

impl Intake {
    fn observe(&self, outcome: &Outcome, metrics: &UploadMetrics) {
        metrics.count(outcome);
        if let Some(refused) = outcome.new_refusal() {
            tracing::debug!("refused an upload: {}", refused.message);
        } else if let Outcome::Failed { cause } = outcome {
            self.failures.note(cause);
        }
    }
}
