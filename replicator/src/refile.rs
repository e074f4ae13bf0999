//! Puts right the documents that a change to another document has left in the wrong buckets.
//!
//! The writer marks a parent's link or a group as stale, in the commit that changes it. While a view that clients read
//! has such a mark, no checkpoint is published. Each step takes some marks, finds their documents in the index, has
//! those read again at the closed time, and then stores how far it has come. A step can be repeated without harm.
//!
//! For example, a list moves to another site, and its 8,000 items have notes:
//!
//! | Step | Reads again | Marks | Finishes |
//! |---|---|---|---|
//! | 1 | 5,000 items | their links, for the notes | |
//! | 2 | 3,000 items | the same | the list's link |
//! | 3 and on | the notes of 1,000 items each | | those items' links, and the last publishes |

use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};

use foldhash::HashMap;
use sakia_source::Id;
use sakia_storage::{
    DocumentKey, Error, LeadReader, ViewId,
    index::{Found, GROUP_BYTES, Index, IndexRange, Indexed, Section, Stale, StaleWrites, Zone},
};

use crate::plan::Plan;
use crate::rows::Evaluated;

const MARKS_MAX: usize = 1000;
/// The documents of one step. Checkpoints wait for each step of a deployment, so those are shorter.
const DOCUMENTS: usize = 5000;
const DOCUMENTS_BESIDE_CLIENTS: usize = 1000;
/// Each link is looked for in every run.
const RANGES_MAX: usize = 50_000;
const CHILD_PACKS_MAX: usize = 256;
/// More than one group can have, even halfway through a step under the largest limit.
const SHOWN_PACKS_MAX: usize = 25_000;

/// For a view and a document: whether its limit now keeps it.
pub type Decisions = HashMap<(ViewId, DocumentKey), bool>;

/// Which views may have marks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    /// Those that clients read.
    pub live: bool,
    /// Those of the deployment that is being built.
    pub hidden: bool,
}

impl Marks {
    /// Until storage has been asked, any view may have some.
    pub fn possible_in(plan: &Plan) -> Self {
        Self::of(plan, plan.views().iter().filter(|view| view.can_be_stale()).map(|view| view.id))
    }

    pub fn of_prefixes(plan: &Plan, prefixes: &BTreeSet<Vec<u8>>) -> Result<Self, Error> {
        let mut views =
            prefixes.iter().map(|prefix| Ok(Section::split(prefix)?.0.view)).collect::<Result<Vec<_>, Error>>()?;
        views.dedup();
        Ok(Self::of(plan, views.into_iter()))
    }

    fn of(plan: &Plan, views: impl Iterator<Item = ViewId>) -> Self {
        views.fold(Self::default(), |marks, view| {
            marks.and(Self { live: plan.is_live(view), hidden: !plan.is_live(view) })
        })
    }

    pub fn and(self, other: Self) -> Self {
        Self { live: self.live || other.live, hidden: self.hidden || other.hidden }
    }
}

/// One step.
#[derive(Default)]
pub struct Refile {
    /// Each with a BSON document that holds its `_id`.
    pub documents: BTreeMap<DocumentKey, Vec<u8>>,
    pub decisions: Decisions,
    /// A view, and the documents that leave its limit.
    pub leaving: Option<(ViewId, Evaluated)>,
    /// What to store once the documents are.
    pub progress: StaleWrites,
    /// Whether no mark is left then, but for those that the documents make.
    pub is_last: bool,
}

