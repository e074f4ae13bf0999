//! Documents to rows. This needs no state, so it runs ahead of the writer, on all cores.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use rayon::prelude::*;
use sakia_rules::{Output, ViewKind};
use sakia_source::{Error, Existence, Id, Time};
use sakia_storage::{DocumentKey, Problem, ViewId, ViewKey, index::Indexed};

use super::{
    compute::compute,
    draft::{Draft, Drafts, Relation},
    filed::{FiledRow, Placed, RowSpans, append, keep_last_of_each},
    target::Target,
};
use crate::plan::PlannedView;

/// One core's share at a time. It bounds the rows in memory when many views multiply each document.
const SLICE_BYTES: usize = 256 << 10;
/// What a row or a document costs in memory beside its text.
const OVERHEAD_BYTES: usize = 128;

#[derive(Clone)]
pub struct Input {
    pub target: Arc<Target>,
    /// The document, or only its `_id` if it no longer exists.
    pub bson: Bytes,
    pub existence: Existence,
}

/// Documents and their rows, in a few allocations.
#[derive(Default)]
pub struct Evaluated {
    documents: Vec<Record>,
    rows: Vec<RowSpans>,
    drafts: Drafts,
    text: Vec<u8>,
    /// About what it will take to store.
    bytes: usize,
}

pub(super) struct Record {
    key: DocumentKey,
    rows: Range<usize>,
    drafts: Range<usize>,
    extras: Option<Box<Extras>>,
}

/// What few documents have.
#[derive(Default)]
struct Extras {
    /// A document that holds its `_id`, by which it can be read again.
    id: Vec<u8>,
    notes: Vec<Note>,
    is_compared: bool,
    is_changed_by_edit: bool,
    is_unread: bool,
    bson_bytes: usize,
}

/// What a view has to say of a document, beside its rows.
pub struct Note {
    pub view: ViewId,
    /// Why rows are withheld, as the stored form of a [`Problem`].
    pub problem: Option<Vec<u8>>,
    /// The next second at which the rows may differ, with no write.
    pub due: Option<i64>,
}

/// One evaluated document.
#[derive(Clone, Copy)]
pub struct Document<'a> {
    pub(super) all: &'a Evaluated,
    pub(super) record: &'a Record,
    /// What has become of its drafts. Only a document that has been placed can be diffed.
    pub(super) placed: &'a [Placed<'a>],
}

impl<'a> Document<'a> {
    pub fn key(self) -> &'a DocumentKey {
        &self.record.key
    }

    /// In the order of the views, and at most one for each (bucket, table, id).
    pub fn rows(self) -> impl Iterator<Item = FiledRow<'a>> {
        debug_assert_eq!(self.placed.len(), self.record.drafts.len(), "its drafts have been placed");
        let finished = &self.all.rows[self.record.rows.clone()];
        let resolve = move |row: &RowSpans| row.resolve(&self.all.text);
        let mut done = 0;
        let up_to_last_placed = self.placed.iter().flat_map(move |placed| {
            let before = &finished[std::mem::replace(&mut done, placed.at)..placed.at];
            before.iter().map(resolve).chain(placed.rows.iter().copied())
        });
        up_to_last_placed.chain(finished[self.placed.last().map_or(0, |last| last.at)..].iter().map(resolve))
    }

    /// In the order of the views.
    pub fn drafts(self) -> impl Iterator<Item = Draft<'a>> {
        let long_id = if self.key().id().is_none() { self.id() } else { &[] };
        self.record.drafts.clone().map(move |number| self.all.drafts.get(number, &self.all.text, long_id))
    }

    /// Its entries in the index for one view, as the ledger lists them.
    pub fn index_entries(self, view: ViewId) -> &'a [u8] {
        self.placed.iter().find(|placed| placed.view == view).map_or(&[], |placed| &placed.index_entries)
    }

    pub fn notes(self) -> &'a [Note] {
        self.record.extras.as_ref().map_or(&[], |extras| &extras.notes)
    }

    /// Empty unless it has notes, is compared with the next rules, or has drafts and a long `_id`.
    pub fn id(self) -> &'a [u8] {
        self.record.extras.as_ref().map_or(&[], |extras| &extras.id)
    }

    pub fn is_compared(self) -> bool {
        self.record.extras.as_ref().is_some_and(|extras| extras.is_compared)
    }

    /// Whether only its rank is known, so that what the ledger has noted of it still holds.
    pub fn is_unread(self) -> bool {
        self.record.extras.as_ref().is_some_and(|extras| extras.is_unread)
    }

    /// Whether the next rules give it other rows.
    pub fn is_changed_by_edit(self) -> bool {
        self.record.extras.as_ref().is_some_and(|extras| extras.is_changed_by_edit)
    }

    /// About what it takes to read the document again and to write this many ops for it. A small document costs 1.
    pub fn switch_cost(self, ops: usize) -> u64 {
        let bson_bytes = self.record.extras.as_ref().map_or(0, |extras| extras.bson_bytes);
        (1 + bson_bytes / 2048 + ops / 4) as u64
    }
}

