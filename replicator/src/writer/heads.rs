//! Turning ops into segments that continue their buckets. No I/O.

use foldhash::HashSet;
use rayon::prelude::*;
use sakia_storage::{
    BucketKey, OpRun, ViewId,
    segment::{BucketState, Segment},
};

use super::split_map::SplitMap;
use crate::rows::{HEAVY_OPS, compute};

/// What hash tables of 30 MB hold.
const HEADS_MAX: usize = 450_000;

/// The size of a usual op, by which the work of compressing is judged.
const OP_BYTES: usize = 400;

/// The newest state of recently written buckets. It must include those of the commit in flight.
#[derive(Default)]
pub struct Heads {
    states: SplitMap<BucketState>,
    /// Views whose other buckets are all empty.
    whole: HashSet<ViewId>,
}

impl Heads {
    pub fn has_room_for(&self, buckets: usize) -> bool {
        self.states.len() + buckets <= HEADS_MAX
    }

    pub fn clear(&mut self) {
        *self = Self::default();
    }

    pub fn forget(&mut self, bucket: &BucketKey) {
        let key = bucket.as_view_key();
        self.states.table(&key).remove(&key);
        self.whole.remove(&bucket.view());
    }

    /// The buckets that have no head here.
    pub fn missing(&self, runs: &[OpRun<'_>]) -> Vec<BucketKey> {
        let buckets = runs.chunk_by(|a, b| a.bucket == b.bucket).map(|runs| runs[0].bucket);
        buckets.filter(|key| self.states.get(&key.as_view_key()).is_none()).collect()
    }

    /// Whether storage may have a head that is missing here.
    pub fn may_be_stored(&self, bucket: &BucketKey) -> bool {
        !self.whole.contains(&bucket.view())
    }

    pub fn learn(&mut self, states: Vec<(BucketKey, BucketState)>) {
        states.into_iter().for_each(|(bucket, state)| *self.head(bucket) = state);
    }

    fn head(&mut self, bucket: BucketKey) -> &mut BucketState {
        let key = bucket.as_view_key();
        self.states.table(&key).entry(key).or_default()
    }

    /// Storage has no segment of these views.
    pub fn learn_empty(&mut self, views: Vec<ViewId>) {
        self.whole.extend(views);
    }

    /// A bucket that is still missing is empty. Only the segments of `announced` views are announced.
    pub fn extend(&mut self, runs: &[OpRun<'_>], announced: &HashSet<ViewId>) -> Vec<Segment> {
        let work = runs.iter().map(OpRun::bytes).sum::<usize>() / OP_BYTES;
        let build = |run: &OpRun<'_>| run.build(announced.contains(&run.bucket.view()));
        let mut segments: Vec<Segment> = if work < HEAVY_OPS {
            runs.iter().map(build).collect()
        } else {
            compute(work, || runs.par_iter().with_max_len(64).map(build).collect())
        };
        for segment in &mut segments {
            let head = self.head(segment.bucket);
            *head = head.followed_by(segment.state);
            segment.state = *head;
        }
        segments
    }
}
