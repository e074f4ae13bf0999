//! What the writer has diffed and not yet committed, and when to commit it. No I/O.
//!
//! A commit of many diffs costs less than a commit for each: its segments are longer, and it writes each pack of the
//! ledger once. So diffs are gathered while that delays nobody much. A crash loses them together with their position.

use std::{collections::BTreeMap, time::Duration};

use foldhash::HashSet;
use sakia_storage::{BucketOp, Collection, CollectionId, OpBuffer, ViewId, Writes, index::OpenRuns};

/// The largest part of a leader's memory during a load.
const LOAD_BYTES: usize = 52 << 20;
/// A checkpoint may have to wait for this much to be stored.
const BESIDE_CLIENTS_BYTES: usize = 20 << 20;
/// A stream that trails the source by this much is working off a backlog.
pub const BACKLOG_FROM: Duration = Duration::from_secs(1);
/// How often checkpoints are published meanwhile.
pub const BACKLOG_PERIOD: Duration = Duration::from_millis(400);

/// What the newest diff is part of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Scans, before whose end no client gets a row.
    Load,
    /// Changes that are late already.
    Backlog,
    /// A scan for new rules, while clients read the old ones.
    Build,
    Live,
}

impl Pace {
    /// For a session that goes at this pace, if its stream trails the source by `behind`.
    pub fn trailing(self, behind: Duration) -> Self {
        if self != Self::Load && behind >= BACKLOG_FROM { Self::Backlog } else { self }
    }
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
            Pace::Backlog => bytes < BESIDE_CLIENTS_BYTES,
            Pace::Build => bytes < BESIDE_CLIENTS_BYTES && !is_awaited,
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
        let paces = [(Pace::Load, 5000), (Pace::Live, 1000), (Pace::Build, 0), (Pace::Live, 999)];
        let paces = paces.map(|(pace, ms)| pace.trailing(Duration::from_millis(ms)));
        assert_eq!(paces, [Pace::Load, Pace::Backlog, Pace::Build, Pace::Live]);

        let row = RowKey { document: b"\0\0\0\x01\x02a\0", table: b"todos", id: RowId::Text(b"a") };
        let mut gathered = Gathered::default();
        assert_eq!(paces.map(|pace| gathered.may_wait(pace, false)), [false; 4]);
        for (id, (bytes, is_awaited, expected)) in (1..).zip([
            (1, false, [true, true, true, false]),
            (1, true, [true, true, false, false]),
            (BESIDE_CLIENTS_BYTES, false, [true, false, false, false]),
            (LOAD_BYTES, false, [false; 4]),
        ]) {
            let op = Op { id: OpId(id), action: Action::Put(row, &vec![b'x'; bytes]) };
            gathered.add_ops(&[BucketOp { bucket: BucketKey::new(ViewId(1), "[]"), op, supersedes: None }], |_| true);
            assert_eq!(paces.map(|pace| gathered.may_wait(pace, is_awaited)), expected, "op {id}");
        }
    }
}
