//! Serving buckets to clients.
//!
//! The `hub` follows checkpoints and leaves `mail` for the connections that they concern. A `connection` does the
//! reading, its `progress` decides what to send next, and `wire` encodes it.

mod budget;
mod connection;
mod download;
mod hub;
mod mail;
mod progress;
pub mod request;
pub mod wire;
mod write_checkpoint;

pub use hub::Hub;
pub use wire::Format;
