//! Which collections must be scanned for which views. No I/O.
//!
//! The first snapshot, a new source epoch, a replaced collection and a new view are all one thing: a reconcile, which
//! scans, diffs against the ledger, and sweeps away the ledger rows that neither the scan nor the stream has stamped.

use std::collections::{BTreeMap, BTreeSet};

use sakia_source::Namespace;
use sakia_storage::{Collection, CollectionId, Generation, Phase, Reconcile, ViewId};

use super::{diff::Scope, evaluate::Target, plan::Plan};

/// The stored collections, and which of them the next commit must save.
pub struct Collections {
    all: BTreeMap<CollectionId, Collection>,
    reconciling: BTreeSet<CollectionId>,
    unsaved: BTreeSet<CollectionId>,
}

impl Collections {
    pub fn new(stored: Vec<Collection>) -> Self {
        let reconciling = stored.iter().filter(|one| one.reconcile.is_some()).map(|one| one.id).collect();
        Self { all: stored.into_iter().map(|one| (one.id, one)).collect(), reconciling, unsaved: BTreeSet::new() }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Collection> {
        self.all.values()
    }

    pub fn reconciling(&self) -> impl Iterator<Item = (&Collection, &Reconcile)> {
        self.reconciling.iter().filter_map(|id| Some((&self.all[id], self.all[id].reconcile.as_ref()?)))
    }

    pub fn take_unsaved(&mut self) -> Vec<Collection> {
        std::mem::take(&mut self.unsaved).iter().map(|id| self.all[id].clone()).collect()
    }

    /// Starts the reconciles that the plan and the source's present collections call for.
    pub fn align(&mut self, plan: &Plan, found: &[sakia_source::Collection], is_new_epoch: bool) {
        let mut uuids: BTreeMap<CollectionId, &String> = BTreeMap::new();
        for collection in found {
            uuids.extend(self.id_of(plan, &collection.namespace).map(|id| (id, &collection.uuid)));
        }
        for id in self.all.keys().copied().collect::<Vec<_>>() {
            self.change(id, |collection| {
                collection.views.retain(|view| plan.view(*view).is_some());
                if let Some(reconcile) = &mut collection.reconcile {
                    reconcile.views.retain(|view| plan.view(*view).is_some());
                }
                collection.reconcile.take_if(|reconcile| reconcile.views.is_empty());
                let uuid = uuids.get(&id).copied().cloned();
                let is_replaced = is_new_epoch || uuid != collection.uuid;
                collection.uuid = uuid;
                restart(plan, collection, is_replaced);
            });
        }
    }

    /// For a collection that was created, dropped or renamed. Returns whether any view reads it.
    pub fn replace(&mut self, plan: &Plan, namespace: &Namespace) -> bool {
        let Some(id) = self.id_of(plan, namespace) else { return false };
        self.change(id, |collection| {
            collection.uuid = None;
            restart(plan, collection, true);
        });
        true
    }

    pub fn advance(&mut self, id: CollectionId, change: impl FnOnce(&mut Reconcile)) {
        self.change(id, |collection| collection.reconcile.iter_mut().next().map_or((), change));
    }

    pub fn finish(&mut self, plan: &Plan, id: CollectionId) {
        self.change(id, |collection| (collection.views, collection.reconcile) = (readers(plan, collection), None));
    }

    /// Once the stream has written to the ledger, a scan that starts later must look there.
    pub fn note_streamed(&mut self, id: CollectionId) {
        if self.all[&id].reconcile.as_ref().is_some_and(|reconcile| reconcile.is_bulk) {
            self.advance(id, |reconcile| reconcile.is_bulk = false);
        }
    }

    /// A scan or sweep speaks only for the views being reconciled. The stream speaks for all.
    pub fn scope(&self, id: CollectionId, is_stream: bool) -> Scope<'_> {
        let collection = &self.all[&id];
        let reconciling = collection.reconcile.as_ref().map_or(&[][..], |reconcile| &reconcile.views);
        Scope { views: (!is_stream).then_some(reconciling), generation: collection.generation, reconciling }
    }

    /// Adds the collection if it is new. `None` if no view reads it.
    fn id_of(&mut self, plan: &Plan, namespace: &Namespace) -> Option<CollectionId> {
        plan.readers(namespace).next()?;
        let database = Some(namespace.database.clone()).filter(|database| *database != plan.default_database);
        if let Some(known) = self.iter().find(|one| one.name == namespace.name && one.database == database) {
            return Some(known.id);
        }
        let id = self.all.last_key_value().map_or(CollectionId(1), |(last, _)| last.next());
        let name = namespace.name.clone();
        self.all.insert(
            id,
            Collection {
                id,
                database,
                name,
                uuid: None,
                views: Vec::new(),
                generation: Generation(0),
                reconcile: None,
            },
        );
        Some(id)
    }

    fn change(&mut self, id: CollectionId, change: impl FnOnce(&mut Collection)) {
        let collection = self.all.get_mut(&id).expect("collections are never removed");
        let before = collection.clone();
        change(collection);
        if *collection != before {
            self.unsaved.insert(id);
        }
        if collection.reconcile.is_some() {
            self.reconciling.insert(id)
        } else {
            self.reconciling.remove(&id)
        };
    }
}

/// Starts over, unless every view that needs a scan is in the reconcile that is under way.
fn restart(plan: &Plan, collection: &mut Collection, is_replaced: bool) {
    let wanted: BTreeSet<ViewId> = readers(plan, collection).into_iter().collect();
    let held: BTreeSet<ViewId> = collection.views.iter().copied().collect();
    let under_way: BTreeSet<ViewId> =
        collection.reconcile.iter().flat_map(|reconcile| &reconcile.views).copied().collect();
    let needed = if is_replaced { &wanted | &held } else { &(&wanted ^ &held) - &under_way };
    if needed.is_empty() {
        return;
    }
    let views = &needed | &under_way;
    let is_first = views.is_disjoint(&held);
    collection.generation = collection.generation.next();
    collection.views = (&wanted | &held).into_iter().collect();
    collection.reconcile = Some(Reconcile {
        views: views.into_iter().collect(),
        phase: Phase::Scan,
        after: Vec::new(),
        is_first,
        is_bulk: is_first,
        scanned: 0,
        estimate: None,
    });
}

fn readers(plan: &Plan, collection: &Collection) -> Vec<ViewId> {
    target(plan, collection).views.iter().map(|view| view.id).collect()
}

/// The collection with all the views that read it.
pub fn target(plan: &Plan, collection: &Collection) -> Target {
    let database = collection.database.as_ref().unwrap_or(&plan.default_database).clone();
    let namespace = Namespace { database, name: collection.name.clone() };
    // Stored under its name before that database became the default. Its documents now go under another id.
    let is_shadowed = collection.database.as_ref() == Some(&plan.default_database);
    let views = plan.readers(&namespace).filter(|_| !is_shadowed).cloned().collect();
    Target { collection: collection.id, namespace, views }
}
