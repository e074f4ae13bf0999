//! Compacting one bucket, without I/O.
//!
//! Runs are rewritten in op order. A segment thus forgets what it supersedes only when those PUTs are gone, and a job
//! that is cut short can simply be planned again.

use std::{collections::VecDeque, ops::Range};

use crate::{
    error::Error,
    format::segment::{
        Action, BucketState, Builder, Checksum, Op, SEGMENT_BYTES, Segment, Stored, Tally, superseded_ids,
    },
    ids::{BucketKey, OpId},
};

/// Smaller segments are merged with their neighbours.
const SMALL_BYTES: i32 = SEGMENT_BYTES as i32 / 8;
const RUN_BYTES: usize = 4 * SEGMENT_BYTES;
/// What reading and deleting a row costs, in bytes of data.
const ROW_BYTES: usize = 512;

/// A segment without its body.
#[derive(Clone, Debug)]
pub struct Outline {
    pub state: BucketState,
    pub tally: Tally,
    pub supersedes: Option<Vec<u8>>,
}

/// Neighbouring segments of one bucket, named by the last op ids of the first and the last.
#[derive(Clone, Debug)]
pub struct Run {
    pub bucket: BucketKey,
    pub first: OpId,
    pub last: OpId,
    /// How much work it is.
    pub bytes: usize,
    outlines: Range<usize>,
}

pub struct Rewrite {
    /// The segments to delete.
    pub run: Run,
    pub segments: Vec<Segment>,
    /// How many PUTs and REMOVEs fewer the bucket holds.
    pub dropped: i64,
}

#[derive(Clone, Copy, Debug)]
pub struct Totals {
    pub puts: i64,
    pub removes: i64,
    pub moves: i64,
}

pub struct Job {
    pub bucket: BucketKey,
    /// Their tallies follow the rewrites.
    outlines: Vec<Outline>,
    /// Sorted.
    superseded: Vec<OpId>,
    runs: VecDeque<Run>,
}

impl Rewrite {
    /// Replaces this segment and all before it with one CLEAR, which keeps the checksum that later ops build on.
    pub fn clear(&Stored { bucket, last_op, checksum, .. }: &Stored) -> Self {
        let mut builder = Builder::new(bucket, BucketState::default(), false);
        builder.push(&Op { id: last_op, action: Action::Clear(checksum) }, None);
        let run = Run { bucket, first: OpId::ZERO, last: last_op, bytes: 0, outlines: 0..0 };
        Self { run, segments: builder.finish(), dropped: 0 }
    }

    pub fn bucket(&self) -> BucketKey {
        self.run.bucket
    }
}

impl Job {
    /// `outlines` are all of the bucket's segments up to the horizon.
    pub fn new(bucket: BucketKey, mut outlines: Vec<Outline>) -> Self {
        let lists = outlines.iter().filter_map(|outline| outline.supersedes.as_deref());
        let mut superseded: Vec<OpId> = lists.flat_map(superseded_ids).collect();
        superseded.sort_unstable();

        let is_small = |index: usize| outlines.get(index).is_some_and(|outline| outline.tally.size < SMALL_BYTES);
        let mut runs: VecDeque<Run> = VecDeque::new();
        let (mut passed, mut may_clear) = (0, true);
        for (index, Outline { state, tally, supersedes }) in outlines.iter().enumerate() {
            let garbage = superseded[passed..].partition_point(|&id| id <= state.last_op);
            passed += garbage;
            let can_merge = is_small(index) && (is_small(index + 1) || index > 0 && is_small(index - 1));
            if garbage > 0 || supersedes.is_some() || can_merge || may_clear && (index > 0 || tally.puts == 0) {
                let bytes = tally.size as usize + ROW_BYTES;
                match runs.back_mut().filter(|run| run.outlines.end == index && run.bytes + bytes <= RUN_BYTES) {
                    Some(run) => {
                        (run.last, run.bytes, run.outlines.end) = (state.last_op, run.bytes + bytes, index + 1)
                    }
                    None => {
                        let (first, last) = (state.last_op, state.last_op);
                        runs.push_back(Run { bucket, first, last, bytes, outlines: index..index + 1 });
                    }
                }
            }
            may_clear &= garbage >= tally.puts as usize;
        }
        outlines.iter_mut().for_each(|outline| outline.supersedes = None);
        Self { bucket, outlines, superseded, runs }
    }

