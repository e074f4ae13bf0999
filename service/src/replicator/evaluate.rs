//! Documents to rows. This needs no state, so it runs ahead of the writer, on all cores.

use std::{ops::Range, sync::Arc, time::Instant};

use bytes::Bytes;
use rayon::prelude::*;
use sakia_rules::Output;
use sakia_source::{Id, Namespace};
use sakia_storage::{CollectionId, DocumentKey, Problem, ViewId, ViewKey};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    compute,
    plan::{Plan, View},
};
use crate::observe::metrics::METRICS;

/// One core's share at a time. It bounds the rows in memory when many views multiply each document.
const SLICE_BYTES: usize = 256 << 10;
/// What a row or a document costs in memory beside its text.
const OVERHEAD_BYTES: usize = 128;

/// A collection, and the views to evaluate on it.
pub struct Target {
    pub collection: CollectionId,
    pub namespace: Namespace,
    pub views: Vec<View>,
}

pub struct Input {
    pub target: Arc<Target>,
    /// The document, or only its `_id` if it no longer exists.
    pub bson: Bytes,
    pub exists: bool,
}

/// Documents and their rows.
#[derive(Default)]
pub struct Evaluated {
    pub documents: Vec<Document>,
    rows: Vec<Row>,
    text: Vec<u8>,
    /// About what it will take to store.
    pub bytes: usize,
}

pub struct Document {
    pub key: DocumentKey,
    rows: Range<usize>,
    /// For each view that withholds rows, the stored form of a [`Problem`].
    pub problems: Vec<(ViewId, Vec<u8>)>,
}

#[derive(Clone)]
struct Row {
    key: ViewKey,
    table: Range<usize>,
    id: Range<usize>,
    data: Range<usize>,
    hash: u64,
}

/// One row for one bucket. For a lookup, the table is empty and the id is the value.
#[derive(Clone, Copy)]
pub struct RowRef<'a> {
    pub key: ViewKey,
    pub table: &'a [u8],
    pub id: &'a [u8],
    pub data: &'a [u8],
    pub hash: u64,
}

/// Takes inputs from the front, a slice for each core, and evaluates them.
pub fn next_round(plan: &Plan, inputs: &mut &[Input]) -> Result<Vec<Evaluated>, sakia_source::Error> {
    let started = Instant::now();
    let (mut slices, mut bytes): (Vec<&[Input]>, usize) = (Vec::new(), 0);
    while !inputs.is_empty() && (slices.is_empty() || slices.len() < rayon::current_num_threads()) {
        let full = bytes + SLICE_BYTES;
        let count = inputs.iter().position(|input| {
            bytes += input.bson.len() * input.target.views.len().div_ceil(8) + OVERHEAD_BYTES;
            bytes >= full
        });
        slices.extend(inputs.split_off(..count.map_or(inputs.len(), |last| last + 1)));
    }
    let evaluated = compute(bytes > SLICE_BYTES / 8, || match slices[..] {
        [only] => Ok(vec![Evaluated::of(plan, only)?]),
        _ => slices.par_iter().map(|slice| Evaluated::of(plan, slice)).collect(),
    });
    METRICS.evaluate_seconds.observe(started.elapsed().as_secs_f64());
    evaluated
}

impl Evaluated {
    /// Documents that no longer exist.
    pub fn absent(keys: Vec<DocumentKey>) -> Self {
        let documents = keys.into_iter().map(|key| Document { key, rows: 0..0, problems: Vec::new() }).collect();
        Self { documents, ..Self::default() }
    }

    /// In rule order, and at most one for each (bucket, table, id).
    pub fn rows(&self, document: &Document) -> impl Iterator<Item = RowRef<'_>> {
        self.rows[document.rows.clone()].iter().map(|row| self.resolve(row))
    }

    fn resolve(&self, row: &Row) -> RowRef<'_> {
        let text = |range: &Range<usize>| &self.text[range.clone()];
        RowRef { key: row.key, table: text(&row.table), id: text(&row.id), data: text(&row.data), hash: row.hash }
    }

    fn of(plan: &Plan, inputs: &[Input]) -> Result<Self, sakia_source::Error> {
        let mut all = Self {
            documents: Vec::with_capacity(inputs.len()),
            rows: Vec::with_capacity(inputs.len()),
            // JSON is longer than BSON, and growing would copy it all.
            text: Vec::with_capacity(inputs.iter().map(|input| input.bson.len()).sum::<usize>() * 3 / 2),
            bytes: 0,
        };
        let (mut output, mut key) = (Output::default(), Vec::new());
        for Input { target, bson, exists } in inputs {
            let id = Id::of(bson)?;
            key.clear();
            id.write_key(&mut key);
            let (start, mut problems) = (all.rows.len(), Vec::new());
            if *exists {
                let collection = plan.describe(&target.namespace);
                let document = sakia_rules::Document::new(bson, jiff::Timestamp::now().as_second());
                for view in &target.views {
                    output.clear();
                    view.rules.evaluate(&collection, &document, &mut output);
                    all.add_rows(view, &output);
                    if let Some(reason) = output.problems().first() {
                        problems.push((view.id, problem(&collection, id, view, reason)));
                    }
                }
            }
            let key = DocumentKey::new(target.collection, &key);
            all.documents.push(Document { key, rows: start..all.rows.len(), problems });
            all.bytes += OVERHEAD_BYTES;
        }
        Ok(all)
    }

    fn add_rows(&mut self, view: &View, output: &Output) {
        let start = self.rows.len();
        let mut previous: Option<(&str, Range<usize>, u64)> = None;
        for row in output.rows() {
            // A row that goes to many buckets is held once.
            let (data, hash) = match previous {
                Some((text, range, hash)) if std::ptr::eq(text, row.data) => (range, hash),
                _ => (self.add_text(row.data), xxh3_64(row.data.as_bytes())),
            };
            previous = Some((row.data, data.clone(), hash));
            // Lookups decide access, so their values are compared whole, never by hash.
            let id = if view.is_lookup() { data.clone() } else { self.add_text(row.id) };
            let table = self.add_text(row.table);
            self.bytes += data.len() + id.len() + OVERHEAD_BYTES;
            self.rows.push(Row { key: ViewKey::new(view.id, row.parameters), table, id, data, hash });
        }
        if self.rows.len() > start + 1 {
            self.keep_last_of_each(start);
        }
    }

    fn add_text(&mut self, text: &str) -> Range<usize> {
        self.text.extend_from_slice(text.as_bytes());
        self.text.len() - text.len()..self.text.len()
    }

    /// A device keeps one entry for each (bucket, table, id) of a document.
    fn keep_last_of_each(&mut self, start: usize) {
        let mut rows = self.rows.split_off(start);
        let mut seen = foldhash::HashSet::default();
        rows.reverse();
        rows.retain(|row| {
            let RowRef { key, table, id, .. } = self.resolve(row);
            seen.insert((key, table, id))
        });
        drop(seen);
        self.rows.extend(rows.into_iter().rev());
    }
}

fn problem(collection: &sakia_rules::Collection<'_>, id: Id<'_>, view: &View, reason: &str) -> Vec<u8> {
    let sakia_rules::Collection { database, name, is_default_database } = collection;
    let id = id.wrapped("_id");
    let problem = Problem {
        collection: if *is_default_database { (*name).to_owned() } else { format!("{database}.{name}") },
        id: id.get("_id").ok().flatten().map_or_else(|| "(not valid UTF-8)".to_owned(), sakia_rules::describe_id),
        reason: format!("{}: {reason:.500}", view.rules.label()),
    };
    serde_json::to_vec(&problem).expect("strings always serialise")
}
