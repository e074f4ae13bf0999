//! Plans write rules.
//!
//! The written document is at hand when a condition is judged, as the token is. So both count as the request: any
//! operator can compare them, and every other table becomes a lookup that is keyed by them.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    claims::Sense,
    planner::{Owner, Planner, QueryState, Reads, Role, Table},
    scope::{Columns, Relation, Scope},
    split::Slots,
};
use crate::{
    collection::CollectionPattern,
    diagnostic::Note,
    file::{SetDefinition, WriteDefinition},
    ir::{Expr, Grant, Input, Mention, Origin, Query, Resolver},
    sql::{Node, Sql},
    view::View,
    writes::{LiveLookup, Mapping, SetField, SetValue, Streamed, ValueType, WriteCondition, WriteRules, WriteTable},
};

/// The collection of the default database that streams fill each table from.
fn streamed_from(views: &[Arc<View>]) -> BTreeMap<String, String> {
    let queries = views.iter().flat_map(|view| view.queries());
    let plain = queries.filter(|query| query.pattern.database.is_none() && !query.pattern.is_prefix);
    let pair = |query: &Query| {
        let collection = &query.pattern.name;
        Some((query.projection()?.table.as_ref().unwrap_or(collection).clone(), collection.clone()))
    };
    plain.filter_map(pair).collect()
}

