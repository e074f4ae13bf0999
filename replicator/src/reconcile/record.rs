//! How one collection's stored record changes.

use std::collections::BTreeSet;

use sakia_source::Namespace;
use sakia_storage::{Collection, Comparison, Phase, Reconcile, ViewId};

use crate::plan::Plan;
use crate::rows::Target;

pub fn namespace(plan: &Plan, collection: &Collection) -> Namespace {
    let database = collection.database.as_deref().unwrap_or(plan.default_database());
    Namespace { database: database.to_owned(), name: collection.name.clone() }
}

/// Stored under its name before that database became the default. Its documents now go under another id.
pub fn is_shadowed(plan: &Plan, collection: &Collection) -> bool {
    collection.database.as_deref() == Some(plan.default_database())
}

pub fn target(plan: &Plan, collection: &Collection) -> Target {
    let target = Target::new(plan, collection.id, namespace(plan, collection));
    if is_shadowed(plan, collection) { target.for_reconcile(&[]) } else { target }
}

pub fn readers(plan: &Plan, collection: &Collection) -> BTreeSet<ViewId> {
    let readers = plan.readers(&namespace(plan, collection));
    readers.iter().map(|view| view.id).filter(|_| !is_shadowed(plan, collection)).collect()
}

/// Forgets the views and the comparison that the plan no longer has.
pub fn fit(plan: &Plan, collection: &mut Collection) {
    collection.views.retain(|view| plan.view(*view).is_some());
    if let Some(reconcile) = &mut collection.reconcile {
        reconcile.views.retain(|view| plan.view(*view).is_some());
    }
    collection.reconcile.take_if(|reconcile| reconcile.views.is_empty());
    // A comparison also stages the documents of a collection that an edit adds or removes, so the switch needs no scan.
    if plan.is_switching() && collection.comparison.is_some() && !collection.is_busy() {
        collection.views = readers(plan, collection).into_iter().collect();
    }

    let is_compared = !is_shadowed(plan, collection) && plan.needs_comparison(&namespace(plan, collection));
    collection.comparison = is_compared.then(|| collection.comparison.take().unwrap_or_default());
}

/// The views that should hold the collection and do not, or the reverse, and are not being reconciled yet.
pub fn lagging_views(plan: &Plan, collection: &Collection) -> BTreeSet<ViewId> {
    let held: BTreeSet<ViewId> = collection.views.iter().copied().collect();
    &(&readers(plan, collection) ^ &held) - &under_way(collection)
}

pub fn all_views(plan: &Plan, collection: &Collection) -> BTreeSet<ViewId> {
    readers(plan, collection).into_iter().chain(collection.views.iter().copied()).collect()
}

/// Starts over, for these views and those that were under way.
pub fn restart(plan: &Plan, collection: &mut Collection, views: &BTreeSet<ViewId>, phase: Phase) {
    if views.is_empty() {
        return;
    }
    restart_comparison(collection);
    let views = views | &under_way(collection);
    let is_first = collection.views.iter().all(|held| !views.contains(held));
    collection.generation = collection.generation.next();
    collection.views = all_views(plan, collection).into_iter().collect();
    collection.reconcile = Some(Reconcile {
        views: views.into_iter().collect(),
        phase,
        after: Vec::new(),
        is_first,
        scanned: 0,
        estimate: None,
    });
}

/// For when the collection's documents may have changed with no event.
pub fn restart_comparison(collection: &mut Collection) {
    if let Some(comparison) = &mut collection.comparison {
        *comparison = Comparison { estimate: comparison.estimate, ..Comparison::default() };
    }
}

/// A page of the scan or the sweep is stored. `after` is where it goes on, if it does.
pub fn advance(plan: &Plan, collection: &mut Collection, scanned: u64, after: Option<Vec<u8>>) {
    let Some(reconcile) = &mut collection.reconcile else { return };
    reconcile.scanned += scanned;
    match (after, reconcile.phase) {
        (Some(after), _) => reconcile.after = after,
        (None, Phase::Scan) if !reconcile.is_first => {
            reconcile.phase = Phase::Sweep;
            reconcile.after.clear();
        }
        (None, Phase::Scan | Phase::Sweep) => {
            collection.reconcile = None;
            collection.views = readers(plan, collection).into_iter().collect();
        }
    }
}

fn under_way(collection: &Collection) -> BTreeSet<ViewId> {
    collection.reconcile.iter().flat_map(|reconcile| &reconcile.views).copied().collect()
}
