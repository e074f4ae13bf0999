use serde_json::Value;
use tokio::time::timeout;

use crate::app::App;
use crate::patience::PATIENCE;
use crate::protocol::{Frame, RSocket, SYNC_PATH, Transport};

#[derive(Debug, PartialEq)]
pub enum Received {
    Line(Value),
    Complete,
    Keepalive,
    /// The stream, the code and the message.
    Error(u32, u32, String),
    Closed,
}

/// A WebSocket on which a test sends and expects each RSocket frame by hand.
pub struct Socket(RSocket);

impl Socket {
    pub async fn open(app: &App) -> Self {
        Self(RSocket::connect(&app.url).await.unwrap())
    }

    /// Opens stream 1 with `credit`.
    pub async fn syncing(app: &App, token: &str, credit: u32) -> Self {
        let mut socket = Self::open(app).await;
        socket.0.log_in(token, 600_000).await.unwrap();
        socket.request(1, credit, SYNC_PATH, b"{}").await;
        socket
    }

    /// Metadata as a frame holds it.
    pub fn with_length(metadata: &[u8]) -> Vec<u8> {
        RSocket::with_length(metadata)
    }

    pub async fn send(&mut self, stream: u32, kind_and_flags: u16, body: &[&[u8]]) {
        self.0.send(stream, kind_and_flags, body).await.unwrap();
    }

    pub async fn set_up(&mut self, mime: &str, metadata: &[u8], lifetime_ms: u32) {
        self.0.set_up(mime, metadata, lifetime_ms).await.unwrap();
    }

    pub async fn request(&mut self, stream: u32, credit: u32, metadata: &[u8], data: &[u8]) {
        self.0.request(stream, credit, metadata, data).await.unwrap();
    }

    pub async fn next(&mut self) -> Received {
        match timeout(PATIENCE, self.0.next()).await.unwrap().unwrap() {
            Frame::Line(line) => Received::Line(Transport::WebSocket.decode(&line).unwrap()),
            Frame::Complete => Received::Complete,
            Frame::Keepalive => Received::Keepalive,
            Frame::Error { stream, code, message } => Received::Error(stream, code, message),
            Frame::Closed => Received::Closed,
        }
    }

    pub async fn line(&mut self) -> Value {
        match self.next().await {
            Received::Line(line) => line,
            other => panic!("expected a line, not {other:?}"),
        }
    }

    /// Shows that nothing else was on its way, and that the socket is alive.
    pub async fn round_trip(&mut self) {
        self.0.keep_alive().await.unwrap();
        assert_eq!(self.next().await, Received::Keepalive);
    }

    pub async fn fails_with(&mut self, stream: u32, code: u32, text: &str) {
        let received = self.next().await;
        let is_expected =
            matches!(&received, Received::Error(s, c, message) if (*s, *c) == (stream, code) && message.contains(text));
        assert!(is_expected, "{text}: {received:?}");
    }
}
