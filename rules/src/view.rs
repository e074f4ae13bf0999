//! One stored result of the rules.

use std::sync::{Arc, LazyLock};

pub use crate::ir::View;
use crate::{
    collection::{Collection, CollectionPattern},
    eval::{self, Context, Output, Rank},
    inherit::Linked,
    ir::{self, Branch, Condition, Expr, Query, ViewKind},
    value::{Document, Format},
};

/// Rises whenever a view may start to give other rows under the same identity. Its stored rows must then be checked.
pub const EVALUATOR: i32 = 3;

/// The parameters of a parent are held in memory for each of its children in a batch.
const INHERITED_BYTES_MAX: usize = 1024;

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
    ///
    /// This is all that the document alone can tell. If the view has a [parent](Self::parent), the parameters are still
    /// [`Linked`]. If it has a [limit](Self::limit), the result is the rank that the rows compete with.
    pub fn evaluate(&self, collection: &Collection, document: &Document, output: &mut Output) -> Option<Rank> {
        let first = output.rows().len();
        let mut context = Context::of_document(collection, document, self.format);
        output.add_document(&mut context, self.queries.iter().filter(|query| query.pattern.matches(collection)));
        let handed_bytes = |parameters: &str| match self.parent(collection) {
            Some(_) => parameters.len() - Linked::new(parameters).link.len(),
            None => parameters.len(),
        };
        if self.kind == ViewKind::Parent
            && output.rows().skip(first).any(|row| handed_bytes(row.parameters) > INHERITED_BYTES_MAX)
        {
            output
                .withhold(first, format!("its children would inherit more than {INHERITED_BYTES_MAX} bytes of values"));
        }
        let limit = self.queries.first()?.limit.as_ref().filter(|_| output.rows().len() > first)?;
        eval::rank(&context, limit).map_err(|fault| output.withhold(first, fault)).ok()
    }

    /// The view from which this collection's rows inherit parameters.
    pub fn parent(&self, collection: &Collection) -> Option<&Arc<Self>> {
        self.queries.iter().find(|query| query.pattern.matches(collection))?.parent.as_ref()
    }

    /// Each collection that follows a parent, with that parent's collection.
    pub fn links(&self) -> impl Iterator<Item = (&CollectionPattern, &CollectionPattern)> {
        self.queries.iter().filter_map(|query| Some((&query.pattern, &query.parent.as_ref()?.patterns[0])))
    }

    /// The parents for all its collections. One may repeat.
    pub fn parents(&self) -> impl Iterator<Item = &Arc<Self>> {
        self.queries.iter().filter_map(|query| query.parent.as_ref())
    }

    /// Its parents, and theirs. A parent view has at most one.
    pub fn ancestors(&self) -> impl Iterator<Item = &Arc<Self>> {
        self.parents().flat_map(|parent| std::iter::successors(Some(parent), |view| view.parents().next()))
    }

    /// How many ancestors lie above its deepest rows. A view is deeper than each of its parents.
    pub fn depth(&self) -> usize {
        self.parents().map(|parent| parent.depth() + 1).max().unwrap_or(0)
    }

    /// How many documents of each group it keeps.
    pub fn limit(&self) -> Option<usize> {
        Some(self.queries.first()?.limit.as_ref()?.count)
    }

    /// In a parent view, the link by which children name this document: its `_id` as JSON, if anything can match that.
    pub fn link_to(&self, collection: &Collection, document: &Document) -> Option<String> {
        static ID: LazyLock<Condition> =
            LazyLock::new(|| Condition { expr: Expr::Field { table: 0, name: "_id".into() }, text: "_id".into() });
        if self.kind != ViewKind::Parent {
            return None;
        }
        let mut link = Vec::with_capacity(40);
        let can_match = Context::of_document(collection, document, self.format).write_key(&ID, &mut link).ok()?;
        can_match.then(|| String::from_utf8_lossy(&link).into_owned())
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
