//! What operators ask of storage.

use serde::Serialize;

use crate::{
    format::{collection::Collection, report::Report},
    ids::{OpId, Version},
};

#[derive(Clone, Debug, Serialize)]
pub struct Status {
    /// Postgres's clock, which the other times here come from.
    pub now_ms: i64,
    /// `None` if no process holds the lease, or its holder has not committed for 10 s.
    pub leader: Option<String>,
    pub committed_at_ms: i64,
    pub epoch: i32,
    pub lsn: Option<String>,
    /// The active deployment. `None` until the first snapshot is published.
    pub deployment: Option<Version>,
    pub checkpoint_op: OpId,
    pub checkpoint_lsn: Option<String>,
    pub checkpoint_at_ms: Option<i64>,
    pub floor: OpId,
    pub report: Report,
    /// The collections that are being reconciled.
    pub reconciling: Vec<Collection>,
    /// How many documents have rows withheld.
    pub problems: i64,
}

impl Status {
    /// Documents scanned, and an estimate of all, over the collections that are being reconciled.
    pub fn progress(&self) -> (u64, u64) {
        let reconciles = self.reconciling.iter().filter_map(|collection| collection.reconcile.as_ref());
        reconciles.fold((0, 0), |(scanned, all), one| {
            (scanned + one.scanned, all + one.estimate.unwrap_or(0).max(one.scanned))
        })
    }
}

/// Bytes on disk.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Sizes {
    pub segments: i64,
    pub lookups: i64,
    pub ledger: i64,
}

#[derive(Clone, Debug, Serialize)]
pub struct BucketSize {
    /// The view's name. A bucket's parameters are stored only as a hash.
    pub view: String,
    /// The bucket's key in hex.
    pub key: String,
    pub rows: i64,
    pub ops: i64,
    /// After compression.
    pub bytes: i64,
}
