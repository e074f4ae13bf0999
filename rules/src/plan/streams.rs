//! Gathers the branches of each stream into views.
//!
//! A client gets a bucket whole, so two branches share a view only if their resolvers are the same: then whoever is
//! granted one is granted the other. Two views are one only if they hold the same rows.
//!
//! Rows that follow a parent stay apart from those that do not, so that the others' views are what they were before
//! links were followed. A view follows one parent for each collection, and a query with a limit has views of its own.

use super::{
    formula::Atom,
    planner::{Joins, Owner, Planner, QueryState, Role},
    split::Split,
};
use crate::{
    diagnostic::Note,
    file::{DEFAULT_PRIORITY, Definition, File},
    ir::{Branch, Grant, Input, Query, Resolver, ViewKind, Yields},
    report::Report,
    rules::Rules,
    sql::Sql,
    stream::SyncStream,
    view::View,
};

const STREAM_VIEWS_MAX: usize = 1000;

pub(crate) fn rules(text: &str, file: &File, joins: Joins, report: &mut Report) -> Rules {
    let mut planner = Planner::new(file.config, joins, &file.ctes, report);
    let mut streams = Vec::new();
    for definition in &file.definitions {
        let mut stream = SyncStream {
            name: definition.name.clone(),
            is_default: definition.is_default,
            priority: definition.priority.unwrap_or(DEFAULT_PRIORITY),
            views: Vec::new(),
            grants: Vec::new(),
            worded: Vec::new(),
            left_links: Vec::new(),
        };
        planner.ctes.extend(definition.ctes.iter().map(|cte| (cte, false)));
        match definition.is_stream {
            true => planner.stream(definition, &mut stream),
            false => planner.bucket_definition(definition, &mut stream),
        }
        planner.close_ctes(planner.file_ctes);
        let steps = stream.grants.iter().flat_map(|grant| &grant.resolver.steps);
        let lookups =
            steps.filter_map(|step| if let Input::Lookup { view, .. } = step.input { Some(view) } else { None });
        let parents = stream.worded.iter().flat_map(|(_, view)| view.ancestors()).map(|view| planner.add_view(view));
        stream.views = stream.worded.iter().map(|(view, _)| *view).chain(lookups).chain(parents).collect();
        stream.views.sort_unstable();
        stream.views.dedup();
        streams.push(stream);
    }
    let views = planner.take_views();
    let writes = file.writes.as_ref().map(|definitions| planner.writes(definitions, &views));
    planner.close_ctes(0);
    Rules { text: text.to_owned(), streams, views, writes, mentions: planner.mentions.into_iter().collect() }
}

/// The queries of one view, each with its number in the stream.
type Group = (Resolver, Vec<(usize, Query)>);

