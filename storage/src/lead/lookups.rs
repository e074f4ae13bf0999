//! Lookup entries. Each lives from one op id to another, so that access is judged as of the checkpoint being served.

use std::slice::Iter;

use crate::ids::{LookupKey, OpId};

/// One commit's changes to lookups.
#[derive(Default)]
pub struct LookupWrites {
    /// In the order of their ops.
    added: Vec<Added>,
    removed: Vec<Removed>,
}

pub(super) struct Added {
    pub key: LookupKey,
    pub op: OpId,
    /// Set if the same commit ends it.
    pub removed_op: Option<OpId>,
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
        self.added.push(Added { key, op, removed_op: None, value: value.to_vec(), is_announced });
    }

    /// Ends the entry that an earlier diff added as `added_op`.
    pub fn remove(&mut self, key: LookupKey, added_op: OpId, op: OpId) {
        self.removed.push(Removed { key, added_op, op });
    }

    /// Takes in writes that were made on top of these. One statement cannot update a row that it inserts.
    pub(super) fn absorb(&mut self, later: Self) {
        for removed in later.removed {
            match self.added.binary_search_by_key(&removed.added_op, |added| added.op) {
                Ok(at) => self.added[at].removed_op = Some(removed.op),
                Err(_) => self.removed.push(removed),
            }
        }
        self.added.extend(later.added);
    }

    /// About the memory that they take, here and in their statement.
    pub(super) fn bytes(&self) -> usize {
        let added = self.added.iter().map(|added| size_of::<Added>() + added.value.len());
        3 * (added.sum::<usize>() + size_of_val(&self.removed[..]))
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::{ViewId, ViewKey};

    #[test]
    fn an_entry_that_comes_and_goes_before_a_commit_is_inserted_as_ended() {
        let key = ViewKey::new(ViewId(1), "[]").as_lookup();
        let (mut writes, mut later) = (LookupWrites::default(), LookupWrites::default());
        [5, 6].into_iter().for_each(|op| writes.add(key, OpId(op), b"[1]", true));
        later.remove(key, OpId(6), OpId(7));
        later.remove(key, OpId(2), OpId(8));
        writes.absorb(later);
        assert_eq!(Vec::from_iter(writes.added().map(|added| added.removed_op)), [None, Some(OpId(7))]);
        assert_eq!(Vec::from_iter(writes.removed().map(|removed| removed.added_op)), [OpId(2)]);
    }
}
