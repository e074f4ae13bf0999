//! What the devices of an offboarded user are told, with nothing read or stored for them.
//!
//! A checkpoint with no buckets makes an SDK delete every synced row. A device that has written holds it back until it
//! has asked for a write checkpoint, and a checkpoint carries a number at least as high. Both numbers come from the
//! clock, and the checkpoint is repeated, so one of them soon passes whatever the device waits for.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use sakia_storage::WriteCheckpoint;

use crate::protocol::line::{Decimal, Format, Line};

pub const REPEAT_EVERY: Duration = Duration::from_secs(3);

/// Microseconds since the epoch, as the numbers that storage allocates are.
pub fn write_checkpoint() -> WriteCheckpoint {
    WriteCheckpoint(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64)
}

pub fn checkpoint(format: Format) -> Vec<Bytes> {
    let (last_op_id, write_checkpoint) = (Decimal(0), Some(Decimal(write_checkpoint().0)));
    let empty = Line::Checkpoint { last_op_id, write_checkpoint, buckets: Vec::new(), streams: Vec::new() };
    vec![empty.encode(format), Line::CheckpointComplete { last_op_id }.encode(format)]
}
