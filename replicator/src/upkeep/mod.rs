//! The leader's upkeep: deleting retired views and compacting buckets.

mod compactor;
mod policy;

pub use compactor::Compactor;
pub use policy::{Compaction, Policy};
