//! A segment is a run of one bucket's ops, stored as one row.
//!
//! Its body is a format byte, the ops (compressed or not), and 8 bytes of hash that also cover the bucket's key. The
//! ops are the length of their headers, the headers, then all row data, which compresses better apart.
//!
//! Within a bucket op ids only rise. An op's checksum follows from its id, and ids are never reused, so checksums are
//! not stored and say nothing about erased data.

use std::{cell::RefCell, ops::Add};

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

pub use super::codec::RowId;
use super::codec::{Input, write_bytes, write_number};
use crate::{
    error::Error,
    ids::{BucketKey, OpId},
};

/// A segment ends once it holds this much, which bounds what a reader must decode for one op.
pub const SEGMENT_BYTES: usize = 256 << 10;
/// More than a full segment plus the largest row.
const DECODED_BYTES_MAX: usize = 64 << 20;
/// Below this, setting up the compressor costs more than it saves.
const COMPRESS_FROM_BYTES: usize = 1024;

const PLAIN: u8 = 0;
const ZSTD: u8 = 1;

const PUT: u64 = 0;
const REMOVE: u64 = 1;
const MOVE: u64 = 2;
const CLEAR: u64 = 3;

/// Wraps at 2^32 and ignores order, so merging ops cannot change a bucket's total.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checksum(pub u32);

impl Checksum {
    pub fn of(op: OpId) -> Self {
        Self(xxh3_64(&op.0.to_le_bytes()) as u32)
    }
}

impl Add for Checksum {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.wrapping_add(other.0))
    }
}

/// Which row of a bucket an op is about.
#[derive(Clone, Copy, Debug)]
pub struct RowKey<'a> {
    /// The bytes of a `DocumentKey`.
    pub document: &'a [u8],
    pub table: &'a [u8],
    pub id: RowId<'a>,
}

impl RowKey<'_> {
    /// Tells apart documents that give the same row id, without showing their `_id`.
    pub fn subkey<'d>(&self, digits: &'d mut [u8; 16]) -> &'d [u8] {
        // A row that has its document's `_id` can be confused only with one of another collection or BSON type.
        let (distinct, hash);
        if self.id.is_usual_for(self.document) {
            distinct = &self.document[self.document.iter().take_while(|byte| **byte == 0).count()..5];
        } else {
            hash = blake3::hash(self.document);
            distinct = &hash.as_bytes()[..8];
        }
        let digits = &mut digits[..distinct.len() * 2];
        hex::encode_to_slice(distinct, digits).expect("the sizes agree");
        digits
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Action<'a> {
    /// The row and its JSON.
    Put(RowKey<'a>, &'a [u8]),
    Remove(RowKey<'a>),
    /// Stands in for a superseded PUT.
    Move,
    /// Stands in for the whole history up to here, which holds no live row, and gives its checksum.
    Clear(Checksum),
}

impl<'a> Action<'a> {
    pub(super) fn kind(&self) -> u64 {
        match self {
            Self::Put(..) => PUT,
            Self::Remove(_) => REMOVE,
            Self::Move => MOVE,
            Self::Clear(_) => CLEAR,
        }
    }

    /// Writes what follows the kind in an op's header. Returns the row data, which is kept apart.
    pub(super) fn write(&self, header: &mut Vec<u8>) -> &'a [u8] {
        if let Self::Put(row, _) | Self::Remove(row) = self {
            write_bytes(header, row.document);
            write_bytes(header, row.table);
            row.id.write(header, row.document);
        }
        match *self {
            Self::Put(_, data) => {
                write_number(header, data.len() as u64);
                return data;
            }
            Self::Clear(checksum) => write_number(header, checksum.0.into()),
            Self::Remove(_) | Self::Move => {}
        }
        &[]
    }

    pub(super) fn read(kind: u64, headers: &mut Input<'a>, data: &mut Input<'a>) -> Option<Self> {
        Some(match kind {
            PUT => Self::Put(row_key(headers)?, data.take(headers.number()?)?),
            REMOVE => Self::Remove(row_key(headers)?),
            MOVE => Self::Move,
            _ => Self::Clear(Checksum(headers.number()?.try_into().ok()?)),
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Op<'a> {
    pub id: OpId,
    pub action: Action<'a>,
}

impl Op<'_> {
    /// A bucket's running checksum after this op.
    pub fn advance(&self, running: Checksum) -> Checksum {
        if let Action::Clear(checksum) = self.action { checksum } else { running + Checksum::of(self.id) }
    }
}

/// A bucket as of one op. An empty bucket has the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BucketState {
    pub last_op: OpId,
    pub checksum: Checksum,
    /// The stored PUTs and REMOVEs, which is about what a new device downloads.
    pub count: i64,
    /// The rows that those leave.
    pub live: i64,
}

