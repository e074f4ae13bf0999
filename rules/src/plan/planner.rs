//! The planner's state, and its limits.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use super::formula::{Atom, Formula};
use crate::{
    collection::CollectionPattern,
    diagnostic::{Note, Span},
    file::{Config, Cte},
    ir::{Condition, Elements, Expr, Loop, Mention},
    repair::{Capital, Loophole},
    report::Report,
    sql::{self, DEPTH_MAX, Sql},
    view::View,
};

/// CTEs and `OR`s copy parts of a query, so the plan can be far larger than the file. This bounds it, in nodes.
const FILE_WEIGHT_MAX: usize = 2_000_000;
const QUERY_WEIGHT_MAX: usize = 200_000;
pub(super) const TABLES_MAX: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Stream,
    /// The two kinds of query in a bucket definition.
    Data,
    Parameters,
}

/// When the link from a row to its parent is resolved.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Joins {
    WhenWritten,
    /// As earlier releases did, so that each parent is a bucket.
    WhenRequested,
}

/// Whose values an expression reads.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Owner {
    Table(usize),
    Request,
    Bucket,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reads {
    Nothing,
    One(Owner),
    Several,
}

impl Reads {
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Nothing, only) | (only, Self::Nothing) => only,
            _ if self == other => self,
            _ => Self::Several,
        }
    }
}

/// One side of a match.
pub(super) struct Term {
    pub owner: Owner,
    pub value: Condition,
    pub class: usize,
}

pub(super) struct Table {
    pub pattern: CollectionPattern,
    pub alias: Option<String>,
    /// Of the file.
    pub unquoted_alias: Option<Span>,
    pub capital_alias: Option<Capital>,
}

/// A loophole, unless a condition around it says what a token without the claim gets.
pub(super) struct Doubt {
    pub claim: Expr,
    pub loophole: Loophole,
}

/// A call of `datetime` or `unixepoch` that works only in a comparison with `'now'`, at these bytes of the file.
pub(super) enum ClockUse {
    Now(Span),
    Modifier(Span),
}

pub(super) struct Planner<'a> {
    pub config: Config,
    pub joins: Joins,
    pub report: &'a mut Report,
    pub views: Vec<Arc<View>>,
    view_indexes: HashMap<[u8; 32], usize>,
    pub mentions: BTreeSet<Mention>,
    /// The file's, then the current stream's, each with whether it has been used.
    pub ctes: Vec<(&'a Cte, bool)>,
    pub file_ctes: usize,
    weight: usize,
    pub query: QueryState,
}

/// What is known of the query being planned. Its tables and loops are numbered across all its subqueries.
pub(super) struct QueryState {
    pub role: Role,
    pub tables: Vec<Table>,
    pub loops: Vec<(Loop, Owner)>,
    /// Once set, expressions may be stand-ins, and only serve to find more errors.
    pub has_failed: bool,
    pub open_ctes: Vec<usize>,
    /// In a write condition, the table of the written document, which counts as part of the request.
    pub written_table: Option<usize>,
    /// Whether that condition is a check, which may read `old` and which NULL passes.
    pub is_check: bool,
    /// Each claim that has been read, with its SQL.
    pub claims: Vec<(Expr, String)>,
    pub doubts: Vec<Doubt>,
    /// Those that no such comparison has taken.
    pub clock_uses: Vec<ClockUse>,
    depth: usize,
    weight: usize,
}

impl QueryState {
    pub fn new(role: Role) -> Self {
        Self {
            role,
            tables: Vec::new(),
            loops: Vec::new(),
            has_failed: false,
            open_ctes: Vec::new(),
            written_table: None,
            is_check: false,
            claims: Vec::new(),
            doubts: Vec::new(),
            clock_uses: Vec::new(),
            depth: 0,
            weight: 0,
        }
    }
}

impl<'a> Planner<'a> {
    pub fn new(config: Config, joins: Joins, ctes: &'a [Cte], report: &'a mut Report) -> Self {
        Self {
            config,
            joins,
            report,
            views: Vec::new(),
            view_indexes: HashMap::new(),
            mentions: BTreeSet::new(),
            ctes: ctes.iter().map(|cte| (cte, false)).collect(),
            file_ctes: ctes.len(),
            weight: 0,
            query: QueryState::new(Role::Stream),
        }
    }

