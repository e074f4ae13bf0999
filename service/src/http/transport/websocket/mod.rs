//! Sync over a WebSocket: RSocket frames, with one credit spent per line.

mod message;
mod rsocket;
mod session;

use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse, Response};
use sakia_sync::refusal::Refusal;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use self::session::Handshake;
use crate::devices;
use crate::http::State;
use crate::http::transport::negotiate;
use crate::http::transport::outbox::Outbox;
use crate::http::transport::server::{self, Socket};

/// Each message is compressed on its own, so neither side keeps a window for an idle socket.
const DEFLATE: &str = "permessage-deflate; server_no_context_takeover; client_no_context_takeover";

pub fn is_upgrade(headers: &HeaderMap) -> bool {
    negotiate::list(headers, &header::UPGRADE).any(|protocol| protocol.eq_ignore_ascii_case("websocket"))
}

pub fn open(state: State, headers: &HeaderMap) -> Result<Response, Refusal> {
    let sent_bytes = state.hub()?.metrics().data_sent_bytes.clone();
    let is_current = headers.get(header::SEC_WEBSOCKET_VERSION).is_some_and(|version| version == "13");
    let Some(key) = headers.get(header::SEC_WEBSOCKET_KEY).filter(|_| is_current) else {
        return Err(Refusal::invalid("a WebSocket needs `Sec-WebSocket-Key` and `Sec-WebSocket-Version: 13`"));
    };
    // The compressors are shared, so an offer that asks for a smaller window is declined.
    let may_compress = negotiate::list(headers, &header::SEC_WEBSOCKET_EXTENSIONS)
        .any(|offer| offer.starts_with("permessage-deflate") && !offer.contains("server_max_window_bits"));
    let head = (
        StatusCode::SWITCHING_PROTOCOLS,
        [(header::UPGRADE, "websocket"), (header::CONNECTION, "Upgrade")],
        [(header::SEC_WEBSOCKET_ACCEPT, derive_accept_key(key.as_bytes()))],
        AppendHeaders(may_compress.then_some((header::SEC_WEBSOCKET_EXTENSIONS, DEFLATE))),
        (),
    );
    let sdk = devices::sdk(headers);
    let head = head.into_response();
    Ok(server::take_over(move |Socket { stream, headers, unread, place, shutdown }| {
        let outbox = Outbox::new(headers.head(&head), sent_bytes);
        session::run(state, stream, unread, place, outbox, shutdown, Handshake { may_compress, sdk })
    }))
}
