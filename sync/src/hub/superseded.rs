//! The superseded PUTs of buckets that take several pages to download, so that they are read once and not with each
//! page. Clients hold none between pages.
//!
//! A list stays right beside compaction, which forgets that a PUT is superseded only once that PUT is gone. So it
//! suits pages that are read at its own commit or a later one. Under another lease, Postgres may have gone back.

use std::{collections::VecDeque, sync::Arc};

use foldhash::HashMap;
use sakia_storage::{BucketKey, CommitNumber, LeaseToken, OpId};

/// Four million ids.
const CACHE_BYTES: usize = 32 << 20;

/// A bucket, its last op at some checkpoint, and that checkpoint's lease.
type BucketAt = (BucketKey, OpId, LeaseToken);

struct List {
    /// It is whole for the PUTs after this.
    after: OpId,
    puts: Arc<[OpId]>,
    read_at: CommitNumber,
}

impl List {
    fn bytes(&self) -> usize {
        size_of_val(&*self.puts) + 1024
    }
}

#[derive(Default)]
pub struct SupersededLists {
    lists: HashMap<BucketAt, List>,
    /// Oldest first.
    order: VecDeque<BucketAt>,
    bytes: usize,
}

impl SupersededLists {
    /// Sorted, for a client at `position`, and the commit that it was read at.
    pub fn get(&self, bucket: BucketAt, position: OpId) -> Option<(Arc<[OpId]>, CommitNumber)> {
        self.lists.get(&bucket).filter(|list| list.after <= position).map(|list| (list.puts.clone(), list.read_at))
    }

    pub fn insert(&mut self, bucket: BucketAt, after: OpId, puts: &[OpId], read_at: CommitNumber) {
        if self.get(bucket, after).is_some() {
            return;
        }
        let list = List { after, puts: puts.into(), read_at };
        self.bytes += list.bytes();
        match self.lists.insert(bucket, list) {
            Some(shorter) => self.bytes -= shorter.bytes(),
            None => self.order.push_back(bucket),
        }
        while self.bytes > CACHE_BYTES && self.order.len() > 1 {
            let oldest = self.order.pop_front().and_then(|oldest| self.lists.remove(&oldest));
            self.bytes -= oldest.map_or(0, |list| list.bytes());
        }
    }

    pub fn clear(&mut self) {
        *self = Self::default();
    }
}

#[cfg(test)]
mod tests {
    use sakia_storage::ViewId;

    use super::*;

    #[test]
    fn a_list_serves_only_its_own_checkpoint_and_later_positions_until_it_is_pushed_out() {
        let bucket = BucketKey::new(ViewId(1), "[]");
        let lease = LeaseToken(1);
        let mut lists = SupersededLists::default();
        lists.insert((bucket, OpId(90), lease), OpId(10), &[OpId(20)], CommitNumber(1));
        for (end, position, is_served) in [(90, 10, true), (90, 50, true), (90, 9, false), (91, 10, false)] {
            assert_eq!(lists.get((bucket, OpId(end), lease), OpId(position)).is_some(), is_served, "{end} {position}");
        }
        assert!(lists.get((bucket, OpId(90), LeaseToken(2)), OpId(10)).is_none());
        lists.insert((bucket, OpId(91), lease), OpId::ZERO, &vec![OpId(1); CACHE_BYTES / 8], CommitNumber(2));
        assert!(lists.get((bucket, OpId(90), lease), OpId(10)).is_none());
        assert!(lists.get((bucket, OpId(91), lease), OpId(10)).is_some());
    }
}