    /// Returns the view's index, which an equal view may have already.
    pub fn add_view(&mut self, view: &Arc<View>) -> usize {
        *self.view_indexes.entry(view.identity()).or_insert_with(|| {
            self.views.push(view.clone());
            self.views.len() - 1
        })
    }

    /// Later views are numbered from 0 again.
    pub fn take_views(&mut self) -> Vec<Arc<View>> {
        self.view_indexes.clear();
        std::mem::take(&mut self.views)
    }

    /// Returns a stand-in for the expression at fault.
    pub fn error(&mut self, sql: &Sql, note: Note) -> Expr {
        self.query.has_failed = true;
        // What follows from giving up is noise.
        if self.has_room() {
            self.report.errors.add(sql.place(note));
        }
        Expr::NULL
    }

    pub fn warn(&mut self, sql: &Sql, note: Note) {
        self.report.warnings.add(sql.place(note));
    }

    /// An error that only new rules get. The plan is whole all the same.
    pub fn refuse(&mut self, sql: &Sql, note: Note) {
        self.report.refusals.add(sql.place(note));
    }

    fn has_room(&self) -> bool {
        self.weight <= FILE_WEIGHT_MAX && self.query.weight <= QUERY_WEIGHT_MAX && !self.report.errors.is_full()
    }

    /// Accounts for part of the plan. Once false, it stays false for the rest of the query.
    pub fn spend(&mut self, weight: usize, sql: &Sql, span: &Span) -> bool {
        if !self.has_room() {
            self.query.has_failed = true;
            return false;
        }
        let file = self.weight + weight.min(QUERY_WEIGHT_MAX);
        let query = self.query.weight + weight;
        if file > FILE_WEIGHT_MAX || query > QUERY_WEIGHT_MAX {
            let (whose, limit) =
                if query > QUERY_WEIGHT_MAX { ("query", QUERY_WEIGHT_MAX) } else { ("file", FILE_WEIGHT_MAX) };
            let message = format!("with CTEs and `OR`s written out, the {whose} passes the limit of {limit} terms");
            self.error(sql, Note::new(span, message));
        }
        self.weight = file;
        self.query.weight = query;
        self.has_room()
    }

    /// Runs `inner` some levels deeper, unless that passes a limit.
    pub fn nested<T>(
        &mut self,
        levels: usize,
        sql: &Sql,
        span: &Span,
        inner: impl FnOnce(&mut Self) -> T,
    ) -> Option<T> {
        if self.query.depth + levels > DEPTH_MAX {
            self.error(sql, sql::too_deep(span));
            return None;
        }
        self.query.depth += levels;
        let result = self.spend(1, sql, span).then(|| inner(self));
        self.query.depth -= levels;
        result
    }

    pub fn reads(&self, expr: &Expr) -> Reads {
        let mut reads = Reads::Nothing;
        expr.walk(&mut |expr| {
            reads = reads.and(match expr {
                Expr::Literal(_) | Expr::Call(..) | Expr::Window(_) | Expr::Watched(_) => Reads::Nothing,
                Expr::Field { table, .. } | Expr::Collection { table, .. }
                    if self.query.written_table == Some(*table) =>
                {
                    Reads::One(Owner::Request)
                }
                Expr::Field { table, .. } | Expr::Collection { table, .. } => Reads::One(Owner::Table(*table)),
                Expr::Element { slot, .. } => Reads::One(self.query.loops[*slot].1),
                Expr::Request(_) | Expr::Member(..) | Expr::UserId | Expr::Old(_) => Reads::One(Owner::Request),
                Expr::Parameter(_) => Reads::One(Owner::Bucket),
            });
        });
        reads
    }

    /// Who evaluates an expression that does not read several owners.
    pub fn owner(&self, expr: &Expr) -> Owner {
        match self.reads(expr) {
            Reads::One(owner) => owner,
            _ if self.query.role == Role::Data => Owner::Table(0),
            _ => Owner::Request,
        }
    }

    /// Returns the loop's slot.
    pub fn add_loop(&mut self, source: Condition, elements: Elements, parts: &mut Vec<Formula>) -> usize {
        let slot = self.query.loops.len();
        let owner = self.owner(&source.expr);
        self.query.loops.push((Loop { slot, source, elements }, owner));
        parts.push(Formula::atom(Atom::Loop(slot)));
        slot
    }
}
