//! What the leader stores for operators to read.

use serde::{Deserialize, Serialize};

/// What the leader says of itself with each commit. Times are epoch milliseconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// What stops replication now.
    pub error: Option<String>,
    /// The last thing that did, and when. It stays after the cause is gone.
    pub last_error: Option<(String, i64)>,
    /// What weakens replication without stopping it.
    pub warnings: Vec<String>,
    /// When the change stream or a scan last moved. MongoDB writes a no-op every 10 s, so even an idle stream does.
    pub moved_at_ms: i64,
    /// The age of the last stored change, or 0 when there was none to store.
    pub lag_seconds: i64,
    /// Documents replicated under this lease.
    pub documents: u64,
}

/// A document that cannot be synced, or not wholly. It is stored in the ledger, so it goes when it is mended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Problem {
    pub collection: String,
    pub id: String,
    pub reason: String,
}
