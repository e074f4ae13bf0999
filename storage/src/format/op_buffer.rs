//! Ops on their way into segments.
//!
//! The more ops a commit holds, the longer its segments are, and long segments cost less for each op: in compression,
//! in Postgres's rows and in every download. So the buffer is lean. A row that goes to many buckets is held once.

use foldhash::HashSet;

use super::{
    codec::{Input, write_bytes},
    segment::{Action, BucketState, Builder, Op, SEGMENT_BYTES, Segment},
};
use crate::ids::{BucketKey, OpId};

/// The most that an op's id adds to its header in a segment.
const ID_BYTES_MAX: usize = 9;
/// What a bucket adds to the memory of this commit and the one in flight. A short segment is not compressed.
const BUCKET_BYTES: usize = 1500;

pub struct BucketOp<'a> {
    pub bucket: BucketKey,
    pub op: Op<'a>,
    /// The PUT that it replaces or removes.
    pub supersedes: Option<OpId>,
}

#[derive(Default)]
pub struct OpBuffer {
    entries: Vec<Entry>,
    /// The ops' actions, in one piece for each call of [`Self::add`].
    pieces: Vec<Vec<u8>>,
    buckets: HashSet<BucketKey>,
    bytes: usize,
}

struct Entry {
    bucket: BucketKey,
    id: OpId,
    /// Zero if it supersedes nothing.
    supersedes: OpId,
    piece: u32,
    at: u32,
    /// At least what it adds to a segment.
    bytes: u32,
}

/// One segment's worth of a bucket's ops.
pub struct OpRun<'a> {
    pub bucket: BucketKey,
    entries: &'a [Entry],
    pieces: &'a [Vec<u8>],
}

impl OpBuffer {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// About the memory that it takes together with its segments, if those compress to a third.
    pub fn bytes(&self) -> usize {
        self.bytes + size_of_val(&self.entries[..]) + self.buckets.len() * BUCKET_BYTES
    }

    /// The ops are later than those before. None is a CLEAR.
    pub fn add(&mut self, ops: &[BucketOp<'_>]) {
        let small = |number: usize| u32::try_from(number).expect("a diff is far smaller than 4 GB");
        let piece = small(self.pieces.len());
        let copies = Vec::from_iter(ops.chunk_by(|a, b| is_same(&a.op.action, &b.op.action)));
        let mut text = Vec::with_capacity(copies.iter().map(|copies| size_bound(&copies[0].op.action)).sum());
        let mut header = Vec::new();
        for copies in copies {
            let (action, at) = (&copies[0].op.action, small(text.len()));
            header.clear();
            let data = action.write(&mut header);
            text.push(action.kind() as u8);
            write_bytes(&mut text, &header);
            text.extend_from_slice(data);

            let bytes = small(ID_BYTES_MAX + header.len() + data.len());
            for &BucketOp { bucket, op: Op { id, .. }, supersedes } in copies {
                self.buckets.insert(bucket);
                self.entries.push(Entry { bucket, id, supersedes: supersedes.unwrap_or_default(), piece, at, bytes });
                self.bytes += bytes as usize / 3;
            }
        }
        self.bytes += text.len();
        self.pieces.push(text);
    }

    /// The runs are in key order, so that their segments go into Postgres's index in one pass.
    pub fn runs(&mut self) -> Vec<OpRun<'_>> {
        self.entries.sort_unstable_by_key(|entry| (entry.bucket.words(), entry.id));
        let mut runs = Vec::with_capacity(self.buckets.len());
        for mut rest in self.entries.chunk_by(|a, b| a.bucket == b.bucket) {
            while !rest.is_empty() {
                let mut bytes = 0;
                let last = rest.iter().position(|entry| {
                    bytes += entry.bytes as usize;
                    bytes >= SEGMENT_BYTES
                });
                let (entries, later) = rest.split_at(last.map_or(rest.len(), |last| last + 1));
                runs.push(OpRun { bucket: entries[0].bucket, entries, pieces: &self.pieces });
                rest = later;
            }
        }
        runs
    }
}

impl OpRun<'_> {
    /// Before compression.
    pub fn bytes(&self) -> usize {
        self.entries.iter().map(|entry| entry.bytes as usize).sum()
    }

    /// Its segment, with the state that it would give an empty bucket. So runs can be built in any order.
    pub fn build(&self, is_announced: bool) -> Segment {
        let mut builder = Builder::new(self.bucket, BucketState::default(), is_announced);
        builder.reserve(self.entries.len(), self.bytes());
        for entry in self.entries {
            let action = read(&self.pieces[entry.piece as usize][entry.at as usize..]).expect("it was written here");
            builder.push(&Op { id: entry.id, action }, Some(entry.supersedes).filter(|id| *id != OpId::ZERO));
        }
        let [segment] = builder.finish().try_into().expect("a run ends no later than a segment would");
        segment
    }
}

