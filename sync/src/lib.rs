//! Serving buckets to clients.
//!
//! The `hub` follows checkpoints for the whole process, and wakes the clients that they concern. A `client` reads what
//! it needs and decides what to send, and `protocol` encodes it.

mod client;
mod hub;
mod limits;
mod metrics;
mod protocol;
pub mod refusal;
mod token;

pub use client::{Connection, emptying, write_checkpoint};
pub use hub::{Account, Eviction, Hub, Outage, SMALL_BYTES, start_hub};
pub use limits::Limits;
pub use metrics::Metrics;
pub use protocol::compress;
pub use protocol::download::Wire;
pub use protocol::line::{Format, token_expires_in};
pub use protocol::request;
pub use token::Token;
