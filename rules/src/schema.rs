//! Checks rules against a sample of the database, which has no schema to ask.

use std::collections::BTreeMap;

use crate::{
    collection::{Collection, CollectionPattern},
    diagnostic::{Diagnostic, Note, Notes, Span, closest},
    ir::Mention,
    rules::Rules,
    sql::quote,
    value::Document,
};

/// A field counts as common if one sampled document in so many has it.
const COMMON_ONE_IN: usize = 10;

/// One collection. For those that the rules do not read, the names are enough, and feed suggestions.
#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub database: String,
    pub name: String,
    pub is_default_database: bool,
    /// Raw BSON. With none, nothing is said about fields.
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

    /// How many documents have each top-level field.
    pub(crate) fn field_counts(&self) -> BTreeMap<&str, usize> {
        let mut counts = BTreeMap::new();
        for document in self.documents() {
            document.names().for_each(|name| *counts.entry(name).or_default() += 1);
        }
        counts
    }
}

/// A name that the rules rely on, and that the samples lack.
struct Absence {
    note: Note,
    /// Whether it is so close to a common name that it is most likely a typo.
    is_near_miss: bool,
}

impl Rules {
    /// Warnings about collections and fields that the database lacks.
    pub fn check_samples(&self, samples: &[Sample]) -> Vec<Diagnostic> {
        let mut notes = Notes::default();
        self.absences(samples).into_iter().for_each(|absence| notes.add(absence.note));
        notes.locate(&self.text)
    }

    /// The names that no sample has, but that are close to a collection's or to a field's that many documents have.
    pub fn near_misses(&self, samples: &[Sample]) -> Vec<Diagnostic> {
        let mut notes = Notes::default();
        let absences = self.absences(samples).into_iter();
        absences.filter(|absence| absence.is_near_miss).for_each(|absence| notes.add(absence.note));
        notes.locate(&self.text)
    }

    fn absences(&self, samples: &[Sample]) -> Vec<Absence> {
        let counts: Vec<_> = samples.iter().map(Sample::field_counts).collect();
        let absence = |Mention { start, end, pattern, field }: &Mention| {
            let read: Vec<_> =
                samples.iter().zip(&counts).filter(|(sample, _)| pattern.matches(&sample.collection())).collect();
            match field {
                None => read.is_empty().then(|| missing_collection(&(*start..*end), pattern, samples)),
                Some(field) => missing_field(&(*start..*end), pattern, field, &read),
            }
        };
        self.mentions.iter().filter_map(absence).collect()
    }
}

fn missing_collection(span: &Span, pattern: &CollectionPattern, samples: &[Sample]) -> Absence {
    let database = pattern.whole_database();
    let neighbours = samples.iter().filter(|sample| database.matches(&sample.collection()));
    let meant = closest(&pattern.name, neighbours.map(|sample| sample.name.as_str()));
    let note = Note::new(span, format!("the database has no collection `{pattern}`"));
    Absence { note: suggest(note, meant), is_near_miss: meant.is_some() && is_telling(&pattern.name) }
}

fn missing_field(
    span: &Span,
    pattern: &CollectionPattern,
    field: &str,
    read: &[(&Sample, &BTreeMap<&str, usize>)],
) -> Option<Absence> {
    let known = read.iter().flat_map(|(_, counts)| counts.keys().copied());
    if known.clone().next().is_none() || read.iter().any(|(_, counts)| counts.contains_key(field)) {
        return None;
    }
    let common = read.iter().flat_map(|(sample, counts)| {
        counts.iter().filter(|(_, count)| **count * COMMON_ONE_IN >= sample.documents.len()).map(|(name, _)| *name)
    });
    let meant = closest(field, common);
    let note = Note::new(span, format!("no sampled document of `{pattern}` has the field `{field}`"));
    let note = suggest(note, meant.or_else(|| closest(field, known)));
    Some(Absence { note, is_near_miss: meant.is_some() && is_telling(field) })
}

/// Any two names of a letter or two are close.
fn is_telling(name: &str) -> bool {
    name.len() > 2
}

fn suggest(note: Note, meant: Option<&str>) -> Note {
    match meant {
        Some(name) => note.hint(format!("did you mean `{}`?", quote(name))),
        None => note,
    }
}
