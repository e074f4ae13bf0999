//! RSocket over a WebSocket: its frames, and the one stream that an SDK opens with them.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::time::{Instant, Interval, interval_at};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{Bytes, Message};

pub const SYNC_PATH: &[u8] = br#"{"path":"/sync/stream"}"#;
const KEEPALIVE_MS: u32 = 20_000;

// Frame types, shifted into place, and their flags.
const SETUP: u16 = 0x01 << 10;
const KEEPALIVE: u16 = 0x03 << 10;
const REQUEST_STREAM: u16 = 0x06 << 10;
const REQUEST_N: u16 = 0x08 << 10;
const PAYLOAD: u16 = 0x0a << 10;
const ERROR: u16 = 0x0b << 10;
const METADATA: u16 = 0x100;
const RESPOND: u16 = 0x80;
const COMPLETE: u16 = 0x40;
const NEXT: u16 = 0x20;

/// What a service may send.
pub enum Frame {
    Line(Bytes),
    Complete,
    Keepalive,
    Error { stream: u32, code: u32, message: String },
    Closed,
}

impl Frame {
    fn parse(bytes: &Bytes) -> Option<Self> {
        let (stream, rest) = bytes.split_first_chunk()?;
        let (header, body) = rest.split_first_chunk()?;
        match u16::from_be_bytes(*header) {
            header if header == PAYLOAD | NEXT => Some(Self::Line(bytes.slice_ref(body))),
            header if header == PAYLOAD | COMPLETE => Some(Self::Complete),
            KEEPALIVE => Some(Self::Keepalive),
            ERROR => {
                let (code, message) = body.split_first_chunk()?;
                let message = String::from_utf8(message.into()).ok()?;
                Some(Self::Error { stream: u32::from_be_bytes(*stream), code: u32::from_be_bytes(*code), message })
            }
            _ => None,
        }
    }
}

pub struct RSocket(WebSocketStream<TcpStream>);

impl RSocket {
    pub async fn connect(url: &str) -> Result<Self> {
        let address = url.trim_start_matches("http://");
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        // The default buffer would cost 10,000 clients over a gigabyte.
        let config = WebSocketConfig::default().read_buffer_size(4096);
        let url = format!("ws://{address}/sync/stream");
        Ok(Self(tokio_tungstenite::client_async_with_config(url, stream, Some(config)).await?.0))
    }

    pub fn with_length(metadata: &[u8]) -> Vec<u8> {
        [&(metadata.len() as u32).to_be_bytes()[1..], metadata].concat()
    }

    pub async fn send(&mut self, stream: u32, header: u16, body: &[&[u8]]) -> Result<()> {
        let frame = [&stream.to_be_bytes()[..], &header.to_be_bytes(), &body.concat()].concat();
        Ok(self.0.send(Message::binary(frame)).await?)
    }

    pub async fn set_up(&mut self, mime: &str, metadata: &[u8], lifetime_ms: u32) -> Result<()> {
        let mime = [&[mime.len() as u8], mime.as_bytes()].concat();
        let times = [KEEPALIVE_MS, lifetime_ms].map(u32::to_be_bytes).concat();
        self.send(0, SETUP | METADATA, &[&[0, 1, 0, 0], &times, &mime, &mime, &Self::with_length(metadata)]).await
    }

    pub async fn log_in(&mut self, token: &str, lifetime_ms: u32) -> Result<()> {
        let metadata = json!({ "token": format!("Token {token}") }).to_string();
        self.set_up("application/json", metadata.as_bytes(), lifetime_ms).await
    }

    pub async fn request(&mut self, stream: u32, credit: u32, metadata: &[u8], data: &[u8]) -> Result<()> {
        self.send(stream, REQUEST_STREAM | METADATA, &[&credit.to_be_bytes(), &Self::with_length(metadata), data]).await
    }

    /// Sends a keepalive that asks for an answer.
    pub async fn keep_alive(&mut self) -> Result<()> {
        self.send(0, KEEPALIVE | RESPOND, &[&[0; 8]]).await
    }

    pub async fn next(&mut self) -> Result<Frame> {
        match self.0.next().await {
            Some(Ok(Message::Binary(bytes))) => {
                Frame::parse(&bytes).with_context(|| format!("an unexpected frame: {bytes:?}"))
            }
            _ => Ok(Frame::Closed),
        }
    }
}

/// Grants credit and sends keepalives as the JavaScript SDKs do.
pub(super) struct Subscription {
    socket: RSocket,
    keepalives: Interval,
    /// Lines taken since credit was last granted.
    spent: u32,
    line: Bytes,
}

impl Subscription {
    const CREDIT: u32 = 10;
    const LIFETIME_MS: u32 = 90_000;

    pub async fn open(url: &str, token: &str, request: &Value) -> Result<Self> {
        let mut socket = RSocket::connect(url).await?;
        socket.log_in(token, Self::LIFETIME_MS).await?;
        socket.request(1, Self::CREDIT, SYNC_PATH, request.to_string().as_bytes()).await?;
        let period = Duration::from_millis(KEEPALIVE_MS.into());
        Ok(Self { socket, keepalives: interval_at(Instant::now() + period, period), spent: 0, line: Bytes::new() })
    }

    pub async fn line(&mut self) -> Result<Option<&[u8]>> {
        if self.spent == Self::CREDIT / 2 {
            self.socket.send(1, REQUEST_N, &[&self.spent.to_be_bytes()]).await?;
            self.spent = 0;
        }
        loop {
            let frame = tokio::select! {
                frame = self.socket.next() => frame?,
                _ = self.keepalives.tick() => {
                    self.socket.keep_alive().await?;
                    continue;
                }
            };
            match frame {
                Frame::Line(line) => {
                    self.spent += 1;
                    self.line = line;
                    return Ok(Some(&self.line));
                }
                Frame::Keepalive => {}
                Frame::Complete => return Ok(None),
                Frame::Error { message, .. } => bail!("{message}"),
                Frame::Closed => bail!("the socket closed"),
            }
        }
    }
}
