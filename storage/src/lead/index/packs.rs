//! Some of the index's packs: what they hold in a range, and how a change rewrites them. No I/O.
//!
//! A key belongs in the pack of its section with the greatest bound that is not above it. No stored pack is empty.

use std::{collections::BTreeMap, ops::Bound};

use crate::{
    error::Error,
    format::index::{Indexed, SECTION_BYTES, pack, unpack},
};

/// A key with its new value, or with none if it is removed.
pub type IndexChange = (Vec<u8>, Option<Vec<u8>>);

/// The keys from `low` on and below `high`, all in one section.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct IndexRange {
    pub(super) low: Vec<u8>,
    pub(super) high: Vec<u8>,
}

impl IndexRange {
    /// The keys that start with this, which holds at least a section.
    pub fn new(prefix: Vec<u8>) -> Self {
        let mut high = prefix.clone();
        while high.pop_if(|last| *last == u8::MAX).is_some() {}
        *high.last_mut().expect("a view's id does not start with 255") += 1;
        Self { low: prefix, high }
    }

    /// What is left of it above a key, if anything is.
    pub fn after(self, key: &[u8]) -> Option<Self> {
        let low = self.low.max([key, &[0]].concat());
        (low < self.high).then_some(Self { low, high: self.high })
    }

    /// From its start to the end of a later range of its section.
    pub fn through(self, later: Self) -> Self {
        Self { low: self.low, high: later.high }
    }

    pub(super) fn section(&self) -> &[u8] {
        &self.low[..SECTION_BYTES]
    }
}

/// Bodies by their bounds. An empty one stands for a pack that is deleted.
#[derive(Clone, Debug, Default)]
pub struct IndexWrites(pub(super) BTreeMap<Vec<u8>, Vec<u8>>);

impl IndexWrites {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(in crate::lead) fn bytes(&self) -> usize {
        self.0.iter().map(|(bound, body)| bound.len() + body.capacity()).sum()
    }

    pub(in crate::lead) fn absorb(&mut self, later: Self) {
        self.0.extend(later.0);
    }

    /// Its packs in which keys from `low` on and below `high` belong.
    pub(super) fn between(&self, low: &[u8], high: &[u8]) -> impl Iterator<Item = (&Vec<u8>, &Vec<u8>)> {
        let low = place_of(&self.0, low).map_or(low, |(bound, _)| bound);
        self.0.range::<[u8], _>((Bound::Included(low), Bound::Excluded(high)))
    }

    pub(in crate::lead) fn kept(&self) -> impl Iterator<Item = (&[u8], &[u8])> + Clone {
        self.0.iter().filter(|(_, body)| !body.is_empty()).map(|(bound, body)| (&bound[..], &body[..]))
    }

    pub(in crate::lead) fn deleted(&self) -> impl Iterator<Item = &[u8]> + Clone {
        self.0.iter().filter(|(_, body)| body.is_empty()).map(|(bound, _)| &bound[..])
    }
}

/// The first entries of a range.
pub struct Found {
    pub entries: Vec<Indexed>,
    /// Whether they are all.
    pub is_whole: bool,
}

/// For each of some ranges: the pack in which its start belongs, and the first `packs_each` that begin inside it.
pub struct Excerpt {
    /// A pack that was just deleted stays, empty: the one before it, which takes over its place, may not be here.
    packs: BTreeMap<Vec<u8>, Vec<u8>>,
    packs_each: usize,
    /// If the read stopped early, the last key that it came to.
    pub last_read: Option<Vec<u8>>,
    /// The bound and entries of the pack that was opened last, since neighbouring ranges share packs.
    opened: (Vec<u8>, Vec<Indexed>),
}

impl Excerpt {
    pub(super) fn new(packs: BTreeMap<Vec<u8>, Vec<u8>>, packs_each: usize, last_read: Option<Vec<u8>>) -> Self {
        Self { packs, packs_each, last_read, opened: Default::default() }
    }

