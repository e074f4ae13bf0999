//! What clients send and are sent. No I/O.

mod data;
pub mod download;
pub mod line;
pub mod request;
