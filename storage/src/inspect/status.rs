//! What operators ask of storage.

use serde::Serialize;

use crate::{
    format::{collection::Collection, report::Report},
    ids::{BucketKey, OpId, Version},
};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Status {
    /// Postgres's clock, which the other times here come from.
    pub now_ms: i64,
    /// It is `None` if no process leads.
    pub leader: Option<String>,
    /// Whether Postgres refuses writes, as a standby does.
    pub is_read_only: bool,
    pub committed_at_ms: i64,
    pub epoch: i32,
    pub lsn: Option<String>,
    /// The active deployment. `None` until the first snapshot is published.
    pub deployment: Option<Version>,
    pub checkpoint_op: OpId,
    pub checkpoint_lsn: Option<String>,
    pub checkpoint_at_ms: Option<i64>,
    pub horizon: OpId,
    pub report: Report,
    pub report_age_ms: u64,
    /// The collections that are being reconciled, or compared with the next rules.
    pub reconciling: Vec<Collection>,
    /// How many documents have rows withheld.
    pub problems: i64,
}

impl Status {
    /// The last error that stopped replication, and its time.
    pub fn last_failure(&self) -> Option<(&str, i64)> {
        let failure = self.report.last_failure.as_ref()?;
        Some((&failure.message, self.now_ms - (self.report_age_ms + failure.age_ms) as i64))
    }

    /// Documents scanned, and an estimate of all, over those collections.
    pub fn progress(&self) -> (u64, u64) {
        let each = self.reconciling.iter().map(Collection::progress);
        each.fold((0, 0), |(scanned, all), one| (scanned + one.0, all + one.1))
    }
}

/// How many bytes each kind of data takes on disk.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Sizes {
    pub segments: i64,
    pub lookups: i64,
    pub ledger: i64,
}

#[derive(Clone, Debug)]
pub struct BucketSize {
    /// The view's name. A bucket's parameters are stored only as a hash.
    pub view: String,
    pub key: BucketKey,
    pub rows: i64,
    pub ops: i64,
    /// The size is counted after compression.
    pub bytes: i64,
}

/// What tells whether a Postgres server is fit to be the storage.
#[derive(Clone, Debug)]
pub struct ServerFacts {
    pub version: String,
    pub major_version: i32,
    pub is_read_only: bool,
    /// Whether the user may create the schema or, if it exists, tables in it.
    pub may_create: bool,
}
