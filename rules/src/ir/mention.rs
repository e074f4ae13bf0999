//! What the rules expect of the database.

use crate::{collection::CollectionPattern, diagnostic::Span};

/// A place in the file that relies on something in the database.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Mention {
    pub start: usize,
    pub end: usize,
    pub pattern: CollectionPattern,
    pub field: Option<String>,
}

impl Mention {
    pub fn new(span: Span, pattern: &CollectionPattern, field: Option<&str>) -> Self {
        Self { start: span.start, end: span.end, pattern: pattern.clone(), field: field.map(str::to_owned) }
    }
}
