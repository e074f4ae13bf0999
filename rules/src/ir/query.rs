//! The part of a query that one document answers.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::expr::{Condition, Guard};
use crate::{
    collection::CollectionPattern,
    diagnostic::Span,
    value::{Elements, Format},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ViewKind {
    Bucket,
    Lookup,
    /// The parameters that each document hands down to the rows that name it.
    Parent,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Loop {
    pub slot: usize,
    pub source: Condition,
    pub elements: Elements,
}

/// Gives `keys` for a document or request that passes the filters, once for each combination of elements.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Branch {
    pub filters: Vec<Condition>,
    pub loops: Vec<Loop>,
    pub element_filters: Vec<Condition>,
    pub keys: Vec<Condition>,
}

#[derive(Clone)]
pub(crate) struct Query {
    pub pattern: CollectionPattern,
    pub yields: Yields,
    pub branches: Vec<Branch>,
    /// If there is one, the last key of each branch is the link to it.
    pub parent: Option<Arc<View>>,
    pub limit: Option<Limit>,
}

/// One stored result of the rules. Its methods are in `view.rs`.
pub struct View {
    pub(crate) kind: ViewKind,
    pub(crate) label: String,
    pub(crate) identity: [u8; 32],
    pub(crate) patterns: Vec<CollectionPattern>,
    pub(crate) format: Format,
    pub(crate) queries: Vec<Query>,
}

/// Keeps the first `count` documents of each group.
#[derive(Clone)]
pub(crate) struct Limit {
    pub count: usize,
    /// Each with whether it descends.
    pub order: Vec<(Condition, bool)>,
    pub group: Vec<Condition>,
}

#[derive(Clone)]
pub(crate) enum Yields {
    Rows(Projection),
    Results(Vec<Condition>),
}

#[derive(Clone)]
pub(crate) struct Projection {
    /// `None` is the collection's own name.
    pub table: Option<String>,
    /// Their names are distinct.
    pub columns: Vec<Column>,
    pub star: Option<Star>,
    /// The fields that `*` leaves out, sorted.
    pub except: Vec<String>,
    pub reads_elements: bool,
    /// The names by which the columns hide fields. They follow from the rest.
    pub guards: Vec<Guard>,
    /// Of the query in the file, for messages.
    pub span: Span,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Column {
    pub name: String,
    pub value: Condition,
    pub is_before_star: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Star {
    /// Every field, each replacing an earlier column.
    All,
    /// The fields that do not start with `_`, each replacing an earlier column only if that is NULL.
    Legacy,
}

impl Branch {
    pub fn tests(&self) -> impl Iterator<Item = &Condition> + Clone {
        self.filters.iter().chain(&self.element_filters)
    }

    /// Its tests, its keys, and the arrays that it loops over.
    pub fn conditions(&self) -> impl Iterator<Item = &Condition> {
        self.tests().chain(&self.keys).chain(self.loops.iter().map(|each| &each.source))
    }
}

impl Projection {
    /// Whether `*` passes on the field of this name.
    pub fn star_covers(&self, name: &[u8]) -> bool {
        self.star.is_some_and(|star| star == Star::All || !name.starts_with(b"_"))
            && !self.except.iter().any(|hidden| hidden.as_bytes() == name)
    }

    /// Whether the two give any one document the same columns, in whatever order.
    fn gives_same_data(&self, other: &Self) -> bool {
        let has = |column: &Column| other.columns.contains(column);
        self.star == other.star
            && self.except == other.except
            && self.columns.len() == other.columns.len()
            && self.columns.iter().all(has)
            && !self.reads_elements
    }
}

impl Query {
    pub fn new(pattern: CollectionPattern, yields: Yields, branches: Vec<Branch>) -> Self {
        Self { pattern, yields, branches, parent: None, limit: None }
    }

    pub fn has_same_parent(&self, other: &Self) -> bool {
        self.parent.as_ref().map(|parent| parent.identity) == other.parent.as_ref().map(|parent| parent.identity)
    }

    pub fn projection(&self) -> Option<&Projection> {
        if let Yields::Rows(projection) = &self.yields { Some(projection) } else { None }
    }

    /// Whether the two can give one document the same table with different data.
    pub fn may_share_rows(&self, other: &Self) -> bool {
        let Some((own, theirs)) = self.projection().zip(other.projection()) else { return false };
        let is_same_table = match (&own.table, &theirs.table) {
            (Some(own), Some(theirs)) => own == theirs,
            (Some(table), None) | (None, Some(table)) => self.pattern.names(table) && other.pattern.names(table),
            (None, None) => true,
        };
        is_same_table && self.pattern.overlaps(&other.pattern) && !own.gives_same_data(theirs)
    }
}
