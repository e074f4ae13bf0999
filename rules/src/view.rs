//! One stored result of the rules.

use std::sync::Arc;

use crate::{
    collection::{Collection, CollectionPattern},
    eval::{Context, Output},
    ir::{self, Branch, Query, ViewKind},
    value::{Document, Format},
};

/// Rises whenever a view may start to give other rows under the same identity. Its stored rows must then be checked.
pub const EVALUATOR: i32 = 3;

pub struct View {
    kind: ViewKind,
    label: String,
    identity: [u8; 32],
    patterns: Vec<CollectionPattern>,
    format: Format,
    queries: Vec<Query>,
}

impl View {
    pub(crate) fn new(kind: ViewKind, label: &str, format: Format, mut queries: Vec<Query>) -> Arc<Self> {
        let identity = ir::identity(kind, format, &queries);
        queries.iter_mut().flat_map(|query| &mut query.branches).for_each(Branch::finish);
        let mut patterns: Vec<_> = queries.iter().map(|query| query.pattern.clone()).collect();
        patterns.sort();
        patterns.dedup();
        Arc::new(Self { kind, label: label.to_owned(), identity, patterns, format, queries })
    }

    pub fn kind(&self) -> ViewKind {
        self.kind
    }

    /// Equal for two views only if they give the same rows for every document.
    pub fn identity(&self) -> [u8; 32] {
        self.identity
    }

    /// The name of the first stream that uses it.
    pub fn label(&self) -> &str {
        &self.label
    }

    pub fn patterns(&self) -> &[CollectionPattern] {
        &self.patterns
    }

    pub fn reads(&self, collection: &Collection) -> bool {
        self.patterns.iter().any(|pattern| pattern.matches(collection))
    }

    /// Appends the document's rows in rule order. A row may repeat.
    pub fn evaluate(&self, collection: &Collection, document: &Document, output: &mut Output) {
        let queries = self.queries.iter().filter(|query| query.pattern.matches(collection));
        output.add_document(&mut Context::of_document(collection, document, self.format), queries);
    }

    /// Whether both are bucket views that can give one document the same table with different data.
    pub fn may_share_rows(&self, other: &Self) -> bool {
        self.queries.iter().any(|own| other.queries.iter().any(|theirs| own.may_share_rows(theirs)))
    }

    pub(crate) fn format(&self) -> Format {
        self.format
    }

    pub(crate) fn queries(&self) -> &[Query] {
        &self.queries
    }
}
