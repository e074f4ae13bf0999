//! What the leader stores for operators to read.

use serde::{Deserialize, Serialize};

/// What the leader says of itself with each commit. Ages count back from that commit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// What stops replication now.
    pub error: Option<String>,
    /// The last thing that did. It stays after the cause is gone.
    pub last_failure: Option<Failure>,
    /// What an operator should know, though it stops nothing.
    pub warnings: Vec<String>,
    /// The age of what devices can see.
    pub lag_ms: u64,
    /// How far the clock of the rows in time windows trails the newest checkpoint.
    pub window_lag_ms: u64,
    pub held: Option<Held>,
    /// Documents replicated under this lease.
    pub documents: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub message: String,
    pub age_ms: u64,
}

/// Why the next checkpoint waits, and how long it has.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub cause: Cause,
    pub age_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Snapshot,
    Transaction,
    CatchingUp,
    Due,
    Moving,
    Switch,
    Source,
    Storage,
    NoLeader,
}

impl Cause {
    pub const ALL: [Self; 9] = [
        Self::Snapshot,
        Self::Transaction,
        Self::CatchingUp,
        Self::Due,
        Self::Moving,
        Self::Switch,
        Self::Source,
        Self::Storage,
        Self::NoLeader,
    ];

    /// As it is stored, and as probes and metrics spell it.
    pub fn name(self) -> String {
        serde_json::from_value(serde_json::json!(self)).expect("it is stored as a string")
    }
}

/// A document that cannot be synced, or not wholly. It is stored in the ledger, so it goes when it is mended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Problem {
    pub collection: String,
    pub id: String,
    pub reason: String,
}
