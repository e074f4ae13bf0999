//! Plans `ORDER BY … LIMIT n BY …`.
//!
//! Buckets are shared, so a group's first rows must be the same for every device that gets any of them. That holds if
//! a device is granted a group whole or not at all, and if the sides of an `OR` agree on which rows take part.

use std::collections::BTreeSet;

use super::{
    planner::{Owner, Planner, Reads},
    scope::{Scope, column_name},
    split::Slots,
};
use crate::{
    diagnostic::Note,
    ir::{Branch, Condition, Expr, Limit, Part, Projection},
    sql::{self, Column, Kind, LIMIT_FORM, MISPLACED_LIMIT, Node, Select, Sql, quote},
};

/// Each is part of a key in an index, whose length Postgres bounds.
const ORDER_TERMS_MAX: usize = 4;

impl Planner<'_> {
    pub fn limit(&mut self, scope: &Scope, select: &Select, root: usize) -> Option<Limit> {
        let limit = select.limit.as_ref()?;
        if limit.order.len() > ORDER_TERMS_MAX {
            let note = Note::new(&limit.span, format!("`ORDER BY` takes at most {ORDER_TERMS_MAX} values"));
            self.error(scope.sql, note.hint("`_id` breaks the remaining ties by itself"));
        }
        let mut value = |node| self.limit_value(scope, select, node, root);
        let order = limit.order.iter().map(|(node, descends)| (value(node), *descends)).collect();
        Some(Limit { count: limit.count, order, group: limit.group.iter().map(value).collect() })
    }

    /// As in SQL, the name of a selected column stands for its value.
    fn limit_value(&mut self, scope: &Scope, select: &Select, node: &Node, root: usize) -> Condition {
        let selected = select.columns.iter().rev().find_map(|column| match (column, &*node.kind) {
            (Column::Value { node, alias }, Kind::Field { table: None, name }) => {
                Some(node).filter(|node| column_name(scope.sql, node, alias.as_ref()) == name.text)
            }
            _ => None,
        });
        let value = Condition { text: scope.words(&node.span), ..self.worded(scope, selected.unwrap_or(node)) };
        let reads_root = self.reads(&value.expr) == Reads::One(Owner::Table(root));
        if !self.query.has_failed && (!reads_root || value.expr.reads_elements()) {
            let collection = &self.query.tables[root].pattern;
            let note = Note::new(&node.span, format!("a limit sorts and groups only by fields of `{collection}`"));
            self.error(scope.sql, note.hint(LIMIT_FORM));
        }
        Slots::default().renumber(&value)
    }

    /// For a place that takes no limit.
    pub fn refuse_limit(&mut self, sql: &Sql, select: &Select) {
        if let Some(limit) = &select.limit {
            self.error(sql, Note::new(&limit.span, MISPLACED_LIMIT).hint(LIMIT_FORM));
        }
    }

    pub fn check_limit(&mut self, sql: &Sql, syntax: &sql::Limit, limit: &Limit, rows: &Projection, all: &[&Branch]) {
        let mut missing = BTreeSet::new();
        for branch in all {
            let arrays = branch.loops.iter().map(|each| &each.source);
            let values = branch.keys.iter().chain(arrays).chain(&branch.element_filters);
            values.for_each(|value| ungrouped(&value.expr, &limit.group, &mut missing));
        }
        let row_filters = |branch: &Branch| -> BTreeSet<Vec<u8>> {
            let varies_in_group = |filter: &&Condition| {
                let mut missing = BTreeSet::new();
                ungrouped(&filter.expr, &limit.group, &mut missing);
                !missing.is_empty()
            };
            branch.filters.iter().filter(varies_in_group).map(|filter| filter.expr.sort_key()).collect()
        };
        let note = |message: &str| Note::new(&syntax.span, message);
        if rows.reads_elements {
            let note = note("a limit counts documents, and this query makes a row of each element of an array");
            self.error(sql, note.hint("select the array whole"));
        } else if !missing.is_empty() {
            let fields: Vec<_> = limit.group.iter().map(|value| value.text.to_string()).chain(missing).collect();
            let note = note("devices share a group's rows, so `BY` must name every field that decides who gets a row");
            self.error(sql, note.hint(format!("write `LIMIT {} BY {}`", limit.count, fields.join(", "))));
        } else if all.windows(2).any(|pair| row_filters(pair[0]) != row_filters(pair[1])) {
            let note = note("the sides of this `OR` would give a group other first rows for other devices");
            self.error(sql, note.hint("list each side under `queries`, with a limit of its own"));
        }
    }
}

/// Adds what the expression reads of a document, and can differ within a group.
fn ungrouped(expr: &Expr, group: &[Condition], names: &mut BTreeSet<String>) {
    match expr {
        _ if group.iter().any(|value| value.expr == *expr) => {}
        Expr::Field { name, .. } => _ = names.insert(quote(name)),
        Expr::Collection { part: Part::Database, .. } => _ = names.insert("<table>.schema()".into()),
        Expr::Collection { part: Part::NameFrom(0), .. } => _ = names.insert("<table>.table_name()".into()),
        Expr::Collection { .. } => _ = names.insert("<table>.table_suffix()".into()),
        Expr::Call(_, arguments) => arguments.iter().for_each(|argument| ungrouped(argument, group, names)),
        _ => {}
    }
}