fn read(text: &[u8]) -> Option<Action<'_>> {
    let mut rest = Input(text);
    let kind = rest.number()?;
    Action::read(kind, &mut Input(rest.bytes()?), &mut rest)
}

fn is_same(a: &Action<'_>, b: &Action<'_>) -> bool {
    let (Action::Put(a, a_data), Action::Put(b, b_data)) = (a, b) else { return false };
    let is_equal = |a: &[u8], b: &[u8]| std::ptr::eq(a, b) || a == b;
    is_equal(a.document, b.document)
        && is_equal(a.table, b.table)
        && is_equal(a.id.as_bytes(), b.id.as_bytes())
        && is_equal(a_data, b_data)
}

fn size_bound(action: &Action<'_>) -> usize {
    const LENGTHS_BYTES_MAX: usize = 20;
    LENGTHS_BYTES_MAX
        + match action {
            Action::Put(row, data) => row.document.len() + row.table.len() + row.id.as_bytes().len() + data.len(),
            Action::Remove(row) => row.document.len() + row.table.len() + row.id.as_bytes().len(),
            Action::Move | Action::Clear(_) => 0,
        }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;
    use crate::{
        format::segment::{RowId, RowKey, Stored, superseded_ids},
        ids::ViewId,
    };

    #[test]
    fn the_segments_hold_each_bucket_s_ops_as_one_builder_would() {
        let random = &mut StdRng::seed_from_u64(1);
        let buckets = ["[1]", "[2]", "[3]"].map(|parameters| BucketKey::new(ViewId(1), parameters));
        let texts = [b"{}".to_vec(), vec![b'x'; 3000], vec![b'y'; 3000], vec![b'z'; SEGMENT_BYTES + 1]];
        let op = |id: i64| {
            let id_text: &[u8] = if random.random() { b"a" } else { b"b" };
            let row = RowKey { document: b"\0\0\0\x01\x02a\0", table: b"todos", id: RowId::Text(id_text) };
            let action = match random.random_range(0..100) {
                0 => Action::Put(row, &texts[3]),
                1..10 => Action::Remove(row),
                10..20 => Action::Move,
                _ => Action::Put(row, &texts[random.random_range(0..3)]),
            };
            let supersedes = random.random_bool(0.2).then_some(OpId(id - 1));
            BucketOp { bucket: buckets[random.random_range(0..3)], op: Op { id: OpId(id), action }, supersedes }
        };
        let ops: Vec<_> = (2..3000).map(op).collect();
        let mut buffer = OpBuffer::default();
        ops.chunks(700).for_each(|ops| buffer.add(ops));
        let runs = buffer.runs();
        assert!(runs.len() > 9 && runs.is_sorted_by_key(|run| run.bucket));

        for runs in runs.chunk_by(|a, b| a.bucket == b.bucket) {
            let own = ops.iter().filter(|one| one.bucket == runs[0].bucket);
            let mut whole = Builder::new(runs[0].bucket, BucketState::default(), false);
            own.clone().for_each(|one| whole.push(&one.op, one.supersedes));

            let (mut state, mut read, mut superseded) = (BucketState::default(), Vec::new(), Vec::new());
            for mut segment in runs.iter().map(|run| run.build(false)) {
                let running = state.checksum;
                state = state.followed_by(segment.state);
                segment.state = state;
                let decoded = Stored::from(&segment).decode().unwrap();
                read.extend(decoded.ops(OpId::ZERO, Some(running)).unwrap().iter().map(summary));
                superseded.extend(superseded_ids(segment.supersedes.as_deref().unwrap_or_default()));
            }
            assert_eq!(state, whole.state);
            assert!(read.into_iter().eq(own.clone().map(|one| summary(&one.op))));
            assert!(superseded.into_iter().eq(own.filter_map(|one| one.supersedes)));
        }
    }

    fn summary(op: &Op<'_>) -> (OpId, u64, Vec<u8>, Vec<u8>) {
        let mut header = Vec::new();
        let data = op.action.write(&mut header).to_vec();
        (op.id, op.action.kind(), header, data)
    }

    #[test]
    fn a_row_for_many_buckets_is_held_once() {
        let row = RowKey { document: b"\0\0\0\x01\x02a\0", table: b"todos", id: RowId::Text(b"a") };
        let put = |id: i64| BucketOp {
            bucket: BucketKey::new(ViewId(1), &id.to_string()),
            op: Op { id: OpId(id), action: Action::Put(row, &[b'x'; 1000]) },
            supersedes: None,
        };
        let mut buffer = OpBuffer::default();
        buffer.add(&Vec::from_iter((1..50).map(put)));
        assert!(buffer.pieces[0].capacity() < 1100);
    }
}
