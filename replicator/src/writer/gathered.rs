//! What the writer has diffed and not yet committed, and when to commit it. No I/O.
//!
//! A commit of many diffs costs less than a commit for each: its segments are longer, and it writes each pack of the
//! ledger once. So diffs are gathered while that delays nobody much. A crash loses them together with their position.

use std::collections::BTreeMap;

use foldhash::HashSet;
use sakia_storage::{BucketOp, Collection, CollectionId, OpBuffer, ViewId, Writes, index::OpenRuns};

/// The largest part of a leader's memory during a load.
const LOAD_BYTES: usize = 44 << 20;
/// A checkpoint may have to wait for this much to be stored.
const BUILD_BYTES: usize = 12 << 20;

/// What the newest diff is part of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Scans, before whose end no client gets a row.
    Load,
    /// A scan for new rules, while clients read the old ones.
    Build,
    Live,
}

#[derive(Default)]
pub struct Gathered {
    pub ops: OpBuffer,
    /// The views that have ops, and that clients read.
    pub announced: HashSet<ViewId>,
    pub open_runs: OpenRuns,
    /// All but the segments and those runs.
    pub writes: Writes,
    /// The records that have changed.
    pub collections: BTreeMap<CollectionId, Collection>,
    write_bytes: usize,
}

impl Gathered {
    pub fn add_ops(&mut self, ops: &[BucketOp<'_>], is_live: impl Fn(ViewId) -> bool) {
        let views = ops.chunk_by(|a, b| a.bucket.view() == b.bucket.view()).map(|ops| ops[0].bucket.view());
        self.announced.extend(views.filter(|view| is_live(*view)));
        self.ops.add(ops);
    }

    pub fn add_writes(&mut self, writes: Writes) {
        // The statement holds a copy.
        self.write_bytes += 2 * writes.bytes();
        self.writes.absorb(writes);
    }

    pub fn add_collections(&mut self, collections: Vec<Collection>) {
        self.collections.extend(collections.into_iter().map(|collection| (collection.id, collection)));
    }

    pub fn has_ops(&self) -> bool {
        !self.ops.is_empty() || self.writes.has_ops()
    }

    pub fn is_empty(&self) -> bool {
        self.ops.is_empty() && self.writes.is_empty() && self.collections.is_empty()
    }

    /// Whether the commit may be left to a later diff, or to the next save. `is_awaited` says that it would end a hold.
    pub fn may_wait(&self, pace: Pace, is_awaited: bool) -> bool {
        let bytes = self.ops.bytes() + self.open_runs.bytes() + self.write_bytes;
        match pace {
            // Waiting would save nothing, and operators should see at once that a scan has begun.
            _ if bytes == 0 => false,
            Pace::Load => bytes < LOAD_BYTES,
            Pace::Build => bytes < BUILD_BYTES && !is_awaited,
            Pace::Live => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use sakia_storage::{
        BucketKey, OpId,
        segment::{Action, Op, RowId, RowKey},
    };

    use super::*;

    #[test]
    fn a_commit_waits_only_where_that_delays_nobody_much_and_only_until_enough_is_gathered() {
        let paces = [Pace::Load, Pace::Build, Pace::Live];
        let row = RowKey { document: b"\0\0\0\x01\x02a\0", table: b"todos", id: RowId::Text(b"a") };
        let mut gathered = Gathered::default();
        assert_eq!(paces.map(|pace| gathered.may_wait(pace, false)), [false; 3]);
        for (id, (bytes, is_awaited, expected)) in (1..).zip([
            (1, false, [true, true, false]),
            (1, true, [true, false, false]),
            (BUILD_BYTES, false, [true, false, false]),
            (LOAD_BYTES, false, [false; 3]),
        ]) {
            let op = Op { id: OpId(id), action: Action::Put(row, &vec![b'x'; bytes]) };
            gathered.add_ops(&[BucketOp { bucket: BucketKey::new(ViewId(1), "[]"), op, supersedes: None }], |_| true);
            assert_eq!(paces.map(|pace| gathered.may_wait(pace, is_awaited)), expected, "op {id}");
        }
    }
}