impl Planner<'_> {
    /// `views` are those of the streams, which must have been taken.
    pub fn writes(&mut self, definitions: &[WriteDefinition], views: &[Arc<View>]) -> WriteRules {
        let tables = definitions.iter().map(|definition| self.write_table(definition, views)).collect();
        let lookups = self.take_views().into_iter().map(LiveLookup::new).collect();
        WriteRules { tables, lookups, mapping: Mapping(self.config.format), streamed_from: streamed_from(views) }
    }

    fn write_table(&mut self, definition: &WriteDefinition, views: &[Arc<View>]) -> WriteTable {
        let pattern = CollectionPattern { database: None, name: definition.collection.clone(), is_prefix: false };
        self.mentions.insert(Mention::new(definition.span.clone(), &pattern, None));
        let mut conditions = Vec::new();
        for (action, sql) in &definition.conditions {
            let is_never = sql.text.trim().eq_ignore_ascii_case("false");
            let Some((scope, node)) = self.open_written(&pattern, sql) else { continue };
            let condition = self.write_condition(&pattern, &scope, node);
            conditions.extend((!is_never).then_some((*action, condition)));
        }
        WriteTable {
            name: definition.name.clone(),
            collection: definition.collection.clone(),
            id: definition.id,
            columns: definition.columns.clone(),
            retired: definition.retired.clone(),
            set: definition.set.iter().filter_map(|set| self.set_field(&pattern, set)).collect(),
            conditions,
            checks: definition.checks.iter().filter_map(|check| self.check(&pattern, definition, check)).collect(),
            has_hook: definition.has_hook,
            streamed: self.streamed(definition, views),
            children: Vec::new(),
        }
    }

    fn streamed(&mut self, definition: &WriteDefinition, views: &[Arc<View>]) -> Streamed {
        let WriteDefinition { name, collection, span, columns, set, .. } = definition;
        let mut streamed = Streamed::new(name, views, self.config.format);
        streamed.compare_rows(name, collection);
        for column in columns.iter().filter(|column| set.iter().all(|set| set.field != column.field)) {
            streamed.compare_column(name, column);
        }
        for mismatch in &streamed.mismatches {
            self.report.refusals.add(Note::new(span, &mismatch.message).hint(&mismatch.hint));
        }
        streamed
    }

    /// Starts a query whose one table is the written document.
    pub(super) fn open_written<'s>(
        &mut self,
        pattern: &CollectionPattern,
        sql: &'s Sql,
    ) -> Option<(Scope<'s>, &'s Node)> {
        self.query = QueryState::new(Role::Stream);
        self.query.written_table = Some(0);
        self.query.tables.push(Table {
            pattern: pattern.clone(),
            alias: None,
            unquoted_alias: None,
            capital_alias: None,
        });
        let relation = Relation { name: Some(pattern.name.clone()), columns: Columns::Table(0) };
        Some((Scope { sql, relations: vec![relation], outer: None }, sql.select.as_ref()?.conditions.first()?))
    }

    pub(super) fn write_condition(
        &mut self,
        pattern: &CollectionPattern,
        scope: &Scope,
        node: &Node,
    ) -> WriteCondition {
        let sql = scope.sql;
        let formula = self.condition(scope, node, Sense::Plain);
        if let Some(table) = self.query.tables.iter().find(|table| table.pattern.is_prefix) {
            let note = Note::new(&node.span, format!("a write rule cannot look into `{}`", table.pattern));
            self.error(sql, note.hint("name each collection, and join the conditions with `OR`"));
        }
        let mut grants = Vec::new();
        for atoms in self.branches(sql, &node.span, vec![formula]) {
            let mut resolver = self.split(&pattern.name, &atoms, Owner::Bucket, Slots::default()).resolver;
            self.check_steps(sql, node, &resolver);
            for step in &mut resolver.steps {
                if let Input::Request(branch) = &mut step.input {
                    branch.finish();
                }
            }
            grants.push(Grant { view: 0, priority: 0, is_fatal: false, resolver });
        }
        WriteCondition { text: sql.one_line(&node.span), grants, format: self.config.format }
    }

    fn check_steps(&mut self, sql: &Sql, node: &Node, resolver: &Resolver) {
        for step in &resolver.steps {
            match &step.input {
                Input::Request(branch) => {
                    let sources = branch.loops.iter().map(|each| &each.source);
                    for condition in sources.chain(&branch.filters).chain(&branch.element_filters).chain(&branch.keys) {
                        self.refuse_untrusted(sql, node, &condition.expr);
                    }
                }
                Input::Lookup { view, .. } => {
                    let lookup = LiveLookup::new(self.views[*view].clone());
                    if lookup.paths().is_empty() {
                        let message = format!("each upload has to read all of `{}` for this", lookup.collection());
                        let hint =
                            "compare one of its fields, with no function around it, with the document or the token";
                        self.warn(sql, Note::new(&node.span, message).hint(hint));
                    }
                }
            }
        }
    }

    fn refuse_untrusted(&mut self, sql: &Sql, node: &Node, expr: &Expr) {
        if expr.any(|expr| matches!(expr, Expr::Request(Origin::Connection | Origin::Subscription))) {
            let note = Note::new(&node.span, "an upload has no connection or subscription parameters");
            self.error(sql, note.hint("a write rule reads the document and `auth.*`, also through its CTEs"));
        }
    }

    fn set_field(&mut self, pattern: &CollectionPattern, definition: &SetDefinition) -> Option<SetField> {
        let sql = &definition.value;
        let (scope, node) = self.open_written(pattern, sql)?;
        self.query.written_table = None;
        let expr = self.expression(&scope, node);
        self.refuse_untrusted(sql, node, &expr);
        if !matches!(self.reads(&expr), Reads::Nothing | Reads::One(Owner::Request)) {
            let note = Note::new(&node.span, "a value under `set` or `stamp` cannot read the document");
            self.error(sql, note.hint("use `auth.*` or a literal. Text needs quotes of its own, as in \"'open'\""));
        }
        let text = sql.one_line(&node.span);
        let is_bool = ["true", "false"].iter().any(|word| text.eq_ignore_ascii_case(word));
        let mut value_type = definition.value_type.or(is_bool.then_some(ValueType::Bool));
        let value = match expr.to_operand().filter(|_| expr.is_now() && expr.arguments_of("datetime").is_some()) {
            Some(now) => {
                value_type.get_or_insert(ValueType::Date);
                SetValue::Now(now.shift)
            }
            None => {
                self.refuse_clock_uses();
                SetValue::Expr(expr)
            }
        };
        Some(SetField { field: definition.field.clone(), value_type, value, text, is_stamp: definition.is_stamp })
    }
}
