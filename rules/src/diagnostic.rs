//! Errors and warnings about a rule file, each tied to a place in it.

use std::{collections::HashSet, fmt, ops::Range};

use serde::Serialize;

pub(crate) type Span = Range<usize>;

/// More than this many errors, or warnings, help nobody and would let a hostile file fill memory.
const DIAGNOSTICS_MAX: usize = 500;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Diagnostic {
    pub message: String,
    pub hint: Option<String>,
    /// Bytes of the file.
    #[serde(skip)]
    pub span: Range<usize>,
    /// Counts from 1.
    pub line: usize,
    /// Counts characters, from 1.
    pub column: usize,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "line {}: {}", self.line, self.message)?;
        self.hint.iter().try_for_each(|hint| write!(formatter, " ({hint})"))
    }
}

/// A diagnostic before its line and column are known.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Note {
    pub span: Span,
    message: String,
    hint: Option<String>,
}

impl Note {
    pub fn new(span: &Span, message: impl Into<String>) -> Self {
        Self { span: span.clone(), message: message.into(), hint: None }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Hints at the candidate that `word` may be a misspelling of, or else lists them all.
    pub fn suggest<'a>(self, word: &str, candidates: impl IntoIterator<Item = &'a str> + Clone) -> Self {
        if let Some(candidate) = closest(word, candidates.clone()) {
            return self.hint(format!("did you mean `{candidate}`?"));
        }
        let all: Vec<_> = candidates.into_iter().take(50).map(|candidate| format!("`{candidate}`")).collect();
        if all.is_empty() { self } else { self.hint(format!("expected one of {}", all.join(", "))) }
    }
}

pub(crate) fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    candidates
        .into_iter()
        .filter(|candidate| word.len() < 100 && candidate.len() < 100)
        .map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= word.len().div_ceil(4))
        .min()
        .map(|(_, candidate)| candidate)
}

/// A set, because a CTE or a YAML alias is looked at once for each use.
#[derive(Default)]
pub(crate) struct Notes(HashSet<Note>);

impl Notes {
    pub fn add(&mut self, note: Note) {
        if !self.is_full() {
            self.0.insert(note);
        }
    }

    pub fn absorb(&mut self, other: &mut Self) {
        other.0.drain().for_each(|note| self.add(note));
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= DIAGNOSTICS_MAX
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// In the order of the file.
    pub fn locate(self, text: &str) -> Vec<Diagnostic> {
        let mut notes: Vec<_> = self.0.into_iter().collect();
        notes.sort_by(|a, b| (a.span.start, &a.message, a.span.end).cmp(&(b.span.start, &b.message, b.span.end)));
        let mut position = 0;
        let mut line = 1;
        let mut column = 1;
        let locate = |Note { span, message, hint }| {
            let start = text.floor_char_boundary(span.start);
            for (offset, character) in text[position..start].char_indices() {
                match character {
                    '\r' if text[position + offset + 1..].starts_with('\n') => {}
                    '\n' | '\r' => {
                        line += 1;
                        column = 1;
                    }
                    '\u{feff}' => {}
                    _ => column += 1,
                }
            }
            position = start;
            Diagnostic { message, hint, span: start..text.ceil_char_boundary(span.end.max(start)), line, column }
        };
        notes.into_iter().map(locate).collect()
    }
}
