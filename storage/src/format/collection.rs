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
    pub comparison: Option<Comparison>,
}

impl Collection {
    /// The name as rules and operators write it: with its database, unless that is the default one.
    pub fn qualified_name(&self) -> String {
        self.database.as_ref().map_or_else(|| self.name.clone(), |database| format!("{database}.{}", self.name))
    }

    /// Documents scanned, and an estimate of all, over its reconcile and its comparison.
    pub fn progress(&self) -> (u64, u64) {
        let reconcile = self.reconcile.iter().map(|one| (one.scanned, one.estimate));
        let scans = reconcile.chain(self.comparison.iter().map(|one| (one.scanned, one.estimate)));
        scans
            .fold((0, 0), |(done, all), (scanned, estimate)| (done + scanned, all + estimate.unwrap_or(0).max(scanned)))
    }

    /// Whether a scan or a sweep is left to do.
    pub fn is_busy(&self) -> bool {
        self.reconcile.is_some() || self.comparison.as_ref().is_some_and(|comparison| !comparison.is_done)
    }
}

/// A scan that finds the documents that the next rules change. It follows any reconcile.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    /// The last `_id` as a BSON document. Empty at the start.
    #[serde(with = "hex")]
    pub after: Vec<u8>,
    pub is_done: bool,
    pub scanned: u64,
    /// What the documents that it has staged will cost the switch. A small one costs 1.
    pub switch_cost: u64,
    /// The most that looking at the groups of edited limits can add to that.
    #[serde(default)]
    pub limit_cost: u64,
    pub estimate: Option<u64>,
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