impl Refile {
    /// The next step for the views that clients read, or else for the others.
    pub async fn read(reader: &mut LeadReader, plan: &Plan, is_live: bool) -> Result<Self, Error> {
        let mut views: Vec<_> = plan.views().iter().filter(|it| it.can_be_stale() && it.is_live == is_live).collect();
        // With parents before their children, each row moves once.
        views.sort_by_cached_key(|view| view.rules.depth());
        let mut marks = reader.stale(&views.iter().map(|view| view.id).collect::<Vec<_>>(), MARKS_MAX).await?;
        let (mut step, count) = (Self::default(), marks.len());
        let Some(first) = marks.first().cloned() else { return Ok(Self { is_last: true, ..step }) };
        let (section, name) = Section::split(&first.prefix)?;
        let is_alike = |mark: &Stale| {
            Section::split(&mark.prefix).is_ok_and(|(own, _)| match section.zone {
                Zone::Children => own.zone == Zone::Children && plan.depth(own.view) == plan.depth(section.view),
                _ => own == section,
            })
        };
        marks.retain(is_alike);

        let mut index = reader.index(Vec::new());
        let budget = if !is_live && plan.has_live_views() { DOCUMENTS_BESIDE_CLIENTS } else { DOCUMENTS };
        match (section.zone, plan.view(section.view).and_then(|view| view.rules.limit())) {
            (Zone::Children, _) => step.find_children(&mut index, marks, budget).await?,
            // An edit has taken the limit away.
            (_, None) => step.progress.finished = marks,
            (_, Some(_)) if name.is_empty() => step.mark_groups(&mut index, first).await?,
            (_, Some(limit)) => step.rank_groups(&mut index, section.view, limit, marks, budget).await?,
        }
        step.is_last = step.progress.finished.len() == count && count < MARKS_MAX && step.progress.marked.is_empty();
        Ok(step)
    }

    async fn find_children(&mut self, index: &mut Index<'_>, marks: Vec<Stale>, budget: usize) -> Result<(), Error> {
        let mut runs = BTreeMap::new();
        let (mut ranges, mut taken) = (Vec::new(), Vec::new());
        for mark in marks {
            let (section, link) = Section::split(&mark.prefix)?;
            if let Entry::Vacant(unknown) = runs.entry(section) {
                unknown.insert(index.runs(section.view, section.parent).await?);
            }
            let range_in =
                |run: &u32| IndexRange::new(Section { run: *run, ..section }.prefix(link)).after(&mark.after);
            ranges.extend(runs[&section].iter().filter_map(range_in).map(|range| (range, taken.len())));
            taken.push(mark);
            if ranges.len() >= RANGES_MAX {
                break;
            }
        }
        ranges.sort_unstable();
        let (ranges, owners): (Vec<_>, Vec<_>) = ranges.into_iter().unzip();
        let mut excerpt = index.read(&ranges, CHILD_PACKS_MAX, CHILD_PACKS_MAX).await?;

        // The step does every key up to `last`, and the marks that have ranges beyond it go on from there.
        let mut last = excerpt.last_read.clone();
        let mut is_open = vec![false; taken.len()];
        let mut is_cut = false;
        for (range, owner) in ranges.iter().zip(owners) {
            if !is_cut {
                let Found { entries, is_whole } = excerpt.find(range)?;
                is_cut = !is_whole;
                for entry in entries {
                    self.add(&entry)?;
                    if self.documents.len() >= budget {
                        (last, is_cut) = (Some(entry.key), true);
                        break;
                    }
                }
            }
            is_open[owner] |= is_cut;
        }
        for (mark, is_open) in taken.into_iter().zip(is_open) {
            match last.as_ref().filter(|_| is_open) {
                Some(last) => {
                    self.progress.advanced.push(Stale { after: mark.after.clone().max(last.clone()), ..mark })
                }
                None => self.progress.finished.push(mark),
            }
        }
        Ok(())
    }

    /// Turns part of a mark on a view's whole shown zone into marks on its groups.
    async fn mark_groups(&mut self, index: &mut Index<'_>, mark: Stale) -> Result<(), Error> {
        let rest = IndexRange::new(mark.prefix.clone()).after(&mark.after).ok_or(Error::Damaged("index data"))?;
        let mut excerpt = index.read(std::slice::from_ref(&rest), CHILD_PACKS_MAX, usize::MAX).await?;
        let Found { mut entries, is_whole } = excerpt.find(&rest)?;
        let group_of = |entry: &Indexed| [&mark.prefix, &entry.position()[..GROUP_BYTES]].concat();
        self.progress.marked = entries.iter().map(group_of).collect();
        match entries.pop().filter(|_| !is_whole) {
            Some(last) => self.progress.advanced.push(Stale { after: last.key, ..mark }),
            None => self.progress.finished.push(mark),
        }
        Ok(())
    }