impl BucketState {
    /// Where ops leave this bucket that would leave an empty one at `later`. None of them is a CLEAR.
    pub fn followed_by(self, later: Self) -> Self {
        assert!(later.last_op > self.last_op, "op ids only rise");
        Self {
            last_op: later.last_op,
            checksum: self.checksum + later.checksum,
            count: self.count + later.count,
            live: self.live + later.live,
        }
    }
}

/// What a segment holds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// Bytes before compression.
    pub size: i32,
    pub puts: i32,
    pub removes: i32,
    pub moves: i32,
}

/// A segment that is ready to be written.
#[derive(Clone, Debug)]
pub struct Segment {
    pub bucket: BucketKey,
    pub state: BucketState,
    pub tally: Tally,
    pub announced: bool,
    pub supersedes: Option<Vec<u8>>,
    pub body: Vec<u8>,
}

/// Reads the `supersedes` of one segment, or of several joined.
pub fn superseded_ids(supersedes: &[u8]) -> impl Iterator<Item = OpId> {
    supersedes.as_chunks().0.iter().map(|id| OpId(i64::from_be_bytes(*id)))
}

/// Turns one bucket's next ops into segments.
pub struct Builder {
    bucket: BucketKey,
    pub state: BucketState,
    announced: bool,
    tally: Tally,
    previous: OpId,
    headers: Vec<u8>,
    data: Vec<u8>,
    supersedes: Vec<u8>,
    full: Vec<Segment>,
}

impl Builder {
    pub fn new(bucket: BucketKey, state: BucketState, announced: bool) -> Self {
        Self {
            bucket,
            state,
            announced,
            tally: Tally::default(),
            previous: OpId::ZERO,
            headers: Vec::new(),
            data: Vec::new(),
            supersedes: Vec::new(),
            full: Vec::new(),
        }
    }

    /// Spares the copies that growing to this size would take.
    pub(super) fn reserve(&mut self, ops: usize, bytes: usize) {
        self.headers.reserve(ops * 32);
        self.data.reserve(bytes);
    }

    /// `supersedes` is the PUT that this op replaces or removes.
    pub fn push(&mut self, op: &Op<'_>, supersedes: Option<OpId>) {
        assert!(op.id > self.state.last_op, "op ids only rise");
        write_number(&mut self.headers, ((op.id.0 - self.previous.0) as u64) << 2 | op.action.kind());
        self.data.extend_from_slice(op.action.write(&mut self.headers));
        match op.action {
            Action::Put(..) => (self.tally.puts, self.state.live) = (self.tally.puts + 1, self.state.live + 1),
            Action::Remove(_) => self.tally.removes += 1,
            Action::Move => self.tally.moves += 1,
            Action::Clear(_) => {}
        }
        self.state.count += i64::from(matches!(op.action, Action::Put(..) | Action::Remove(_)));
        if let Some(superseded) = supersedes {
            self.supersedes.extend_from_slice(&superseded.0.to_be_bytes());
            self.state.live -= 1;
        }
        self.previous = op.id;
        self.state.last_op = op.id;
        self.state.checksum = op.advance(self.state.checksum);
        if self.headers.len() + self.data.len() >= SEGMENT_BYTES {
            self.end_segment();
        }
    }

    pub fn finish(mut self) -> Vec<Segment> {
        if !self.headers.is_empty() {
            self.end_segment();
        }
        self.full
    }

