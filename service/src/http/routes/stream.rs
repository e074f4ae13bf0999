//! `POST /sync/stream`: a client's lines as one endless response.

use std::io;
use std::sync::Arc;

use axum::extract::{self, Request};
use axum::http::{HeaderMap, HeaderValue, Version, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use sakia_sync::compress::{self, COMPRESS_BYTES_MIN, Encoder, Encoding, WireLine};
use sakia_sync::refusal::Refusal;
use sakia_sync::request::SyncRequest;
use sakia_sync::{Format, Hub, Wire};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::task::yield_now;
use tokio::time::timeout;

use crate::devices;
use crate::http::answer::Refused;
use crate::http::caller::Caller;
use crate::http::transport::lines::{Keepalives, Lines};
use crate::http::transport::outbox::{Outbox, WRITE_DEADLINE};
use crate::http::transport::server::{self, HeaderLines, Socket};
use crate::http::transport::{body, negotiate};
use crate::http::{Answer, State};

pub async fn open(extract::State(state): extract::State<State>, request: Request) -> Answer {
    let hub = state.hub()?.clone();
    let is_bson = negotiate::prefers_bson(request.headers());
    let encoding = negotiate::encoding(request.headers());
    let sdk = devices::sdk(request.headers());
    // nginx speaks HTTP/1.0 to its back ends unless told otherwise.
    let is_chunked = request.version() != Version::HTTP_10;
    let (Caller { token, account, .. }, request) = body::with_token(&state, request, SyncRequest::from_json).await?;
    // The stream counts what it keeps of the request.
    drop(account);
    let slot = state.http_slots.take(&token.user)?;
    let (format, content_type) = match (is_bson, request.raw_data) {
        (true, _) => (Format::Bson, negotiate::BSON),
        (false, true) => (Format::Json, negotiate::NDJSON),
        (false, false) => (Format::LegacyJson, negotiate::NDJSON),
    };
    let tracked = state.devices.enter(&token, &request, sdk.as_deref());
    let failures = state.failed_requests.clone();
    let mut feed =
        Lines::new(hub.clone(), failures, tracked, token, request, Wire { format, encoding }, Keepalives::Notices);
    Ok(server::take_over(move |Socket { stream, headers, place, shutdown, .. }| async move {
        let slot = (slot, place.admit());
        // Until the first line, a failure can still be an ordinary error.
        let first = tokio::select! {
            biased;
            first = feed.next() => first.transpose(),
            _ = hangup(&stream) => return,
            () = shutdown.cancelled() => return,
        };
        let first = match first {
            Ok(first) => first.unwrap_or_default(),
            Err(refusal) => {
                drop((feed, slot));
                return Box::pin(refuse(stream, headers, refusal)).await;
            }
        };
        let head = headers.head(&head(content_type, encoding, is_chunked));
        let outbox = Outbox::new(head, hub.metrics().data_sent_bytes.clone());
        let mut writer = Writer { hub, outbox, encoder: encoding.map(Encoder::new), is_chunked };
        let outcome = tokio::select! {
            biased;
            _ = feed.interruption() => return,
            outcome = pump(&mut feed, first, &mut writer, &stream) => outcome,
            () = shutdown.cancelled() => return,
        };
        drop((feed, slot));
        // The protocol has no line for an error: a response that breaks off is the signal.
        if outcome.is_ok() && writer.finish(&stream).await.is_ok() {
            Box::pin(server::close(stream)).await;
        }
    }))
}

fn head(content_type: &'static str, encoding: Option<Encoding>, is_chunked: bool) -> Response {
    let headers = [
        (header::CONTENT_TYPE, Some(content_type)),
        (header::CONTENT_ENCODING, encoding.map(Encoding::name)),
        (header::TRANSFER_ENCODING, is_chunked.then_some("chunked")),
        (header::CONNECTION, Some("close")),
        (header::CACHE_CONTROL, Some("no-store")),
        (header::HeaderName::from_static("x-accel-buffering"), Some("no")),
    ];
    let headers = headers.into_iter().filter_map(|(name, value)| Some((name, HeaderValue::from_static(value?))));
    headers.collect::<HeaderMap>().into_response()
}

async fn refuse(mut stream: TcpStream, headers: HeaderLines, refusal: Refusal) {
    let response = headers.last_response(Refused(refusal).into_response()).await;
    if let Ok(Ok(())) = timeout(WRITE_DEADLINE, stream.write_all(&response)).await {
        server::close(stream).await;
    }
}

async fn pump(feed: &mut Lines, mut lines: Vec<WireLine>, writer: &mut Writer, stream: &TcpStream) -> io::Result<()> {
    loop {
        tokio::select! {
            biased;
            written = writer.write(lines, stream) => written?,
            never = feed.finish_reading() => match never {},
        }
        lines = tokio::select! {
            biased;
            next = feed.next() => match next {
                Some(Ok(lines)) => lines,
                Some(Err(error)) => return Err(io::Error::other(error)),
                None => return Ok(()),
            },
            error = hangup(stream) => return Err(error),
        };
    }
}

/// Waits for the client to close the socket. It has nothing more to say, so anything that it sends counts as that too.
async fn hangup(stream: &TcpStream) -> io::Error {
    let mut byte = [0];
    loop {
        match stream.readable().await.and_then(|()| stream.try_read(&mut byte)) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            // Some clients end a body with a line break of their own.
            Ok(1) if byte[0].is_ascii_whitespace() => yield_now().await,
            Ok(_) => return io::ErrorKind::UnexpectedEof.into(),
            Err(error) => return error,
        }
    }
}

