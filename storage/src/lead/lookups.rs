//! Lookup entries. Each lives from one op id to another, so that access is judged as of the checkpoint being served.

use std::slice::Iter;

use crate::ids::{LookupKey, OpId};

/// One commit's changes to lookups.
#[derive(Default)]
pub struct LookupWrites {
    added: Vec<Added>,
    removed: Vec<Removed>,
}

pub(super) struct Added {
    pub key: LookupKey,
    pub op: OpId,
    pub value: Vec<u8>,
    pub is_announced: bool,
}

pub(super) struct Removed {
    pub key: LookupKey,
    pub added_op: OpId,
    pub op: OpId,
}

impl LookupWrites {
    pub fn add(&mut self, key: LookupKey, op: OpId, value: &[u8], is_announced: bool) {
        self.added.push(Added { key, op, value: value.to_vec(), is_announced });
    }

    /// Ends the entry that an earlier commit added as `added_op`.
    pub fn remove(&mut self, key: LookupKey, added_op: OpId, op: OpId) {
        self.removed.push(Removed { key, added_op, op });
    }

    pub(super) fn added(&self) -> Iter<'_, Added> {
        self.added.iter()
    }

    pub(super) fn removed(&self) -> Iter<'_, Removed> {
        self.removed.iter()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.added.is_empty() && self.removed.is_empty()
    }
}
