//! Dials out to allowed addresses only. Connections to MongoDB, to Postgres and over HTTP all come through here when
//! the operator has rejected IP ranges.
//!
//! The addresses that are checked are the ones that are dialled. Nobody checks a name and then resolves it again, since
//! the second answer could differ from the first.

mod dial;
pub mod http;

pub use dial::{DialError, connect, resolve};
