//! The compressed lines of stored segments, made once for all the devices that download them.
//!
//! The cache only spares work, and decides nothing that a client is sent. Each client still reads its segments, and which
//! of their PUTs are superseded, from Postgres at its own checkpoint. Lines are found by all that they are made from, and
//! they are made from nothing else.
//!
//! Say that Ann's phone downloads a segment of ops 1 to 700. Her laptop comes at a later checkpoint, where op 9,000 has
//! replaced op 7. Its key names op 7 as hidden, so it gets new lines for that segment, and the phone's for the others.
//!
//! No client at a newer checkpoint has the key of lines that hold a deleted row, so those go unused, and soon leave.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use parking_lot::Mutex;
use sakia_storage::{
    BucketKey, Error, OpId,
    segment::{Checksum, Stored},
};
use tokio::{sync::OnceCell, task::yield_now};
use xxhash_rust::xxh3::xxh3_128;

use crate::protocol::download::{Cursor, Download, Hidden, Wanted, Wire};

/// About 300,000 rows of 340 bytes.
const CACHE_BYTES: usize = 32 << 20;
/// A huge row would push out too much.
const ENTRY_BYTES_MAX: usize = CACHE_BYTES / 16;
/// From the last use.
const LIFETIME: Duration = Duration::from_secs(55);
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
/// As stored. Smaller segments are joined into longer lines, which compress better.
const SEGMENT_BYTES_MIN: usize = 8 << 10;

/// All that a segment's lines are made from.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    /// Its bucket, last op, checksum and the hash of its body, which compaction may change.
    segment: (BucketKey, OpId, u32, u128),
    wire: Wire,
    bytes_max: usize,
    name: String,
    position: OpId,
    running: Option<u32>,
    end: OpId,
    superseded: Vec<OpId>,
    removes_through: OpId,
}

impl Key {
    /// Whatever lies beyond the segment is left out, so that clients at different checkpoints have the same key.
    fn new(segment: &Stored, wanted: &Wanted<'_>, wire: Wire, bytes_max: usize) -> Self {
        let Wanted { name, from: Cursor { position, running }, end, hidden } = *wanted;
        let later = &hidden.superseded[hidden.superseded.partition_point(|put| *put <= position)..];
        Self {
            segment: (segment.bucket, segment.last_op, segment.checksum.0, xxh3_128(&segment.body)),
            wire,
            bytes_max,
            name: name.into(),
            position,
            running: running.map(|running| running.0),
            end: end.min(OpId(segment.last_op.0 + 1)),
            superseded: later[..later.partition_point(|put| *put <= segment.last_op)].into(),
            removes_through: hidden.removes_through.max(position).min(segment.last_op),
        }
    }

    fn make(&self, segment: &Stored) -> Result<SegmentLines, Error> {
        let wanted = Wanted {
            name: &self.name,
            from: Cursor { position: self.position, running: self.running.map(Checksum) },
            end: self.end,
            hidden: Hidden { superseded: &self.superseded, removes_through: self.removes_through },
        };
        let mut download = Download::new(self.wire.format, self.bytes_max);
        let cursor = download.add(&wanted, [segment].into_iter())?;
        download.compress(self.wire.encoding);
        Ok(SegmentLines { download, cursor })
    }

    fn bytes(&self) -> usize {
        self.name.len() + size_of_val(&self.superseded[..]) + 1024
    }
}

struct SegmentLines {
    download: Download,
    /// Where they leave a client.
    cursor: Cursor,
}

#[derive(Default)]
pub struct LineCache(Mutex<Entries>);

impl LineCache {
    /// Plain lines are cheap to make, and would take five times the room.
    pub fn suits(segment: &Stored, wire: Wire) -> bool {
        wire.encoding.is_some() && segment.body.len() >= SEGMENT_BYTES_MIN
    }

