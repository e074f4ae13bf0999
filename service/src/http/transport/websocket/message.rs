//! WebSocket messages, with `permessage-deflate`.
//!
//! tungstenite supplies the frame header only. Its socket has no `permessage-deflate`, and copies each message into a
//! buffer that never shrinks, so every idle client would go on costing as much as the largest line of its download,
//! which is 1 MiB.

use std::io::{self, Cursor, Read};

use bytes::{Buf, Bytes, BytesMut};
use flate2::read::DeflateDecoder;
use sakia_sync::Account;
use sakia_sync::compress::{self, COMPRESS_BYTES_MIN, DEFLATE_END, Encoding, WireLine};
use sakia_sync::refusal::Refusal;
use tokio::net::TcpStream;
use tokio::task::yield_now;
use tokio_tungstenite::tungstenite::protocol::frame::FrameHeader;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Control, Data, OpCode};

use crate::http::lobby::Place;
use crate::http::transport::outbox::Outbox;
use crate::http::transport::server::TAKEN_OVER_BYTES;
use crate::http::transport::{body, lines};

/// A compressed message is deflate blocks, then an empty stored block without these last bytes.
const DEFLATE_TAIL: [u8; 4] = [0, 0, 0xff, 0xff];
const BINARY: OpCode = OpCode::Data(Data::Binary);
const CONTROL_BYTES_MAX: u64 = 125;

#[derive(Debug, PartialEq, Eq)]
pub enum Message {
    Binary(Bytes),
    Ping(Bytes),
    /// The client has left, with or without saying so.
    Close,
}

/// Who answers for the bytes of an unfinished message.
enum Holder {
    Stranger(Place),
    User(Account),
}

pub struct MessageReader {
    unread: BytesMut,
    /// Of the allocation behind `unread`, whose own capacity falls as it is consumed.
    buffer_bytes: usize,
    /// The frames so far of an unfinished message, and whether it is compressed.
    partial: Option<(Vec<u8>, bool)>,
    message_bytes_max: usize,
    holder: Holder,
}

impl MessageReader {
    pub fn new(unread: BytesMut, message_bytes_max: usize, place: Place) -> Self {
        Self {
            buffer_bytes: unread.capacity(),
            unread,
            partial: None,
            message_bytes_max,
            holder: Holder::Stranger(place),
        }
    }

    pub fn raise_limit(&mut self, message_bytes_max: usize, account: Account) {
        self.message_bytes_max = message_bytes_max;
        self.holder = Holder::User(account);
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        self.buffer_bytes + self.partial.as_ref().map_or(0, |(bytes, _)| bytes.capacity())
    }

    /// Cancelling it loses nothing.
    pub async fn next(&mut self, stream: &TcpStream) -> Result<Message, Refusal> {
        loop {
            // A client that floods us never makes us wait.
            tokio::task::coop::consume_budget().await;
            if let Some(message) = self.parse()? {
                return Ok(message);
            }
            if self.unread.is_empty() {
                (self.unread, self.buffer_bytes) = (BytesMut::new(), 0);
            }
            let bytes = self.bytes();
            match &mut self.holder {
                Holder::Stranger(place) => place.resize(TAKEN_OVER_BYTES + bytes),
                Holder::User(account) => account.hold(bytes)?,
            }
            let read = stream.readable().await.and_then(|()| {
                self.unread.reserve(4096);
                self.buffer_bytes = self.buffer_bytes.max(self.unread.capacity());
                stream.try_read_buf(&mut self.unread)
            });
            match read {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Ok(0) | Err(_) => return Ok(Message::Close),
                Ok(_) => {}
            }
        }
    }

    fn parse(&mut self) -> Result<Option<Message>, Refusal> {
        loop {
            let mut cursor = Cursor::new(&self.unread);
            let parsed = FrameHeader::parse(&mut cursor).map_err(|error| Refusal::invalid(error.to_string()))?;
            let Some((header, length)) = parsed else { return Ok(None) };
            let header_bytes = cursor.position() as usize;
            let mask = header.mask.ok_or_else(|| Refusal::invalid("a WebSocket frame is not masked"))?;
            if matches!(header.opcode, OpCode::Control(_)) && length > CONTROL_BYTES_MAX {
                return Err(Refusal::invalid("a WebSocket control frame is too long"));
            }
            let held = self.partial.as_ref().map_or(0, |(bytes, _)| bytes.len());
            if length.saturating_add(held as u64) > self.message_bytes_max as u64 {
                return Err(body::too_large(self.message_bytes_max));
            }
            let Some(masked) = self.unread[header_bytes..].get(..length as usize) else { return Ok(None) };
            let payload: Vec<u8> = masked.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask).collect();
            self.unread.advance(header_bytes + payload.len());

            match (header.opcode, &mut self.partial) {
                (OpCode::Control(Control::Ping), _) => return Ok(Some(Message::Ping(payload.into()))),
                (OpCode::Control(Control::Close), _) => return Ok(Some(Message::Close)),
                (OpCode::Control(_), _) => continue,
                (OpCode::Data(Data::Binary), None) => self.partial = Some((payload, header.rsv1)),
                (OpCode::Data(Data::Continue), Some((bytes, _))) => bytes.extend(payload),
                _ => return Err(Refusal::invalid("expected a binary WebSocket message that holds an RSocket frame")),
            }
            if let Some((bytes, is_compressed)) = self.partial.take_if(|_| header.is_final) {
                return Ok(Some(Message::Binary(if is_compressed { self.inflate(&bytes)? } else { bytes }.into())));
            }
        }
    }

    fn inflate(&self, compressed: &[u8]) -> Result<Vec<u8>, Refusal> {
        let whole = Read::chain(Read::chain(compressed, &DEFLATE_TAIL[..]), &DEFLATE_END[..]);
        let mut bytes = Vec::new();
        match DeflateDecoder::new(whole).take(self.message_bytes_max as u64 + 1).read_to_end(&mut bytes) {
            Ok(length) if length > self.message_bytes_max => Err(body::too_large(self.message_bytes_max)),
            Ok(_) => Ok(bytes),
            Err(error) => Err(Refusal::invalid(format!("a WebSocket message does not inflate: {error}"))),
        }
    }
}