    async fn rank_groups(
        &mut self,
        index: &mut Index<'_>,
        view: ViewId,
        limit: usize,
        mut marks: Vec<Stale>,
        budget: usize,
    ) -> Result<(), Error> {
        marks.truncate((4 * budget / limit).max(1));
        let ranges_in = |zone| {
            let range =
                |mark: &Stale| Ok(IndexRange::new(Section::new(view, zone).prefix(Section::split(&mark.prefix)?.1)));
            marks.iter().map(range).collect::<Result<Vec<_>, Error>>()
        };
        let (shown_ranges, waiting_ranges) = (ranges_in(Zone::Shown)?, ranges_in(Zone::Waiting)?);
        let mut shown = index.read(&shown_ranges, usize::MAX, SHOWN_PACKS_MAX).await?;
        // A pack holds some twenty entries. If that is too few, the group's mark stays.
        let mut waiting = index.read(&waiting_ranges, 2 + limit.min(budget) / 16, usize::MAX).await?;
        for (mark, (in_shown, in_waiting)) in marks.into_iter().zip(shown_ranges.iter().zip(&waiting_ranges)) {
            let (shown, waiting) = (shown.find(in_shown)?, waiting.find(in_waiting)?);
            if !shown.is_whole || self.decisions.len() >= budget {
                break;
            }
            let (stay, enter) = keep_first(limit, &shown.entries, &waiting.entries);
            for entry in &shown.entries[stay..] {
                let document = entry.document()?;
                self.leaving.get_or_insert((view, Evaluated::default())).1.add_leaving(view, document, entry);
                self.decisions.insert((view, document), false);
            }
            for entry in &waiting.entries[..enter] {
                let document = self.add(entry)?;
                self.decisions.insert((view, document), true);
            }
            if waiting.is_whole || enter < waiting.entries.len() {
                self.progress.finished.push(mark);
            }
        }
        Ok(())
    }

    fn add(&mut self, entry: &Indexed) -> Result<DocumentKey, Error> {
        let key = entry.document()?;
        let id = key.id().map_or(Some(entry.value.clone()), |id| Some(Id::wrapped_from_key(id)?.into_bytes()));
        self.documents.insert(key, id.ok_or(Error::Damaged("index data"))?);
        Ok(key)
    }
}

/// How many of each list, both in order, are among the first `limit` of the two.
fn keep_first(limit: usize, shown: &[Indexed], waiting: &[Indexed]) -> (usize, usize) {
    let (mut stay, mut enter) = (0, 0);
    for _ in 0..limit {
        match (shown.get(stay), waiting.get(enter)) {
            (Some(shown), Some(waiting)) if waiting.position() < shown.position() => enter += 1,
            (Some(_), _) => stay += 1,
            (None, Some(_)) => enter += 1,
            (None, None) => break,
        }
    }
    (stay, enter)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_of_the_shown_and_the_waiting_are_kept() {
        let entries = |zone, orders: &[u8]| -> Vec<_> {
            let entry =
                |order: &u8| Indexed { key: Section::new(ViewId(1), zone).prefix(&[*order]), value: Vec::new() };
            orders.iter().map(entry).collect()
        };
        for (what, shown, waiting, expected) in [
            ("nothing changes", &[1, 2, 3][..], &[4][..], (3, 0)),
            ("a new row pushes the last one out", &[2, 3, 4], &[1, 5], (2, 1)),
            ("the next one takes a free place", &[1, 3], &[4, 5], (2, 1)),
            ("a group starts", &[], &[1, 2], (0, 2)),
            ("the limit has shrunk", &[1, 2, 3, 4, 5], &[], (3, 0)),
        ] {
            assert_eq!(
                keep_first(3, &entries(Zone::Shown, shown), &entries(Zone::Waiting, waiting)),
                expected,
                "{what}"
            );
        }
    }
}
