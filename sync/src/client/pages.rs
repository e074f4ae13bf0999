//! Getting one client's ops: from the hub's tails, or in pages from storage.

use std::sync::Arc;

use foldhash::HashMap;
use sakia_storage::{BucketKey, Checkpoint, CommitNumber, Error, Known, OpId, Page, PageSize, segment::Stored};

use super::progress::{ClientBucket, Progress};
use crate::hub::{Hub, Length, LineCache, hold};
use crate::protocol::compress::WireLine;
use crate::protocol::download::{Cursor, Download, Wanted, Wire};

/// Of encoded lines. About half as much is read.
const PAGE_BYTES: usize = 2 << 20;
/// What every connection may read without a share of the budget.
pub const SMALL_PAGE_BYTES: usize = 32 << 10;
const FIRST_PAGE_SEGMENTS: usize = 64;
/// Tails that need lines of their own for a client are encoded without a budget or a turn, so only up to this size.
const OWN_TAILS_BYTES_MAX: usize = 128 << 10;

/// Lines, and where they leave the client.
#[derive(Default)]
pub struct Fetched {
    pub lines: Vec<WireLine>,
    pub ops: usize,
    pub cursors: Vec<(BucketKey, Cursor)>,
}

impl Fetched {
    pub fn bytes(&self) -> usize {
        self.lines.iter().map(WireLine::size).sum()
    }
}

pub struct Pages {
    wire: Wire,
    /// How many segments the next page may have. It follows their size.
    segments: usize,
}

impl Pages {
    pub fn new(wire: Wire) -> Self {
        Self { wire, segments: FIRST_PAGE_SEGMENTS }
    }

    /// About a small page of what the hub has at hand for these buckets, if it has anything.
    pub fn at_hand(&self, hub: &Hub, progress: &Progress, keys: &[BucketKey]) -> Option<Fetched> {
        let mut fetched = Fetched::default();
        for key in keys {
            if self.add_tails(hub, *key, progress.held(key), &mut fetched).is_some()
                && fetched.bytes() >= SMALL_PAGE_BYTES
            {
                break;
            }
        }
        Some(fetched).filter(|fetched| !fetched.lines.is_empty())
    }

    /// `None` leaves the bucket to be read from storage, which also reports any damage.
    fn add_tails(&self, hub: &Hub, key: BucketKey, held: &ClientBucket, fetched: &mut Fetched) -> Option<()> {
        let tails = hub.tails().get(held.tails())?;
        let first = tails.first()?;
        if !tails.iter().any(|tail| tail.supersedes_since(first)) {
            let encoded = tails.iter().map(|tail| tail.encoded(self.wire, held.name(), &hub.budgets().tails));
            for encoded in encoded.collect::<Option<Vec<_>>>()? {
                fetched.lines.extend_from_slice(&encoded.lines);
                fetched.ops += encoded.ops;
            }
            fetched.cursors.push((key, held.end()));
            return Some(());
        }
        // The shared lines hold a version that this client's checkpoint has replaced.
        if tails.iter().map(|tail| tail.bytes()).sum::<usize>() > OWN_TAILS_BYTES_MAX {
            return None;
        }
        let mut superseded: Vec<OpId> = tails.iter().flat_map(|tail| tail.supersedes()).collect();
        superseded.sort_unstable();
        let mut download = Download::new(self.wire.format, 2 * SMALL_PAGE_BYTES);
        let cursor = download.add(&held.wanted(&superseded), tails.iter().flat_map(|tail| tail.segments())).ok()?;
        fetched.ops += download.ops();
        fetched.lines.extend(download.into_lines());
        fetched.cursors.push((key, cursor));
        Some(())
    }

