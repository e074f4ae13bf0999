//! Turning ops into segments that continue their buckets. No I/O.

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;
use sakia_storage::{
    BucketKey, ViewId,
    segment::{BucketState, Builder, Segment},
};

use crate::rows::{BucketOp, HEAVY_OPS, compute};

/// What a hash table of 30 MB holds.
const HEADS_MAX: usize = 450_000;

/// One bucket's ops, in order.
pub type Tail<'o, 'a> = (BucketKey, Vec<&'o BucketOp<'a>>);

/// The newest state of recently written buckets. It must include those of the commit in flight.
#[derive(Default)]
pub struct Heads {
    states: HashMap<BucketKey, BucketState>,
    /// Views whose other buckets are all empty.
    whole: HashSet<ViewId>,
}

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
    pub fn has_room_for(&self, buckets: usize) -> bool {
        self.states.len() + buckets <= HEADS_MAX
    }

    pub fn clear(&mut self) {
        self.states.clear();
        self.whole.clear();
    }

    pub fn forget(&mut self, bucket: &BucketKey) {
        self.states.remove(bucket);
        self.whole.remove(&bucket.view());
    }

    /// The buckets that have no head here.
    pub fn missing(&self, tails: &[Tail<'_, '_>]) -> Vec<BucketKey> {
        tails.iter().map(|(key, _)| *key).filter(|key| !self.states.contains_key(key)).collect()
    }

    /// Whether storage may have a head that is missing here.
    pub fn may_be_stored(&self, bucket: &BucketKey) -> bool {
        !self.whole.contains(&bucket.view())
    }

    pub fn learn(&mut self, states: Vec<(BucketKey, BucketState)>) {
        self.states.extend(states);
    }

    /// Storage has no segment of these views.
    pub fn learn_empty(&mut self, views: Vec<ViewId>) {
        self.whole.extend(views);
    }

    /// A bucket that is still missing is empty.
    pub fn extend(&mut self, tails: &[Tail<'_, '_>], is_live: impl Fn(ViewId) -> bool + Sync) -> Vec<Segment> {
        let build = |(key, ops): &Tail<'_, '_>| {
            let mut builder =
                Builder::new(*key, self.states.get(key).copied().unwrap_or_default(), is_live(key.view()));
            ops.iter().for_each(|BucketOp { op, supersedes, .. }| builder.push(op, *supersedes));
            builder.finish()
        };
        let count = tails.iter().map(|(_, ops)| ops.len()).sum();
        let segments: Vec<Segment> = if count < HEAVY_OPS {
            tails.iter().flat_map(build).collect()
        } else {
            compute(count, || tails.par_iter().with_min_len(8).flat_map_iter(build).collect())
        };
        self.states.extend(segments.iter().map(|segment| (segment.bucket, segment.state)));
        segments
    }
}
