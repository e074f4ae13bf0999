//! Packing ops into segments that continue their buckets. No I/O.

use foldhash::HashMap;
use rayon::prelude::*;
use sakia_storage::{
    BucketKey, ViewId,
    segment::{BucketState, Builder, Segment},
};

use crate::replicator::rows::{BucketOp, HEAVY_OPS, compute};

/// About 30 MB.
const HEADS_MAX: usize = 400_000;

/// One bucket's ops, in order.
pub type Tail<'o, 'a> = (BucketKey, Vec<&'o BucketOp<'a>>);

/// The newest state of recently written buckets. It must include those of the commit in flight.
#[derive(Default)]
pub struct Heads(HashMap<BucketKey, BucketState>);

/// In key order, so that their segments go into the index in one pass.
pub fn by_bucket<'o, 'a>(ops: &'o [BucketOp<'a>]) -> Vec<Tail<'o, 'a>> {
    let mut buckets: HashMap<BucketKey, Vec<&BucketOp<'_>>> = HashMap::default();
    for op in ops {
        buckets.entry(op.bucket).or_default().push(op);
    }
    let mut buckets: Vec<_> = buckets.into_iter().collect();
    buckets.sort_unstable_by_key(|(key, _)| *key);
    buckets
}

impl Heads {
    pub fn is_full(&self) -> bool {
        self.0.len() > HEADS_MAX
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn forget(&mut self, bucket: &BucketKey) {
        self.0.remove(bucket);
    }

    pub fn unknown(&self, tails: &[Tail<'_, '_>]) -> Vec<BucketKey> {
        tails.iter().map(|(key, _)| *key).filter(|key| !self.0.contains_key(key)).collect()
    }

    pub fn learn(&mut self, states: Vec<(BucketKey, BucketState)>) {
        self.0.extend(states);
    }

    /// A bucket that is still unknown is empty.
    pub fn pack(&mut self, tails: &[Tail<'_, '_>], is_live: impl Fn(ViewId) -> bool + Sync) -> Vec<Segment> {
        let pack = |(key, ops): &Tail<'_, '_>| {
            let mut builder = Builder::new(*key, self.0.get(key).copied().unwrap_or_default(), is_live(key.view()));
            ops.iter().for_each(|BucketOp { op, supersedes, .. }| builder.push(op, *supersedes));
            builder.finish()
        };
        let count = tails.iter().map(|(_, ops)| ops.len()).sum();
        let segments: Vec<Segment> = if count < HEAVY_OPS {
            tails.iter().flat_map(pack).collect()
        } else {
            compute(count, || tails.par_iter().with_min_len(8).flat_map_iter(pack).collect())
        };
        self.0.extend(segments.iter().map(|segment| (segment.bucket, segment.state)));
        segments
    }
}