pub fn documents(evaluated: &[Evaluated]) -> impl DoubleEndedIterator<Item = Document<'_>> {
    evaluated.iter().flat_map(|all| all.documents.iter().map(move |record| Document { all, record, placed: &[] }))
}

/// Drops the documents that are not wanted. It asks from the last to the first.
pub fn retain(evaluated: &mut [Evaluated], mut is_wanted: impl FnMut(&DocumentKey) -> bool) {
    for Evaluated { documents, .. } in evaluated.iter_mut().rev() {
        documents.reverse();
        documents.retain(|record| is_wanted(&record.key));
        documents.reverse();
    }
}

pub fn bytes(evaluated: &[Evaluated]) -> usize {
    evaluated.iter().map(|one| one.bytes).sum()
}

/// Takes inputs from the front, a slice for each core, and evaluates them with `now` as the rules' clock.
pub fn next_round(inputs: &mut &[Input], now: Time) -> Result<Vec<Evaluated>, Error> {
    let mut slices: Vec<&[Input]> = Vec::new();
    let mut bytes = 0;
    while !inputs.is_empty() && (slices.is_empty() || slices.len() < rayon::current_num_threads()) {
        let full = bytes + SLICE_BYTES;
        let last = inputs.iter().position(|input| {
            bytes += input.bson.len() * input.target.views.len().div_ceil(8) + OVERHEAD_BYTES;
            bytes >= full
        });
        slices.extend(inputs.split_off(..last.map_or(inputs.len(), |last| last + 1)));
    }
    compute(bytes / OVERHEAD_BYTES, || match slices[..] {
        [only] => Ok(vec![Evaluated::of(only, now)?]),
        _ => slices.par_iter().map(|slice| Evaluated::of(slice, now)).collect(),
    })
}

impl Evaluated {
    /// Documents that no longer exist.
    pub fn absent(keys: Vec<DocumentKey>) -> Self {
        Self {
            documents: keys.into_iter().map(|key| Record { key, rows: 0..0, drafts: 0..0, extras: None }).collect(),
            ..Self::default()
        }
    }

    /// Adds a document that leaves a view's limit, from its entry in the index. It has no rows there, and so need not
    /// be read.
    pub fn add_leaving(&mut self, view: ViewId, key: DocumentKey, entry: &Indexed) {
        let first = self.drafts.count();
        self.drafts.add_bare_rank(&mut self.text, view, entry.name());
        let extras = Extras { id: entry.value.clone(), is_unread: true, ..Extras::default() };
        self.documents.push(Record { key, rows: 0..0, drafts: first..first + 1, extras: Some(Box::new(extras)) });
    }

    pub fn of(inputs: &[Input], now: Time) -> Result<Self, Error> {
        let is_related = |view: &PlannedView| view.can_be_stale() || view.rules.kind() == ViewKind::Parent;
        let has_drafts = inputs.first().is_some_and(|input| input.target.views.iter().any(is_related));
        let mut all = Self {
            drafts: Drafts::with_capacity(if has_drafts { inputs.len() } else { 0 }),
            documents: Vec::with_capacity(inputs.len()),
            rows: Vec::with_capacity(inputs.len()),
            // JSON is longer than BSON, and growing would copy it all.
            text: Vec::with_capacity(inputs.iter().map(|input| input.bson.len() * 3 / 2 + OVERHEAD_BYTES / 2).sum()),
            ..Self::default()
        };
        let mut output = Output::default();
        let mut key = Vec::new();
        for input in inputs {
            let id = Id::of(&input.bson)?;
            key.clear();
            id.write_key(&mut key);
            let key = DocumentKey::new(input.target.collection, &key);
            let (first_row, first_draft) = (all.rows.len(), all.drafts.count());
            let extras = match input.existence {
                Existence::Present => all.add_document(input, id, &key, now, &mut output),
                Existence::Absent => None,
                Existence::Duplicated => Some(Box::new(duplicated(&input.target, id))),
            };
            let (rows, drafts) = (first_row..all.rows.len(), first_draft..all.drafts.count());
            all.documents.push(Record { key, rows, drafts, extras });
            all.bytes += OVERHEAD_BYTES;
        }
        Ok(all)
    }