    /// Adds about `bytes_max` of a segment's lines to `download`, and returns where that leaves the client. Of those who
    /// ask at once, one makes them and the others wait.
    pub async fn add(
        &self,
        download: &mut Download,
        wanted: &Wanted<'_>,
        segment: &Stored,
        wire: Wire,
        bytes_max: usize,
    ) -> Result<Cursor, Error> {
        let key = Arc::new(Key::new(segment, wanted, wire, bytes_max));
        let cell = self.0.lock().find(&key, Instant::now());
        let make = || async {
            // Each segment takes about a millisecond, and the other connections of this thread go in between.
            yield_now().await;
            key.make(segment)
        };
        let lines = cell.get_or_try_init(make).await?;
        self.0.lock().weigh(&key, lines.download.bytes());
        download.append(&lines.download);
        Ok(lines.cursor)
    }

    /// Erased rows must leave even if nobody downloads, or Postgres is out of reach.
    pub(super) async fn keep_sweeping(&self) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            self.0.lock().evict(Instant::now());
        }
    }
}

struct Entry {
    lines: Arc<OnceCell<SegmentLines>>,
    bytes: usize,
    /// Its place in [`Entries::by_use`].
    last_use: u64,
}

#[derive(Default)]
struct Entries {
    by_key: HashMap<Arc<Key>, Entry>,
    /// Uses are numbered, so the entry that has been idle longest comes first.
    by_use: BTreeMap<u64, (Arc<Key>, Instant)>,
    uses: u64,
    bytes: usize,
}

impl Entries {
    fn find(&mut self, key: &Arc<Key>, now: Instant) -> Arc<OnceCell<SegmentLines>> {
        self.uses += 1;
        let mut entry =
            self.remove(key).unwrap_or_else(|| Entry { lines: Arc::default(), bytes: key.bytes(), last_use: 0 });
        let lines = entry.lines.clone();
        entry.last_use = self.uses;
        self.bytes += entry.bytes;
        self.by_use.insert(self.uses, (key.clone(), now));
        self.by_key.insert(key.clone(), entry);
        self.evict(now);
        lines
    }

    /// Counts an entry's lines, once they are made.
    fn weigh(&mut self, key: &Key, line_bytes: usize) {
        if line_bytes > ENTRY_BYTES_MAX {
            self.remove(key);
        } else if let Some(entry) = self.by_key.get_mut(key) {
            self.bytes -= entry.bytes;
            entry.bytes = key.bytes() + line_bytes;
            self.bytes += entry.bytes;
            self.evict(Instant::now());
        }
    }

    fn remove(&mut self, key: &Key) -> Option<Entry> {
        let entry = self.by_key.remove(key)?;
        self.by_use.remove(&entry.last_use);
        self.bytes -= entry.bytes;
        Some(entry)
    }