    pub async fn read(
        &mut self,
        hub: &Hub,
        at: &Checkpoint,
        progress: &Progress,
        keys: &[BucketKey],
        length: Length,
    ) -> Result<Fetched, Error> {
        let mut large_row = None;
        loop {
            let turn = hub.turn_to_read(length).await;
            let page_share = hub.budgets().pages.try_take(PAGE_BYTES);
            let bytes_max = if page_share.is_some() { PAGE_BYTES } else { SMALL_PAGE_BYTES };
            let (download, cursors) = self.read_page(hub, at, progress, keys, bytes_max).await?;
            let bytes = download.bytes();
            let share = if bytes <= 2 * bytes_max {
                page_share
            } else if let Some(share) = large_row.take().or_else(|| hub.budgets().large_rows.try_take(bytes)) {
                Some(share)
            } else {
                // Nothing is held while it waits, so the page is read again.
                drop((download, page_share, turn));
                large_row = Some(hub.budgets().large_rows.take(bytes).await);
                continue;
            };
            return Ok(Fetched { ops: download.ops(), lines: hold(download.into_lines(), share), cursors });
        }
    }

    async fn read_page(
        &mut self,
        hub: &Hub,
        at: &Checkpoint,
        progress: &Progress,
        keys: &[BucketKey],
        bytes_max: usize,
    ) -> Result<(Download, Vec<(BucketKey, Cursor)>), Error> {
        let positions: Vec<_> = keys.iter().map(|key| (*key, progress.held(key).position())).collect();
        let size = PageSize { bytes: bytes_max / 2, segments: self.segments.max(keys.len()) };
        let (Page { segments, superseded, read_at }, lists) = loop {
            let lists = known_lists(hub, at, progress, &positions);
            let read_at = lists.values().map(|(_, read_at)| *read_at).max().unwrap_or_default();
            let known = Known { buckets: lists.keys().copied().collect(), read_at };
            let page = hub.storage().serve().page(at, &positions, size, &known).await?;
            if page.read_at >= known.read_at {
                break (page, lists);
            }
            // Postgres has gone back, and may again hold PUTs that compaction had taken off the lists.
            hub.superseded().clear();
        };
        hub.metrics().pages_read.inc();
        self.segments = (2 * segments.len()).clamp(8, 1024);

        let mut download = Download::new(self.wire.format, bytes_max);
        let mut cursors = Vec::new();
        for segments in segments.chunk_by(|a, b| a.bucket == b.bucket) {
            let key = segments[0].bucket;
            let held = progress.held(&key);
            let end = held.end().position;
            if segments[segments.len() - 1].last_op < end && !lists.contains_key(&key) {
                hub.superseded().insert((key, end, at.lease), held.position(), &superseded, read_at);
            }
            if !download.is_full() {
                let superseded = lists.get(&key).map_or(&superseded[..], |(list, _)| list);
                cursors.push((key, self.add(hub, &mut download, held.wanted(superseded), segments, bytes_max).await?));
            }
        }
        if download.bytes() == 0 {
            let (bucket, last_op) = positions[0];
            return Err(Error::DamagedSegment { bucket, last_op });
        }
        Ok((download, cursors))
    }

    /// Adds one bucket's segments until the download is full, and returns where that leaves the client.
    async fn add(
        &self,
        hub: &Hub,
        download: &mut Download,
        mut wanted: Wanted<'_>,
        mut segments: &[Stored],
        bytes_max: usize,
    ) -> Result<Cursor, Error> {
        while !segments.is_empty() && !download.is_full() {
            let unshared = segments.iter().take_while(|segment| !LineCache::suits(segment, self.wire)).count();
            let (next, later) = segments.split_at(unshared.max(1));
            wanted.from = match unshared {
                0 => hub.line_cache().add(download, &wanted, &next[0], self.wire, bytes_max).await?,
                _ => download.add(&wanted, next.iter())?,
            };
            // Lines that end within a segment have filled the download, so no op is skipped.
            segments = later;
        }
        Ok(wanted.from)
    }
}

/// The superseded PUTs that earlier pages have brought.
fn known_lists(
    hub: &Hub,
    at: &Checkpoint,
    progress: &Progress,
    positions: &[(BucketKey, OpId)],
) -> HashMap<BucketKey, (Arc<[OpId]>, CommitNumber)> {
    let lists = hub.superseded();
    let find = |key: BucketKey, position| lists.get((key, progress.held(&key).end().position, at.lease), position);
    positions.iter().filter_map(|(key, position)| Some((*key, find(*key, *position)?))).collect()
}
