//! The syntax tree. Its spans count bytes of the SQL text, not of the file.

use crate::{
    diagnostic::{Note, Span},
    value::Value,
};

/// Every walk of a tree recurses, and must fit in a 2 MiB stack in a debug build.
pub(crate) const DEPTH_MAX: usize = 200;
/// How many levels of `DEPTH_MAX` a subquery uses up.
pub(crate) const SUBQUERY_DEPTH: usize = 3;

pub(crate) fn too_deep(span: &Span) -> Note {
    Note::new(span, format!("the query nests deeper than the limit of {DEPTH_MAX} levels"))
}

#[derive(Default)]
pub(crate) struct Select {
    pub span: Span,
    pub columns: Vec<Column>,
    pub from: Vec<Table>,
    /// Those of `ON`, then that of `WHERE`.
    pub conditions: Vec<Node>,
    pub limit: Option<Box<Limit>>,
}

/// `ORDER BY order LIMIT count BY group`.
pub(crate) struct Limit {
    pub span: Span,
    /// Each with whether it descends.
    pub order: Vec<(Node, bool)>,
    pub count: usize,
    pub group: Vec<Node>,
}

pub(crate) enum Column {
    Star { table: Option<Name>, except: Vec<Name>, span: Span },
    Value { node: Node, alias: Option<Name> },
}

pub(crate) struct Table {
    pub span: Span,
    pub source: Source,
    pub alias: Option<Name>,
}

pub(crate) enum Source {
    Named { database: Option<Name>, name: Name },
    Function { name: Name, arguments: Vec<Node> },
    Subquery(Box<Select>),
}

pub(crate) struct Name {
    /// Folded to lower case unless quoted.
    pub text: String,
    pub is_quoted: bool,
    pub span: Span,
}

impl Name {
    /// What a name refers to inside its query. Without quotes it also finds a name that has capitals.
    pub fn find_in<'a, T>(
        &self,
        mut items: impl Iterator<Item = &'a T> + Clone,
        name_of: impl Fn(&'a T) -> Option<&'a str>,
    ) -> Option<&'a T> {
        let exact = items.clone().find(|item| name_of(item) == Some(&self.text));
        let is_alike = |name: &str| !self.is_quoted && name.to_lowercase() == self.text;
        exact.or_else(|| items.find(|item| name_of(item).is_some_and(is_alike)))
    }
}

pub(crate) struct Node {
    pub kind: Box<Kind>,
    pub span: Span,
    pub(super) depth: usize,
}

pub(crate) enum Kind {
    Literal(Value<'static>),
    Field { table: Option<Name>, name: Name },
    Call { namespace: Option<Name>, name: Name, arguments: Vec<Node> },
    Operation(Operator, Vec<Node>),
    Subquery(Select),
    Exists(Select),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Operator {
    And,
    Or,
    Not,
    Equal,
    NotEqual,
    /// The value, then a JSON array, a subquery or a CTE.
    In,
    NotIn,
    /// The value, then the items of the list.
    InList,
    Overlap,
    Arrow {
        as_json: bool,
    },
    Plus,
    /// Pairs of condition and result, then the result of `ELSE`.
    Case,
    /// The operand, then as `Case`.
    CaseOf,
    /// An operator that the function of this name computes.
    Function(&'static str),
}
