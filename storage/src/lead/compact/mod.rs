//! Compaction: it drops superseded row data, and keeps every running checksum that a client can hold.
//!
//! It works only at or below the floor. Raising the floor *surveys* the segments that it passes, which gives a *chore*
//! to each bucket with garbage. A due chore becomes a [`Job`], whose runs are rewritten a few at a time. The writer
//! names each PUT that an op supersedes, so no step has to search for garbage.

mod chores;
mod job;
mod read;
#[cfg(test)]
mod tests;

pub use chores::{ChoreRule, Garbage};
pub(super) use chores::{collect, finish, raise_floor, rewrite};
pub use job::{Job, Outline, Rewrite, Run, Totals};
pub use read::{Backlog, Chores};
pub(super) use read::{backlog, jobs, runs, segment_from};
