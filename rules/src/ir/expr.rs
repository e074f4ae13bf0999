//! Expressions, with their names resolved.

use std::{collections::BTreeSet, sync::Arc};

use crate::value::{Elements, Extract, FUNCTIONS, Fault, Function, Value, clock::Shift};

/// In a finished plan every `table` is 0, as a view reads one document at a time.
#[derive(Clone, PartialEq)]
pub(crate) enum Expr {
    Literal(Value<'static>),
    Field {
        table: usize,
        name: String,
    },
    /// `old.name` in a check: a field of the document as it is stored.
    Old(String),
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
    /// Only in the filters of a finished view.
    Window(Window),
    /// Only in the filters of a finished view.
    Watched(Box<Watched>),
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
    /// Pairs of key and value.
    JsonObject,
}

/// A comparison in which some operands are the present time.
#[derive(Clone, PartialEq)]
pub(crate) struct Window {
    pub comparison: &'static Function,
    pub operands: Vec<Operand>,
    /// Whether a number stands for seconds since 1970, as it does beside `unixepoch`.
    pub takes_numbers: bool,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Operand {
    /// `None` is `'now'`.
    pub time: Option<Expr>,
    pub shift: Shift,
}

/// A field, and the keys that lead into it. `*` stands for the elements of a loop.
pub(crate) type Path = Vec<String>;

/// A name for which rows or fields are sent when it is missing.
#[derive(Clone, PartialEq)]
pub(crate) struct Guard {
    pub path: Path,
    /// A slip in the steps before this one would send nothing.
    pub first_step: usize,
    pub subject: Guarded,
    /// The other names in that part of the query. Its author knows those fields, and so did not mean them here.
    pub known: Arc<BTreeSet<String>>,
}

/// What a guard withholds.
#[derive(Clone, PartialEq)]
pub(crate) enum Guarded {
    Rows {
        /// The part of the test that reads the name.
        name: Expr,
        /// Whether it stands where text in single quotes could, as in `status != "draft"`.
        may_be_text: bool,
    },
    Field,
}

/// A test with its guards.
#[derive(Clone, PartialEq)]
pub(crate) struct Watched {
    pub test: Expr,
    pub guards: Vec<Guard>,
}

impl Expr {
    pub const NULL: Self = Self::Literal(Value::Null);

    pub fn function(name: &str, arguments: Vec<Self>) -> Self {
        let function = FUNCTIONS.iter().find(|function| function.name == name);
        Self::Call(Form::Function(function.expect("the planner names only functions that exist")), arguments)
    }

    pub fn not(self) -> Self {
        Self::function("NOT", vec![self])
    }

    /// The arguments, if this calls the function of that name.
    pub fn arguments_of(&self, name: &str) -> Option<&[Self]> {
        match self {
            Self::Call(Form::Function(function), arguments) if function.name == name => Some(arguments),
            _ => None,
        }
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Self::Literal(Value::Text(text)) = self { Some(text) } else { None }
    }

    /// Visits this expression and all those inside it.
    pub fn walk<'e>(&'e self, visit: &mut impl FnMut(&'e Self)) {
        visit(self);
        match self {
            Self::Call(_, arguments) => arguments.iter().for_each(|argument| argument.walk(visit)),
            Self::Window(window) => {
                window.operands.iter().flat_map(|each| &each.time).for_each(|time| time.walk(visit))
            }
            Self::Watched(watched) => watched.test.walk(visit),
            _ => {}
        }
    }

    pub fn any(&self, holds: impl Fn(&Self) -> bool) -> bool {
        let mut found = false;
        self.walk(&mut |expr| found |= holds(expr));
        found
    }

    pub fn reads_old(&self) -> bool {
        self.any(|expr| matches!(expr, Self::Old(_)))
    }

    pub fn reads_elements(&self) -> bool {
        self.any(|expr| matches!(expr, Self::Element { .. }))
    }

    /// Roughly its memory, in units of one node.
    pub fn weight(&self) -> usize {
        let mut weight = 0;
        self.walk(&mut |expr| {
            weight += 1 + match expr {
                Self::Literal(value) => value.size() / 64,
                Self::Field { name, .. } | Self::Old(name) | Self::Member(_, name) | Self::Parameter(name) => {
                    name.len() / 64
                }
                _ => 0,
            }
        });
        weight
    }

    pub fn depth(&self) -> usize {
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
    pub fn join(form: Form, mut parts: Vec<Self>) -> Self {
        if parts.len() == 1 {
            return parts.remove(0);
        }
        let mut texts: Vec<_> = parts.iter().take(8).map(|part| &*part.text).collect();
        texts.extend((parts.len() > texts.len()).then_some("…"));
        let text = format!("({})", texts.join(if form == Form::And { " AND " } else { " OR " }));
        let text = text[..text.floor_char_boundary(1000)].into();
        Self { expr: Expr::Call(form, parts.into_iter().map(|part| part.expr).collect()), text }
    }

    pub fn with(&self, expr: Expr) -> Self {
        Self { expr, text: self.text.clone() }
    }

    pub fn blame(&self, fault: Fault) -> Fault {
        format!("in `{}`: {fault}", self.text)
    }
}
