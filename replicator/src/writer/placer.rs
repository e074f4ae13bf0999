//! Places a batch's drafts, keeps the index true to them, and marks what they make stale.
//!
//! Views take their turns from the top of the tree down, so a child meets its parent as the same batch leaves it. The
//! invariant is this: a document's rows are those that the index gives it, or one of its entries is marked as stale.
//!
//! | A document | Marks |
//! |---|---|
//! | is a new parent | its link, if some orphan has it |
//! | hands down something else, or nothing any more | its link, in each view that follows it |
//! | joins or leaves a group, or changes its order | that group |

use std::collections::{BTreeMap, BTreeSet};

use sakia_storage::{
    DocumentKey, Error, Excerpt, ViewId, ViewKey,
    index::{
        GROUP_BYTES, Index, IndexChange, IndexEntry, IndexRange, IndexWrites, OpenRuns, Section, StaleWrites, Zone,
    },
};

use super::{
    gathered::Pace,
    parents::{Handed, Parents},
};
use crate::plan::Plan;
use crate::refile::Decisions;
use crate::rows::{Document, Draft, InheritedKeys, Placed, Surroundings, compute, is_shown, place};

/// From so many new children it pays to give them a run of their own, which every later move has to look into.
const RUN_FROM_CHILDREN: usize = 2048;
/// The same for the page of a load, which many more will follow into the run.
const RUN_FROM_LOADED_CHILDREN: usize = 128;
/// From so many new parents it pays to ask first whether there are any orphans.
const MANY_PARENTS: usize = 100;
/// The links of one read. Their packs take about 8 MB at most.
const LINKS_READ_MAX: usize = 8192;

/// One document in one view.
struct Item<'a> {
    view: ViewId,
    /// Its place in the batch.
    document: usize,
    key: &'a DocumentKey,
    draft: Option<Draft<'a>>,
    /// Its stored entries, as the ledger lists them.
    old: &'a [u8],
}

/// What the documents of one view change.
#[derive(Default)]
struct Changes {
    entries: Vec<IndexChange>,
    /// By name, the links whose parents differ.
    links: BTreeMap<Vec<u8>, LinkChange>,
    groups: BTreeSet<Vec<u8>>,
}

enum LinkChange {
    /// One document has newly taken the link, and hands this down.
    Taken(Vec<u8>),
    /// A stored parent has changed or gone, or several documents have taken it.
    Moved,
}

pub struct Placer<'w> {
    plan: &'w Plan,
    index: Index<'w>,
    open_runs: &'w mut OpenRuns,
    run_from_children: usize,
    parents: &'w mut Parents,
    /// `None` in a comparison, which only asks where rows would go.
    decisions: Option<&'w Decisions>,
    marked: BTreeSet<Vec<u8>>,
}

impl<'w> Placer<'w> {
    pub fn new(
        plan: &'w Plan,
        index: Index<'w>,
        open_runs: &'w mut OpenRuns,
        parents: &'w mut Parents,
        decisions: Option<&'w Decisions>,
        pace: Pace,
    ) -> Self {
        let run_from_children = if pace == Pace::Load { RUN_FROM_LOADED_CHILDREN } else { RUN_FROM_CHILDREN };
        Self { plan, index, open_runs, run_from_children, parents, decisions, marked: BTreeSet::new() }
    }

    pub fn finish(self) -> (IndexWrites, StaleWrites) {
        (self.index.finish(), StaleWrites { marked: self.marked, ..StaleWrites::default() })
    }