    fn evict(&mut self, now: Instant) {
        while let Some((key, used_at)) = self.by_use.values().next().cloned()
            && (self.bytes > CACHE_BYTES || now > used_at + LIFETIME)
        {
            self.remove(&key);
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};
    use sakia_storage::{
        ViewId,
        segment::{Action, BucketState, Builder, Op, RowId, RowKey},
    };

    use super::*;
    use crate::protocol::{compress::Encoding, line::Format};

    const WIRE: Wire = Wire { format: Format::Json, encoding: Some(Encoding::Gzip) };

    /// Ops 11 to 16, of which 13 and 16 remove a row. Compaction has dropped `moved`.
    fn segment(moved: i64) -> Stored {
        let row = RowKey { document: b"\0\0\0\x01a", table: b"todos", id: RowId::Text(b"a") };
        let mut builder = Builder::new(BucketKey::new(ViewId(1), "[]"), BucketState::default(), true);
        let data = format!(r#"{{"text":"{}"}}"#, "a".repeat(6000));
        for id in 11..=16 {
            let action = match id {
                13 | 16 => Action::Remove(row),
                _ if id == moved => Action::Move,
                _ => Action::Put(row, data.as_bytes()),
            };
            builder.push(&Op { id: OpId(id), action }, None);
        }
        Stored::from(&builder.finish()[0])
    }

    fn wanted(position: i64) -> Wanted<'static> {
        let from = Cursor { position: OpId(position), running: None };
        Wanted { name: "b", from, end: OpId(100), hidden: Hidden::default() }
    }

    #[tokio::test]
    async fn a_client_gets_what_it_would_have_made_itself_whoever_came_before() {
        let (cache, mut random) = (LineCache::default(), StdRng::seed_from_u64(1));
        let segments = [segment(0), segment(12)];
        // Each client differs from the one before in one respect.
        let mut choices = [0; 10];
        for _ in 0..1500 {
            choices[random.random_range(0..10)] = random.random_range(0..12);
            let [segment, format, encoding, limit, name, position, running, end, superseded, removes] = choices;
            let segment = &segments[segment % 2];
            let wire = Wire {
                format: [Format::Json, Format::LegacyJson, Format::Bson][format % 3],
                encoding: Some([Encoding::Gzip, Encoding::Zstd][encoding % 2]),
            };
            let bytes_max = [10_000, 1 << 20][limit % 2];
            let superseded = [&[][..], &[3, 17], &[11], &[3, 12, 15], &[15, 17], &[14]][superseded % 6];
            let superseded: Vec<_> = superseded.iter().copied().map(OpId).collect();
            let wanted = Wanted {
                name: ["b", "c"][name % 2],
                from: Cursor {
                    position: OpId([0, 10, 11][position % 3]),
                    running: (running < 4).then_some(Checksum(0)),
                },
                end: OpId([16, 17, 100][end % 3]),
                hidden: Hidden { superseded: &superseded, removes_through: OpId([0, 12, 13, 15, 16, 99][removes % 6]) },
            };

            let [mut own, mut shared] = [(); 2].map(|()| Download::new(wire.format, bytes_max));
            let own_cursor = own.add(&wanted, [segment].into_iter()).ok();
            assert_eq!(cache.add(&mut shared, &wanted, segment, wire, bytes_max).await.ok(), own_cursor);
            own.compress(wire.encoding);
            assert_eq!(shared.ops(), own.ops());
            let [own, shared] = [own, shared].map(|download| download.into_lines().into_iter().map(|line| line.bytes));
            assert!(own.eq(shared), "{choices:?}");
        }
    }

    #[tokio::test]
    async fn clients_at_different_checkpoints_share_the_lines_of_a_segment_that_is_the_same_to_them() {
        let (cache, segment) = (LineCache::default(), segment(0));
        let lines_at = async |checkpoint, superseded: &[OpId]| {
            let hidden = Hidden { superseded, removes_through: OpId(checkpoint) };
            let (wanted, mut download) =
                (Wanted { end: OpId(checkpoint), hidden, ..wanted(10) }, Download::new(WIRE.format, 0));
            cache.add(&mut download, &wanted, &segment, WIRE, 1 << 20).await.unwrap();
            download.into_lines().remove(0).bytes
        };
        let (first, second) = tokio::join!(lines_at(50, &[]), lines_at(60, &[OpId(3), OpId(40)]));
        assert_eq!(first.as_ptr(), second.as_ptr());
        assert_ne!(lines_at(70, &[OpId(11)]).await, first);
    }

    #[test]
    fn the_longest_idle_leave_for_room_and_all_leave_once_unused() {
        let (mut entries, start, segment) = (Entries::default(), Instant::now(), segment(0));
        let keys: Vec<_> = (0..20).map(|position| Arc::new(Key::new(&segment, &wanted(position), WIRE, 1))).collect();
        for key in &keys {
            entries.find(&keys[0], start);
            entries.find(key, start);
            entries.weigh(key, ENTRY_BYTES_MAX);
            assert!(entries.bytes <= CACHE_BYTES);
        }
        let is_kept = |entries: &Entries| [0, 1, 18, 19].map(|at| entries.by_key.contains_key(&keys[at]));
        entries.weigh(&keys[18], ENTRY_BYTES_MAX + 1);
        assert_eq!(is_kept(&entries), [true, false, false, true]);

        entries.find(&keys[19], start + LIFETIME);
        entries.evict(start + LIFETIME + SWEEP_INTERVAL);
        assert_eq!(is_kept(&entries), [false, false, false, true]);
        entries.evict(start + 3 * LIFETIME);
        assert!(entries.by_key.is_empty() && entries.by_use.is_empty() && entries.bytes == 0);
    }
}
