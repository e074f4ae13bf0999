//! Requests that any process may leave for the leader.

use crate::ids::{CompactionRequest, DeviceKey, Version, WriteCheckpoint};

#[derive(Debug, Default)]
pub struct Inbox {
    /// The newest deployment that is requested or building.
    pub deployment: Option<Version>,
    /// The newest request to compact everything.
    pub compaction: Option<CompactionRequest>,
    /// Pending write checkpoints, with their numbers.
    pub write_checkpoints: Vec<(DeviceKey, WriteCheckpoint)>,
}
