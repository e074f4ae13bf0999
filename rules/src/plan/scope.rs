//! The planner's state, and `FROM`: what the names in a query stand for.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    Condition, Elements, Expr, Loop, Mention,
    formula::{Atom, Formula},
};
use crate::{
    CollectionPattern, View,
    diagnostic::{Note, Report, Span},
    file::{Config, Cte},
    sql::{self, Column, DEPTH_MAX, Kind, Name, Node, SUBQUERY_DEPTH, Select, Source, Sql},
};

/// CTEs and `OR`s copy parts of a query, so the plan can be far larger than the file. This bounds it, in nodes.
const FILE_WEIGHT_MAX: usize = 2_000_000;
const QUERY_WEIGHT_MAX: usize = 200_000;
pub(super) const TABLES_MAX: usize = 64;
const COLUMNS_MAX: usize = 2000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Stream,
    /// The two kinds of query in a bucket definition.
    Data,
    Parameters,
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

pub(super) struct Table {
    pub pattern: CollectionPattern,
    pub alias: Option<String>,
    /// Of the file.
    pub unquoted_alias: Option<Span>,
}

pub(super) struct Planner<'a> {
    pub config: Config,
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
            depth: 0,
            weight: 0,
        }
    }
}

pub(super) struct Scope<'s> {
    pub sql: &'s Sql,
    pub relations: Vec<Relation>,
    pub outer: Option<&'s Scope<'s>>,
}

pub(super) struct Relation {
    pub name: Option<String>,
    pub columns: Columns,
}

pub(super) enum Columns {
    Table(usize),
    Named(Vec<(String, Condition)>),
    /// After an error.
    Unknown,
}

impl Scope<'_> {
    /// The SQL on one line, and not too long for a message.
    pub fn words(&self, span: &Span) -> Arc<str> {
        let text = &self.sql.text[span.clone()];
        let kept = &text[..text.floor_char_boundary(400)];
        let line = kept.split_whitespace().collect::<Vec<_>>().join(" ");
        if kept.len() < text.len() { format!("{line}…").into() } else { line.into() }
    }
}

impl<'a> Planner<'a> {
    pub fn new(config: Config, ctes: &'a [Cte], report: &'a mut Report) -> Self {
        Self {
            config,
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
        *self.view_indexes.entry(view.identity).or_insert_with(|| {
            self.views.push(view.clone());
            self.views.len() - 1
        })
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

    fn has_room(&self) -> bool {
        self.weight <= FILE_WEIGHT_MAX && self.query.weight <= QUERY_WEIGHT_MAX && !self.report.errors.is_full()
    }

    /// Accounts for part of the plan. Once false, it stays false for the rest of the query.
    pub fn spend(&mut self, weight: usize, sql: &Sql, span: &Span) -> bool {
        if !self.has_room() {
            self.query.has_failed = true;
            return false;
        }
        let (file, query) = (self.weight + weight.min(QUERY_WEIGHT_MAX), self.query.weight + weight);
        if file > FILE_WEIGHT_MAX || query > QUERY_WEIGHT_MAX {
            let (whose, limit) =
                if query > QUERY_WEIGHT_MAX { ("query", QUERY_WEIGHT_MAX) } else { ("file", FILE_WEIGHT_MAX) };
            let message = format!("with CTEs and `OR`s written out, the {whose} passes the limit of {limit} terms");
            self.error(sql, Note::new(span, message));
        }
        (self.weight, self.query.weight) = (file, query);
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
                Expr::Literal(_) | Expr::Call(..) => Reads::Nothing,
                Expr::Field { table, .. } | Expr::Collection { table, .. } => Reads::One(Owner::Table(*table)),
                Expr::Element { slot, .. } => Reads::One(self.query.loops[*slot].1),
                Expr::Request(_) | Expr::Member(..) | Expr::UserId => Reads::One(Owner::Request),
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
        let (slot, owner) = (self.query.loops.len(), self.owner(&source.expr));
        self.query.loops.push((Loop { slot, source, elements }, owner));
        parts.push(Formula::atom(Atom::Loop(slot)));
        slot
    }

    /// Plans `FROM` and `WHERE`, adding to `parts` all that must hold for a row.
    pub fn open<'s>(
        &mut self,
        sql: &'s Sql,
        select: &Select,
        outer: Option<&'s Scope<'s>>,
        parts: &mut Vec<Formula>,
    ) -> Scope<'s> {
        let mut scope = Scope { sql, relations: Vec::new(), outer };
        if select.from.len() > TABLES_MAX || select.columns.len() > COLUMNS_MAX {
            let message = format!("a query may have at most {TABLES_MAX} tables and {COLUMNS_MAX} columns");
            self.error(sql, Note::new(&select.span, message));
            scope.relations.push(Relation { name: None, columns: Columns::Unknown });
            return scope;
        }
        self.check_edition(sql, select);
        // A table function may read any other table, so it comes last.
        let (functions, others): (Vec<_>, Vec<_>) =
            select.from.iter().partition(|table| matches!(table.source, Source::Function { .. }));
        for table in others.into_iter().chain(functions) {
            let (name, columns) = match &table.source {
                Source::Subquery(inner) => (None, self.subquery(sql, inner, outer, parts)),
                Source::Function { name, arguments } => (Some(name), self.json_each(&scope, name, arguments, parts)),
                Source::Named { database, name } => match self.find_cte(name).filter(|_| database.is_none()) {
                    Some(index) => (Some(name), self.cte(sql, &name.span, index, parts)),
                    None => (Some(name), self.collection(sql, table, database.as_ref(), name, parts)),
                },
            };
            let name = table.alias.as_ref().or(name);
            if let Some(name) = name.filter(|name| scope.relations.iter().any(|r| r.name.as_ref() == Some(&name.text)))
            {
                let note = Note::new(&name.span, format!("`{}` names two tables", name.text));
                self.error(sql, note.hint("give each its own alias with `AS`"));
            }
            scope.relations.push(Relation { name: name.map(|name| name.text.clone()), columns });
        }
        for condition in &select.conditions {
            parts.push(self.condition(&scope, condition, false));
        }
        scope
    }

