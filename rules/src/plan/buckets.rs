//! Bucket definitions. The data queries are one view, and each parameter query is a resolver for it.

use std::{collections::BTreeSet, rc::Rc};

use super::{
    formula::{Atom, Formula},
    planner::{Owner, Planner, QueryState, Reads, Role},
    scope::column_name,
    split::{Slots, Split},
    streams::sort_queries,
};
use crate::{
    diagnostic::Note,
    file::{DEFAULT_PRIORITY, Definition},
    ir::{Branch, Condition, Expr, Grant, Query, Resolver, Yields},
    repair::Alias,
    sql::{Column, Kind, Select, Sql},
    stream::SyncStream,
    value::Value,
};

type Names = BTreeSet<String>;

impl Planner<'_> {
    pub fn bucket_definition(&mut self, definition: &Definition, stream: &mut SyncStream) {
        let mut resolvers = Vec::new();
        // `None` while no parameter query has been understood.
        let mut names = definition.parameters.as_ref().is_none_or(Vec::is_empty).then(Names::new);
        for sql in definition.parameters.iter().flatten() {
            self.parameter_query(definition, sql, &mut names, &mut resolvers);
        }
        if definition.parameters.is_none() {
            resolvers.push((Resolver::default(), None));
        }
        let queries = definition.queries.iter().filter_map(|sql| self.data_query(sql, names.as_ref()));
        let mut queries: Vec<_> = queries.collect();
        sort_queries(&mut queries, |query| query);

        // So far parameters are in the order of their names. Ordered by the data, they survive a renaming.
        let mut order: Vec<_> = (0..names.map_or(0, |names| names.len())).collect();
        if let Some(first) = queries.first().and_then(|query| query.branches.first()) {
            order.sort_by_cached_key(|place| first.keys[*place].expr.sort_key());
        }
        for branch in queries.iter_mut().flat_map(|query| &mut query.branches) {
            branch.keys = order.iter().map(|place| branch.keys[*place].clone()).collect();
        }
        let view = self.add_bucket_view(stream, queries);
        for (mut resolver, priority) in resolvers {
            resolver.parameters = order.iter().map(|place| resolver.parameters[*place]).collect();
            stream.grants.push(Grant { view, priority: priority.unwrap_or(stream.priority), is_fatal: true, resolver });
        }
        stream.priority = stream.grants.iter().map(|grant| grant.priority).min().unwrap_or(stream.priority);
    }

    fn parameter_query(
        &mut self,
        definition: &Definition,
        sql: &Sql,
        names: &mut Option<Names>,
        resolvers: &mut Vec<(Resolver, Option<u8>)>,
    ) {
        self.query = QueryState::new(Role::Parameters);
        let Some(select) = &sql.select else { return };
        self.refuse_limit(sql, select);
        let mut parts = Vec::new();
        let mut own = Names::new();
        let mut priority = None;
        let scope = self.open(sql, select, None, &mut parts);
        for column in &select.columns {
            let (node, alias) = match column {
                Column::Value { node, alias } => (node, alias.as_ref()),
                Column::Star { span, .. } => {
                    self.error(sql, Note::new(span, "a parameter query cannot select `*`").hint("name its columns"));
                    return;
                }
            };
            let name = column_name(sql, node, alias);
            let value = self.worded(&scope, node);
            // `bucket.name` and the other parameter queries go on calling the column by its old name.
            if let (None, Kind::Field { name, .. }) = (alias, &*node.kind)
                && let Some((capital, _)) = self.report.capitals.get_mut(&sql.site(&name.span).span.start)
            {
                capital.alias = Alias::KeepsName(sql.site(&node.span).span.end);
            }
            let fault = if alias.is_none() && !matches!(*node.kind, Kind::Field { .. }) {
                "this column has no name; add `AS name`"
            } else if name == "_priority" {
                priority = (0..=DEFAULT_PRIORITY).find(|n| value.expr == Expr::Literal(Value::Integer((*n).into())));
                match (priority, definition.priority) {
                    (Some(_), None) => continue,
                    (None, _) => "`_priority` must be a whole number from 0 to 3",
                    _ => "the definition has a `priority` already",
                }
            } else if !own.insert(name.clone()) {
                "another column has the same name"
            } else if self.reads(&value.expr) == Reads::Several {
                "a column reads either the collection or the request, not both"
            } else {
                parts.push(Formula::atom(Atom::Match([value.with(Expr::Parameter(name)), value])));
                continue;
            };
            self.error(sql, Note::new(&node.span, fault));
        }
        if self.query.has_failed {
            return;
        }
        if *names.get_or_insert_with(|| own.clone()) != own {
            self.error(sql, Note::new(&select.span, "all parameter queries must give the same column names"));
        }
        for atoms in self.branches(sql, &select.span, parts) {
            let Split { branch: bucket, mut resolver, .. } =
                self.split(&definition.name, &atoms, Owner::Bucket, Slots::default());
            let mut named: Vec<_> = bucket.keys.iter().map(parameter_name).zip(resolver.parameters).collect();
            named.sort_unstable();
            resolver.parameters = named.into_iter().map(|(_, variable)| variable).collect();
            self.check_trust(definition, sql, &resolver);
            resolvers.push((resolver, priority));
        }
    }

    fn data_query(&mut self, sql: &Sql, names: Option<&Names>) -> Option<Query> {
        self.query = QueryState::new(Role::Data);
        let select = sql.select.as_ref()?;
        self.refuse_limit(sql, select);
        let mut parts = Vec::new();
        let scope = self.open(sql, select, None, &mut parts);
        let (root, projection, _) = self.projection(&scope, select)?;
        let branches = self.branches(sql, &select.span, parts);
        let names = names?;
        let branches =
            branches.iter().map(|atoms| self.data_branch(sql, select, atoms, names)).collect::<Option<_>>()?;
        Some(Query::new(self.query.tables[root].pattern.clone(), Yields::Rows(projection), branches))
    }

    fn data_branch(&mut self, sql: &Sql, select: &Select, atoms: &[Rc<Atom>], names: &Names) -> Option<Branch> {
        let span = select.conditions.last().map_or(&select.span, |condition| &condition.span);
        let mut slots = Slots::default();
        let mut branch = self.side(atoms, Owner::Table(0), Owner::Table(0), &mut slots);
        let mut matches = Vec::new();
        for atom in atoms {
            let Atom::Match([left, right]) = &**atom else { continue };
            let (name, value) =
                parameter_name(left).map(|name| (name, right)).or(parameter_name(right).zip(Some(left)))?;
            if !names.contains(name) {
                let note = Note::new(span, format!("no parameter query gives `bucket.{name}`"));
                self.error(sql, note.suggest(name, names.iter().map(String::as_str)));
                return None;
            }
            matches.push((name, slots.renumber(value)));
        }
        for name in names {
            let mut values = matches.iter().filter(|(known, _)| known == name).map(|(_, value)| value);
            let Some(key) = values.next() else {
                let note = Note::new(span, format!("the query must use `bucket.{name}`, on every side of an `OR`"));
                self.error(sql, note.hint("rows that do not depend on it belong in another definition"));
                return None;
            };
            for other in values {
                let same = other.with(Expr::function("=", vec![key.expr.clone(), other.expr.clone()]));
                if same.expr.reads_elements() { &mut branch.element_filters } else { &mut branch.filters }.push(same);
            }
            branch.keys.push(key.clone());
        }
        Some(branch)
    }
}

fn parameter_name(condition: &Condition) -> Option<&str> {
    if let Expr::Parameter(name) = &condition.expr { Some(name) } else { None }
}
