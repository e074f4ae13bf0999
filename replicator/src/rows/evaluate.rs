//! Documents to rows. This needs no state, so it runs ahead of the writer, on all cores.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use rayon::prelude::*;
use sakia_rules::Output;
use sakia_source::{Error, Existence, Id, Time};
use sakia_storage::{DocumentKey, Problem, ViewId, ViewKey};

use super::{compute::compute, target::Target};
use crate::plan::PlannedView;

/// One core's share at a time. It bounds the rows in memory when many views multiply each document.
const SLICE_BYTES: usize = 256 << 10;
/// What a row or a document costs in memory beside its text.
const OVERHEAD_BYTES: usize = 128;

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
    text: Vec<u8>,
    /// About what it will take to store.
    bytes: usize,
}

struct Record {
    key: DocumentKey,
    rows: Range<usize>,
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

#[derive(Clone)]
struct RowSpans {
    key: ViewKey,
    table: Range<usize>,
    id: Range<usize>,
    data: Range<usize>,
    digest: u64,
}

/// One row for one bucket. For a lookup, the table is empty and the id is the value.
#[derive(Clone, Copy)]
pub struct FiledRow<'a> {
    pub key: ViewKey,
    pub table: &'a [u8],
    pub id: &'a [u8],
    pub data: &'a [u8],
    /// Of the data, whatever the order of its columns.
    pub digest: u64,
}

/// One evaluated document.
#[derive(Clone, Copy)]
pub struct Document<'a> {
    all: &'a Evaluated,
    record: &'a Record,
}

