use serde::{Deserialize, Serialize};

/// The last event of an epoch. A restored copy keeps every identifier, and is known only by lacking it.
///
/// If the oplog had no event, it is a bare time from before the oplog began: only an older copy can still read that.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Witness {
    pub database: String,
    pub token: String,
}
