//! A verification's request, its progress and its findings.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::ids::{CollectionId, OpId, ViewId, ViewKey, stored_as};

/// More would not help a person, and each save writes them all.
const EXAMPLES_MAX: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VerificationId(i64);

stored_as!(VerificationId, i64);

/// What the leader is asked to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VerificationRequest {
    pub id: VerificationId,
    /// The most rows to read in a second.
    pub rate: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct Verification {
    pub id: VerificationId,
    pub repairs: bool,
    pub is_paused: bool,
    pub saves: i64,
    pub progress: Progress,
    pub started_at_ms: i64,
    pub finished_at_ms: Option<i64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub phase: Phase,
    /// The views that clients read at the start, and the last op then. Later ops are not matched.
    pub views: Vec<ViewId>,
    pub last_op: OpId,
    pub ledger_rows: u64,
    /// In buckets and lookups, with those that are superseded.
    pub stored_rows: u64,
    pub documents: u64,
    pub documents_estimated: u64,
    /// The size of all notes, and of those among them that ask for a search.
    pub note_bytes: u64,
    pub search_bytes: u64,
    pub damaged: Vec<Damage>,
    pub findings: Findings,
    /// What keeps it from going on. In a finished verification, what has ended it early.
    pub error: Option<String>,
}

/// The phases come in this order. Each says where it goes on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", tag = "name")]
pub enum Phase {
    #[default]
    Requested,
    Ledger {
        #[serde(with = "hex")]
        after: Vec<u8>,
    },
    /// Lookups are read in this phase too.
    Buckets {
        view: ViewId,
        after: Option<StoredCursor>,
    },
    Source {
        collection: CollectionId,
        #[serde(with = "hex")]
        after: Vec<u8>,
    },
    Matching {
        part: usize,
    },
    Done,
}

/// The last segment or lookup entry that has been read.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredCursor {
    pub key: ViewKey,
    pub op: OpId,
    /// The bucket's running checksum there.
    pub checksum: u32,
}

/// A bucket whose history up to an op cannot be downloaded.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Damage {
    pub bucket: ViewKey,
    pub through: OpId,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Findings {
    pub found: u64,
    pub repaired: u64,
    /// The first that were found.
    pub examples: Vec<Difference>,
}

impl Findings {
    pub fn add(&mut self, difference: Difference, is_repaired: bool) {
        self.found += 1;
        self.repaired += u64::from(is_repaired);
        if self.examples.len() < EXAMPLES_MAX {
            self.examples.push(difference);
        }
    }

    pub fn unrepaired(&self) -> u64 {
        self.found - self.repaired
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Difference {
    pub layer: Layer,
    pub fault: Fault,
    pub stream: String,
    /// The key of the bucket or the lookup.
    pub key: Option<ViewKey>,
    pub collection: Option<String>,
    /// The document's `_id`. Storage keeps only a hash of a long one.
    pub document: Option<String>,
    /// `None` for a lookup.
    pub table: Option<String>,
    /// The row's id, or a lookup's value.
    pub row: Option<String>,
}

/// Which of the two comparisons has found a difference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Layer {
    /// The ledger differs from MongoDB.
    Ledger,
    /// A bucket or a lookup differs from the ledger.
    Buckets,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fault {
    Missing,
    Stale,
    Extra,
    /// The document's parent, its rank, or what its children inherit is not the stored one.
    Unlinked,
    /// A time window will change the document's rows, and nothing would notice.
    Unscheduled,
    /// A segment of the bucket is lost or cannot be read.
    Damaged,
}

impl fmt::Display for Difference {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let layer = match self.layer {
            Layer::Ledger => "the ledger",
            Layer::Buckets => "the buckets",
        };
        let fault = match self.fault {
            Fault::Missing => "missing from",
            Fault::Stale => "stale in",
            Fault::Extra => "extra in",
            Fault::Unlinked => "wrong parent or rank in",
            Fault::Unscheduled => "no due time in",
            Fault::Damaged => "damaged history in",
        };
        write!(out, "{fault} {layer}: stream {}", self.stream)?;
        match (&self.table, &self.row) {
            (Some(table), Some(id)) => write!(out, ", row {table} {id}")?,
            (None, Some(value)) => write!(out, ", lookup value {value}")?,
            (_, None) => {}
        }
        if let Some(collection) = &self.collection {
            write!(out, ", document {collection} {}", self.document.as_deref().unwrap_or("with a long _id"))?;
        }
        self.key.map_or(Ok(()), |key| write!(out, ", key {key}"))
    }
}

impl Serialize for ViewKey {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for ViewKey {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        hex::deserialize(deserializer).map(Self)
    }
}
