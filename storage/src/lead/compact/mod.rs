//! Compaction: it drops superseded row data, and keeps every running checksum that a client can hold.
//!
//! It works only at or below the horizon. Raising the horizon *surveys* the segments that it passes, which gives a task
//! to each bucket with garbage. A due task becomes a [`Job`], whose runs are rewritten a few at a time. The writer
//! names each PUT that an op supersedes, so no step has to search for garbage.

mod job;
mod read;
mod tasks;
#[cfg(test)]
mod tests;

pub use job::{Job, Outline, Rewrite, Run, Totals};
pub use read::{Backlog, CompactionTasks};
pub(super) use read::{backlog, jobs, runs, segment_from};
pub use tasks::{CompactionRule, Garbage};
pub(super) use tasks::{collect, finish, raise_horizon, rewrite};
