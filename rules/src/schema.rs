//! Checks rules against a sample of the database, which has no schema to ask.

use std::collections::BTreeSet;

use crate::{
    Collection, CollectionPattern, Diagnostic, Document, Output, Rules, View,
    diagnostic::{Note, Notes, closest},
    eval::Context,
    plan::{Mention, Query, Yields},
    sql::quote,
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
    /// Whether the service needs post-images here and will not get them.
    pub lacks_post_images: bool,
}

impl Sample {
    pub fn collection(&self) -> Collection<'_> {
        Collection { database: &self.database, name: &self.name, is_default_database: self.is_default_database }
    }
}

impl Rules {
    /// All the collections that the views read.
    pub fn patterns(&self) -> Vec<CollectionPattern> {
        let patterns: BTreeSet<_> = self.views.iter().flat_map(|view| view.patterns()).collect();
        patterns.into_iter().cloned().collect()
    }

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
                None => {
                    for Sample { name, .. } in read.iter().map(|at| &samples[*at]).filter(|s| s.lacks_post_images) {
                        let note = Note::new(&span, format!("post-images are off for the collection `{name}`"));
                        notes.add(note.hint("set `post_images: auto_configure`, or enable `changeStreamPreAndPostImages` with `collMod`"));
                    }
                }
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
            for query in &view.queries {
                for sample in samples.iter().filter(|sample| query.pattern.matches(&sample.collection())) {
                    check_rows(view, query, sample, &mut notes);
                }
            }
        }
        notes.locate(&self.text)
    }
}

fn fields(sample: &Sample) -> BTreeSet<&str> {
    let seen = sample.documents.iter().flat_map(|bytes| Document::new(bytes).names().collect::<Vec<_>>());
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
    let Yields::Rows(projection) = &query.yields else { return };
    let (collection, mut output) = (sample.collection(), Output::default());
    let (mut without_id, mut problem) = (None, None);
    for document in sample.documents.iter().map(|bytes| Document::new(bytes)) {
        output.clear();
        for branch in &query.branches {
            output.add_branch(&mut Context::of_document(&collection, &document, view.format), query, branch);
        }
        if output.rows().any(|row| row.id.is_empty()) {
            without_id.get_or_insert_with(|| document.describe_id());
        }
        if let Some(fault) = output.problems().first() {
            problem.get_or_insert_with(|| {
                format!("document {} of `{}` is withheld: {fault}", document.describe_id(), sample.name)
            });
        }
    }
    if let Some(id) = without_id {
        let note =
            Note::new(&projection.span, format!("document {id} of `{}` gives a row without an `id`", sample.name));
        notes.add(note.hint("a device keeps one row for each id; select `_id AS id`"));
    }
    if let Some(message) = problem {
        notes.add(Note::new(&projection.span, message));
    }
}