    pub fn next_run(&mut self) -> Option<Run> {
        self.runs.pop_front()
    }

    pub fn is_done(&self) -> bool {
        self.runs.is_empty()
    }

    /// Gives up on the runs that are left.
    pub fn abandon(&mut self) {
        self.runs.clear();
        self.outlines.clear();
    }

    /// Superseded PUTs become MOVEs, and everything before the bucket's first live PUT becomes one CLEAR.
    pub fn rewrite(&mut self, mut run: Run, stored: &[Stored]) -> Result<Rewrite, Error> {
        let damaged = Error::DamagedSegment { bucket: self.bucket, last_op: run.last };
        let Some(end) = self.outlines.get(run.outlines.end - 1).map(|outline| outline.state) else {
            return Err(damaged);
        };
        let earlier = &self.outlines[..run.outlines.start];
        let mut start = earlier.last().map_or(Checksum::default(), |outline| outline.state.checksum);

        let decoded = stored.iter().map(Stored::decode).collect::<Result<Vec<_>, _>>()?;
        let (mut ops, mut running): (Vec<Op<'_>>, _) = (Vec::new(), start);
        for (decoded, stored) in decoded.iter().zip(stored) {
            ops.extend(decoded.ops(OpId::ZERO, Some(running))?);
            running = stored.checksum;
        }
        if ops.last().is_none_or(|op| op.id != end.last_op) {
            return Err(damaged);
        }
        for op in &mut ops {
            if matches!(op.action, Action::Put(..)) && self.superseded.binary_search(&op.id).is_ok() {
                op.action = Action::Move;
            }
        }

        let dead = ops.iter().take_while(|op| !matches!(op.action, Action::Put(..))).count();
        if dead > 0 && earlier.iter().all(|outline| outline.tally.puts == 0) {
            start = ops[..dead].iter().fold(start, |sum, op| op.advance(sum));
            ops[dead - 1].action = Action::Clear(start);
            ops.drain(..dead - 1);
            (run.first, run.outlines.start) = (OpId::ZERO, 0);
        }

        let mut builder = Builder::new(self.bucket, BucketState { checksum: start, ..BucketState::default() }, false);
        ops.iter().for_each(|op| builder.push(op, None));
        assert_eq!(builder.state.checksum, end.checksum, "compaction keeps the bucket's checksum");
        let mut segments = builder.finish();

        let mut dropped = 0;
        for outline in &mut self.outlines[run.outlines.clone()] {
            let tally = std::mem::take(&mut outline.tally);
            dropped += i64::from(tally.puts + tally.removes);
        }
        let kept = &mut self.outlines[run.outlines.end - 1].tally;
        for Segment { state, tally, .. } in &mut segments {
            (state.count, state.live) = (end.count, end.live);
            (kept.puts, kept.removes, kept.moves) =
                (kept.puts + tally.puts, kept.removes + tally.removes, kept.moves + tally.moves);
        }
        Ok(Rewrite { run, segments, dropped: dropped - i64::from(kept.puts + kept.removes) })
    }

    /// What the bucket holds up to the horizon.
    pub fn totals(&self) -> Totals {
        let sum = |count: fn(&Tally) -> i32| self.outlines.iter().map(|one| i64::from(count(&one.tally))).sum::<i64>();
        Totals { puts: sum(|tally| tally.puts), removes: sum(|tally| tally.removes), moves: sum(|tally| tally.moves) }
    }

    /// Where its last REMOVE or MOVE is. Live rows before that keep a later job from clearing them.
    pub fn last_garbage(&self) -> Option<OpId> {
        let last = self.outlines.iter().rfind(|outline| outline.tally.removes + outline.tally.moves > 0)?;
        Some(last.state.last_op)
    }
}
