//! `FROM`: what the names in a query stand for.

use std::sync::Arc;

use super::{
    claims::Sense,
    formula::{Atom, Formula},
    planner::{Planner, Reads, Role, TABLES_MAX, Table},
};
use crate::{
    collection::CollectionPattern,
    diagnostic::{Note, Span},
    ir::{Condition, Elements, Expr, Mention},
    repair::{Alias, Capital, Subject},
    sql::{self, Column, Kind, Name, Node, SUBQUERY_DEPTH, Select, Source, Sql},
};

const COLUMNS_MAX: usize = 2000;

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
    Named(Vec<NamedColumn>),
    /// After an error.
    Unknown,
}

#[derive(Clone)]
pub(super) struct NamedColumn {
    pub name: String,
    pub value: Condition,
    /// Refused only if the name reaches the output.
    pub capital: Option<Capital>,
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

impl Planner<'_> {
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
            parts.push(self.condition(&scope, condition, Sense::Plain));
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
            self.error(sql, note.hint("edition 3 can join: take the other tables out, run `sakia rules convert`, and put them into the stream that you get"));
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
        if let Some(database) = database {
            self.check_case(sql, database, Subject::Database);
        }
        self.check_case(sql, name, Subject::Collection(pattern.clone()));
        self.spend(table.span.len() / 16, sql, &table.span);
        self.mentions.insert(Mention::new(sql.in_file(&table.span), &pattern, None));
        let alias = table.alias.as_ref();
        self.query.tables.push(Table {
            pattern,
            alias: alias.map(|alias| alias.text.clone()),
            unquoted_alias: alias.filter(|alias| !alias.is_quoted).map(|alias| sql.in_file(&alias.span)),
            capital_alias: alias.and_then(|alias| sql.capital(alias)),
        });
        parts.push(Formula::atom(Atom::Table(self.query.tables.len() - 1)));
        Columns::Table(self.query.tables.len() - 1)
    }

    /// For a name that leaves the query. Those that stay inside it may ignore case.
    pub fn check_case(&mut self, sql: &Sql, name: &Name, subject: Subject) {
        if let Some(capital) = sql.capital(name) {
            self.report.refuse_capital(capital, subject);
        }
    }

    pub fn named_column(&mut self, scope: &Scope, node: &Node, alias: Option<&Name>) -> NamedColumn {
        let sql = scope.sql;
        let capital = match (alias, &*node.kind) {
            (Some(alias), _) => sql.capital(alias),
            (None, Kind::Field { name, .. }) => {
                let alias = Alias::GivesName(sql.site(&node.span).span.end);
                sql.capital(name).map(|capital| Capital { alias, ..capital })
            }
            _ => None,
        };
        NamedColumn { name: column_name(sql, node, alias), value: self.worded(scope, node), capital }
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
        let column = |name: &str| NamedColumn {
            name: name.to_owned(),
            value: Condition { expr: Expr::Element { slot, is_key: name == "key" }, text: text.clone() },
            capital: None,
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
            planner.refuse_limit(sql, select);
            let scope = planner.open(sql, select, outer, parts);
            let named = |column: &Column| match column {
                Column::Value { node, alias } => Some(planner.named_column(&scope, node, alias.as_ref())),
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