pub fn push_binary(outbox: &mut Outbox, frame: Bytes) {
    push(outbox, header(BINARY), &[frame]);
}

/// Queues one binary message made of `parts`, compressed if that is allowed and worth it.
pub async fn push_parts(outbox: &mut Outbox, parts: [WireLine; 2], may_compress: bool) {
    if may_compress && lines::plain_size(&parts) >= COMPRESS_BYTES_MIN {
        push(outbox, FrameHeader { rsv1: true, ..header(BINARY) }, &deflate(parts).await);
    } else {
        push(outbox, header(BINARY), &parts.map(WireLine::into_bytes));
    }
}

async fn deflate(parts: [WireLine; 2]) -> Vec<Bytes> {
    let mut blocks = Vec::new();
    for piece in compress::pieces(&parts) {
        let is_large = piece.plain_size() >= COMPRESS_BYTES_MIN;
        blocks.push(piece.compress(Encoding::Gzip).into_bytes());
        if is_large {
            yield_now().await;
        }
    }
    blocks.push(Bytes::from_owner(LastByte { _original: parts }));
    blocks
}

/// The first byte of the empty stored block. It keeps the line, and so its share of the byte budget, until the
/// compressed copy has left.
struct LastByte {
    _original: [WireLine; 2],
}

impl AsRef<[u8]> for LastByte {
    fn as_ref(&self) -> &[u8] {
        &[0]
    }
}

pub fn push_pong(outbox: &mut Outbox, payload: Bytes) {
    push(outbox, header(OpCode::Control(Control::Pong)), &[payload]);
}

pub fn push_close(outbox: &mut Outbox) {
    const NORMAL: [u8; 2] = 1000_u16.to_be_bytes();
    push(outbox, header(OpCode::Control(Control::Close)), &[Bytes::from_static(&NORMAL)]);
}

fn header(opcode: OpCode) -> FrameHeader {
    FrameHeader { opcode, ..FrameHeader::default() }
}

fn push(outbox: &mut Outbox, frame: FrameHeader, parts: &[Bytes]) {
    let mut header = Vec::new();
    let length: usize = parts.iter().map(Bytes::len).sum();
    frame.format(length as u64, &mut header).expect("writing to a vector cannot fail");
    outbox.push(header);
    parts.iter().for_each(|part| outbox.push(part.clone()));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(first_byte: u8, payload: &[u8]) -> Vec<u8> {
        let masked = payload.iter().map(|byte| byte ^ 7);
        [first_byte, 0x80 | payload.len() as u8, 7, 7, 7, 7].into_iter().chain(masked).collect()
    }

    fn parse(bytes: &[u8]) -> Result<Option<Message>, Refusal> {
        MessageReader::new(bytes.into(), 1000, Place::default()).parse()
    }

    #[test]
    fn a_message_may_come_in_fragments_a_byte_at_a_time_with_a_ping_among_them() {
        let (mut reader, mut messages) = (MessageReader::new(BytesMut::new(), 1000, Place::default()), Vec::new());
        for byte in
            [frame(0x02, b"he"), frame(0x89, b"?"), frame(0x8a, b""), frame(0x80, b"llo"), frame(0x88, b"")].concat()
        {
            reader.unread.extend([byte]);
            messages.extend(reader.parse().unwrap());
        }
        assert_eq!(messages, [Message::Ping("?".into()), Message::Binary("hello".into()), Message::Close]);
    }

    #[tokio::test]
    async fn a_message_inflates_whether_or_not_its_line_was_compressed_ahead() {
        let text = "a row ".repeat(50_000);
        let line = WireLine::from(Bytes::from(text.clone()));
        for line in [line.clone(), line.compress(Encoding::Gzip)] {
            let compressed = deflate([Bytes::from("head").into(), line]).await.concat();
            let inflated = MessageReader::new(BytesMut::new(), 1 << 20, Place::default()).inflate(&compressed);
            assert!(compressed.len() < 5000 && inflated.unwrap() == format!("head{text}").as_bytes());
        }
    }

    #[tokio::test]
    async fn the_limit_holds_for_the_declared_length_for_fragments_and_once_inflated() {
        // The example of RFC 7692, 7.2.3.1.
        assert_eq!(parse(&frame(0xc2, b"\xf2\x48\xcd\xc9\xc9\x07\x00")), Ok(Some(Message::Binary("Hello".into()))));
        let compressed = deflate([0, 5000].map(|length| Bytes::from(vec![0; length]).into())).await.concat();
        let declared = [&[0x82, 0xff][..], &[0xff; 12]].concat();
        let fragments = [frame(0x02, b""), frame(0x00, &[0; 100]).repeat(11)].concat();
        for bytes in [declared, fragments, frame(0xc2, &compressed)] {
            assert_eq!(parse(&bytes).unwrap_err().kind.status(), 413);
        }
    }
}
