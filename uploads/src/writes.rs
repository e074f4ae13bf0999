//! A transaction's writes, in an order that takes three commands for each collection.
//!
//! Deletes go first, then updates in their own order, then each new document as it ends up. At every step, a unique index
//! then sees no more than it saw at some step of the device's order, and the result is the same.

use std::collections::HashMap;

use bson::{Bson, RawDocumentBuf};

/// All that an allowed transaction does.
#[derive(Debug, PartialEq)]
pub struct Effects {
    pub writes: Vec<Write>,
    /// The indexes of the operations whose document is missing.
    pub dropped: Vec<usize>,
}

#[derive(Debug, PartialEq)]
pub struct Write {
    pub operation_index: usize,
    pub collection: String,
    pub id: Bson,
    pub change: Change,
}

#[derive(Debug, PartialEq)]
pub enum Change {
    Delete,
    /// The fields that differ.
    Update {
        set: RawDocumentBuf,
        unset: Vec<String>,
    },
    Insert(RawDocumentBuf),
}

impl Change {
    pub(crate) fn rank(&self) -> u8 {
        match self {
            Self::Delete => 0,
            Self::Update { .. } => 1,
            Self::Insert(_) => 2,
        }
    }
}

/// How a change to a stored document is written.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Updates {
    #[default]
    InPlace,
    /// As a delete and an insert. `mongos` changes a shard key in place only for a writer who names the whole old one.
    Rewritten,
}

/// By collection and `_id`.
#[derive(Default)]
pub struct Writes(HashMap<(String, String), Vec<Write>>);

impl Writes {
    /// `whole` is the document after the write.
    pub fn add(&mut self, write: Write, whole: &RawDocumentBuf) {
        let own = self.0.entry((write.collection.clone(), format!("{:?}", write.id))).or_default();
        match (own.last_mut().map(|last| &mut last.change), &write.change) {
            (Some(Change::Insert(document)), Change::Update { .. }) => document.clone_from(whole),
            (Some(Change::Insert(_)), Change::Delete) => _ = own.pop(),
            (_, Change::Delete) => *own = vec![write],
            _ => own.push(write),
        }
    }

    pub fn in_order(self) -> Vec<Write> {
        let mut writes: Vec<_> = self.0.into_values().flatten().collect();
        writes.sort_by_cached_key(|write| (write.collection.clone(), write.change.rank(), write.operation_index));
        writes
    }
}
