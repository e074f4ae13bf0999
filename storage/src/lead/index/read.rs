//! The index as the writer sees it: what is stored, under what earlier batches and the one in hand change.

use std::collections::BTreeMap;

use sqlx::Row;

use super::packs::{Excerpt, IndexChange, IndexRange, IndexWrites};
use crate::{
    error::Error,
    format::index::{Section, unpack},
    ids::ViewId,
    postgres::{DedicatedConnection, LONG},
};

/// Fewer ranges of one section are found sooner one by one than with a statement of their own.
const SPAN_FROM_RANGES: usize = 64;

/// For each range: the pack of its start, unless the range before it has found that, and `$4` packs inside it.
const RANGES: &str = "SELECT bound, body
    FROM unnest($1::bytea[], $2::bytea[], $3::bytea[]) WITH ORDINALITY wanted(floor, low, high, number), LATERAL (
        (SELECT * FROM sakia.index_packs WHERE bound >= floor AND bound <= low ORDER BY bound DESC LIMIT 1)
        UNION ALL (SELECT * FROM sakia.index_packs WHERE bound > low AND bound < high ORDER BY bound LIMIT $4)) pack
    ORDER BY number, bound LIMIT $5";

/// The first bound of each run between `$1` and `$2`. No bound of a run is as high as its section and a 255.
const RUNS: &str = r"WITH RECURSIVE runs AS (
        (SELECT bound FROM sakia.index_packs WHERE bound >= $1 AND bound < $2 ORDER BY bound LIMIT 1)
        UNION ALL SELECT next.bound FROM runs, LATERAL (SELECT bound FROM sakia.index_packs
            WHERE bound > substr(runs.bound, 1, 13) || '\xff'::bytea AND bound < $2 ORDER BY bound LIMIT 1) next)
    TABLE runs";

const LAST_BOUND: &str =
    "SELECT bound FROM sakia.index_packs WHERE bound >= $1 AND bound < $2 ORDER BY bound DESC LIMIT 1";

type Pack = (Vec<u8>, Vec<u8>);

pub struct Index<'a> {
    dedicated: &'a mut DedicatedConnection,
    /// The writes that a read may miss, oldest first.
    unstored: Vec<&'a IndexWrites>,
    written: IndexWrites,
}

impl<'a> Index<'a> {
    pub(in crate::lead) fn new(dedicated: &'a mut DedicatedConnection, unstored: Vec<&'a IndexWrites>) -> Self {
        Self { dedicated, unstored, written: IndexWrites::default() }
    }

    /// What stores the changes so far.
    pub fn finish(self) -> IndexWrites {
        self.written
    }

    /// The keys are distinct.
    pub async fn change(&mut self, mut changes: Vec<IndexChange>) -> Result<(), Error> {
        changes.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        let ranges: Vec<_> = changes.iter().map(|(key, _)| IndexRange::new(key.clone())).collect();
        let written = self.read(&ranges, 1, usize::MAX).await?.rewrite(&changes)?;
        self.written.absorb(written);
        Ok(())
    }

    /// Reads ranges that are in order and apart, and stops after `packs_max` packs. Only a read that no write runs
    /// beside can tell where it stopped.
    pub async fn read(&mut self, ranges: &[IndexRange], packs_each: usize, packs_max: usize) -> Result<Excerpt, Error> {
        let sections: Vec<_> = ranges.chunk_by(|a, b| a.section() == b.section()).collect();
        let is_dense = |ranges: &[IndexRange]| ranges.len() >= SPAN_FROM_RANGES;
        let mut packs = BTreeMap::new();
        let mut last_read = None;
        let statements: Vec<_> = sections.chunk_by(|a, b| !is_dense(a) && !is_dense(b)).collect();
        for alike in statements {
            let room = packs_max - packs.len();
            if is_dense(alike[0])
                && let Some(span) = self.fetch_span(alike[0], room).await?
            {
                packs.extend(span);
                continue;
            }
            let wanted: Vec<_> = alike.iter().copied().flatten().collect();
            let found = self.fetch(&wanted, packs_each, room).await?;
            if let Some((bound, body)) = found.last().filter(|_| found.len() == room) {
                last_read = unpack(bound, body)?.pop().map(|entry| entry.key);
            }
            packs.extend(found);
            if last_read.is_some() {
                break;
            }
        }
        for layer in self.unstored.iter().copied().chain([&self.written]) {
            for ranges in &sections {
                let written = layer.between(&ranges[0].low, &ranges[ranges.len() - 1].high);
                packs.extend(written.map(|(bound, body)| (bound.clone(), body.clone())));
            }
        }
        Ok(Excerpt::new(packs, packs_each, last_read))
    }

