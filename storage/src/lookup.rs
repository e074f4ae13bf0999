//! Lookup entries. Each lives from one op id to another, so that access is judged as of the checkpoint being served.

use sqlx::Row;

use crate::{Checkpoint, Error, Key, OpId, Storage, checkpoint::guarded};

/// One commit's changes to lookups.
#[derive(Default)]
pub struct LookupWrites {
    pub(crate) added_keys: Vec<[u8; 20]>,
    pub(crate) added_ops: Vec<OpId>,
    pub(crate) added_announced: Vec<bool>,
    pub(crate) added_values: Vec<Vec<u8>>,
    pub(crate) removed_keys: Vec<[u8; 20]>,
    pub(crate) removed_added_ops: Vec<OpId>,
    pub(crate) removed_ops: Vec<OpId>,
}

impl LookupWrites {
    pub fn add(&mut self, key: Key, op: OpId, value: &[u8], announced: bool) {
        self.added_keys.push(key.0);
        self.added_ops.push(op);
        self.added_announced.push(announced);
        self.added_values.push(value.to_vec());
    }

    /// Ends the entry that an earlier commit added as `added_op`.
    pub fn remove(&mut self, key: Key, added_op: OpId, op: OpId) {
        self.removed_keys.push(key.0);
        self.removed_added_ops.push(added_op);
        self.removed_ops.push(op);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.added_ops.is_empty() && self.removed_ops.is_empty()
    }
}

impl Storage {
    /// The distinct values under these keys, at most `limit` in all.
    pub async fn lookups(&self, at: &Checkpoint, keys: &[Key], limit: usize) -> Result<Vec<(Key, String)>, Error> {
        let sql = guarded!(
            "SELECT DISTINCT key, value FROM sakia.lookups
             WHERE key = ANY($5) AND added_op <= $3 AND (removed_op IS NULL OR removed_op > $3) LIMIT $6"
        );
        let keys: Vec<[u8; 20]> = keys.iter().map(|key| key.0).collect();
        let rows = self.fetch_at(at, sql, |query| query.bind(&keys).bind(limit.min(i32::MAX as usize) as i64)).await?;
        let value = |bytes| String::from_utf8(bytes).map_err(|_| Error::Damaged("lookup data"));
        rows.iter().map(|row| Ok((Key(row.try_get(0)?), value(row.try_get(1)?)?))).collect()
    }
}