    fn end_segment(&mut self) {
        let mut body = Vec::with_capacity(self.headers.len() + self.data.len() + 16);
        body.push(PLAIN);
        write_bytes(&mut body, &self.headers);
        body.extend_from_slice(&self.data);
        let tally = Tally { size: body.len() as i32, ..std::mem::take(&mut self.tally) };
        if body.len() >= COMPRESS_FROM_BYTES {
            body = compress(&body[1..]).unwrap_or(body);
        }
        body.extend_from_slice(&seal(&self.bucket, &body));
        let supersedes = Some(std::mem::take(&mut self.supersedes)).filter(|ids| !ids.is_empty());
        let announced = self.announced || supersedes.is_some();
        self.full.push(Segment { bucket: self.bucket, state: self.state, tally, announced, supersedes, body });
        self.previous = OpId::ZERO;
        self.headers.clear();
        self.data.clear();
    }
}

fn seal(bucket: &BucketKey, body: &[u8]) -> [u8; 8] {
    xxh3_64_with_seed(body, xxh3_64(&bucket.0)).to_le_bytes()
}

thread_local! {
    static COMPRESSOR: RefCell<zstd::zstd_safe::CCtx<'static>> = RefCell::default();
    static DECOMPRESSOR: RefCell<zstd::zstd_safe::DCtx<'static>> = RefCell::default();
}

fn compress(ops: &[u8]) -> Option<Vec<u8>> {
    let mut frame = Vec::with_capacity(zstd::zstd_safe::compress_bound(ops.len()));
    COMPRESSOR.with_borrow_mut(|compressor| compressor.compress(&mut frame, ops, 1)).ok()?;
    let mut body = Vec::with_capacity(frame.len() + 9);
    body.push(ZSTD);
    body.extend_from_slice(&frame);
    Some(body)
}

fn decompress(frame: &[u8]) -> Option<Vec<u8>> {
    let size = usize::try_from(zstd::zstd_safe::get_frame_content_size(frame).ok()??).ok()?;
    let mut ops = (size <= DECODED_BYTES_MAX).then(|| Vec::with_capacity(size))?;
    DECOMPRESSOR.with_borrow_mut(|decompressor| decompressor.decompress(&mut ops, frame)).ok()?;
    Some(ops)
}

/// A segment as it was read.
#[derive(Clone, Debug)]
pub struct Stored {
    pub bucket: BucketKey,
    pub last_op: OpId,
    /// The bucket's running checksum at `last_op`.
    pub checksum: Checksum,
    pub body: Vec<u8>,
}

/// A segment that passed its hash.
pub struct Decoded {
    bucket: BucketKey,
    last_op: OpId,
    checksum: Checksum,
    bytes: Vec<u8>,
}

impl Stored {
    pub fn decode(&self) -> Result<Decoded, Error> {
        let Self { bucket, last_op, checksum, .. } = *self;
        let sealed = self.body.split_last_chunk().filter(|(body, hash)| seal(&bucket, body) == **hash);
        let bytes = match sealed {
            Some(([PLAIN, ops @ ..], _)) => Some(ops.to_vec()),
            Some(([ZSTD, frame @ ..], _)) => decompress(frame),
            _ => None,
        };
        Ok(Decoded { bucket, last_op, checksum, bytes: bytes.ok_or(Error::DamagedSegment { bucket, last_op })? })
    }
}

impl Decoded {
    /// The ops after `position`. `running` is the bucket's checksum there, if it is known: it reveals a lost segment.
    pub fn ops(&self, position: OpId, running: Option<Checksum>) -> Result<Vec<Op<'_>>, Error> {
        let damaged = || Error::DamagedSegment { bucket: self.bucket, last_op: self.last_op };
        let mut ops =
            parse(&self.bytes).filter(|ops| ops.last().is_some_and(|op| op.id == self.last_op)).ok_or_else(damaged)?;
        ops.drain(..ops.partition_point(|op| op.id <= position));
        let adds_up =
            running.is_none_or(|running| ops.iter().fold(running, |sum, op| op.advance(sum)) == self.checksum);
        if adds_up { Ok(ops) } else { Err(damaged()) }
    }

    /// Lets go of all but the first op from `id` on.
    pub fn only(self, id: OpId) -> Result<Self, Error> {
        let mut builder = Builder::new(self.bucket, BucketState::default(), false);
        self.ops(OpId(id.0 - 1), None)?.iter().take(1).for_each(|op| builder.push(op, None));
        builder.finish().first().map_or(Err(Error::Damaged("ledger data")), |segment| Stored::from(segment).decode())
    }
}

