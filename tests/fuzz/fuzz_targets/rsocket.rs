//! One frame from a client.
#![no_main]

#[path = "../../../service/src/http/transport/websocket/rsocket.rs"]
mod rsocket;

use rsocket::Frame;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match rsocket::decode(bytes.to_vec().into()) {
        Ok(Frame::Keepalive(data)) => assert_eq!(rsocket::keepalive_reply(&data)[14..], bytes[14..]),
        Ok(Frame::RequestStream { payload, .. } | Frame::Payload { payload, .. }) => {
            assert!(bytes.ends_with(&[payload.metadata, payload.data].concat()));
        }
        _ => {}
    }
});
