//! Checks rules against a sample of the database, which has no schema to ask.

use std::collections::BTreeSet;

use crate::{
    collection::{Collection, CollectionPattern},
    diagnostic::{Diagnostic, Note, Notes, closest},
    eval::{Context, Output},
    ir::{Mention, Query},
    rules::Rules,
    sql::quote,
    value::Document,
    view::View,
};

/// One collection. For those that the rules do not read, the names are enough, and feed suggestions.
#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub database: String,
    pub name: String,
    pub is_default_database: bool,
    /// Top-level fields seen. With none here or in `documents`, nothing is said about fields.
    pub fields: BTreeSet<String>,
    /// Raw BSON.
    pub documents: Vec<Vec<u8>>,
    /// When they were read, in seconds since 1970.
    pub now: i64,
}

impl Sample {
    pub fn collection(&self) -> Collection<'_> {
        Collection { database: &self.database, name: &self.name, is_default_database: self.is_default_database }
    }

    pub fn documents(&self) -> impl Iterator<Item = Document<'_>> {
        self.documents.iter().map(|bytes| Document::new(bytes, self.now))
    }
}

impl Rules {
    /// Warnings about collections and fields that the database lacks, and about rows that come out wrong.
    pub fn check_samples(&self, samples: &[Sample]) -> Vec<Diagnostic> {
        let mut notes = Notes::default();
        let fields: Vec<BTreeSet<&str>> = samples.iter().map(fields).collect();
        for mention in &self.mentions {
            let is_read = |index: &usize| mention.pattern.matches(&samples[*index].collection());
            let read: Vec<_> = (0..samples.len()).filter(is_read).collect();
            let span = mention.start..mention.end;
            match &mention.field {
                None if read.is_empty() => notes.add(missing_collection(mention, samples)),
                None => {}
                Some(field) => {
                    let mut known = read.iter().flat_map(|at| &fields[*at]).copied().peekable();
                    if known.peek().is_some() && !read.iter().any(|at| fields[*at].contains(field.as_str())) {
                        let message = format!("no sampled document of `{}` has the field `{field}`", mention.pattern);
                        notes.add(suggest(Note::new(&span, message), field, known));
                    }
                }
            }
        }
        for (_, view) in self.streams.iter().flat_map(|stream| &stream.worded) {
            for query in view.queries() {
                for sample in samples.iter().filter(|sample| query.pattern.matches(&sample.collection())) {
                    check_rows(view, query, sample, &mut notes);
                }
            }
        }
        notes.locate(&self.text)
    }
}

fn fields(sample: &Sample) -> BTreeSet<&str> {
    let seen = sample.documents().flat_map(|document| document.names().collect::<Vec<_>>());
    sample.fields.iter().map(String::as_str).chain(seen).collect()
}

fn suggest<'a>(note: Note, name: &str, known: impl Iterator<Item = &'a str>) -> Note {
    match closest(name, known) {
        Some(known) if known.to_lowercase() == name => {
            note.hint(format!("did you mean `{}`? unquoted names fold to lower case", quote(known)))
        }
        Some(known) => note.hint(format!("did you mean `{}`?", quote(known))),
        None => note,
    }
}

fn missing_collection(Mention { start, end, pattern, .. }: &Mention, samples: &[Sample]) -> Note {
    let whole_database = CollectionPattern { name: String::new(), is_prefix: true, ..pattern.clone() };
    let neighbours = samples.iter().filter(|sample| whole_database.matches(&sample.collection()));
    let note = Note::new(&(*start..*end), format!("the database has no collection `{pattern}`"));
    suggest(note, &pattern.name, neighbours.map(|sample| sample.name.as_str()))
}

fn check_rows(view: &View, query: &Query, sample: &Sample, notes: &mut Notes) {
    let Some(projection) = query.projection() else { return };
    let collection = sample.collection();
    let mut output = Output::default();
    for document in sample.documents() {
        output.clear();
        for branch in &query.branches {
            output.add_branch(&mut Context::of_document(&collection, &document, view.format()), query, branch);
        }
        if let Some(fault) = output.problems().first() {
            let message = format!("document {} of `{}` is withheld: {fault}", document.describe_id(), sample.name);
            return notes.add(Note::new(&projection.span, message));
        }
    }
}