    /// The result is in the order of the documents, and then of their drafts. `views` is as in a diff's scope.
    pub async fn place<'a>(
        &mut self,
        documents: &[Document<'a>],
        ledger: &'a Excerpt,
        views: Option<&[ViewId]>,
    ) -> Result<Vec<Placed<'a>>, Error> {
        let mut by_view: Vec<_> = self.items(documents, ledger, views)?.into_iter().collect();
        by_view.sort_by_cached_key(|(view, _)| self.plan.depth(*view));
        let mut all = Vec::new();
        for (view, items) in by_view {
            let handed = self.find_parents(&items).await?;
            self.open_runs(view, &items).await?;
            let first = all.len();
            let changes = compute(items.len(), || self.place_view(&items, &handed, &mut all))?;
            match self.decisions {
                Some(_) => self.store(view, &items, changes).await?,
                None => self.note_edits(view, &mut all[first..], &changes)?,
            }
        }
        let order_of =
            |placed: &Placed<'_>| documents[placed.document].drafts().position(|it| it.view() == placed.view);
        all.sort_by(|a, b| a.document.cmp(&b.document).then_with(|| order_of(a).cmp(&order_of(b))));
        Ok(all)
    }

    fn items<'a>(
        &self,
        documents: &[Document<'a>],
        ledger: &'a Excerpt,
        views: Option<&[ViewId]>,
    ) -> Result<BTreeMap<ViewId, Vec<Item<'a>>>, Error> {
        let is_in_scope = |view| views.map_or_else(|| self.plan.view(view).is_some(), |views| views.contains(&view));
        let has_old = ledger.rows().iter().any(|row| row.has_index_entries());
        let mut by_view = BTreeMap::<_, Vec<Item<'a>>>::new();
        for (place, document) in documents.iter().enumerate() {
            let item = |view, draft, old| Item { view, document: place, key: document.key(), draft, old };
            for draft in document.drafts() {
                by_view.entry(draft.view()).or_default().push(item(draft.view(), Some(draft), &[]));
            }
            let rows = if has_old { ledger.rows_of(document.key()) } else { &[] };
            for row in rows.iter().filter(|row| row.has_index_entries() && is_in_scope(row.view)) {
                let items = by_view.entry(row.view).or_default();
                match items.last_mut().filter(|last| last.document == place) {
                    Some(drafted) => drafted.old = row.index_entries()?,
                    None => items.push(item(row.view, None, row.index_entries()?)),
                }
            }
        }
        Ok(by_view)
    }

    /// What is handed down over each link of the drafts, in their order. It reads the parents that are not known.
    async fn find_parents(&mut self, items: &[Item<'_>]) -> Result<Vec<Handed>, Error> {
        self.parents.make_room(items.len());
        let links = Vec::from_iter(items.iter().filter_map(|item| item.draft).flat_map(Draft::links));
        // Each search misses the processor's caches, and in a loop of their own they wait side by side.
        let known = Vec::from_iter(links.iter().map(|(key, _)| self.parents.find(key)));
        let unknown = links.iter().zip(&known).filter(|(_, known)| known.is_none());
        let range_of = |key: &ViewKey, link| IndexRange::new(Section::new(key.view(), Zone::Parents).prefix(link));
        let unknown: BTreeMap<_, _> = unknown.map(|((key, link), _)| (range_of(key, link), *key)).collect();
        let (ranges, keys): (Vec<_>, Vec<_>) = unknown.into_iter().unzip();
        self.read_parents(&ranges, &keys).await?;
        let handed = links.iter().zip(known).map(|((key, _), known)| known.or_else(|| self.parents.find(key)));
        Ok(handed.map(|handed| handed.expect("it has just been read")).collect())
    }

    /// Returns how many documents have each link, and what they hand down.
    async fn read_parents(&mut self, ranges: &[IndexRange], keys: &[ViewKey]) -> Result<Vec<(usize, Handed)>, Error> {
        let mut counts = Vec::with_capacity(ranges.len());
        for (ranges, keys) in ranges.chunks(LINKS_READ_MAX).zip(keys.chunks(LINKS_READ_MAX)) {
            let mut excerpt = self.index.read(ranges, usize::MAX, usize::MAX).await?;
            for (range, key) in ranges.iter().zip(keys) {
                let entries = excerpt.find(range)?.entries;
                let handed: Vec<u8> = entries.iter().flat_map(|entry| &entry.value).copied().collect();
                counts.push((
                    entries.len(),
                    self.parents.learn(*key, Some(text(&handed)?).filter(|_| !entries.is_empty())),
                ));
            }
        }
        Ok(counts)
    }

    /// Opens a run for each parent view under which many documents are new.
    async fn open_runs(&mut self, view: ViewId, items: &[Item<'_>]) -> Result<(), Error> {
        let mut counts = BTreeMap::<ViewId, usize>::new();
        let new = items.iter().filter(|item| item.old.is_empty() && self.decisions.is_some());
        new.filter_map(|item| item.draft?.parent()).for_each(|parent| *counts.entry(parent).or_default() += 1);
        counts.retain(|parent, count| *count >= self.run_from_children && self.open_runs.of(view, *parent).is_none());
        for parent in counts.into_keys() {
            self.open_runs.open(Section::children(view, parent, self.index.new_run(view, parent).await?));
        }
        Ok(())
    }

    fn place_view<'a>(
        &self,
        items: &[Item<'a>],
        mut handed: &[Handed],
        all: &mut Vec<Placed<'a>>,
    ) -> Result<Changes, Error> {
        let mut changes = Changes { entries: Vec::with_capacity(items.len()), ..Changes::default() };
        let mut keys = InheritedKeys::default();
        all.reserve(items.len());
        for item in items {
            let old = IndexEntry::read_all(item.view, item.old)?;
            let placed = item.draft.map(|draft| {
                let own;
                (own, handed) = handed.split_at(draft.links().len());
                let around = Surroundings {
                    old: &old,
                    is_shown: is_shown(draft, &old, || self.decisions?.get(&(item.view, *item.key)).copied()),
                    run: draft.parent().and_then(|parent| self.open_runs.of(item.view, parent)).unwrap_or(0),
                    parents: |row: usize| self.parents.text(own[row]),
                };
                place(item.document, draft, around, &mut keys)
            });
            let new = placed.as_ref().map_or(&[][..], |placed| &placed.index_entries);
            if new != item.old {
                changes.add(item.key, &old, &IndexEntry::read_all(item.view, new)?);
            }
            all.extend(placed);
        }
        Ok(changes)
    }

    /// Passes on, from parents to their children, that the next rules move them.
    fn note_edits(&mut self, view: ViewId, all: &mut [Placed<'_>], changes: &Changes) -> Result<(), Error> {
        let edited = &mut self.parents.edited;
        edited.extend(changes.links.keys().map(|name| ViewKey::of_link(view, name)));
        for placed in all.iter_mut() {
            let entries = IndexEntry::read_all(view, &placed.index_entries)?;
            let in_zone = |zone| entries.iter().filter(move |entry| entry.section.zone == zone);
            let mut parents = in_zone(Zone::Children).map(|entry| ViewKey::of_link(entry.section.parent, entry.name));
            if !edited.is_empty() && parents.any(|link| edited.contains(&link)) {
                placed.has_edited_ancestor = true;
                edited.extend(in_zone(Zone::Parents).map(|entry| ViewKey::of_link(view, entry.name)));
            }
        }
        Ok(())
    }

    /// Whether many links are each taken once, and no stored parent has any of them. So it is in a scan, which comes to
    /// parents in the order of their links. One read then does for all.
    async fn are_unused(&mut self, view: ViewId, Changes { links, .. }: &Changes) -> Result<bool, Error> {
        let are_taken = links.len() >= MANY_PARENTS && links.values().all(|link| matches!(link, LinkChange::Taken(_)));
        let range_of = |name: &Vec<u8>| IndexRange::new(Section::new(view, Zone::Parents).prefix(name));
        match links.keys().next().zip(links.keys().next_back()).filter(|_| are_taken) {
            Some((first, last)) => self.index.is_empty(range_of(first).through(range_of(last))).await,
            None => Ok(false),
        }
    }

    async fn store(&mut self, view: ViewId, items: &[Item<'_>], mut changes: Changes) -> Result<(), Error> {
        self.open_runs.take_own(&mut changes.entries);
        let were_unused = self.are_unused(view, &changes).await?;
        self.index.change(changes.entries).await?;
        self.marked.extend(changes.groups.iter().map(|group| Section::new(view, Zone::Shown).prefix(group)));
        if changes.links.is_empty() {
            return Ok(());
        }

        let keys: Vec<_> = changes.links.keys().map(|name| ViewKey::of_link(view, name)).collect();
        self.parents.make_room(items.len());
        let mut counts = Vec::new();
        if were_unused {
            for (key, change) in keys.iter().zip(changes.links.values()) {
                let LinkChange::Taken(handed) = change else { unreachable!("each link was unused") };
                counts.push((1, self.parents.learn(*key, Some(text(handed)?))));
            }
        } else {
            let range_of = |name: &Vec<u8>| IndexRange::new(Section::new(view, Zone::Parents).prefix(name));
            counts = self.read_parents(&Vec::from_iter(changes.links.keys().map(range_of)), &keys).await?;
        }
        let (mut new, mut moved) = (Vec::new(), Vec::new());
        for ((name, change), (count, handed)) in changes.links.iter().zip(counts) {
            if matches!(change, LinkChange::Moved) || count > 1 {
                moved.push(name);
            } else if self.parents.text(handed) != Some("") {
                new.push(name);
            }
        }
        for follower in self.plan.followers(view) {
            let prefix_of = |name: &&Vec<u8>| Section::children(follower, view, 0).prefix(name);
            self.marked.extend(moved.iter().map(prefix_of));
            // A scan meets parents before any of their children.
            if new.len() >= MANY_PARENTS
                && self.index.is_empty(IndexRange::new(Section::children(follower, view, 0).prefix(&[]))).await?
            {
                continue;
            }
            let ranges: Vec<_> = new.iter().map(prefix_of).map(IndexRange::new).collect();
            let mut orphans = self.index.read(&ranges, 1, usize::MAX).await?;
            for (name, range) in new.iter().zip(&ranges) {
                let found = orphans.find(range)?;
                self.marked.extend((!found.is_whole || !found.entries.is_empty()).then(|| prefix_of(name)));
            }
        }
        Ok(())
    }
}

fn text(handed: &[u8]) -> Result<&str, Error> {
    str::from_utf8(handed).map_err(|_| Error::Damaged("index data"))
}

impl Changes {
    fn add(&mut self, document: &DocumentKey, old: &[IndexEntry<'_>], new: &[IndexEntry<'_>]) {
        for entry in old.iter().filter(|entry| !new.contains(entry)) {
            if !new.iter().any(|new| (new.section, new.name) == (entry.section, entry.name)) {
                self.entries.push((entry.key(document), None));
            }
            self.note(entry, true, new);
        }
        for entry in new.iter().filter(|entry| !old.contains(entry)) {
            self.entries.push((entry.key(document), Some(entry.value.to_vec())));
            self.note(entry, false, old);
        }
    }

    /// For an entry that comes or goes. `others` are the document's entries before or after that.
    fn note(&mut self, entry: &IndexEntry<'_>, was_stored: bool, others: &[IndexEntry<'_>]) {
        let is_ranked = |entry: &IndexEntry<'_>| matches!(entry.section.zone, Zone::Shown | Zone::Waiting);
        if entry.section.zone == Zone::Parents {
            let first = || if was_stored { LinkChange::Moved } else { LinkChange::Taken(entry.value.to_vec()) };
            self.links.entry(entry.name.to_vec()).and_modify(|link| *link = LinkChange::Moved).or_insert_with(first);
        } else if is_ranked(entry) && !others.iter().any(|other| is_ranked(other) && other.name == entry.name) {
            self.groups.insert(entry.name[..GROUP_BYTES].to_vec());
        }
    }
}