struct Writer {
    hub: Arc<Hub>,
    outbox: Outbox,
    encoder: Option<Encoder>,
    is_chunked: bool,
}

impl Writer {
    async fn write(&mut self, lines: Vec<WireLine>, stream: &TcpStream) -> io::Result<()> {
        let size = lines.iter().map(WireLine::size).sum();
        self.outbox.note_waiting(size, &self.hub);
        let Some(encoder) = &mut self.encoder else {
            push_chunk(&mut self.outbox, lines.into_iter().map(WireLine::into_bytes).collect(), self.is_chunked);
            return flush(&mut self.outbox, stream, size >= COMPRESS_BYTES_MIN).await;
        };
        for piece in compress::pieces(&lines) {
            let is_large = piece.plain_size() >= COMPRESS_BYTES_MIN;
            push_chunk(&mut self.outbox, encoder.encode(piece).into(), self.is_chunked);
            // A small piece leaves in one write with the next.
            if is_large {
                flush(&mut self.outbox, stream, is_large).await?;
            }
        }
        self.outbox.flush(stream).await
    }

    async fn finish(&mut self, stream: &TcpStream) -> io::Result<()> {
        if let Some(encoder) = self.encoder.take() {
            push_chunk(&mut self.outbox, vec![encoder.finish().into()], self.is_chunked);
        }
        if self.is_chunked {
            self.outbox.push("0\r\n\r\n");
        }
        self.outbox.flush(stream).await
    }
}

/// A client that reads as fast as we write never makes us wait, so a download gives way by itself.
async fn flush(outbox: &mut Outbox, stream: &TcpStream, is_large: bool) -> io::Result<()> {
    outbox.flush(stream).await?;
    if is_large {
        yield_now().await;
    }
    Ok(())
}

fn push_chunk(outbox: &mut Outbox, parts: Vec<Bytes>, is_chunked: bool) {
    let size: usize = parts.iter().map(Bytes::len).sum();
    // An empty chunk would end the response.
    let is_framed = is_chunked && size > 0;
    if is_framed {
        outbox.push(format!("{size:x}\r\n"));
    }
    parts.into_iter().for_each(|part| outbox.push(part));
    if is_framed {
        outbox.push("\r\n");
    }
}
