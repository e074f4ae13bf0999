//! Why a request is not granted a bucket, in sentences that quote the rules.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    sync::Arc,
};

use serde_json::Map;

use crate::{
    eval::{Context, RequestValues},
    ir::{Branch, Condition, Expr, Input, Query, Resolver, Yields},
    resolve::{DeadEnd, Limits, Lookups, Request, dead_end},
    rules::Rules,
    stream::SyncStream,
};

/// How many alternatives a sentence lists.
const ALTERNATIVES_MAX: usize = 5;

/// Some buckets of one view, as one stream would grant them.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub stream: &'a SyncStream,
    /// An index in `Rules::views`.
    pub view: usize,
    /// The parameters of each bucket.
    pub buckets: &'a [&'a str],
}

impl Rules {
    /// One sentence for each way to the buckets that is closed to the request, however many buckets and subscriptions
    /// there are. It asks `lookups` only for keys that [`Self::resolve`] asks for too.
    pub fn denials(&self, wanted: Wanted, request: &Request, limits: Limits, lookups: Lookups) -> Vec<String> {
        let stream = wanted.stream;
        let none = Map::new();
        let explicit = request.subscriptions.iter().filter(|subscription| subscription.stream == stream.name);
        let explicit = explicit.map(|subscription| subscription.parameters.as_ref().unwrap_or(&none));
        let default = (stream.is_default && request.include_defaults).then_some(&none);
        let subscriptions: Vec<_> = default.into_iter().chain(explicit).collect();
        if subscriptions.is_empty() {
            let why = if stream.is_default { "leaves out default streams" } else { "has not subscribed to it" };
            return vec![format!("The stream `{}` is not sent, since the device {why}", stream.name)];
        }

        let mut denials = BTreeSet::new();
        for grant in stream.grants.iter().filter(|grant| grant.view == wanted.view) {
            // Subscriptions that stop at the same step share a sentence, which lists the values of all.
            let mut ends: BTreeMap<(usize, bool), (DeadEnd, RequestValues)> = BTreeMap::new();
            for subscription in &subscriptions {
                let values = RequestValues { claims: &request.claims, connection: &request.parameters, subscription };
                match dead_end(&grant.resolver, wanted.buckets, values, limits, lookups) {
                    Ok(None) => {}
                    Ok(Some(end)) => match ends.entry((end.step, end.offered.is_empty())) {
                        Entry::Vacant(first) => _ = first.insert((end, values)),
                        Entry::Occupied(mut earlier) => earlier.get_mut().0.absorb(end),
                    },
                    Err(fault) => _ = denials.insert(format!("The device's values cannot be evaluated: {fault}")),
                }
            }
            denials.extend(ends.values().map(|(end, values)| self.describe(&grant.resolver, end, *values)));
        }
        denials.into_iter().collect()
    }

    fn describe<'a>(&self, resolver: &'a Resolver, end: &DeadEnd, values: RequestValues<'a>) -> String {
        let step = &resolver.steps[end.step];
        match &step.input {
            Input::Request(branch) => unmet_by_request(branch, &step.binds, end, values),
            Input::Lookup { view, keys } => {
                let variables: Vec<_> = keys.iter().chain(&step.binds).copied().collect();
                let missing = missing_document(self.lookup_query(*view), &variables, end);
                // In a chain of subqueries, what is missing may as well be the link that would lead further.
                let source = resolver.steps[..end.step].iter().rev().find_map(|earlier| match earlier.input {
                    Input::Lookup { view, .. } if earlier.binds.iter().any(|bound| keys.contains(bound)) => Some(view),
                    _ => None,
                });
                match source {
                    Some(view) => {
                        format!("{missing}, which is where `{}` leads this device", self.lookup_query(view).pattern)
                    }
                    None => missing,
                }
            }
        }
    }

    /// A lookup view has one query, with one branch.
    fn lookup_query(&self, view: usize) -> &Query {
        &self.views[view].queries()[0]
    }
}

impl DeadEnd {
    fn absorb(&mut self, other: Self) {
        self.reached.extend(other.reached);
        self.reached.sort();
        self.reached.dedup();
        self.offered.extend(other.offered);
    }
}

fn unmet_by_request<'a>(branch: &'a Branch, binds: &[usize], end: &DeadEnd, values: RequestValues<'a>) -> String {
    let mut context = Context::default();
    context.request = Some(values);
    for filter in &branch.filters {
        match context.holds(filter) {
            Ok(true) => {}
            Ok(false) => return format!("`{}` does not hold for this device", filter.text),
            Err(fault) => return format!("The device's values cannot be evaluated: {fault}"),
        }
    }
    let is_null = |key: &&'a Condition| context.write_key(key, &mut Vec::new()) == Ok(false);
    if let Some(key) = branch.keys.iter().filter(|key| !key.expr.reads_elements()).find(is_null) {
        return format!("`{}` matches nothing, since the device's value is missing or NULL", key.text);
    }
    for (place, key) in branch.keys.iter().enumerate() {
        let needed: BTreeSet<_> = end.reached.iter().filter_map(|values| values[binds[place]].clone()).collect();
        let offered: BTreeSet<_> = end.offered.iter().map(|values| values[place].clone()).collect();
        if !needed.is_empty() && !offered.is_empty() && needed.is_disjoint(&offered) {
            return format!("`{}` needs {}, and the device has {}", key.text, either(needed), either(offered));
        }
    }
    let conditions = branch.loops.iter().map(|each| &each.source).chain(&branch.element_filters).chain(&branch.keys);
    let texts: BTreeSet<_> = conditions.map(|condition| &*condition.text).collect();
    format!("No value of the device meets `{}`", Vec::from_iter(texts).join("` and `"))
}

/// `variables` has one for each of the query's keys, and then for each of its results.
fn missing_document(query: &Query, variables: &[usize], end: &DeadEnd) -> String {
    let branch = &query.branches[0];
    let results = match &query.yields {
        Yields::Results(results) => &results[..],
        Yields::Rows(_) => &[],
    };
    let mut parts = Vec::new();
    for (column, variable) in branch.keys.iter().chain(results).zip(variables) {
        let needed: BTreeSet<_> = end.reached.iter().filter_map(|values| values[*variable].clone()).collect();
        if !needed.is_empty() {
            parts.push(requirement(branch, column, &either(needed)));
        }
    }
    parts.extend(branch.filters.iter().chain(&branch.element_filters).map(|filter| format!("`{}`", filter.text)));
    if parts.is_empty() {
        return format!("`{}` has no document that the subquery can use", query.pattern);
    }
    format!("`{}` has no document with {}", query.pattern, parts.join(" and "))
}

fn requirement(branch: &Branch, column: &Condition, value: &str) -> String {
    let array = branch.loops.iter().find(|each| column.expr == Expr::Element { slot: each.slot, is_key: false });
    match (&column.expr, array.map(|each| &each.source.expr)) {
        (Expr::Field { name, .. }, _) => format!("`{name}` = {value}"),
        (_, Some(Expr::Field { name, .. })) => format!("{value} in `{name}`"),
        _ => format!("{value} for `{}`", column.text),
    }
}

fn either(values: BTreeSet<Arc<str>>) -> String {
    let mut listed: Vec<_> = values.iter().take(ALTERNATIVES_MAX).map(|value| format!("{value:.200}")).collect();
    if values.len() > listed.len() {
        listed.push(format!("{} more", values.len() - listed.len()));
    }
    if listed.len() > 1 { format!("({})", listed.join(" or ")) } else { listed.concat() }
}
