//! Compares write rules with the streams, and points out where they reach further.
//!
//! A stream gives a user the rows whose fields are *tied* to her token, or to a collection that it looks up. A write
//! rule stays within the stream if it ties the same fields to the same things. Other tests are not compared.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    table::{Action, SetValue, WriteTable},
    write_rules::WriteRules,
};
use crate::{
    collection::CollectionPattern,
    ir::{Branch, Expr, Form, Input, Origin, Resolver},
    stream::SyncStream,
    view::View,
};

/// Past so many sides of `OR`s, the rest are not looked at.
const WAYS_MAX: usize = 256;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Anchor {
    Token,
    Lookup(CollectionPattern),
}

/// Fields, each with something that it is tied to.
type Ties = BTreeSet<(String, Anchor)>;

impl WriteRules {
    pub(crate) fn review(&self, streams: &[SyncStream], views: &[Arc<View>]) -> Vec<String> {
        let views: Vec<_> = views.iter().map(Arc::as_ref).collect();
        let lookups: Vec<_> = self.lookups.iter().map(|lookup| lookup.view()).collect();
        let of_table = |table: &WriteTable| review(table, &ways_to_read(streams, &views, &table.collection), &lookups);
        self.tables.iter().flat_map(of_table).collect()
    }
}

fn ways_to_read(streams: &[SyncStream], views: &[&View], collection: &str) -> Vec<Ties> {
    let mut ways = Vec::new();
    for grant in streams.iter().flat_map(|stream| &stream.grants) {
        let queries = views[grant.view].queries().iter().filter(|query| query.pattern.names(collection));
        for branch in queries.flat_map(|query| &query.branches) {
            ways.push(key_ties(branch, &grant.resolver.parameters, &grant.resolver, views));
        }
    }
    ways
}

fn review(table: &WriteTable, reads: &[Ties], lookups: &[&View]) -> Vec<String> {
    let name = &table.name;
    if reads.is_empty() {
        return vec![format!(
            "no stream reads `{}`, so no user can read what she writes to `{name}`",
            table.collection
        )];
    }
    let access: Ties = reads.iter().flatten().cloned().collect();
    let mut notes = Vec::new();
    for (action, condition) in &table.conditions {
        let mut ways: Vec<_> =
            condition.grants.iter().flat_map(|grant| ways_to_write(&grant.resolver, lookups)).collect();
        if *action == Action::Insert {
            let from_token =
                table.set.iter().filter(|set| matches!(&set.value, SetValue::Expr(expr) if reads_token(expr)));
            let given: Ties = from_token.map(|set| (set.field.clone(), Anchor::Token)).collect();
            ways.iter_mut().for_each(|way| way.extend(given.clone()));
        }
        let is_readable = |way: &Ties| reads.iter().any(|read| read.iter().all(|(field, _)| shares(way, read, field)));
        if !ways.iter().all(is_readable) {
            notes.push(format!("`{name}.{action}` lets a user {action} a row that she cannot read"));
        }
        let settable = table.columns.iter().filter(|column| *action != Action::Delete && !table.sets(&column.field));
        for column in settable.filter(|column| access.iter().any(|(field, _)| *field == column.field)) {
            if !ways.iter().all(|way| shares(way, &access, &column.field)) {
                let column = &column.name;
                notes.push(format!("`{name}.{action}` lets a user give a row to another owner, by setting `{column}`"));
            }
        }
    }
    notes
}

fn shares(own: &Ties, other: &Ties, field: &str) -> bool {
    own.intersection(other).any(|(tied, _)| tied == field)
}

fn ways_to_write(resolver: &Resolver, lookups: &[&View]) -> Vec<Ties> {
    let mut ways = vec![Ties::new()];
    for step in &resolver.steps {
        let Input::Request(branch) = &step.input else { continue };
        ways = both(&ways, &[key_ties(branch, &step.binds, resolver, lookups)]);
        for test in branch.filters.iter().chain(&branch.element_filters) {
            ways = both(&ways, &test_ties(&test.expr, branch));
        }
    }
    ways
}

fn both(left: &[Ties], right: &[Ties]) -> Vec<Ties> {
    left.iter().flat_map(|left| right.iter().map(move |right| left | right)).take(WAYS_MAX).collect()
}

/// One set for each way in which the test can hold.
fn test_ties(test: &Expr, branch: &Branch) -> Vec<Ties> {
    let is_match = test.arguments_of("=").is_some()
        || matches!(test, Expr::Call(Form::In(_) | Form::InList | Form::Overlap(_), _));
    match test {
        Expr::Call(Form::And, parts) => {
            parts.iter().fold(vec![Ties::new()], |ways, part| both(&ways, &test_ties(part, branch)))
        }
        Expr::Call(Form::Or | Form::Branches, sides) => sides.iter().flat_map(|side| test_ties(side, branch)).collect(),
        _ if is_match && inputs(test, branch).iter().any(reads_token) => {
            vec![fields(test, branch).map(|field| (field, Anchor::Token)).collect()]
        }
        _ => vec![Ties::new()],
    }
}

/// The ties of a branch's keys, which are these variables of the resolver.
fn key_ties(branch: &Branch, variables: &[usize], resolver: &Resolver, views: &[&View]) -> Ties {
    let mut ties = Ties::new();
    for (key, variable) in branch.keys.iter().zip(variables) {
        for step in &resolver.steps {
            let anchor = match &step.input {
                Input::Lookup { view, keys } if keys.contains(variable) || step.binds.contains(variable) => {
                    Anchor::Lookup(views[*view].patterns()[0].clone())
                }
                Input::Request(request) if binds_token(request, &step.binds, *variable) => Anchor::Token,
                _ => continue,
            };
            ties.extend(fields(&key.expr, branch).map(|field| (field, anchor.clone())));
        }
    }
    ties
}

fn binds_token(request: &Branch, binds: &[usize], variable: usize) -> bool {
    let mut keys = request.keys.iter().zip(binds).filter(|(_, bound)| **bound == variable);
    keys.any(|(key, _)| inputs(&key.expr, request).iter().any(reads_token))
}

/// The expression, and the arrays whose elements it reads.
fn inputs(expr: &Expr, branch: &Branch) -> Vec<Expr> {
    let mut inputs = vec![expr.clone()];
    for each in branch.loops.iter().rev() {
        if inputs.iter().any(|input| input.any(|expr| matches!(expr, Expr::Element { slot, .. } if *slot == each.slot)))
        {
            inputs.push(each.source.expr.clone());
        }
    }
    inputs
}

fn fields(expr: &Expr, branch: &Branch) -> impl Iterator<Item = String> {
    let mut names = Vec::new();
    for input in inputs(expr, branch) {
        input.walk(&mut |expr| {
            names.extend(if let Expr::Field { name, .. } = expr { Some(name.clone()) } else { None })
        });
    }
    names.into_iter()
}

fn reads_token(expr: &Expr) -> bool {
    expr.any(|expr| {
        matches!(expr, Expr::UserId | Expr::Request(Origin::Claims) | Expr::Member(Origin::TokenParameters, _))
    })
}
