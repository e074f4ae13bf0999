//! Points out write rules that plainly reach further than the streams. It keeps quiet where a rule may well be right.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    table::{Action, SetValue, WriteTable},
    write_rules::WriteRules,
};
use crate::{
    ir::{Branch, Expr, reads_token},
    stream::SyncStream,
    ties::{Ties, always, paths},
    view::View,
};

/// The fields by which one branch of a stream ties its rows to the token.
type Owners = BTreeSet<String>;

impl WriteRules {
    pub(crate) fn review(&self, streams: &[SyncStream], views: &[Arc<View>]) -> Vec<String> {
        let views: Vec<_> = views.iter().map(Arc::as_ref).collect();
        let lookups: Vec<_> = self.lookups.iter().map(|lookup| lookup.view()).collect();
        let of_table = |table: &WriteTable| review(table, &ways_to_read(streams, &views, &table.collection), &lookups);
        self.tables.iter().flat_map(of_table).collect()
    }
}

fn ways_to_read(streams: &[SyncStream], views: &[&View], collection: &str) -> Vec<Owners> {
    let mut ways = Vec::new();
    for grant in streams.iter().flat_map(|stream| &stream.grants) {
        let reached = Ties::of(&grant.resolver, views).reached_by_token(None);
        let queries = views[grant.view].queries().iter().filter(|query| query.pattern.names(collection));
        for branch in queries.flat_map(|query| &query.branches) {
            let tied = branch.keys.iter().zip(&grant.resolver.parameters).filter(|(_, own)| reached.contains(own));
            ways.push(tied.flat_map(|(key, _)| paths(&key.expr, branch)).map(|mut path| path.swap_remove(0)).collect());
        }
    }
    ways
}

fn review(table: &WriteTable, reads: &[Owners], lookups: &[&View]) -> Vec<String> {
    let name = &table.name;
    let Some(first) = reads.first() else {
        return vec![format!(
            "no stream reads `{}`, so no user can read what she writes to `{name}`",
            table.collection
        )];
    };
    // A field is the owner only if no other leads to the row. One of several is as likely an assignee or a reader.
    let is_owner = |field: &String| reads.iter().all(|read| read.len() == 1 && read.contains(field));
    let owner = first.iter().find(|field| is_owner(field) && !table.sets(field));
    let owner = table.columns.iter().find(|column| Some(&column.field) == owner);
    let is_signed = table.set.iter().any(|set| matches!(&set.value, SetValue::Expr(expr) if expr.any(reads_token)));

    let mut notes = Vec::new();
    for (action, condition) in &table.conditions {
        let is_open = condition.grants.iter().any(|way| !is_personal(&Ties::of(&way.resolver, lookups)));
        match (action, owner) {
            _ if !is_open => {}
            (Action::Insert, Some(column)) if !is_signed => {
                notes.push(format!("`{name}.insert` lets any user add a row for another, by setting `{}`", column.name))
            }
            (Action::Update | Action::Delete, _) if reads.iter().all(|read| !read.is_empty()) => {
                notes.push(format!("`{name}.{action}` lets any user {action} rows that she cannot read"))
            }
            _ => {}
        }
    }
    notes
}

/// Whether this way to write depends on who writes.
fn is_personal(way: &Ties) -> bool {
    let asks_token = |(branch, _): &(&Branch, _)| {
        branch.tests().any(|test| always(&test.expr, &|test: &Expr| branch.reads(test, reads_token)))
    };
    !way.token.is_empty() || way.requests.iter().any(asks_token)
}
