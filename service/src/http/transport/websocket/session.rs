//! One RSocket connection: a SETUP, then one sync stream at a time.

use std::collections::VecDeque;
use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::future::OptionFuture;
use sakia_common::trouble::Failures;
use sakia_sync::compress::{Encoding, WireLine};
use sakia_sync::refusal::{Kind, Refusal, excerpt};
use sakia_sync::request::{BODY_BYTES_MAX, SyncRequest, bson_to_json, parse_object};
use sakia_sync::{Account, Token};
use sakia_sync::{Format, Hub, SMALL_BYTES, Wire};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::message::{self, Message, MessageReader};
use super::rsocket::{self, ErrorCode, Frame, Payload};
use crate::devices::Devices;
use crate::http::caller::Caller;
use crate::http::limits::Slot;
use crate::http::lobby::{Admitted, Place};
use crate::http::transport::lines::{Keepalives, Lines, Next};
use crate::http::transport::outbox::{Outbox, WRITE_DEADLINE, patience};
use crate::http::transport::server::{self, HEADER_BYTES_MAX, READ_DEADLINE, TAKEN_OVER_BYTES};
use crate::http::{State, body, no_route};

/// A client that asks for replies and does not read them is not read from.
const REPLY_BYTES_MAX: usize = 4 << 10;
/// For a socket that has no stream open.
const IDLE_DEADLINE: Duration = Duration::from_secs(60);

/// What the HTTP request has settled.
pub struct Handshake {
    pub may_compress: bool,
    pub sdk: Option<String>,
}

pub async fn run(
    state: State,
    stream: TcpStream,
    unread: BytesMut,
    place: Place,
    mut outbox: Outbox,
    shutdown: CancellationToken,
    handshake: Handshake,
) {
    let mut reader = MessageReader::new(unread, HEADER_BYTES_MAX, place.clone());
    let setup =
        Box::pin(timeout(READ_DEADLINE, set_up(state, &mut reader, &mut outbox, &stream, &place, handshake))).await;
    let failure = match setup.unwrap_or_else(|_| Err(late("No SETUP frame arrived in time"))) {
        Ok(mut session) => match session.serve(&mut reader, &mut outbox, &stream, &shutdown).await {
            Ok(()) => None,
            Err(End::Failed(error)) => Some((ErrorCode::Connection, error)),
            Err(End::Stalled) => return,
        },
        Err(error) => Some((ErrorCode::RejectedSetup, error)),
    };
    drop(reader);
    if let Some((code, error)) = failure {
        message::push_binary(&mut outbox, rsocket::error(0, code, &error.to_string()));
    }
    message::push_close(&mut outbox);
    place.resize(TAKEN_OVER_BYTES + outbox.bytes());
    if outbox.flush(&stream).await.is_ok() {
        shutdown.run_until_cancelled(Box::pin(server::close(stream))).await;
    }
}

