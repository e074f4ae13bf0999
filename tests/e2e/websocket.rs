//! RSocket over a WebSocket, frame by frame.

use bson::{Bson, Document, doc};
use futures_util::{SinkExt, StreamExt};
use sakia_testkit::{App, PATIENCE, Replica, Signal, claims, todos, token, token_with};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;

const JSON: &str = "application/json";
const PATH: &[u8] = br#"{"path":"/sync/stream"}"#;

#[derive(Debug, PartialEq)]
pub enum Received {
    Line(Value),
    Complete,
    Keepalive,
    /// The stream, the code and the message.
    Error(u32, u32, String),
    Closed,
}

pub struct Socket(WebSocketStream<TcpStream>);

fn with_length(metadata: &[u8]) -> Vec<u8> {
    [&(metadata.len() as u32).to_be_bytes()[1..], metadata].concat()
}

impl Socket {
    pub async fn open(app: &App) -> Self {
        let address = app.url.trim_start_matches("http://");
        let stream = TcpStream::connect(address).await.unwrap();
        Self(tokio_tungstenite::client_async(format!("ws://{address}/sync/stream"), stream).await.unwrap().0)
    }

    /// Opens stream 1 with `credit`.
    pub async fn syncing(app: &App, token: &str, credit: u32) -> Self {
        let mut socket = Self::open(app).await;
        socket.set_up(JSON, json!({ "token": format!("Token {token}") }).to_string().as_bytes(), 600_000).await;
        socket.request(1, credit, PATH, b"{}").await;
        socket
    }

    async fn send(&mut self, stream: u32, kind_and_flags: u16, body: &[&[u8]]) {
        let frame = [&stream.to_be_bytes()[..], &kind_and_flags.to_be_bytes(), &body.concat()].concat();
        self.0.send(Message::binary(frame)).await.unwrap();
    }

    async fn set_up(&mut self, mime: &str, metadata: &[u8], lifetime_ms: u32) {
        let mime = [&[mime.len() as u8], mime.as_bytes()].concat();
        let times = [20_000, lifetime_ms].map(u32::to_be_bytes).concat();
        self.send(0, 0x0500, &[&[0, 1, 0, 0], &times, &mime, &mime, &with_length(metadata)]).await;
    }

    async fn request(&mut self, stream: u32, credit: u32, metadata: &[u8], data: &[u8]) {
        self.send(stream, 0x1900, &[&credit.to_be_bytes(), &with_length(metadata), data]).await;
    }

    pub async fn next(&mut self) -> Received {
        let Some(Ok(Message::Binary(frame))) = timeout(PATIENCE, self.0.next()).await.unwrap() else {
            return Received::Closed;
        };
        let number = |at: usize| u32::from_be_bytes(frame[at..at + 4].try_into().unwrap());
        match frame[4..6] {
            [0x28, 0x20] => {
                Received::Line(Bson::Document(Document::from_reader(&frame[6..]).unwrap()).into_relaxed_extjson())
            }
            [0x28, 0x40] => Received::Complete,
            [0x0c, 0x00] => Received::Keepalive,
            [0x2c, 0x00] => Received::Error(number(0), number(6), String::from_utf8(frame[10..].into()).unwrap()),
            _ => panic!("an unexpected frame: {frame:?}"),
        }
    }

    pub async fn line(&mut self) -> Value {
        match self.next().await {
            Received::Line(line) => line,
            other => panic!("expected a line, not {other:?}"),
        }
    }

    /// Shows that nothing else was on its way, and that the socket is alive.
    async fn round_trip(&mut self) {
        self.send(0, 0x0c80, &[&[0; 8]]).await;
        assert_eq!(self.next().await, Received::Keepalive);
    }

    pub async fn fails_with(&mut self, stream: u32, code: u32, text: &str) {
        let received = self.next().await;
        let is_expected =
            matches!(&received, Received::Error(s, c, message) if (*s, *c) == (stream, code) && message.contains(text));
        assert!(is_expected, "{text}: {received:?}");
    }
}

async fn serving(rows: i32) -> App {
    let app = App::new().await;
    app.insert("todos", todos("ann", 0..rows)).await;
    app.start().await;
    app.client("nobody").synced().await;
    app
}

