//! Sync rules on their way from a file to the clients.

pub mod audit;
pub mod buckets;
pub mod configured;
pub mod survey;
