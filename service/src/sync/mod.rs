//! Serving buckets to clients.
//!
//! The `hub` follows checkpoints for the whole process, and wakes the clients that they concern. A `client` reads what
//! it needs and decides what to send, and `protocol` encodes it.

mod client;
mod hub;
mod protocol;

pub use client::{Connection, write_checkpoint};
pub use hub::{Hub, Outage, SMALL_BYTES, start_hub};
pub use protocol::line::{Format, token_expires_in};
pub use protocol::request;
