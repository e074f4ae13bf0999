//! Which views of new rules are edits of old ones, and so can take over their buckets.

use std::{cmp::Reverse, collections::HashSet};

use crate::{
    ir::{Input, Query, Resolver, Step, ViewKind},
    rules::Rules,
    view::View,
};

/// Identities of two views of one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edit {
    pub from: [u8; 32],
    pub to: [u8; 32],
}

/// A bucket view or a parent view that only one version of the rules has.
struct Candidate<'a> {
    rules: &'a Rules,
    view: &'a View,
    /// The name of each stream that grants its buckets, and how.
    grants: Vec<(&'a str, &'a Resolver)>,
}

/// Ordered from the weakest to the strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Likeness {
    has_same_stream: bool,
    has_same_resolver: bool,
    has_same_keys: bool,
    shared_collections: usize,
}

impl Rules {
    /// Pairs each new view with at most one view that only `old` uses, and that is matched to the request in
    /// the same way. Lookups are never paired, as building them anew costs devices nothing. A parent view is paired
    /// with one that hands down the same values, so that only the children of the parents that differ have to move.
    pub fn edits_of(&self, old: &Self) -> Vec<Edit> {
        let dropped = candidates(old, self);
        let mut pairs = Vec::new();
        for new in candidates(self, old) {
            for old in &dropped {
                let edit = Edit { from: old.view.identity(), to: new.view.identity() };
                pairs.extend(likeness(old, &new).map(|likeness| (likeness, edit)));
            }
        }
        pairs.sort_by_key(|(likeness, _)| Reverse(*likeness));
        let mut paired = HashSet::new();
        let mut edits = Vec::new();
        for (_, edit) in pairs {
            if !paired.contains(&edit.from) && !paired.contains(&edit.to) {
                paired.extend([edit.from, edit.to]);
                edits.push(edit);
            }
        }
        edits
    }
}

fn candidates<'a>(rules: &'a Rules, other: &Rules) -> Vec<Candidate<'a>> {
    let mut all: Vec<_> = rules.views().iter().map(|view| Candidate { rules, view, grants: Vec::new() }).collect();
    for stream in rules.streams() {
        stream.grants.iter().for_each(|grant| all[grant.view].grants.push((&stream.name, &grant.resolver)));
    }
    let kept: HashSet<_> = other.views().iter().map(|view| view.identity()).collect();
    all.retain(|Candidate { view, .. }| view.kind() != ViewKind::Lookup && !kept.contains(&view.identity()));
    all
}

/// `None` if the one is no edit of the other.
fn likeness(old: &Candidate, new: &Candidate) -> Option<Likeness> {
    let shared_collections = old.view.patterns().iter().filter(|own| new.view.patterns().contains(own)).count();
    if shared_collections == 0 || old.view.kind() != new.view.kind() {
        return None;
    }
    let mut grants = old.grants.iter().flat_map(|before| new.grants.iter().map(move |after| (before, after)));
    let likeness = Likeness {
        has_same_stream: grants.clone().any(|((before, _), (after, _))| before == after),
        has_same_resolver: grants.any(|((_, before), (_, after))| is_same_join(old.rules, before, new.rules, after)),
        has_same_keys: old.view.queries().iter().any(|own| new.view.queries().iter().any(|new| share_keys(own, new))),
        shared_collections,
    };
    // Equal keys alone are weak evidence: all streams without parameters have them.
    let has_same_use = likeness.has_same_stream || new.view.kind() == ViewKind::Parent;
    (likeness.has_same_resolver || (has_same_use && likeness.has_same_keys)).then_some(likeness)
}

fn share_keys(old: &Query, new: &Query) -> bool {
    let inherit_alike = match (&old.parent, &new.parent) {
        (Some(old), Some(new)) => share_keys(&old.queries()[0], &new.queries()[0]),
        (old, new) => old.is_none() && new.is_none(),
    };
    let has_same_keys = old.branches.iter().any(|old| new.branches.iter().any(|new| old.keys == new.keys));
    old.pattern == new.pattern && has_same_keys && inherit_alike
}

/// Whether each bucket parameter comes from the same place. The lookups on the way may have been edited too.
fn is_same_join(old_rules: &Rules, old: &Resolver, new_rules: &Rules, new: &Resolver) -> bool {
    let is_same_input = |old: &Input, new: &Input| match (old, new) {
        (Input::Lookup { view: old_view, keys: old_keys }, Input::Lookup { view, keys }) => {
            old_keys == keys && old_rules.views()[*old_view].patterns() == new_rules.views()[*view].patterns()
        }
        _ => old == new,
    };
    let is_same_step = |(old, new): (&Step, &Step)| old.binds == new.binds && is_same_input(&old.input, &new.input);
    old.parameters == new.parameters
        && old.steps.len() == new.steps.len()
        && old.steps.iter().zip(&new.steps).all(is_same_step)
}