    /// Every pack from the first range to the last, if those are few. So they are where the ranges are neighbours.
    async fn fetch_span(&mut self, ranges: &[IndexRange], room: usize) -> Result<Option<Vec<Pack>>, Error> {
        let span = IndexRange { low: ranges[0].low.clone(), high: ranges[ranges.len() - 1].high.clone() };
        let limit = room.min(ranges.len() / 8);
        let found = self.fetch(&[&span], limit, limit).await?;
        Ok(Some(found).filter(|found| found.len() < limit))
    }

    async fn fetch(&mut self, ranges: &[&IndexRange], packs_each: usize, packs_max: usize) -> Result<Vec<Pack>, Error> {
        let (mut floors, mut lows, mut highs) = (Vec::new(), Vec::<&[u8]>::new(), Vec::new());
        for range in ranges {
            let previous = lows.last().filter(|low| low.starts_with(range.section()));
            floors.push(previous.map_or_else(|| range.section().to_vec(), |low| [low, &[0][..]].concat()));
            lows.push(&range.low);
            highs.push(&range.high[..]);
        }
        let [packs_each, packs_max] = [packs_each, packs_max].map(|count| i32::try_from(count).unwrap_or(i32::MAX));
        let query = sqlx::query(RANGES).bind(floors).bind(lows).bind(highs).bind(packs_each).bind(packs_max);
        let rows = self.dedicated.fetch(LONG, query).await?;
        rows.iter().map(|row| Ok((row.try_get("bound")?, row.try_get("body")?))).collect()
    }

    /// It may be wrong only by saying no.
    pub async fn is_empty(&mut self, range: IndexRange) -> Result<bool, Error> {
        let found = self.read(std::slice::from_ref(&range), 1, usize::MAX).await?.find(&range)?;
        Ok(found.is_whole && found.entries.is_empty())
    }

    /// The stored runs of a view's children under one parent view, in order.
    pub async fn runs(&mut self, view: ViewId, parent: ViewId) -> Result<Vec<u32>, Error> {
        let [low, high] = all_runs(view, parent);
        let rows = self.dedicated.fetch(LONG, sqlx::query(RUNS).bind(low).bind(high)).await?;
        rows.iter().map(|row| Ok(Section::split(row.try_get("bound")?)?.0.run)).collect()
    }

    /// A run that has no entry yet.
    pub async fn new_run(&mut self, view: ViewId, parent: ViewId) -> Result<u32, Error> {
        let [low, high] = all_runs(view, parent);
        let stored = self.dedicated.fetch(LONG, sqlx::query(LAST_BOUND).bind(&low).bind(&high)).await?.pop();
        let stored: Option<Vec<u8>> = stored.map(|row| row.try_get("bound")).transpose()?;
        let layers = self.unstored.iter().copied().chain([&self.written]);
        let unstored = layers.filter_map(|layer| Some(layer.0.range::<Vec<u8>, _>(&low..&high).next_back()?.0));
        Ok(Section::split(unstored.chain(&stored).max().unwrap_or(&low))?.0.run + 1)
    }
}

fn all_runs(view: ViewId, parent: ViewId) -> [Vec<u8>; 2] {
    [parent, parent.next()].map(|parent| Section::children(view, parent, 0).prefix(&[]))
}
