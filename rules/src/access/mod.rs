//! A request's buckets, kept current at the cost of what changes in its lookups.

mod graph;
mod tracker;

pub use tracker::{Access, Regrant, Resolved};
