//! The runs of children that the next commit starts. No I/O.
//!
//! Nothing reads a run before it is stored, so its entries are only collected, and then sorted and packed once.

use std::ops::Range;

use super::packs::{IndexChange, IndexWrites};
use crate::{
    format::index::{SECTION_BYTES, Section, pack},
    ids::ViewId,
};

#[derive(Default)]
pub struct OpenRuns(Vec<OpenRun>);

struct OpenRun {
    section: Section,
    /// In the order in which they were made.
    changes: Vec<Change>,
    /// Their keys and values.
    text: Vec<u8>,
}

struct Change {
    /// The first bytes of the key after its section, which decide most comparisons.
    start: u128,
    key: Range<usize>,
    /// The value follows the key. `None` removes the entry.
    value_end: Option<usize>,
}

impl OpenRuns {
    /// The section has no stored entry.
    pub fn open(&mut self, section: Section) {
        self.0.push(OpenRun { section, changes: Vec::new(), text: Vec::new() });
    }

    /// The open run of a view's children under one parent view.
    pub fn of(&self, view: ViewId, parent: ViewId) -> Option<u32> {
        let mut sections = self.0.iter().map(|run| run.section);
        sections.find(|section| (section.view, section.parent) == (view, parent)).map(|section| section.run)
    }

    /// About the memory that they take, with room to grow.
    pub fn bytes(&self) -> usize {
        self.0.iter().map(|run| 2 * (size_of_val(&run.changes[..]) + run.text.len())).sum()
    }

    /// Takes the changes that concern them out of the list.
    pub fn take_own(&mut self, changes: &mut Vec<IndexChange>) {
        for run in &mut self.0 {
            let prefix = run.section.prefix(&[]);
            changes.extract_if(.., |(key, _)| key.starts_with(&prefix)).for_each(|change| run.push(change));
        }
    }

    /// Adds their packs to the writes.
    pub fn close(self, writes: &mut IndexWrites) {
        for OpenRun { section, mut changes, text } in self.0 {
            let key = |change: &Change| &text[change.key.clone()];
            changes.sort_unstable_by(|a, b| {
                a.start.cmp(&b.start).then_with(|| (key(a), a.key.start).cmp(&(key(b), b.key.start)))
            });
            let newest = changes.chunk_by(|a, b| a.start == b.start && key(a) == key(b)).flat_map(<[_]>::last);
            let entries = newest.filter_map(|change| Some((key(change), &text[change.key.end..change.value_end?])));
            writes.0.extend(pack(&section.prefix(&[]), entries));
        }
    }
}

impl OpenRun {
    fn push(&mut self, (key, value): IndexChange) {
        let mut start = [0; size_of::<u128>()];
        let length = start.len().min(key.len() - SECTION_BYTES);
        start[..length].copy_from_slice(&key[SECTION_BYTES..][..length]);
        let start = u128::from_be_bytes(start);
        let first = self.text.len();
        self.text.extend_from_slice(&key);
        self.text.extend_from_slice(value.as_deref().unwrap_or_default());
        self.changes.push(Change { start, key: first..first + key.len(), value_end: value.map(|_| self.text.len()) });
    }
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
        runs.close(&mut writes);
        let stored = writes.kept().flat_map(|(bound, body)| unpack(bound, body).unwrap());
        assert_eq!(
            Vec::from_iter(stored.map(|it| (it.key, it.value))),
            [(key(5, 3, 3), vec![1]), (key(5, 3, 4), vec![2])]
        );
    }
}