/// The request that follows SETUP stays unread until the token is verified.
async fn set_up(
    state: State,
    reader: &mut MessageReader,
    outbox: &mut Outbox,
    socket: &TcpStream,
    place: &Place,
    Handshake { may_compress, sdk }: Handshake,
) -> Result<SocketSession, Refusal> {
    #[derive(Deserialize)]
    struct Metadata {
        token: Option<String>,
        /// A browser lets a page set no header of a WebSocket.
        user_agent: Option<Box<RawValue>>,
    }
    let frame = loop {
        let flushed = outbox.flush(socket).await;
        match reader.next(socket).await? {
            Message::Binary(frame) => {
                // The frame, what is parsed of it, and whatever has come behind it.
                place.resize(TAKEN_OVER_BYTES + 3 * frame.len() + reader.bytes());
                break rsocket::decode(frame).map_err(Refusal::invalid)?;
            }
            Message::Ping(payload) if flushed.is_ok() => message::push_pong(outbox, payload),
            _ => break Frame::Ignored,
        }
    };
    let Frame::Setup(setup) = frame else { return Err(Refusal::invalid("the first frame must be SETUP")) };
    let metadata_type = MimeType::parse(&setup.metadata_type)?;
    let data_type = MimeType::parse(&setup.data_type)?;
    let metadata: Metadata = parse_object(&metadata_type.to_json(&setup.metadata)?)?;
    let Caller { mut token, account, admitted, .. } = Caller::verify(&state, place, metadata.token.as_deref()).await?;
    reader.raise_limit(BODY_BYTES_MAX, account.sibling());
    let user_agent = metadata.user_agent.and_then(|agent| serde_json::from_str::<String>(agent.get()).ok());
    Ok(SocketSession {
        _slot: state.websocket_slots.take(&token.user)?,
        _admitted: admitted,
        account,
        hub: state.hub()?.clone(),
        failures: state.failed_requests.clone(),
        devices: state.devices.clone(),
        sdk: user_agent.as_deref().map(excerpt).or(sdk),
        claims: Value::Object(std::mem::take(&mut token.claims)).to_string().into(),
        token,
        metadata_type,
        data_type,
        may_compress,
        lifetime: Duration::from_millis(setup.lifetime_ms.into()).max(Duration::from_secs(1)),
        heard_at: Instant::now(),
        progressed_at: Instant::now(),
        reply_bytes: 0,
        request: None,
        stream: None,
    })
}

#[derive(Clone, Copy)]
enum MimeType {
    Json,
    Bson,
}

impl MimeType {
    fn parse(name: &[u8]) -> Result<Self, Refusal> {
        match name {
            b"application/json" => Ok(Self::Json),
            b"application/bson" => Ok(Self::Bson),
            _ => Err(Refusal::invalid("the MIME types must be application/json or application/bson")),
        }
    }

    fn to_json(self, bytes: &[u8]) -> Result<Vec<u8>, Refusal> {
        match self {
            _ if bytes.is_empty() => Ok(b"{}".into()),
            Self::Json => Ok(bytes.into()),
            Self::Bson => bson_to_json(bytes),
        }
    }
}

struct SocketSession {
    _slot: Slot,
    _admitted: Admitted,
    /// For what the session holds beside its stream.
    account: Account,
    hub: Arc<Hub>,
    failures: Failures,
    devices: Arc<Devices>,
    sdk: Option<String>,
    /// Its claims are kept apart as JSON, since parsed they would be most of what an idle socket takes.
    token: Token,
    claims: Box<str>,
    metadata_type: MimeType,
    data_type: MimeType,
    may_compress: bool,
    lifetime: Duration,
    heard_at: Instant,
    /// When a stream last gave lines, sent one or ended.
    progressed_at: Instant,
    /// Queued since the outbox was last empty.
    reply_bytes: usize,
    request: Option<Request>,
    stream: Option<OpenStream>,
}

/// A request whose fragments are still arriving.
struct Request {
    id: u32,
    credit: u32,
    metadata: Vec<u8>,
    data: Vec<u8>,
    is_whole: bool,
}

struct OpenStream {
    id: u32,
    credit: u32,
    feed: Lines,
    /// Waiting for credit, or for room in the outbox.
    lines: VecDeque<WireLine>,
}

enum End {
    Failed(Refusal),
    /// The client takes nothing, so it cannot be told why it is closed.
    Stalled,
}

impl From<Refusal> for End {
    fn from(error: Refusal) -> Self {
        Self::Failed(error)
    }
}

