//! What the replicator and serving share: the rules of a stored deployment, and how a lasting fault is logged.

pub mod deployed;
pub mod metrics;
pub mod process;
pub mod rate;
pub mod trouble;