    fn check_edition(&mut self, sql: &Sql, select: &Select) {
        let is_allowed = |(index, table): &(usize, &sql::Table)| match table.source {
            Source::Named { .. } => *index == 0,
            Source::Function { .. } => *index == 0 && self.query.role == Role::Parameters,
            Source::Subquery(_) => false,
        };
        let refused = select.from.iter().enumerate().find(|table| !is_allowed(table));
        if let Some((_, table)) = refused.filter(|_| self.config.edition < 3) {
            let note = Note::new(&table.span, "before edition 3, this query reads exactly one collection");
            self.error(sql, note.hint("streams in edition 3 can use joins, `json_each` and subqueries in `FROM`"));
        }
    }

    fn collection(
        &mut self,
        sql: &Sql,
        table: &sql::Table,
        database: Option<&Name>,
        name: &Name,
        parts: &mut Vec<Formula>,
    ) -> Columns {
        for name in database.into_iter().chain([name]) {
            self.check_case(sql, name);
            if name.text.is_empty() || name.text.contains('\0') {
                self.error(sql, Note::new(&name.span, "MongoDB allows no such name"));
            }
        }
        if let Some(database) = database.filter(|database| database.text.ends_with('%')) {
            self.error(sql, Note::new(&database.span, "a database name cannot have a wildcard"));
        }
        let prefix = name.text.strip_suffix('%');
        let pattern = CollectionPattern {
            database: database.map(|database| database.text.clone()),
            name: prefix.unwrap_or(&name.text).to_owned(),
            is_prefix: prefix.is_some(),
        };
        self.spend(table.span.len() / 16, sql, &table.span);
        self.mentions.insert(Mention::new(sql.in_file(&table.span), &pattern, None));
        let alias = table.alias.as_ref();
        self.query.tables.push(Table {
            pattern,
            alias: alias.map(|alias| alias.text.clone()),
            unquoted_alias: alias.filter(|alias| !alias.is_quoted).map(|alias| sql.in_file(&alias.span)),
        });
        parts.push(Formula::atom(Atom::Table(self.query.tables.len() - 1)));
        Columns::Table(self.query.tables.len() - 1)
    }