impl SocketSession {
    async fn serve(
        &mut self,
        reader: &mut MessageReader,
        outbox: &mut Outbox,
        socket: &TcpStream,
        shutdown: &CancellationToken,
    ) -> Result<(), End> {
        let mut eviction = pin!(self.account.eviction().wait());
        loop {
            if outbox.is_empty() {
                self.reply_bytes = 0;
                self.fill(outbox).await;
            }
            self.count_memory(outbox)?;
            if let Some(request) = self.request.take_if(|request| request.is_whole) {
                let id = request.id;
                if let Err(error) = Box::pin(self.account.eviction().interrupt(self.open(request))).await {
                    self.reply(rsocket::error(id, ErrorCode::Application, &error.to_string()), outbox);
                }
                continue;
            }
            let (deadline, excuse) = self.deadline();
            let has_room = outbox.is_empty();
            // A device may take minutes to apply a download. That is fine unless it keeps much of the next waiting.
            let is_starved = has_room && outbox.has_many_waiting() && self.stream.is_some();
            let interruption = OptionFuture::from(self.stream.as_ref().map(|stream| stream.feed.interruption()));
            tokio::select! {
                Some(refusal) = interruption => self.take(Some(Err(refusal)), outbox),
                refusal = &mut eviction => return Err(refusal.into()),
                flushed = outbox.flush(socket), if !has_room => flushed.map_err(|_| End::Stalled)?,
                message = reader.next(socket), if self.reply_bytes < REPLY_BYTES_MAX => match message? {
                    Message::Binary(frame) => self.receive(rsocket::decode(frame).map_err(Refusal::invalid)?, outbox)?,
                    Message::Ping(payload) => {
                        self.reply_bytes += payload.len() + 2;
                        message::push_pong(outbox, payload);
                    }
                    Message::Close => return Ok(()),
                },
                next = next_lines(&mut self.stream, has_room) => self.take(next, outbox),
                () = sleep_until(deadline) => return Err(late(excuse).into()),
                () = patience(self.progressed_at, Some(&self.hub)), if is_starved => {
                    return Err(late("No more lines were requested in time").into());
                }
                () = shutdown.cancelled() => {
                    self.take(None, outbox);
                    return Ok(());
                }
            }
        }
    }

    fn count_memory(&mut self, outbox: &Outbox) -> Result<(), Refusal> {
        let request = self.request.as_ref().map_or(0, |request| request.metadata.capacity() + request.data.capacity());
        // A stream counts its own lines.
        let unsent = if self.stream.is_some() { self.reply_bytes } else { outbox.bytes() };
        self.account.hold(self.token.bytes() + self.claims.len() + request + unsent)
    }

    /// Spends credit on waiting lines: a few at a time, so that a KEEPALIVE's reply never queues behind many.
    async fn fill(&mut self, outbox: &mut Outbox) {
        let Some(stream) = &mut self.stream else { return };
        outbox.note_waiting(stream.lines.iter().map(WireLine::size).sum(), &self.hub);
        let mut bytes = 0;
        while let Some(line) = stream.lines.pop_front_if(|_| stream.credit > 0 && bytes < SMALL_BYTES) {
            bytes += line.size();
            stream.credit -= 1;
            message::push_parts(outbox, [rsocket::next(stream.id).into(), line], self.may_compress).await;
            self.progressed_at = Instant::now();
        }
        if stream.lines.is_empty() {
            stream.lines = VecDeque::new();
        }
    }

    fn deadline(&self) -> (Instant, &'static str) {
        let silence = (self.heard_at + self.lifetime, "No KEEPALIVE arrived within the lifetime that SETUP gave");
        match &self.stream {
            None => silence.min((self.progressed_at + IDLE_DEADLINE, "No stream was requested in time")),
            Some(stream) if stream.credit == 0 => silence.min((
                stream.feed.expires_at() + WRITE_DEADLINE,
                "No more lines were requested, and the token expired",
            )),
            Some(_) => silence,
        }
    }

    fn take(&mut self, next: Next, outbox: &mut Outbox) {
        let Some(stream) = &mut self.stream else { return };
        self.progressed_at = Instant::now();
        match next {
            Some(Ok(lines)) => return stream.lines = lines.into(),
            Some(Err(error)) => {
                message::push_binary(outbox, rsocket::error(stream.id, ErrorCode::Application, &error.to_string()))
            }
            None => message::push_binary(outbox, rsocket::complete(stream.id)),
        }
        self.stream = None;
    }