#[tokio::test]
async fn each_line_costs_one_credit_and_keepalives_cost_none() {
    let app = serving(2500).await;
    let (mut socket, mut replica) = (Socket::syncing(&app, &token("ann"), 1).await, Replica::default());
    loop {
        replica.apply(socket.line().await).unwrap();
        socket.round_trip().await;
        if !replica.checkpoints.is_empty() {
            break;
        }
        socket.send(1, 0x2000, &[&1_u32.to_be_bytes()]).await;
    }
    assert_eq!(replica.checkpoints[0].count("todos"), 2500);

    // Once another client has the change, this one would have it too, had it asked.
    app.insert("todos", todos("ann", 2500..2501)).await;
    app.todos_mirrored(&app.client("ann")).await;
    socket.round_trip().await;
    socket.send(1, 0x2000, &[&3_u32.to_be_bytes()]).await;
    while replica.checkpoints.len() < 2 {
        replica.apply(socket.line().await).unwrap();
    }
    assert_eq!(replica.checkpoints[1].count("todos"), 2501);

    socket.send(1, 0x2400, &[]).await;
    socket.send(1, 0x2000, &[&9_u32.to_be_bytes()]).await;
    socket.request(3, 1, PATH, b"{}").await;
    assert!(socket.line().await["checkpoint"].is_object(), "a cancelled stream makes room for another");
}

#[tokio::test]
async fn a_request_may_be_bson_and_come_in_fragments() {
    let app = serving(1).await;
    let mut socket = Socket::open(&app).await;
    socket
        .set_up("application/bson", &doc! { "token": format!("Bearer {}", token("ann")) }.to_vec().unwrap(), 600_000)
        .await;
    let metadata = doc! { "path": "/sync/stream" }.to_vec().unwrap();
    let wanted = doc! { "stream": "todos", "parameters": null, "override_priority": 1 };
    let data = doc! { "streams": { "include_defaults": false, "subscriptions": [wanted] } }.to_vec().unwrap();
    socket.send(1, 0x1980, &[&9_u32.to_be_bytes(), &with_length(&metadata[..5])]).await;
    socket.send(1, 0x29a0, &[&with_length(&metadata[5..]), &data[..20]]).await;
    socket.send(1, 0x2820, &[&data[20..]]).await;
    let buckets = &socket.line().await["checkpoint"]["buckets"];
    assert_eq!((buckets.as_array().unwrap().len(), &buckets[0]["priority"]), (1, &json!(1)));
}

#[tokio::test]
async fn a_refusal_names_its_cause() {
    let app = serving(1).await;
    let metadata = |token: &str| json!({ "token": format!("Token {token}") }).to_string().into_bytes();
    for (mime, metadata, cause) in [
        (JSON, metadata(&token_with("ann", &json!({ "aud": "other" }))), "[PSYNC_S2105]"),
        (JSON, b"{}".into(), "[PSYNC_S2106]"),
        ("text/plain", metadata(&token("ann")), "MIME"),
        (JSON, metadata(&"x".repeat(100_000)), "too large"),
    ] {
        let mut socket = Socket::open(&app).await;
        socket.set_up(mime, &metadata, 600_000).await;
        socket.fails_with(0, 0x003, cause).await;
        assert_eq!(socket.next().await, Received::Closed);
    }

    let mut socket = Socket::open(&app).await;
    socket.set_up(JSON, &metadata(&token("ann")), 600_000).await;
    socket.request(1, 1, br#"{"path":"/other"}"#, b"{}").await;
    socket.fails_with(1, 0x201, "[PSYNC_S2002]").await;
    socket.request(3, 1, PATH, br#"{"buckets":7}"#).await;
    socket.fails_with(3, 0x201, "buckets").await;
    socket.request(5, 1, PATH, &vec![b' '; 5 << 20]).await;
    socket.fails_with(0, 0x101, "limit of 4194304 bytes").await;

    let mut silent = Socket::open(&app).await;
    silent.set_up(JSON, &metadata(&token("ann")), 1000).await;
    silent.fails_with(0, 0x101, "KEEPALIVE").await;
}

#[tokio::test]
async fn a_stream_completes_when_its_token_expires_or_the_service_stops() {
    let app = App::new().await;
    let service = app.start().await;
    app.client("nobody").synced().await;
    let soon = claims("ann")["iat"].as_i64().unwrap() + 2;
    let mut expiring = Socket::syncing(&app, &token_with("ann", &json!({ "exp": soon })), 99).await;
    while expiring.line().await != json!({ "token_expires_in": 0 }) {}
    assert_eq!(expiring.next().await, Received::Complete);

    let mut lasting = Socket::syncing(&app, &token("ann"), 1).await;
    lasting.line().await;
    service.must_live(false);
    service.signal(Signal::TERM);
    assert_eq!([lasting.next().await, lasting.next().await], [Received::Complete, Received::Closed]);
    service.ended().await.success();
}
