//! What operators see of a running process.

pub mod health;
pub mod logging;
pub mod metrics;
pub mod replica;
pub mod upload_metrics;
pub mod verify;