    fn receive(&mut self, frame: Frame, outbox: &mut Outbox) -> Result<(), Refusal> {
        self.heard_at = Instant::now();
        let refusal = |id, error: Refusal| rsocket::error(id, ErrorCode::Application, &error.to_string());
        let reply = match frame {
            Frame::Keepalive(data) => Some(rsocket::keepalive_reply(&data)),
            Frame::RequestStream { stream: id, .. } if self.stream.is_some() || self.request.is_some() => {
                Some(refusal(id, Refusal::invalid("a socket carries one stream at a time")))
            }
            Frame::RequestStream { stream: id, credit, payload } => {
                self.request = Some(Request { id, credit, metadata: Vec::new(), data: Vec::new(), is_whole: false });
                self.assemble(id, payload).err().map(|error| refusal(id, error))
            }
            Frame::Payload { stream: id, payload } => self.assemble(id, payload).err().map(|error| refusal(id, error)),
            Frame::RequestN { stream: id, credit } => {
                if let Some(stream) = self.stream.as_mut().filter(|stream| stream.id == id) {
                    stream.credit = stream.credit.saturating_add(credit);
                }
                None
            }
            Frame::Cancel { stream: 0 } => return Err(Refusal::invalid("the client ended the connection")),
            Frame::Cancel { stream: id } => {
                self.request.take_if(|request| request.id == id);
                if self.stream.take_if(|stream| stream.id == id).is_some() {
                    self.progressed_at = Instant::now();
                }
                None
            }
            Frame::Unsupported { stream: id } => {
                Some(refusal(id, Refusal::invalid("only REQUEST_STREAM is supported")))
            }
            Frame::Setup(_) | Frame::Ignored => None,
        };
        if let Some(reply) = reply {
            self.reply(reply, outbox);
        }
        Ok(())
    }

    fn reply(&mut self, frame: Bytes, outbox: &mut Outbox) {
        self.reply_bytes += frame.len();
        message::push_binary(outbox, frame);
    }

    /// Adds a fragment to the request.
    fn assemble(&mut self, id: u32, payload: Payload) -> Result<(), Refusal> {
        let Some(mut request) = self.request.take_if(|request| request.id == id) else { return Ok(()) };
        request.metadata.extend_from_slice(&payload.metadata);
        request.data.extend_from_slice(&payload.data);
        if request.metadata.len() + request.data.len() > BODY_BYTES_MAX {
            return Err(body::too_large(BODY_BYTES_MAX));
        }
        self.request = Some(Request { is_whole: !payload.follows, ..request });
        Ok(())
    }

    async fn open(&mut self, Request { id, credit, metadata, data, .. }: Request) -> Result<(), Refusal> {
        #[derive(Deserialize)]
        struct Metadata {
            path: String,
        }
        let (metadata_type, data_type) = (self.metadata_type, self.data_type);
        let body = body::parse_in_turn(metadata.len() + data.len(), || {
            let Metadata { path } = parse_object(&metadata_type.to_json(&metadata)?)?;
            if path != "/sync/stream" {
                return Err(no_route(&path));
            }
            SyncRequest::from_json(&data_type.to_json(&data)?)
        });
        let body = body.await?;
        let Ok(Value::Object(claims)) = sakia_rules::read_json(&self.claims, usize::MAX) else {
            unreachable!("the claims were written from an object that it had read")
        };
        let token = Token { claims, ..self.token.clone() };
        let feed = Lines::new(
            self.hub.clone(),
            self.failures.clone(),
            self.devices.enter(&token, &body, self.sdk.as_deref()),
            token,
            body,
            Wire { format: Format::Bson, encoding: self.may_compress.then_some(Encoding::Gzip) },
            Keepalives::None,
        );
        self.stream = Some(OpenStream { id, credit, feed, lines: VecDeque::new() });
        Ok(())
    }
}

/// Reads ahead only for a client that can take more, so a slow one skips to the newest checkpoint.
async fn next_lines(stream: &mut Option<OpenStream>, has_room: bool) -> Next {
    match stream {
        // An ended feed owes only COMPLETE, which costs no credit.
        Some(stream) if has_room && stream.lines.is_empty() && (stream.credit > 0 || stream.feed.has_ended()) => {
            stream.feed.next().await
        }
        Some(stream) => match stream.feed.finish_reading().await {},
        None => pending().await,
    }
}

fn late(description: &str) -> Refusal {
    Refusal::new(Kind::Late, description)
}