impl Planner<'_> {
    /// Checks the CTEs from `first` on that no query used, and lets them go out of scope.
    fn close_ctes(&mut self, first: usize) {
        let unused: Vec<_> = (first..self.ctes.len()).filter(|index| !self.ctes[*index].1).collect();
        for index in unused {
            let cte = self.ctes[index].0;
            self.report.warnings.add(Note::new(&cte.span, format!("no query uses the CTE `{}`", cte.name)));
            self.query = QueryState::new(Role::Stream);
            self.cte(&cte.sql, &(0..0), index, &mut Vec::new());
        }
        self.ctes.truncate(first);
    }

    fn stream(&mut self, definition: &Definition, stream: &mut SyncStream) {
        let mut planned: Vec<_> =
            definition.queries.iter().filter_map(|sql| self.stream_query(definition, sql)).collect();
        sort_queries(&mut planned, |(query, _)| query);
        let mut groups: Vec<Group> = Vec::new();
        for (number, (mut query, splits)) in planned.into_iter().enumerate() {
            for Split { mut branch, parent, resolver, left_links } in splits {
                stream.left_links.extend(left_links);
                query.parent = parent;
                let place = groups.iter().position(|(known, queries)| {
                    queries.iter().all(|(other_number, other)| can_share(&query, other, number == *other_number))
                        && if query.parent.is_some() {
                            (&resolver.steps, &resolver.parameters) == (&known.steps, &known.parameters)
                        } else {
                            align(&mut branch, &resolver, known)
                        }
                });
                let place = place.unwrap_or_else(|| {
                    groups.push((resolver, Vec::new()));
                    groups.len() - 1
                });
                match groups[place].1.last_mut() {
                    Some((last, same)) if *last == number => same.branches.push(branch),
                    _ => groups[place].1.push((number, Query { branches: vec![branch], ..query.clone() })),
                }
                if groups.len() > STREAM_VIEWS_MAX {
                    let message = format!("the stream needs more than the limit of {STREAM_VIEWS_MAX} kinds of bucket");
                    return self.report.errors.add(Note::new(&definition.span, message));
                }
            }
        }
        stream.left_links.sort_unstable();
        stream.left_links.dedup();
        for (resolver, queries) in groups {
            let view = self.add_bucket_view(stream, queries.into_iter().map(|(_, query)| query).collect());
            stream.grants.push(Grant { view, priority: stream.priority, is_fatal: false, resolver });
        }
    }

    /// The query without branches, and each of those by itself.
    fn stream_query(&mut self, definition: &Definition, sql: &Sql) -> Option<(Query, Vec<Split>)> {
        self.query = QueryState::new(Role::Stream);
        let select = sql.select.as_ref()?;
        let mut parts = Vec::new();
        let scope = self.open(sql, select, None, &mut parts);
        let (root, projection, slots) = self.projection(&scope, select)?;
        let limit = self.limit(&scope, select, root);
        let mut splits = Vec::new();
        let weight = projection.columns.iter().map(|column| column.value.expr.weight() + column.name.len() / 64).sum();
        for atoms in self.branches(sql, &select.span, parts) {
            if !atoms.iter().any(|atom| matches!(**atom, Atom::Table(table) if table == root)) {
                self.error(sql, Note::new(&select.span, "the query reads no collection in its own `FROM`"));
                return None;
            }
            let split = self.split(&definition.name, &atoms, Owner::Table(root), slots.clone());
            self.check_trust(definition, sql, &split.resolver);
            self.spend(weight, sql, &select.span).then_some(())?;
            splits.push(split);
        }
        if let Some((syntax, limit)) = select.limit.as_ref().zip(limit.as_ref()) {
            let branches: Vec<_> = splits.iter().map(|split| &split.branch).collect();
            self.check_limit(sql, syntax, limit, &projection, &branches);
        }
        let pattern = self.query.tables[root].pattern.clone();
        Some((Query { limit, ..Query::new(pattern, Yields::Rows(projection), Vec::new()) }, splits))
    }

    pub fn add_bucket_view(&mut self, stream: &mut SyncStream, queries: Vec<Query>) -> usize {
        let view = View::new(ViewKind::Bucket, &stream.name, self.config.format, queries);
        let index = self.add_view(&view);
        if stream.worded.iter().all(|(known, _)| *known != index) {
            stream.worded.push((index, view));
        }
        index
    }
}

/// Order only matters among queries of one collection, so moving the others about need not change a view.
pub(super) fn sort_queries<T>(items: &mut [T], query: impl Fn(&T) -> &Query) {
    if items.iter().all(|item| !query(item).pattern.is_prefix) {
        items.sort_by(|a, b| query(a).pattern.name.cmp(&query(b).pattern.name));
    }
}

/// Whether one view can hold both, if their resolvers allow it.
fn can_share(own: &Query, other: &Query, is_same_query: bool) -> bool {
    (is_same_query || own.limit.is_none() && other.limit.is_none())
        && own.parent.is_some() == other.parent.is_some()
        && (own.has_same_parent(other) || !own.pattern.overlaps(&other.pattern))
}

/// If the branch's resolver names the same buckets as `known`, puts its keys in the order of that one.
fn align(branch: &mut Branch, own: &Resolver, known: &Resolver) -> bool {
    if own.parameters.len() != known.parameters.len() || own.steps != known.steps {
        return false;
    }
    let mut keys: Vec<_> = own.parameters.iter().zip(&branch.keys).collect();
    let take = |variable: &usize| Some(keys.remove(keys.iter().position(|(own, _)| *own == variable)?).1.clone());
    let aligned: Option<Vec<_>> = known.parameters.iter().map(take).collect();
    aligned.map(|keys| branch.keys = keys).is_some()
}
