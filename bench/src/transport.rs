//! The server's port: tokens for it, and the three ways to turn a sync request into lines.

use std::io::Write;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use flate2::write::GzDecoder;
use futures_util::{SinkExt, StreamExt};
use reqwest::header::{ACCEPT, ACCEPT_ENCODING, AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;

const BSON_STREAM: &str = "application/vnd.powersync.bson-stream";

#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    /// NDJSON over HTTP, uncompressed: the cheapest for the client.
    Json,
    /// BSON and gzip over HTTP, as the SDKs ask.
    BsonGzip,
    /// BSON in RSocket frames.
    WebSocket,
}

pub struct Endpoint {
    pub port: u16,
    secret: [u8; 32],
    http: reqwest::Client,
}

impl Endpoint {
    pub fn new(port: u16) -> Result<Self> {
        Ok(Self { port, secret: rand::random(), http: reqwest::Client::builder().no_proxy().build()? })
    }

    /// The config block under which the server accepts our tokens.
    pub fn client_auth(&self) -> Value {
        let key = json!({ "kty": "oct", "alg": "HS256", "kid": "bench", "k": URL_SAFE_NO_PAD.encode(self.secret) });
        json!({ "audience": ["bench"], "jwks": { "keys": [key] } })
    }

    pub async fn answers(&self) -> bool {
        self.http.get(self.url("http", "/probes/liveness")).send().await.is_ok()
    }

    pub async fn write_checkpoint(&self, user: &str) -> Result<String> {
        let request = self.http.get(self.url("http", "/write-checkpoint2.json?client_id=device"));
        let response = request.header(AUTHORIZATION, self.authorization(user)?).send().await?;
        let body: Value = response.error_for_status()?.json().await?;
        Ok(body["data"]["write_checkpoint"].as_str().context("the answer has no write checkpoint")?.into())
    }

    /// Hands each line of one sync connection to `read`, until the server ends it.
    pub async fn stream(
        &self,
        transport: Transport,
        user: &str,
        request: &Value,
        read: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        match transport {
            Transport::WebSocket => self.stream_websocket(user, request, read).await,
            _ => self.stream_http(transport == Transport::BsonGzip, user, request, read).await,
        }
    }

