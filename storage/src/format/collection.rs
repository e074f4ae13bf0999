//! What is stored about each source collection, including how far its reconcile has come.

use serde::{Deserialize, Serialize};

use crate::ids::{CollectionId, Generation, ViewId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Collection {
    pub id: CollectionId,
    /// `None` is the default database.
    pub database: Option<String>,
    pub name: String,
    /// `None` while it does not exist.
    pub uuid: Option<String>,
    /// The views that hold its documents, or will once the reconcile is done.
    pub views: Vec<ViewId>,
    /// Rises with each reconcile.
    pub generation: Generation,
    pub reconcile: Option<Reconcile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reconcile {
    pub views: Vec<ViewId>,
    pub phase: Phase,
    /// Where the phase goes on: the last `_id` as a BSON document, or the last ledger key. Empty at its start.
    #[serde(with = "hex")]
    pub after: Vec<u8>,
    /// The ledger had no rows of these views at the start, so there is nothing to sweep.
    pub is_first: bool,
    /// The ledger has no rows of these views beyond `after`, so the scan need not look.
    pub is_bulk: bool,
    pub scanned: u64,
    /// How many documents the collection had when the reconcile began.
    pub estimate: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Scan,
    Sweep,
}