/// The ops of an uncompressed segment, or `None` if it is malformed.
pub fn parse(bytes: &[u8]) -> Option<Vec<Op<'_>>> {
    let mut data = Input(bytes);
    let mut headers = Input(data.bytes()?);
    let mut ops = Vec::with_capacity(headers.0.len() / 24 + 1);
    let mut id = 0i64;
    while !headers.0.is_empty() {
        let header = headers.number()?;
        id = id.checked_add((header >> 2) as i64).filter(|&next| next > id)?;
        ops.push(Op { id: OpId(id), action: Action::read(header & 3, &mut headers, &mut data)? });
    }
    data.0.is_empty().then_some(ops)
}

fn row_key<'a>(headers: &mut Input<'a>) -> Option<RowKey<'a>> {
    let document = headers.bytes()?;
    Some(RowKey { document, table: headers.bytes()?, id: headers.row_id(document)? })
}

impl From<&Segment> for Stored {
    fn from(segment: &Segment) -> Self {
        let BucketState { last_op, checksum, .. } = segment.state;
        Self { bucket: segment.bucket, last_op, checksum, body: segment.body.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::ViewId;

    fn sample(data: &[u8]) -> Stored {
        let row = RowKey { document: b"\0\0\0\x01\x02a\0", table: b"todos", id: RowId::Text(b"a") };
        let mut builder = Builder::new(BucketKey::new(ViewId(1), "[]"), BucketState::default(), true);
        builder.push(&Op { id: OpId(5), action: Action::Put(row, data) }, None);
        builder.push(
            &Op { id: OpId(300), action: Action::Remove(RowKey { id: RowId::Text(b"b"), ..row }) },
            Some(OpId(5)),
        );
        Stored::from(&builder.finish()[0])
    }

    #[test]
    fn the_stored_format_is_fixed() {
        let ops = "00 23 14 07 00000001026100 05746f646f73 00 02 9d09 07 00000001026100 05746f646f73 0262 7b7d";
        let body = sample(b"{}").body;
        assert_eq!(hex::encode(&body[..body.len() - 8]), ops.replace(' ', ""));
    }

    #[test]
    fn documents_that_give_one_row_id_have_distinct_subkeys() {
        let id = "6162636465666768696a6b6c";
        let keys = [
            b"\0\0\0\x01\x07abcdefghijkl".to_vec(),
            b"\0\0\x01\0\x07abcdefghijkl".to_vec(),
            [b"\0\0\0\x01\x02", id.as_bytes(), b"\0"].concat(),
            b"\0\0\0\x01\x02other\0".to_vec(),
        ];
        let subkeys = keys.map(|document| {
            let row = RowKey { document: &document, table: b"todos", id: RowId::Text(id.as_bytes()) };
            String::from_utf8(row.subkey(&mut [0; 16]).to_vec()).unwrap()
        });
        assert_eq!(subkeys[..3], ["0107", "010007", "0102"]);
        assert_eq!(subkeys[3].len(), 16);
    }

    #[test]
    fn any_changed_byte_another_bucket_or_a_gap_is_damage() {
        for data in [&b"{}"[..], &[b'x'; 5000]] {
            let sound = sample(data);
            let decoded = sound.decode().unwrap();
            assert!(
                matches!(decoded.ops(OpId::ZERO, Some(Checksum(0))).unwrap()[0].action, Action::Put(_, read) if read == data)
            );
            assert!(decoded.ops(OpId::ZERO, Some(Checksum(1))).is_err());
            assert!(Stored { bucket: BucketKey::new(ViewId(2), "[]"), ..sound.clone() }.decode().is_err());
            for at in 0..sound.body.len() {
                let mut damaged = sound.clone();
                damaged.body[at] ^= 1;
                assert!(damaged.decode().is_err());
            }
        }
    }
}