    async fn stream_http(
        &self,
        is_bson: bool,
        user: &str,
        body: &Value,
        mut read: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut request = self.http.post(self.url("http", "/sync/stream")).json(body);
        if is_bson {
            request = request.header(ACCEPT, BSON_STREAM).header(ACCEPT_ENCODING, "gzip");
        }
        let mut response = request.header(AUTHORIZATION, self.authorization(user)?).send().await?;
        if !response.status().is_success() {
            bail!("{} {}", response.status(), response.text().await?);
        }
        let has = |name, value| response.headers().get(name).is_some_and(|found| found == value);
        if is_bson && !(has(CONTENT_TYPE, BSON_STREAM) && has(CONTENT_ENCODING, "gzip")) {
            bail!("the server did not answer in gzipped BSON");
        }

        let mut gzip = is_bson.then(|| GzDecoder::new(Vec::new()));
        let mut plain = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            let pending = if let Some(gzip) = &mut gzip {
                gzip.write_all(&chunk)?;
                gzip.flush()?;
                gzip.get_mut()
            } else {
                plain.extend_from_slice(&chunk);
                // A long line comes in many chunks, and is searched only once it may be whole.
                if memchr::memrchr(b'\n', &chunk).is_none() {
                    continue;
                }
                &mut plain
            };
            let mut rest = &pending[..];
            while let Some((line, after)) = split_line(rest, is_bson) {
                read(line)?;
                rest = after;
            }
            pending.drain(..pending.len() - rest.len());
        }
        Ok(())
    }

    /// Grants credit and sends keepalives as the JavaScript SDKs do.
    async fn stream_websocket(
        &self,
        user: &str,
        request: &Value,
        mut read: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        const CREDIT: u32 = 10;
        const KEEPALIVE_MS: u32 = 20_000;
        const LIFETIME_MS: u32 = 90_000;

        let config = WebSocketConfig::default().read_buffer_size(4096);
        let url = self.url("ws", "/sync/stream");
        let (mut socket, _) = tokio_tungstenite::connect_async_with_config(url, Some(config), true).await?;
        let (version, mime) = (&[0, 1, 0, 0], b"\x10application/json");
        let token = metadata(&json!({ "token": self.authorization(user)? }));
        let setup: [&[u8]; 6] = [version, &KEEPALIVE_MS.to_be_bytes(), &LIFETIME_MS.to_be_bytes(), mime, mime, &token];
        socket.feed(frame(0, SETUP | METADATA, &setup)).await?;
        let (path, body) = (metadata(&json!({ "path": "/sync/stream" })), request.to_string());
        socket.send(frame(1, REQUEST_STREAM | METADATA, &[&CREDIT.to_be_bytes(), &path, body.as_bytes()])).await?;

        let period = Duration::from_millis(KEEPALIVE_MS.into());
        let mut keepalives = tokio::time::interval_at(tokio::time::Instant::now() + period, period);
        let mut lines = 0;
        loop {
            let message = tokio::select! {
                message = socket.next() => message.context("the socket closed")??.into_data(),
                _ = keepalives.tick() => {
                    socket.send(frame(0, KEEPALIVE | RESPOND, &[&[0; 8]])).await?;
                    continue;
                }
            };
            let Some((&[.., high, low], payload)) = message.split_first_chunk::<6>() else { continue };
            let header = u16::from_be_bytes([high, low]);
            match header & TYPE_BITS {
                PAYLOAD if header & NEXT != 0 => {
                    read(payload)?;
                    lines += 1;
                    if lines % (CREDIT / 2) == 0 {
                        socket.send(frame(1, REQUEST_N, &[&(CREDIT / 2).to_be_bytes()])).await?;
                    }
                }
                PAYLOAD => return Ok(()),
                ERROR => bail!("{}", String::from_utf8_lossy(payload.get(4..).unwrap_or_default())),
                _ => {}
            }
        }
    }

    fn url(&self, scheme: &str, path: &str) -> String {
        format!("{scheme}://127.0.0.1:{}{path}", self.port)
    }

    fn authorization(&self, user: &str) -> Result<String> {
        let now = SystemTime::UNIX_EPOCH.elapsed()?.as_secs();
        let header = json!({ "alg": "HS256", "kid": "bench" });
        let claims = json!({ "sub": user, "aud": "bench", "iat": now, "exp": now + 6 * 3600 });
        let signed = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &self.secret), signed.as_bytes());
        Ok(format!("Token {signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
    }
}

fn split_line(bytes: &[u8], is_bson: bool) -> Option<(&[u8], &[u8])> {
    let length =
        if is_bson { u32::from_le_bytes(*bytes.first_chunk()?) as usize } else { memchr::memchr(b'\n', bytes)? + 1 };
    bytes.split_at_checked(length)
}

// RSocket's frame types, shifted into place, and its flags.
const TYPE_BITS: u16 = 0x3f << 10;
const SETUP: u16 = 0x01 << 10;
const KEEPALIVE: u16 = 0x03 << 10;
const REQUEST_STREAM: u16 = 0x06 << 10;
const REQUEST_N: u16 = 0x08 << 10;
const PAYLOAD: u16 = 0x0a << 10;
const ERROR: u16 = 0x0b << 10;
const METADATA: u16 = 0x100;
const RESPOND: u16 = 0x80;
const NEXT: u16 = 0x20;

fn frame(stream: u32, header: u16, parts: &[&[u8]]) -> Message {
    Message::binary([&stream.to_be_bytes()[..], &header.to_be_bytes(), &parts.concat()].concat())
}

fn metadata(value: &Value) -> Vec<u8> {
    let text = value.to_string();
    [&(text.len() as u32).to_be_bytes()[1..], text.as_bytes()].concat()
}
