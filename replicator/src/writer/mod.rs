//! The one writer: a task that owns the lease, and through which everything reaches storage.
//!
//! The session and upkeep each send it requests, which it serves whole and one at a time. That gives its invariants:
//!
//! - A diff and its position are one request. A diff moves the op counter, so no commit may come between the two, and
//!   a caller that goes away cannot leave a diff uncommitted.
//! - One commit is in flight while the next request is diffed. During a scan, the diffs of several requests are
//!   gathered for one commit. What the writer remembers, and each read of the ledger, covers both. Any other read or
//!   write first has them stored.
//! - An error of Postgres ends the task, and the leader's term with it. The next writer trusts only storage.
//!
//! For example, with two batches of changes and one step of compaction:
//!
//! ```text
//! writer     diff A | diff B       | wait | wait     | rewrite segments
//! Postgres          | commit A            | commit B |
//! session           ^ A is answered       ^ B is answered
//! ```

mod batch;
mod gathered;
mod heads;
mod mend;
mod parents;
mod pipeline;
mod placer;
mod repeat;
mod request;
mod split_map;
mod stored_rows;
mod task;
mod verify;

pub use gathered::Pace;
pub use mend::Flaw;
pub use request::{Applied, Apply, Comparison, Documents, Progress, Rehearsed, Scopes, SwitchCost};
#[cfg(test)]
pub use stored_rows::StoredRows;
pub use task::Writer;