    pub fn check_case(&mut self, sql: &Sql, name: &Name) {
        let written = &sql.text[name.span.clone()];
        if !name.is_quoted && written != name.text {
            let note = Note::new(&name.span, format!("`{written}` is read as `{}`", name.text));
            self.warn(
                sql,
                note.hint(format!("unquoted names fold to lower case; write \"{written}\" to keep the capitals")),
            );
        }
    }

    fn json_each(&mut self, scope: &Scope, name: &Name, arguments: &[Node], parts: &mut Vec<Formula>) -> Columns {
        let ("json_each", [argument]) = (name.text.as_str(), arguments) else {
            self.error(scope.sql, Note::new(&name.span, "the only table function is `json_each`, with one argument"));
            return Columns::Unknown;
        };
        let source = self.worded(scope, argument);
        if self.reads(&source.expr) == Reads::Several {
            self.error(
                scope.sql,
                Note::new(&argument.span, "`json_each` must read only one table, or only the request"),
            );
        }
        let text = source.text.clone();
        let slot = self.add_loop(source, Elements::JsonEach { is_fixed: self.config.fixed_json_extract }, parts);
        let column = |name: &str| {
            (name.to_owned(), Condition { expr: Expr::Element { slot, is_key: name == "key" }, text: text.clone() })
        };
        Columns::Named(vec![column("key"), column("value")])
    }

    /// Inside a CTE its own name means what it would without that CTE, and a file's CTE cannot see a stream's.
    pub fn find_cte(&self, name: &Name) -> Option<usize> {
        let current = self.query.open_ctes.last().copied();
        let visible =
            if current.is_some_and(|index| index < self.file_ctes) { self.file_ctes } else { self.ctes.len() };
        let find = |is_same: fn(&str, &str) -> bool, range: std::ops::Range<usize>| {
            range.into_iter().find(|index| Some(*index) != current && is_same(&self.ctes[*index].0.name, &name.text))
        };
        [self.file_ctes..visible, 0..self.file_ctes].into_iter().find_map(|range| {
            let folded = || find(str::eq_ignore_ascii_case, range.clone()).filter(|_| !name.is_quoted);
            find(|a, b| a == b, range.clone()).or_else(folded)
        })
    }

    pub fn cte(&mut self, sql: &Sql, span: &Span, index: usize, parts: &mut Vec<Formula>) -> Columns {
        self.ctes[index].1 = true;
        let cte = self.ctes[index].0;
        if self.query.open_ctes.contains(&index) {
            let note = Note::new(span, format!("the CTE `{}` depends on itself", cte.name));
            self.error(sql, note.hint("if the collection of that name is meant, rename the CTE"));
            return Columns::Unknown;
        }
        let Some(select) = &cte.sql.select else {
            self.query.has_failed = true;
            return Columns::Unknown;
        };
        self.query.open_ctes.push(index);
        let columns = self.subquery(&cte.sql, select, None, parts);
        self.query.open_ctes.pop();
        columns
    }

    pub fn subquery(&mut self, sql: &Sql, select: &Select, outer: Option<&Scope>, parts: &mut Vec<Formula>) -> Columns {
        let columns = self.nested(SUBQUERY_DEPTH, sql, &select.span, |planner| {
            let scope = planner.open(sql, select, outer, parts);
            let named = |column: &Column| match column {
                Column::Value { node, alias } => {
                    Some((column_name(sql, node, alias.as_ref()), planner.worded(&scope, node)))
                }
                Column::Star { span, .. } => {
                    planner.error(sql, Note::new(span, "a subquery cannot select `*`").hint("name its columns"));
                    None
                }
            };
            select.columns.iter().map(named).collect::<Option<_>>()
        });
        columns.flatten().map_or(Columns::Unknown, Columns::Named)
    }
}

pub(crate) fn column_name(sql: &Sql, node: &Node, alias: Option<&Name>) -> String {
    match (alias, &*node.kind) {
        (Some(name), _) | (None, Kind::Field { name, .. }) => name.text.clone(),
        _ => sql.text[node.span.clone()].to_owned(),
    }
}
