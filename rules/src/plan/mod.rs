//! Syntax trees to views and resolvers, for both dialects.
//!
//! 1. `scope`, `expression` and `condition` flatten a query, with its subqueries, joins and CTEs, into one formula
//!    over atoms: this table has a row, this array has an element, this test holds, these two values match.
//! 2. `formula` multiplies its `OR`s out into branches.
//! 3. `split` cuts each branch into the part that a document can answer, and the steps that a request goes through.
//! 4. `streams` and `buckets` gather those parts into views, which `identity` names.

mod buckets;
mod condition;
mod expression;
mod formula;
mod identity;
mod projection;
mod scope;
mod split;
mod streams;

use std::sync::Arc;

pub(crate) use scope::column_name;
pub(crate) use streams::rules;

use crate::{
    CollectionPattern,
    diagnostic::Span,
    eval::{FUNCTIONS, Fault, Function, Value},
};

/// In a finished plan every `table` is 0, as a view reads one document at a time.
#[derive(Clone, PartialEq)]
pub(crate) enum Expr {
    Literal(Value<'static>),
    Field {
        table: usize,
        name: String,
    },
    Collection {
        table: usize,
        part: Part,
    },
    /// The `key` or `value` of a loop's current element.
    Element {
        slot: usize,
        is_key: bool,
    },
    /// As JSON text.
    Request(Origin),
    /// One key, where a whole number is an integer.
    Member(Origin, String),
    UserId,
    /// `bucket.name`. It never outlives planning.
    Parameter(String),
    Call(Form, Vec<Expr>),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Part {
    Database,
    /// The collection's name from this byte on.
    NameFrom(usize),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    Claims,
    TokenParameters,
    Connection,
    Subscription,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    Function(&'static Function),
    And,
    /// A fault on any side is a fault of the whole.
    Or,
    /// An `OR` where a fault costs only its own side.
    Branches,
    /// True, unless an argument has a fault.
    Succeeds,
    Case,
    CaseOf,
    Coalesce,
    InList,
    In(Elements),
    Overlap(Elements),
    Extract(Extract),
}

/// How a value is taken apart.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Elements {
    JsonEach {
        is_fixed: bool,
    },
    /// Anything but an array or NULL is a fault.
    Array,
    ArrayOrNothing,
}

impl Elements {
    /// Otherwise a JSON null reads as the text `null`.
    pub fn keeps_null(self) -> bool {
        self != Self::JsonEach { is_fixed: false }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Extract {
    /// `->` rather than `->>`.
    pub as_json: bool,
    /// The flag `fixed_json_extract`.
    pub is_fixed: bool,
    pub needs_dollar: bool,
}

impl Expr {
    const NULL: Self = Self::Literal(Value::Null);

    fn function(name: &str, arguments: Vec<Self>) -> Self {
        let function = FUNCTIONS.iter().find(|function| function.name == name);
        Self::Call(Form::Function(function.expect("the planner names only functions that exist")), arguments)
    }

    fn not(self) -> Self {
        Self::function("NOT", vec![self])
    }

    /// Visits this expression and all those inside it.
    fn walk(&self, visit: &mut impl FnMut(&Self)) {
        visit(self);
        if let Self::Call(_, arguments) = self {
            arguments.iter().for_each(|argument| argument.walk(visit));
        }
    }

    fn any(&self, holds: impl Fn(&Self) -> bool) -> bool {
        let mut found = false;
        self.walk(&mut |expr| found |= holds(expr));
        found
    }

    fn reads_elements(&self) -> bool {
        self.any(|expr| matches!(expr, Self::Element { .. }))
    }

    /// Roughly its memory, in units of one node.
    fn weight(&self) -> usize {
        let mut weight = 0;
        self.walk(&mut |expr| {
            weight += 1 + match expr {
                Self::Literal(value) => value.size() / 64,
                Self::Field { name, .. } | Self::Member(_, name) | Self::Parameter(name) => name.len() / 64,
                _ => 0,
            }
        });
        weight
    }

    fn depth(&self) -> usize {
        match self {
            Self::Call(_, arguments) => 1 + arguments.iter().map(Self::depth).max().unwrap_or(0),
            _ => 1,
        }
    }
}

/// An expression with the SQL that it came from, which only messages use.
#[derive(Clone)]
pub(crate) struct Condition {
    pub expr: Expr,
    pub text: Arc<str>,
}

impl PartialEq for Condition {
    fn eq(&self, other: &Self) -> bool {
        self.expr == other.expr
    }
}

impl Condition {
    fn with(&self, expr: Expr) -> Self {
        Self { expr, text: self.text.clone() }
    }

    pub fn blame(&self, fault: Fault) -> Fault {
        format!("in `{}`: {fault}", self.text)
    }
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
    pub reads_elements: bool,
    /// Of the query in the file, for messages.
    pub span: Span,
}

#[derive(Clone)]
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

impl Star {
    pub fn covers(self, name: &[u8]) -> bool {
        self == Self::All || !name.starts_with(b"_")
    }
}

/// A stream's claim to buckets of one view.
pub(crate) struct Grant {
    pub view: usize,
    pub priority: u8,
    /// Whether a fault fails the connection, as in bucket definitions, and not only the subscription.
    pub is_fatal: bool,
    pub resolver: Resolver,
}

/// A join. Each step binds variables, or keeps the combinations that agree with it on those that are bound.
#[derive(Default)]
pub(crate) struct Resolver {
    pub steps: Vec<Step>,
    pub variables: usize,
    /// The variables that name the bucket.
    pub parameters: Vec<usize>,
}

#[derive(PartialEq)]
pub(crate) struct Step {
    pub input: Input,
    /// The variable for each value that the input gives.
    pub binds: Vec<usize>,
    /// Variables that nothing reads after this step.
    pub forgets: Vec<usize>,
}

#[derive(PartialEq)]
pub(crate) enum Input {
    Request(Branch),
    Lookup { view: usize, keys: Vec<usize> },
}

/// A place in the file that relies on something in the database.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Mention {
    pub start: usize,
    pub end: usize,
    pub pattern: CollectionPattern,
    pub field: Option<String>,
}

impl Mention {
    fn new(span: Span, pattern: &CollectionPattern, field: Option<&str>) -> Self {
        Self { start: span.start, end: span.end, pattern: pattern.clone(), field: field.map(str::to_owned) }
    }
}
