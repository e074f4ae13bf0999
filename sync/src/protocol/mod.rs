//! What clients send and are sent. No I/O.

pub mod compress;
mod data;
pub mod download;
pub mod line;
pub mod request;
