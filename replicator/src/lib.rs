//! The replicator: whoever holds the lease follows the source and writes to storage.
//!
//! A document's way: `read` brings it, `rows` turns it into rows and those into ops, and `writer` commits them.
//! `session` orders all that, and `gate` decides when a checkpoint is published.

mod adopt;
mod context;
mod error;
mod faults;
mod gate;
mod leader;
mod metrics;
mod open;
mod plan;
mod read;
mod reconcile;
mod reporter;
mod rows;
mod session;
mod upkeep;
mod writer;

pub use leader::{compact_now, run};
pub use metrics::Metrics;
pub use upkeep::Compaction;
