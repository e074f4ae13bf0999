//! Scans: which are needed, and the one that is running.

mod collections;
mod job;
mod record;
mod scanning;

pub use collections::{Collections, History};
pub use job::{Job, Work};
pub use scanning::Scanning;