impl<'a> Document<'a> {
    pub fn key(self) -> &'a DocumentKey {
        &self.record.key
    }

    /// In the order of the views, and at most one for each (bucket, table, id).
    pub fn rows(self) -> impl Iterator<Item = FiledRow<'a>> {
        self.all.rows[self.record.rows.clone()].iter().map(|row| self.all.resolve(row))
    }

    pub fn notes(self) -> &'a [Note] {
        self.record.extras.as_ref().map_or(&[], |extras| &extras.notes)
    }

    /// Empty unless it has notes or is compared with the next rules.
    pub fn id(self) -> &'a [u8] {
        self.record.extras.as_ref().map_or(&[], |extras| &extras.id)
    }

    pub fn is_compared(self) -> bool {
        self.record.extras.as_ref().is_some_and(|extras| extras.is_compared)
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
    evaluated.iter().flat_map(|all| all.documents.iter().map(move |record| Document { all, record }))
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

/// Whether nineteen rows in twenty have a bucket, or a lookup's key, to themselves.
pub fn are_scattered(evaluated: &[Evaluated]) -> bool {
    let count: usize = evaluated.iter().map(|one| one.rows.len()).sum();
    let mut keys = foldhash::HashSet::default();
    let mut repeats = evaluated.iter().flat_map(|one| &one.rows).filter(|row| !keys.insert(row.key));
    repeats.nth(count / 20).is_none()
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
            documents: keys.into_iter().map(|key| Record { key, rows: 0..0, extras: None }).collect(),
            ..Self::default()
        }
    }

    pub fn of(inputs: &[Input], now: Time) -> Result<Self, Error> {
        let mut all = Self {
            documents: Vec::with_capacity(inputs.len()),
            rows: Vec::with_capacity(inputs.len()),
            // JSON is longer than BSON, and growing would copy it all.
            text: Vec::with_capacity(inputs.iter().map(|input| input.bson.len()).sum::<usize>() * 3 / 2),
            bytes: 0,
        };
        let mut output = Output::default();
        let mut key = Vec::new();
        for input in inputs {
            let id = Id::of(&input.bson)?;
            key.clear();
            id.write_key(&mut key);
            let start = all.rows.len();
            let extras = match input.existence {
                Existence::Present => all.add_document(input, id, now, &mut output),
                Existence::Absent => None,
                Existence::Duplicated => Some(Box::new(duplicated(&input.target, id))),
            };
            let key = DocumentKey::new(input.target.collection, &key);
            all.documents.push(Record { key, rows: start..all.rows.len(), extras });
            all.bytes += OVERHEAD_BYTES;
        }
        Ok(all)
    }

    fn add_document(&mut self, input: &Input, id: Id<'_>, now: Time, output: &mut Output) -> Option<Box<Extras>> {
        let target = &input.target;
        let collection = target.describe();
        let document = sakia_rules::Document::new(&input.bson, now.seconds().into());
        let mut extras = Extras { is_compared: target.is_compared, bson_bytes: input.bson.len(), ..Extras::default() };
        let evaluate_edit = |edit: &PlannedView| {
            let mut edited = Output::default();
            edit.rules.evaluate(&collection, &document, &mut edited);
            edited
        };
        for view in &target.views {
            output.clear();
            view.rules.evaluate(&collection, &document, output);
            self.add_rows(view, output);
            let problem = output.problems().first().map(|reason| problem(&collection, id, view, reason));
            let mut due = output.next_change();
            if let Some(edit) = target.edits.iter().find(|edit| edit.id == view.id) {
                let edited = evaluate_edit(edit);
                extras.is_changed_by_edit |= !is_same(output, &edited);
                // Being due too early does no harm, so the earlier second serves both rules and spares the switch.
                due = due.into_iter().chain(edited.next_change()).min();
            }
            if problem.is_some() || due.is_some() {
                assert!(due.is_none_or(|due| due > now.seconds().into()), "what is evaluated is no longer due");
                extras.notes.push(Note { view: view.id, problem, due });
            }
        }
        for added in target.edits.iter().filter(|edit| target.views.iter().all(|view| view.id != edit.id)) {
            let edited = evaluate_edit(added);
            extras.is_changed_by_edit |= !is_same(&Output::default(), &edited) || edited.next_change().is_some();
        }
        if extras.notes.is_empty() && !extras.is_compared {
            return None;
        }
        extras.id = id.wrapped("_id").into_bytes();
        self.bytes += extras.id.len() + OVERHEAD_BYTES;
        Some(Box::new(extras))
    }

    fn add_rows(&mut self, view: &PlannedView, output: &Output) {
        let start = self.rows.len();
        let mut previous: Option<(&str, Range<usize>)> = None;
        for row in output.rows() {
            // A row that goes to many buckets is held once.
            let data = match previous {
                Some((text, range)) if std::ptr::eq(text, row.data) => range,
                _ => self.add_text(row.data),
            };
            previous = Some((row.data, data.clone()));
            // Lookups decide access, so their values are compared whole, never by hash.
            let id = if view.is_lookup() { data.clone() } else { self.add_text(row.id) };
            let table = self.add_text(row.table);
            self.bytes += data.len() + id.len() + OVERHEAD_BYTES;
            self.rows.push(RowSpans {
                key: ViewKey::new(view.id, row.parameters),
                table,
                id,
                data,
                digest: row.digest,
            });
        }
        if self.rows.len() > start + 1 {
            self.keep_last_of_each(start);
        }
    }

    fn add_text(&mut self, text: &str) -> Range<usize> {
        self.text.extend_from_slice(text.as_bytes());
        self.text.len() - text.len()..self.text.len()
    }

    fn resolve(&self, row: &RowSpans) -> FiledRow<'_> {
        let text = |range: &Range<usize>| &self.text[range.clone()];
        FiledRow { key: row.key, table: text(&row.table), id: text(&row.id), data: text(&row.data), digest: row.digest }
    }

    /// A device keeps one entry for each (bucket, table, id) of a document.
    fn keep_last_of_each(&mut self, start: usize) {
        let mut rows = self.rows.split_off(start);
        let mut seen = foldhash::HashSet::default();
        rows.reverse();
        rows.retain(|row| {
            let FiledRow { key, table, id, .. } = self.resolve(row);
            seen.insert((key, table, id))
        });
        drop(seen);
        self.rows.extend(rows.into_iter().rev());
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_are_scattered_until_more_than_one_in_twenty_shares_a_bucket() {
        let in_buckets = |buckets: usize| {
            let row = |number: usize| {
                let key = ViewKey::new(ViewId(1), &(number % buckets).to_string());
                RowSpans { key, table: 0..0, id: 0..0, data: 0..0, digest: 0 }
            };
            [0..50, 50..100].map(|numbers| Evaluated { rows: numbers.map(row).collect(), ..Evaluated::default() })
        };
        assert_eq!([100, 95, 94, 1].map(|buckets| are_scattered(&in_buckets(buckets))), [true, true, false, false]);
    }
}
