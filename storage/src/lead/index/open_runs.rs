//! The runs of children that the next commit starts. No I/O.
//!
//! Nothing reads a run before it is stored, so its entries are only collected, and then sorted and packed once.

use std::collections::BTreeMap;

use super::packs::{Excerpt, IndexChange, IndexWrites};
use crate::{
    error::Error,
    format::index::{SECTION_BYTES, Section},
    ids::ViewId,
};

/// What a change costs in memory beside its key and its value.
const CHANGE_BYTES: usize = 100;

#[derive(Default)]
pub struct OpenRuns {
    sections: Vec<Section>,
    /// In the order in which they were made.
    changes: Vec<IndexChange>,
    bytes: usize,
}

impl OpenRuns {
    /// The section has no stored entry.
    pub fn open(&mut self, section: Section) {
        self.sections.push(section);
    }

    /// The open run of a view's children under one parent view.
    pub fn of(&self, view: ViewId, parent: ViewId) -> Option<u32> {
        self.sections.iter().find(|section| (section.view, section.parent) == (view, parent)).map(|section| section.run)
    }

    /// About the memory that they take.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Takes the changes that concern them out of the list.
    pub fn take_own(&mut self, changes: &mut Vec<IndexChange>) {
        let is_own = |key: &[u8]| Section::split(key).is_ok_and(|(section, _)| self.sections.contains(&section));
        for (key, value) in changes.extract_if(.., |(key, _)| is_own(key)) {
            self.bytes += CHANGE_BYTES + key.len() + value.as_ref().map_or(0, Vec::len);
            self.changes.push((key, value));
        }
    }

    /// Adds their packs to the writes.
    pub fn close(mut self, writes: &mut IndexWrites) -> Result<(), Error> {
        // Both sorts are stable, so each key's last change comes first. The first sort spares most reads of keys.
        self.changes.reverse();
        self.changes.sort_by_cached_key(|(key, _)| words(key));
        self.changes
            .chunk_by_mut(|a, b| words(&a.0) == words(&b.0))
            .for_each(|alike| alike.sort_by(|a, b| a.0.cmp(&b.0)));
        self.changes.dedup_by(|a, b| a.0 == b.0);
        writes.absorb(Excerpt::new(BTreeMap::new(), 1, None).rewrite(&self.changes)?);
        Ok(())
    }
}

/// A key's section and the start of what follows, as numbers that sort as the keys do.
fn words(key: &[u8]) -> [u128; 2] {
    let (section, rest) = key.split_at(SECTION_BYTES);
    [section, rest].map(|bytes| u128::from_be_bytes(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        format::index::{IndexEntry, unpack},
        ids::{CollectionId, DocumentKey},
    };

    #[test]
    fn a_run_holds_each_key_s_last_change_and_leaves_other_sections_alone() {
        let key = |run, name: u8, id: u8| {
            let entry =
                IndexEntry { section: Section::children(ViewId(2), ViewId(1), run), name: &[name; 20], value: &[] };
            entry.key(&DocumentKey::new(CollectionId(1), &[2, id]))
        };
        let mut runs = OpenRuns::default();
        runs.open(Section::children(ViewId(2), ViewId(1), 5));
        assert_eq!((runs.of(ViewId(2), ViewId(1)), runs.of(ViewId(3), ViewId(1))), (Some(5), None));

        let mut first =
            [key(5, 9, 1), key(0, 1, 2), key(5, 3, 4), key(5, 3, 3)].map(|key| (key, Some(vec![1]))).to_vec();
        runs.take_own(&mut first);
        assert_eq!(first, [(key(0, 1, 2), Some(vec![1]))]);
        runs.take_own(&mut vec![(key(5, 9, 1), None), (key(5, 3, 4), Some(vec![2]))]);

        let mut writes = IndexWrites::default();
        runs.close(&mut writes).unwrap();
        let stored = writes.kept().flat_map(|(bound, body)| unpack(bound, body).unwrap());
        assert_eq!(
            Vec::from_iter(stored.map(|it| (it.key, it.value))),
            [(key(5, 3, 3), vec![1]), (key(5, 3, 4), vec![2])]
        );
    }
}
