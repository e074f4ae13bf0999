//! "View as user" and "Trace a document".

use std::time::Duration;

use axum::extract::{self, Request};
use jiff::Timestamp;
use sakia_sync::refusal::{Kind, Refusal};
use sakia_sync::request::parse_object;
use tokio::time::timeout;

use crate::http::{Answer, State, body, data};
use crate::trace::{HoldingsQuestion, TraceQuestion, Tracer};
use crate::uploads::add_to_trace;

/// A search reads all the device's buckets, however large they are.
const DEADLINE: Duration = Duration::from_secs(30);

pub async fn holdings(extract::State(state): extract::State<State>, request: Request) -> Answer {
    let question: HoldingsQuestion = parse_object(&body::bytes(request).await?)?;
    let tracer = Tracer::new(&state.storage, &state.config.limits);
    let late = |_| Refusal::new(Kind::Unavailable, "Reading the buckets took too long: trace the row instead");
    Ok(data(timeout(DEADLINE, tracer.holdings(&question)).await.map_err(late)??))
}

pub async fn trace(extract::State(state): extract::State<State>, request: Request) -> Answer {
    let question: TraceQuestion = parse_object(&body::bytes(request).await?)?;
    let no_source = || Refusal::new(Kind::NoSource, "This process's config names no MongoDB connection");
    let source = state.source.as_ref().ok_or_else(no_source)?;
    let tracer = Tracer::new(&state.storage, &state.config.limits);
    let traced = tracer.trace(source, &question, Timestamp::now()).await;
    Ok(data(add_to_trace(traced, &question, state.uploader.as_deref(), &state.storage).await?))
}
