//! Gives a draft its buckets and its entries in the index, once its parents and its rank are known.

use std::borrow::Cow;

use foldhash::HashMap;
use sakia_rules::Linked;
use sakia_storage::{
    ViewId, ViewKey,
    index::{GROUP_BYTES, IndexEntry, Section, Zone},
};

use super::{
    draft::{Draft, DraftRow, Role},
    evaluate::Document,
    filed::{FiledRow, Placed, keep_last_of_each},
};

/// Between the sets of parameters that are handed down. JSON keys never hold it.
const SEPARATOR: char = '\n';

/// Gives each document what has become of its drafts. `placed` is in the order of the documents.
pub fn with_placed<'a>(documents: &[Document<'a>], mut placed: &'a [Placed<'a>]) -> impl Iterator<Item = Document<'a>> {
    documents.iter().enumerate().map(move |(place, document)| {
        let mut document = *document;
        (document.placed, placed) = placed.split_at(placed.iter().take_while(|one| one.document == place).count());
        document
    })
}

/// The keys of buckets that rows have inherited, since many share each and hashing takes longer than finding it.
#[derive(Default)]
pub struct InheritedKeys<'p>(HashMap<(ViewId, Cow<'p, str>), ViewKey>);

impl<'p> InheritedKeys<'p> {
    fn of(&mut self, view: ViewId, parameters: Cow<'p, str>) -> ViewKey {
        *self.0.entry((view, parameters)).or_insert_with_key(|(_, parameters)| ViewKey::new(view, parameters))
    }
}

/// What the draft alone does not tell.
pub struct Surroundings<'s, P> {
    /// The entries that the document has had in this view.
    pub old: &'s [IndexEntry<'s>],
    /// Whether its limit keeps it, if it has one.
    pub is_shown: bool,
    /// The run for a new child.
    pub run: u32,
    /// What the parents of the row with this number hand down, or `None` if no document has its link.
    pub parents: P,
}

pub fn place<'a: 'p, 'p>(
    document: usize,
    draft: Draft<'a>,
    around: Surroundings<'_, impl Fn(usize) -> Option<&'p str>>,
    keys: &mut InheritedKeys<'p>,
) -> Placed<'a> {
    let view = draft.view();
    let (rows, index_entries) = (Vec::new(), Vec::with_capacity(24));
    let mut placed = Placed { document, view, at: draft.at(), rows, index_entries, has_edited_ancestor: false };
    let value = draft.long_id;
    if let Role::Ranked(name) = draft.role() {
        let zone = if around.is_shown { Zone::Shown } else { Zone::Waiting };
        IndexEntry { section: Section::new(view, zone), name, value }.write(&mut placed.index_entries);
        // It needs no parent while it waits, so a parent's move never costs more than the limit for each group.
        if zone == Zone::Waiting {
            return placed;
        }
    }

    let is_parent = matches!(draft.role(), Role::Parent(_));
    let mut handed = String::new();
    let mut add = |parameters: Cow<'p, str>, row: FiledRow<'a>| match is_parent {
        true => {
            handed.push_str(&parameters);
            handed.push(SEPARATOR);
        }
        false => {
            placed.rows.reserve_exact(usize::from(placed.rows.is_empty()));
            placed.rows.push(FiledRow { key: keys.of(view, parameters), ..row });
        }
    };
    for (number, DraftRow { parameters, link: name, row }) in draft.rows().enumerate() {
        let Some(parent) = draft.parent() else {
            add(parameters.into(), row);
            continue;
        };
        let (linked, from_parents) = (Linked::of_own(parameters), (around.parents)(number));
        let inherited = from_parents.unwrap_or_default().split_terminator(SEPARATOR);
        inherited.for_each(|inherited| add(linked.inherit(inherited), row));
        if draft.links().take(number).all(|(earlier, _)| earlier != row.key) {
            let old = around.old.iter().find(|old| old.section.parent == parent && old.name == name);
            let run = from_parents.map_or(0, |_| old.map_or(around.run, |old| old.section.run));
            let section = Section::children(view, parent, run);
            IndexEntry { section, name, value }.write(&mut placed.index_entries);
        }
    }
    // A parent that hands down nothing is listed too, so that its children are no orphans.
    if let Role::Parent(name) = draft.role() {
        let section = Section::new(view, Zone::Parents);
        IndexEntry { section, name, value: handed.as_bytes() }.write(&mut placed.index_entries);
    }
    if placed.rows.len() > 1 {
        keep_last_of_each(&mut placed.rows, |row| *row);
    }
    placed
}

/// Whether a limit keeps the document. `decision` is what has just been decided for the rank that it has had.
///
/// One that is new to its group waits until the group has been looked at, so no row is sent only to be removed.
pub fn is_shown(draft: Draft<'_>, old: &[IndexEntry<'_>], decision: impl FnOnce() -> Option<bool>) -> bool {
    let Role::Ranked(name) = draft.role() else { return true };
    let old = old.iter().find(|old| matches!(old.section.zone, Zone::Shown | Zone::Waiting));
    old.is_some_and(|old| match decision() {
        Some(is_kept) if old.name == name => is_kept,
        _ => old.section.zone == Zone::Shown && old.name[..GROUP_BYTES] == name[..GROUP_BYTES],
    })
}
