//! The frames of RSocket 1.0 that sync clients use. One WebSocket message holds one frame.
//!
//! A fuzz target includes this file by path, so it depends on `bytes` alone.

use bytes::{Buf, Bytes};

const SETUP: u16 = 0x01;
const KEEPALIVE: u16 = 0x03;
const REQUEST_RESPONSE: u16 = 0x04;
const REQUEST_STREAM: u16 = 0x06;
const REQUEST_CHANNEL: u16 = 0x07;
const REQUEST_N: u16 = 0x08;
const CANCEL: u16 = 0x09;
const PAYLOAD: u16 = 0x0a;
const ERROR: u16 = 0x0b;

const METADATA: u16 = 0x100;
const FOLLOWS: u16 = 0x80;
const RESPOND: u16 = 0x80;
const RESUME: u16 = 0x80;
const LEASE: u16 = 0x40;
const COMPLETE: u16 = 0x40;
const NEXT: u16 = 0x20;

/// The top bit of stream ids, credits and times is reserved.
const U31: u32 = u32::MAX >> 1;

#[derive(Debug, PartialEq, Eq)]
pub enum Frame {
    Setup(Setup),
    /// One that asks for a reply, with the data to send back.
    Keepalive(Bytes),
    RequestStream {
        stream: u32,
        credit: u32,
        payload: Payload,
    },
    /// The continuation of a request.
    Payload {
        stream: u32,
        payload: Payload,
    },
    RequestN {
        stream: u32,
        credit: u32,
    },
    /// The client wants no more of the stream. For stream 0, of the socket.
    Cancel {
        stream: u32,
    },
    /// A request of another kind, which waits for an answer.
    Unsupported {
        stream: u32,
    },
    Ignored,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Setup {
    /// How long the server may wait for a KEEPALIVE.
    pub lifetime_ms: u32,
    pub metadata_type: Bytes,
    pub data_type: Bytes,
    pub metadata: Bytes,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Payload {
    pub metadata: Bytes,
    pub data: Bytes,
    pub follows: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum ErrorCode {
    RejectedSetup = 0x003,
    Connection = 0x101,
    Application = 0x201,
}

const TRUNCATED: &str = "an RSocket frame is cut short";

pub fn decode(mut frame: Bytes) -> Result<Frame, &'static str> {
    let frame = &mut frame;
    let stream = u31(frame)?;
    let word = take(frame, 2)?.get_u16();
    let flags = word & 0x3ff;
    Ok(match word >> 10 {
        SETUP => Frame::Setup(setup(frame, flags)?),
        KEEPALIVE if flags & RESPOND != 0 => {
            take(frame, 8)?;
            Frame::Keepalive(frame.clone())
        }
        REQUEST_STREAM if stream == 0 => return Err("a request cannot use stream 0"),
        REQUEST_STREAM => Frame::RequestStream { stream, credit: u31(frame)?, payload: payload(frame, flags)? },
        PAYLOAD => Frame::Payload { stream, payload: payload(frame, flags)? },
        REQUEST_N => Frame::RequestN { stream, credit: u31(frame)? },
        CANCEL | ERROR => Frame::Cancel { stream },
        REQUEST_RESPONSE | REQUEST_CHANNEL => Frame::Unsupported { stream },
        _ => Frame::Ignored,
    })
}

fn setup(frame: &mut Bytes, flags: u16) -> Result<Setup, &'static str> {
    if flags & (RESUME | LEASE) != 0 {
        return Err("RSocket leases and resumption are not supported");
    }
    if take(frame, 4)?.get_u16() != 1 {
        return Err("only version 1 of RSocket is supported");
    }
    let _keepalive_ms = u31(frame)?;
    let lifetime_ms = u31(frame)?;
    let metadata_type = prefixed(frame, 1)?;
    let data_type = prefixed(frame, 1)?;
    Ok(Setup { lifetime_ms, metadata_type, data_type, metadata: payload(frame, flags)?.metadata })
}

fn payload(frame: &mut Bytes, flags: u16) -> Result<Payload, &'static str> {
    let metadata = if flags & METADATA != 0 { prefixed(frame, 3)? } else { Bytes::new() };
    Ok(Payload { metadata, data: frame.clone(), follows: flags & FOLLOWS != 0 })
}

fn prefixed(frame: &mut Bytes, length_bytes: usize) -> Result<Bytes, &'static str> {
    let length = take(frame, length_bytes)?.get_uint(length_bytes);
    take(frame, length as usize)
}

fn u31(frame: &mut Bytes) -> Result<u32, &'static str> {
    Ok(take(frame, 4)?.get_u32() & U31)
}

fn take(frame: &mut Bytes, length: usize) -> Result<Bytes, &'static str> {
    if length <= frame.len() { Ok(frame.split_to(length)) } else { Err(TRUNCATED) }
}

/// What goes before a line.
pub fn next(stream: u32) -> Bytes {
    encode(stream, PAYLOAD, NEXT, &[])
}

pub fn complete(stream: u32) -> Bytes {
    encode(stream, PAYLOAD, COMPLETE, &[])
}

pub fn keepalive_reply(data: &[u8]) -> Bytes {
    encode(0, KEEPALIVE, 0, &[&[0; 8], data].concat())
}

pub fn error(stream: u32, code: ErrorCode, message: &str) -> Bytes {
    encode(stream, ERROR, 0, &[&(code as u32).to_be_bytes(), message.as_bytes()].concat())
}

fn encode(stream: u32, kind: u16, flags: u16, body: &[u8]) -> Bytes {
    [&stream.to_be_bytes()[..], &(kind << 10 | flags).to_be_bytes(), body].concat().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SETUP_FRAME: &[u8] = b"\0\0\0\0\x05\0\0\x01\0\0\0\0\x4e\x20\0\x01\x5f\x90\x01a\x02bc\0\0\x02{}";
    const REQUEST_FRAME: &[u8] = b"\0\0\0\x01\x19\x80\0\0\0\x0a\0\0\x02{}body";

    #[test]
    fn frames_match_those_of_the_sdks() {
        let setup =
            Setup { lifetime_ms: 90_000, metadata_type: "a".into(), data_type: "bc".into(), metadata: "{}".into() };
        assert_eq!(decode(SETUP_FRAME.into()), Ok(Frame::Setup(setup)));
        let payload = Payload { metadata: "{}".into(), data: "body".into(), follows: true };
        assert_eq!(decode(REQUEST_FRAME.into()), Ok(Frame::RequestStream { stream: 1, credit: 10, payload }));
        assert_eq!([next(1), complete(1)].concat(), b"\0\0\0\x01\x28\x20\0\0\0\x01\x28\x40");
        assert_eq!(keepalive_reply(b"x"), b"\0\0\0\0\x0c\0\0\0\0\0\0\0\0\0x"[..]);
    }

    #[test]
    fn a_frame_cut_anywhere_is_an_error() {
        for frame in [SETUP_FRAME, &REQUEST_FRAME[..REQUEST_FRAME.len() - 4]] {
            for length in 0..frame.len() {
                assert_eq!(decode(frame[..length].into()), Err(TRUNCATED));
            }
        }
    }
}
