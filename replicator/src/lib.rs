//! The replicator: whoever holds the lease follows the source and writes to storage.
//!
//! ```text
//! MongoDB ─▶ read ─▶ rows ─▶ driver ─▶ writer ─▶ Postgres
//!                             │  ▲       ▲
//!                       event ▼  │       │
//!                            session   upkeep
//! ```
//!
//! `read` brings documents, and `rows` evaluates them. The `session` decides what is stored with which position, and
//! asks its `gate` whether that is a checkpoint. The `driver` does its I/O. The `writer` diffs rows against the ledger,
//! and commits the ops. `verify` checks the result when an operator asks. Start with `session.rs`.

mod adopt;
mod context;
mod driver;
mod due;
mod error;
mod faults;
pub mod forecast;
mod gate;
mod leader;
mod metrics;
mod open;
mod place;
mod plan;
mod planner;
mod read;
mod recent;
mod reconcile;
mod refile;
mod reporter;
mod rows;
mod session;
mod upkeep;
mod verify;
mod writer;

pub use leader::{compact_now, run};
pub use metrics::Metrics;
pub use plan::Origin;
pub use upkeep::Compaction;
