//! Request bodies, read under a size limit and a deadline.

use std::time::Duration;

use axum::body::HttpBody;
use axum::extract::Request;
use axum::http::header;
use futures_util::StreamExt;
use sakia_sync::refusal::{Kind, Refusal, excerpt};
use sakia_sync::request::{BODY_BYTES_MAX, parse_object};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};

use super::server::READ_DEADLINE;
use crate::http::State;
use crate::http::caller::Caller;

const WHOLE_BODY_DEADLINE: Duration = Duration::from_secs(120);
/// What a caller without a good token can make us hold.
const STRANGER_BYTES_MAX: usize = 64 << 10;
/// Parsing more keeps a thread busy for milliseconds.
const LIGHT_BYTES_MAX: usize = 64 << 10;
/// In an admin's body. Parsed, each takes some hundred bytes, and no route needs more than a few.
const VALUES_MAX: usize = 10_000;

pub async fn bytes(request: Request) -> Result<Vec<u8>, Refusal> {
    read(request, BODY_BYTES_MAX, None).await
}

/// A JSON object. No body at all counts as an empty one.
pub async fn json(request: Request) -> Result<Value, Refusal> {
    let object: Box<RawValue> = parse_object(&read_json(request, BODY_BYTES_MAX, None).await?)?;
    sakia_rules::read_json(object.get(), VALUES_MAX).map_err(|error| Refusal::invalid(format!("the body: {error}")))
}

/// A client and its parsed body. A fault in the body is reported first, unless it is too large to read unasked.
pub async fn with_token<T>(
    state: &State,
    request: Request,
    parse: fn(&[u8]) -> Result<T, Refusal>,
) -> Result<(Caller, T), Refusal> {
    let mut caller = match Caller::of(state, &request).await {
        Ok(caller) => caller,
        Err(refusal) => {
            let fault = read_json(request, STRANGER_BYTES_MAX, None).await.and_then(|json| parse(&json)).err();
            return Err(fault.filter(|fault| fault.kind != Kind::TooLarge).unwrap_or(refusal));
        }
    };
    let body = caller.account.eviction().interrupt(async {
        let json = read_json(request, BODY_BYTES_MAX, Some(&mut caller)).await?;
        parse_in_turn(json.len(), || parse(&json)).await
    });
    let body = body.await?;
    Ok((caller, body))
}

/// Large bodies are parsed one at a time, since the result can be a hundred times their size.
pub async fn parse_in_turn<T>(bytes: usize, parse: impl FnOnce() -> T) -> T {
    static TURN: Mutex<()> = Mutex::const_new(());
    if bytes <= LIGHT_BYTES_MAX {
        return parse();
    }
    let _turn = TURN.lock().await;
    tokio::task::block_in_place(parse)
}

async fn read_json(request: Request, bytes_max: usize, caller: Option<&mut Caller>) -> Result<Vec<u8>, Refusal> {
    let content_type =
        request.headers().get(header::CONTENT_TYPE).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let media_type = content_type.map(|value| value.split(';').next().unwrap_or_default().trim().to_ascii_lowercase());
    let body = read(request, bytes_max, caller).await?;
    match (media_type.as_deref(), body.is_empty()) {
        (Some("application/json"), false) => Ok(body),
        (Some("application/json"), true) => {
            Err(Refusal::new(Kind::EmptyJson, "The body is empty: send `{}`, or no content type"))
        }
        (None, true) => Ok(b"{}".into()),
        (other, _) => {
            let description =
                format!("The content type is {}: send application/json", excerpt(other.unwrap_or("missing")));
            Err(Refusal::new(Kind::WrongMediaType, description))
        }
    }
}

async fn read(request: Request, bytes_max: usize, mut caller: Option<&mut Caller>) -> Result<Vec<u8>, Refusal> {
    let mut body = Vec::new();
    let keep = |chunk: &[u8]| {
        body.extend_from_slice(chunk);
        caller.as_mut().map_or(Ok(()), |caller| caller.hold(body.capacity()))
    };
    each_chunk(request, bytes_max, keep).await.map(|()| body)
}

/// Large bodies take turns chunk by chunk, so that any number of them delays other requests as one would.
pub async fn each_chunk(
    request: Request,
    bytes_max: usize,
    mut take: impl FnMut(&[u8]) -> Result<(), Refusal>,
) -> Result<(), Refusal> {
    static TURN: Mutex<()> = Mutex::const_new(());
    if request.body().size_hint().lower() > bytes_max as u64 {
        return Err(too_large(bytes_max));
    }
    let mut chunks = request.into_body().into_data_stream();
    let mut received = 0;
    let deadline = Instant::now() + WHOLE_BODY_DEADLINE;
    loop {
        match timeout_at(deadline.min(Instant::now() + READ_DEADLINE), chunks.next()).await {
            Ok(None) => return Ok(()),
            Ok(Some(Ok(chunk))) if received + chunk.len() > bytes_max => return Err(too_large(bytes_max)),
            Ok(Some(Ok(chunk))) => {
                received += chunk.len();
                let turn = if received > LIGHT_BYTES_MAX { Some(TURN.lock().await) } else { None };
                take(&chunk)?;
                if turn.is_some() {
                    tokio::task::yield_now().await;
                }
            }
            Ok(Some(Err(error))) => return Err(Refusal::invalid(format!("the body cannot be read: {error}"))),
            Err(_) => return Err(Refusal::new(Kind::Late, "The body did not arrive in time")),
        }
    }
}

pub(super) fn too_large(bytes_max: usize) -> Refusal {
    Refusal::new(Kind::TooLarge, format!("The request is too large (limit of {bytes_max} bytes)"))
}
