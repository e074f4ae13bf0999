//! Lookup entries. Each lives from one op id to another, so that access is judged as of the checkpoint being served.

use crate::ids::{LookupKey, OpId};

/// One commit's changes to lookups.
#[derive(Default)]
pub struct LookupWrites {
    pub(crate) added_keys: Vec<LookupKey>,
    pub(crate) added_ops: Vec<OpId>,
    pub(crate) added_announced: Vec<bool>,
    pub(crate) added_values: Vec<Vec<u8>>,
    pub(crate) removed_keys: Vec<LookupKey>,
    pub(crate) removed_added_ops: Vec<OpId>,
    pub(crate) removed_ops: Vec<OpId>,
}

impl LookupWrites {
    pub fn add(&mut self, key: LookupKey, op: OpId, value: &[u8], announced: bool) {
        self.added_keys.push(key);
        self.added_ops.push(op);
        self.added_announced.push(announced);
        self.added_values.push(value.to_vec());
    }

    /// Ends the entry that an earlier commit added as `added_op`.
    pub fn remove(&mut self, key: LookupKey, added_op: OpId, op: OpId) {
        self.removed_keys.push(key);
        self.removed_added_ops.push(added_op);
        self.removed_ops.push(op);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.added_ops.is_empty() && self.removed_ops.is_empty()
    }
}