    fn add_document(
        &mut self,
        input: &Input,
        id: Id<'_>,
        key: &DocumentKey,
        now: Time,
        output: &mut Output,
    ) -> Option<Box<Extras>> {
        let (first_row, first_draft) = (self.rows.len(), self.drafts.count());
        let target = &input.target;
        let collection = target.describe();
        let document = sakia_rules::Document::new(&input.bson, now.seconds().into());
        let mut extras = Extras { is_compared: target.is_compared, bson_bytes: input.bson.len(), ..Extras::default() };
        let evaluate = |view: &PlannedView, output: &mut Output| Relation {
            rank: view.rules.evaluate(&collection, &document, output),
            parent: view.parent(&collection).filter(|_| output.rows().len() > 0),
            link: view.rules.link_to(&collection, &document),
        };
        let evaluate_edit = |edit: &PlannedView| {
            let mut edited = Output::default();
            (evaluate(edit, &mut edited), edited)
        };
        for view in &target.views {
            output.clear();
            let relation = evaluate(view, output);
            self.add_rows(view, output, &relation, first_row);
            let problem = output.problems().first().map(|reason| problem(&collection, id, view, reason));
            let mut due = output.next_change();
            if let Some(edit) = target.edits.iter().find(|edit| edit.id == view.id) {
                let (edited_relation, edited) = evaluate_edit(edit);
                extras.is_changed_by_edit |= !is_same(output, &edited) || relation != edited_relation;
                // Being due too early does no harm, so the earlier second serves both rules and spares the switch.
                due = due.into_iter().chain(edited.next_change()).min();
            }
            if problem.is_some() || due.is_some() {
                assert!(due.is_none_or(|due| due > now.seconds().into()), "what is evaluated is no longer due");
                extras.notes.push(Note { view: view.id, problem, due });
            }
        }
        for added in target.edits.iter().filter(|edit| target.views.iter().all(|view| view.id != edit.id)) {
            let (_, edited) = evaluate_edit(added);
            extras.is_changed_by_edit |= !is_same(&Output::default(), &edited) || edited.next_change().is_some();
        }
        let is_indexed_by_hash = self.drafts.count() > first_draft && key.id().is_none();
        if extras.notes.is_empty() && !extras.is_compared && !is_indexed_by_hash {
            return None;
        }
        extras.id = id.wrapped("_id").into_bytes();
        self.bytes += extras.id.len() + OVERHEAD_BYTES;
        Some(Box::new(extras))
    }

    /// The document's rows start at `first_row`.
    fn add_rows(&mut self, view: &PlannedView, output: &Output, relation: &Relation, first_row: usize) {
        // Nothing can name this parent.
        if view.rules.kind() == ViewKind::Parent && relation.link.is_none() {
            return;
        }
        let is_draft = *relation != Relation::default();
        let start = self.rows.len();
        let mut previous: Option<(&str, [Range<usize>; 3])> = None;
        for row in output.rows() {
            // A row that goes to many buckets is held once.
            let [table, id, data] = match previous {
                Some((text, spans)) if std::ptr::eq(text, row.data) => spans,
                _ => {
                    let data = self.add_text(row.data);
                    // Lookups decide access, so their values are compared whole, never by hash.
                    let id = if view.is_lookup() { data.clone() } else { self.add_text(row.id) };
                    [self.add_text(row.table), id, data]
                }
            };
            previous = Some((row.data, [table.clone(), id.clone(), data.clone()]));
            self.bytes += data.len() + id.len() + OVERHEAD_BYTES;
            self.rows.push(RowSpans {
                // A draft's bucket is not known yet.
                key: if is_draft { ViewKey::default() } else { ViewKey::new(view.id, row.parameters) },
                table,
                id,
                data,
                digest: row.digest,
            });
        }
        if is_draft {
            let rows = output.rows().map(|row| row.parameters).zip(self.rows.drain(start..));
            self.drafts.add(&mut self.text, view.id, relation, start - first_row, rows);
            self.bytes += OVERHEAD_BYTES;
        } else if self.rows.len() > start + 1 {
            let mut rows = self.rows.split_off(start);
            keep_last_of_each(&mut rows, |row| row.resolve(&self.text));
            self.rows.append(&mut rows);
        }
    }

    fn add_text(&mut self, text: &str) -> Range<usize> {
        append(&mut self.text, |all| all.extend_from_slice(text.as_bytes()))
    }
}

/// A device could keep only one of them, and nothing says which.
fn duplicated(target: &Target, id: Id<'_>) -> Extras {
    let reason = "several shards have a document with this _id. Delete all but one, or give them other ids";
    let note = |view: &PlannedView| Note {
        view: view.id,
        problem: Some(problem(&target.describe(), id, view, reason)),
        due: None,
    };
    Extras { id: id.wrapped("_id").into_bytes(), notes: target.views.iter().map(note).collect(), ..Extras::default() }
}

fn is_same(a: &Output, b: &Output) -> bool {
    fn rows(output: &Output) -> impl Iterator<Item = (&str, &str, &str, u64)> {
        output.rows().map(|row| (row.parameters, row.table, row.id, row.digest))
    }
    rows(a).eq(rows(b)) && a.problems() == b.problems()
}

fn problem(collection: &sakia_rules::Collection<'_>, id: Id<'_>, view: &PlannedView, reason: &str) -> Vec<u8> {
    let sakia_rules::Collection { database, name, is_default_database } = collection;
    let id = id.wrapped("_id");
    let problem = Problem {
        collection: if *is_default_database { (*name).to_owned() } else { format!("{database}.{name}") },
        id: id.get("_id").ok().flatten().map_or_else(|| "(not valid UTF-8)".to_owned(), sakia_rules::describe_id),
        reason: format!("{}: {reason:.500}", view.rules.label()),
    };
    serde_json::to_vec(&problem).expect("strings always serialise")
}