    /// For one of the ranges that were read.
    pub fn find(&mut self, range: &IndexRange) -> Result<Found, Error> {
        let IndexRange { low, high } = range;
        let inside = self.packs.range::<[u8], _>((Bound::Excluded(&low[..]), Bound::Excluded(&high[..])));
        let inside: Vec<_> = inside.take(self.packs_each).collect();
        let is_read = |key: &Vec<u8>| self.last_read.as_ref().is_none_or(|last| key <= last);
        let mut found = Found { entries: Vec::new(), is_whole: inside.len() < self.packs_each && is_read(high) };
        for (bound, body) in place_of(&self.packs, low).into_iter().chain(inside) {
            if self.opened.0 != *bound {
                self.opened = (bound.clone(), unpack(bound, body)?);
            }
            let entries = &self.opened.1;
            let [start, end] = [low, high].map(|edge| entries.partition_point(|entry| entry.key < *edge));
            found.entries.extend_from_slice(&entries[start..end]);
            found.is_whole |= end < entries.len();
        }
        Ok(found)
    }

    /// The packs that differ after these changes, which are in order and were all read as ranges.
    pub(super) fn rewrite(&self, changes: &[IndexChange]) -> Result<IndexWrites, Error> {
        let mut written = IndexWrites::default();
        let mut rest = changes;
        while let Some((first, _)) = rest.first() {
            let section = &first[..SECTION_BYTES];
            let (bound, body) = place_of(&self.packs, first).map_or((section, &[][..]), |(bound, body)| (bound, body));
            let next = self.packs.range::<[u8], _>((Bound::Excluded(&first[..]), Bound::Unbounded)).next();
            let belongs = |(key, _): &IndexChange| key.starts_with(section) && next.is_none_or(|(next, _)| key < next);
            let (own, later) = rest.split_at(rest.partition_point(belongs));
            rest = later;

            let stored = unpack(bound, body)?;
            let is_kept = |entry: &&Indexed| own.binary_search_by(|(key, _)| key.cmp(&entry.key)).is_err();
            let kept = stored.iter().filter(is_kept).map(|entry| (&entry.key[..], &entry.value[..]));
            let added = own.iter().filter_map(|(key, value)| Some((&key[..], value.as_deref()?)));
            let mut entries: Vec<_> = kept.chain(added).collect();
            entries.sort();
            written.0.extend(pack(bound, entries.into_iter()));
        }
        Ok(written)
    }
}

fn place_of<'a>(packs: &'a BTreeMap<Vec<u8>, Vec<u8>>, key: &[u8]) -> Option<(&'a Vec<u8>, &'a Vec<u8>)> {
    packs.range::<[u8], _>((Bound::Included(&key[..SECTION_BYTES]), Bound::Included(key))).next_back()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        format::index::{IndexEntry, Section},
        ids::{CollectionId, DocumentKey, ViewId},
    };

    #[test]
    fn after_any_changes_the_packs_hold_what_a_map_would() {
        let mut state = 1u64;
        let mut random = |below: u64| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (state >> 33) % below
        };
        let section = |run| Section::children(ViewId(1), ViewId(2), run);
        let (mut packs, mut model) = (BTreeMap::new(), BTreeMap::new());
        for round in 0..120 {
            let mut changes = BTreeMap::new();
            for _ in 0..random(200) {
                let entry =
                    IndexEntry { section: section(random(2) as u32), name: &[252 + random(4) as u8], value: &[] };
                let value = (random(10) < [9, 1][round / 30 % 2]).then(|| vec![round as u8; random(60) as usize]);
                changes.insert(entry.key(&DocumentKey::new(CollectionId(1), &[2, random(60) as u8])), value);
            }
            let changes = Vec::from_iter(changes);
            let written = Excerpt::new(packs.clone(), 1, None).rewrite(&changes).unwrap();
            packs.extend(written.0);
            packs.retain(|_, body| !body.is_empty());
            model.extend(changes);
            model.retain(|_, value| value.is_some());

            for (run, name, packs_each) in [(0, 252, usize::MAX), (1, 255, usize::MAX), (0, 255, 1), (1, 253, 2)] {
                let prefix = section(run).prefix(&[name]);
                let all: Vec<_> = model.iter().filter(|(key, _)| key.starts_with(&prefix)).collect();
                let found = Excerpt::new(packs.clone(), packs_each, None).find(&IndexRange::new(prefix)).unwrap();
                let entries: Vec<_> = found.entries.iter().map(|it| (it.key.clone(), Some(it.value.clone()))).collect();
                assert!(entries.iter().map(|(key, value)| (key, value)).eq(all.iter().copied().take(entries.len())));
                assert!(if found.is_whole { entries.len() == all.len() } else { entries.len() >= packs_each });
            }
        }
    }
}
