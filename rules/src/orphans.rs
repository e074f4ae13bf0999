//! Finds the documents that inserting a parent would give to a user.
//!
//! In `todos WHERE list IN (SELECT _id FROM lists WHERE owner = auth.user_id())`, to-dos outlive their list as
//! *orphans*. A device chooses the id of what it inserts, so whoever inserted a list with that id would get them. So a
//! table that devices insert into is told each value that some join matches with its `_id`, directly or through other
//! joins, and an upload looks for documents that have the new id there.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    collection::CollectionPattern,
    diagnostic::{Note, Notes},
    file::{ACCEPT_DANGER, WriteDefinition},
    ir::{Branch, Condition, Expr, Query, ViewKind, Yields},
    rules::Rules,
    self_grants,
    ties::{Ties, paths},
    value::Format,
    view::View,
    writes::{Action, ChildLinks, LiveLookup, WriteRules},
};

/// One value of a collection's documents that a join matches.
struct Side {
    /// A lookup that is keyed by that value alone.
    view: Arc<View>,
    is_id: bool,
    /// Whether a document grants the rows that this value leads to.
    grants: bool,
    /// The same for all sides that are matched with each other.
    class: usize,
}

struct Sides {
    all: Vec<Side>,
    format: Format,
}

/// Gives each table its [`ChildLinks`]. `plain` are the same rules, planned so that no row follows its parent.
pub(crate) fn link(writes: &mut WriteRules, plain: &Rules, definitions: &[WriteDefinition], refusals: &mut Notes) {
    let sides = Sides::of(plain, writes);
    for (at, definition) in definitions.iter().enumerate().filter(|(_, own)| !own.accepts_danger) {
        let table = &writes.tables[at];
        if table.condition(Action::Insert).is_none() || self_grants::ties_id(writes, table) {
            continue;
        }
        let is_own_id = |side: &Side| {
            side.is_id && side.pattern().database.is_none() && side.pattern().names(&definition.collection)
        };
        for id in sides.all.iter().filter(|side| side.grants && is_own_id(side)) {
            let mut lookups = Vec::new();
            for child in sides.all.iter().filter(|side| side.class == id.class && !is_own_id(side)) {
                match child.pattern() {
                    pattern if pattern.is_prefix => refusals.add(wildcard_note(definition, pattern)),
                    _ => lookups.push(add_lookup(&mut writes.lookups, &child.view)),
                }
            }
            writes.tables[at].children.push(ChildLinks { id: id.view.clone(), lookups });
        }
    }
}

fn add_lookup(lookups: &mut Vec<LiveLookup>, view: &Arc<View>) -> usize {
    let is_it = |lookup: &LiveLookup| lookup.finds_orphans && lookup.view().identity() == view.identity();
    lookups.iter().position(is_it).unwrap_or_else(|| {
        lookups.push(LiveLookup::of_orphans(view.clone()));
        lookups.len() - 1
    })
}

fn wildcard_note(table: &WriteDefinition, children: &CollectionPattern) -> Note {
    let message = format!(
        "a user who inserts into `{}` with the id of a deleted document gets its children in `{children}`, since an \
         upload cannot look into a wildcard",
        table.name
    );
    let hint = format!(
        "name each collection, or tie `_id` to the token in `insert`; if it is meant, set `{ACCEPT_DANGER}: true` on the table"
    );
    Note::new(&table.span, message).hint(hint)
}

impl Side {
    fn pattern(&self) -> &CollectionPattern {
        &self.view.patterns()[0]
    }
}

/// A value that a join reads from a collection, with the variable that it binds.
type Matched<'r> = (CollectionPattern, &'r Branch, &'r Condition, usize);

impl Sides {
    fn of(plain: &Rules, writes: &WriteRules) -> Self {
        let mut sides = Self { all: Vec::new(), format: writes.mapping.0 };
        let views: Vec<_> = plain.views.iter().map(AsRef::as_ref).collect();
        for grant in plain.streams.iter().flat_map(|stream| &stream.grants) {
            let mut rows = Vec::new();
            for query in views[grant.view].queries() {
                for branch in &query.branches {
                    let keys = branch.keys.iter().zip(&grant.resolver.parameters);
                    rows.extend(keys.map(|(key, variable)| (query.pattern.clone(), branch, key, *variable)));
                }
            }
            sides.add_join(&Ties::of(&grant.resolver, &views), rows);
        }
        let lookups: Vec<_> = writes.lookups.iter().map(LiveLookup::view).collect();
        for table in &writes.tables {
            let pattern = CollectionPattern { database: None, name: table.collection.clone(), is_prefix: false };
            for grant in table.all_conditions().flat_map(|(_, condition)| &condition.grants) {
                let ties = Ties::of(&grant.resolver, &lookups);
                let mut rows = Vec::new();
                for (branch, variables) in &ties.requests {
                    let keys = branch.keys.iter().zip(*variables);
                    rows.extend(keys.map(|(key, variable)| (pattern.clone(), *branch, key, *variable)));
                }
                sides.add_join(&ties, rows);
            }
        }
        sides
    }

    /// `rows` are the values of the rows that the join grants.
    fn add_join<'r>(&mut self, ties: &Ties<'r>, rows: Vec<Matched<'r>>) {
        let mut matched: Vec<_> = rows.into_iter().map(|one| (one, false)).collect();
        for (at, lookup) in ties.lookups.iter().enumerate() {
            let toward_rows = ties.toward_rows(at);
            matched.extend(lookup.columns.iter().map(|(value, variable)| {
                ((lookup.view.patterns()[0].clone(), lookup.branch, *value, *variable), toward_rows.contains(variable))
            }));
        }
        let mut first_of = BTreeMap::new();
        for ((pattern, branch, value, variable), grants) in matched {
            let Some(own) = self.add(pattern, branch, value).filter(|_| !ties.token.contains(&variable)) else {
                continue;
            };
            self.all[own].grants |= grants;
            let [from, to] = [own, *first_of.entry(variable).or_insert(own)].map(|side| self.all[side].class);
            self.all.iter_mut().filter(|side| side.class == from).for_each(|side| side.class = to);
        }
    }

    /// Gives the side's place, unless the value is not the document's alone.
    fn add(&mut self, pattern: CollectionPattern, branch: &Branch, value: &Condition) -> Option<usize> {
        let read = paths(&value.expr, branch);
        let is_foreign =
            |expr: &Expr| matches!(expr, Expr::Old(_) | Expr::Request(_) | Expr::Member(..) | Expr::UserId);
        if read.is_empty() || branch.reads(&value.expr, is_foreign) {
            return None;
        }
        let is_read = |slot: usize| {
            branch.reads(&value.expr, |expr| matches!(expr, Expr::Element { slot: own, .. } if *own == slot))
        };
        let loops = branch.loops.iter().filter(|each| is_read(each.slot)).cloned().collect();
        let branch = Branch { loops, keys: vec![value.clone()], ..Branch::default() };
        let query = Query::new(pattern, Yields::Results(Vec::new()), vec![branch]);
        let view = View::new(ViewKind::Lookup, "orphans", self.format, vec![query]);
        Some(self.all.iter().position(|side| side.view.identity() == view.identity()).unwrap_or_else(|| {
            let (is_id, class) = (read.iter().all(|path| path[0] == "_id"), self.all.len());
            self.all.push(Side { view, is_id, grants: false, class });
            class
        }))
    }
}
