//! Decides which collections are scanned, and for which views. No I/O.
//!
//! The first snapshot, a new source epoch, a replaced collection and a new view are all one thing: a reconcile, which
//! scans, diffs against the ledger, and sweeps away the ledger rows that neither the scan nor the stream has stamped.
//! A collection whose whole life the stream shows needs no scan.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use sakia_source::{Namespace, Reshape};
use sakia_storage::{Collection, CollectionId, Comparison, Generation, Phase, ViewId};

use super::{
    job::{Job, Work},
    record,
};
use crate::gate::Scans;
use crate::plan::Plan;
use crate::rows::Target;
use crate::writer::SwitchCost;

/// Whether the stream goes on from the stored position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum History {
    Resumed,
    NewEpoch,
}

/// The stored collections, and which of them the next commit must save.
pub struct Collections {
    all: BTreeMap<CollectionId, Collection>,
    ids: HashMap<Namespace, CollectionId>,
    /// Those with a job left.
    busy: BTreeSet<CollectionId>,
    unsaved: BTreeSet<CollectionId>,
}

impl Collections {
    pub fn new(plan: &Plan, stored: Vec<Collection>) -> Self {
        let named = stored.iter().filter(|one| !record::is_shadowed(plan, one));
        Self {
            ids: named.map(|one| (record::namespace(plan, one), one.id)).collect(),
            busy: stored.iter().filter(|one| one.is_busy()).map(|one| one.id).collect(),
            all: stored.into_iter().map(|one| (one.id, one)).collect(),
            unsaved: BTreeSet::new(),
        }
    }

    pub fn next_id(&self) -> CollectionId {
        self.all.last_key_value().map_or(CollectionId(1), |(last, _)| last.next())
    }

    pub fn id_of(&self, namespace: &Namespace) -> Option<CollectionId> {
        self.ids.get(namespace).copied()
    }

    /// The first collection from this id on.
    pub fn first_from(&self, id: CollectionId) -> Option<CollectionId> {
        self.all.range(id..).next().map(|(id, _)| *id)
    }

    pub fn target(&self, plan: &Plan, id: CollectionId) -> Target {
        record::target(plan, &self.all[&id])
    }

    pub fn targets(&self, plan: &Plan) -> impl Iterator<Item = Target> {
        self.ids.values().map(|id| self.target(plan, *id))
    }

    /// Of the collections that the plan reads.
    pub fn uuids(&self, plan: &Plan) -> Vec<&str> {
        let read = self.all.values().filter(|one| !record::readers(plan, one).is_empty());
        read.filter_map(|one| one.uuid.as_deref()).collect()
    }

    pub fn take_unsaved(&mut self) -> Vec<Collection> {
        std::mem::take(&mut self.unsaved).iter().map(|id| self.all[id].clone()).collect()
    }

    /// Starts the jobs that the plan and the source's present collections call for.
    pub fn align(&mut self, plan: &Plan, found: &[sakia_source::Collection], history: History) {
        let is_switching = plan.is_switching();
        for namespace in found.iter().map(|found| &found.namespace) {
            if !self.ids.contains_key(namespace) && plan.follows(namespace) {
                let id = self.next_id();
                self.add(plan, id, namespace);
                // It was created after the stored position, so the stream shows all of it to those who were following.
                let was_followed = history == History::Resumed && !is_switching;
                self.change(id, |collection| {
                    collection.views.retain(|view| was_followed && plan.is_live(*view));
                    collection.comparison = None;
                });
            }
        }
        let uuids: HashMap<_, _> =
            found.iter().filter_map(|one| Some((*self.ids.get(&one.namespace)?, &one.uuid))).collect();
        for id in self.all.keys().copied().collect::<Vec<_>>() {
            self.change(id, |collection| {
                collection.uuid = uuids.get(&id).copied().cloned();
                record::fit(plan, collection);
                let mut views = record::lagging_views(plan, collection);
                // Checkpoints wait anyway, and one scan for all views puts rival rows in order.
                if history == History::NewEpoch || is_switching && !views.is_empty() {
                    views = record::all_views(plan, collection);
                }
                if history == History::NewEpoch {
                    record::restart_comparison(collection);
                }
                record::restart(plan, collection, &views, Phase::Scan);
            });
        }
    }

    /// For a collection that the stream shows from its first document on.
    pub fn add(&mut self, plan: &Plan, id: CollectionId, namespace: &Namespace) {
        let collection = Collection {
            id,
            database: Some(namespace.database.clone()).filter(|database| database != plan.default_database()),
            name: namespace.name.clone(),
            uuid: None,
            views: plan.readers(namespace).iter().map(|view| view.id).collect(),
            generation: Generation::default(),
            reconcile: None,
            // The stream stages its documents as they come.
            comparison: plan.needs_comparison(namespace).then(|| Comparison { is_done: true, ..Comparison::default() }),
        };
        assert!(self.all.insert(id, collection).is_none(), "a collection's id is its own");
        self.ids.insert(namespace.clone(), id);
        self.unsaved.insert(id);
    }

    /// Returns whether any view is concerned.
    pub fn reshape(&mut self, plan: &Plan, reshape: &Reshape) -> bool {
        let (namespace, phase) = match reshape {
            Reshape::Emptied(namespace) => (namespace, Phase::Sweep),
            Reshape::Replaced(namespace) => (namespace, Phase::Scan),
        };
        let Some(&id) = self.ids.get(namespace) else { return false };
        self.change(id, |collection| {
            collection.uuid = None;
            record::restart_comparison(collection);
            record::restart(plan, collection, &record::all_views(plan, collection), phase);
        });
        self.busy.contains(&id)
    }

    /// Learns the UUIDs of collections that have appeared since the session opened.
    pub fn note_listing(&mut self, found: &[sakia_source::Collection]) {
        for found in found {
            if let Some(&id) = self.ids.get(&found.namespace).filter(|id| self.all[id].uuid.is_none()) {
                self.change(id, |collection| collection.uuid = Some(found.uuid.clone()));
            }
        }
    }

    pub fn scans(&self, plan: &Plan) -> Scans {
        match self.first_busy(plan) {
            Some(collection) if holds_checkpoints(plan, collection) => Scans::Live,
            Some(_) => Scans::Hidden,
            None => Scans::None,
        }
    }

    /// Whether a scan of an existing collection has yet to store its first page.
    pub fn starts_scan(&self) -> bool {
        let existing = self.busy.iter().map(|id| &self.all[id]).filter(|one| one.uuid.is_some());
        existing.filter_map(|one| one.reconcile.as_ref()).any(|one| one.phase == Phase::Scan && one.scanned == 0)
    }

    /// A job that may run beside those of the `running` collections. Parents come before their children.
    pub fn next_job(&self, plan: &Plan, running: &[CollectionId]) -> Option<Job> {
        let (first, order) = (self.first_busy(plan)?, plan.scan_order());
        let busy = self.busy.iter().map(|id| &self.all[id]);
        let as_urgent = busy.filter(|one| holds_checkpoints(plan, one) == holds_checkpoints(plan, first));
        let levels = as_urgent.map(|one| (order(&record::namespace(plan, one)), one));
        // No level is below 0, so among thousands of collections the search mostly ends at the first.
        let top = levels.clone().find(|(level, _)| *level == 0).or_else(|| levels.clone().min_by_key(|it| it.0))?.0;
        let (_, collection) = levels.clone().find(|(level, one)| *level == top && !running.contains(&one.id))?;
        let job = |work, views, after: &[u8]| Job {
            collection: collection.id,
            work,
            views,
            generation: collection.generation,
            after: after.to_vec(),
        };
        let Some(reconcile) = &collection.reconcile else {
            let namespace = record::namespace(plan, collection);
            let views = plan.next_readers(&namespace).map(|next| next.view.id).collect();
            return Some(job(Work::Compare, views, &collection.comparison.as_ref()?.after));
        };
        let work = match reconcile.phase {
            Phase::Scan => Work::Scan,
            Phase::Sweep => Work::Sweep,
        };
        Some(job(work, reconcile.views.clone(), &reconcile.after))
    }

    /// Those that hold checkpoints back go first.
    fn first_busy(&self, plan: &Plan) -> Option<&Collection> {
        let mut busy = self.busy.iter().map(|id| &self.all[id]);
        let urgent = plan.has_live_views().then(|| busy.clone().find(|one| holds_checkpoints(plan, one)));
        urgent.flatten().or(busy.next())
    }

    /// The existing collections whose jobs have no total yet.
    pub fn unestimated(&self) -> Vec<CollectionId> {
        let lacks_estimate = |one: &Collection| {
            one.reconcile.as_ref().is_some_and(|reconcile| reconcile.estimate.is_none())
                || one.comparison.as_ref().is_some_and(|comparison| comparison.estimate.is_none())
        };
        self.busy.iter().copied().filter(|id| self.all[id].uuid.is_some() && lacks_estimate(&self.all[id])).collect()
    }

    pub fn note_estimate(&mut self, id: CollectionId, estimate: u64) {
        self.change(id, |collection| {
            let reconcile = collection.reconcile.iter_mut().map(|reconcile| &mut reconcile.estimate);
            let comparison = collection.comparison.iter_mut().map(|comparison| &mut comparison.estimate);
            reconcile.chain(comparison).for_each(|slot| *slot = slot.or(Some(estimate)));
        });
    }

    /// A page of a scan or a sweep is stored. `after` is where it goes on, if it does.
    pub fn note_page(&mut self, plan: &Plan, id: CollectionId, scanned: u64, after: Option<Vec<u8>>) {
        self.change(id, |collection| record::advance(plan, collection, scanned, after));
    }

    /// The same for a comparison, whose staged documents add `cost` to the switch.
    pub fn note_compared(&mut self, id: CollectionId, scanned: u64, cost: SwitchCost, after: Option<Vec<u8>>) {
        self.change(id, |collection| {
            let Some(comparison) = &mut collection.comparison else { return };
            comparison.scanned += scanned;
            comparison.switch_cost += cost.staged;
            comparison.limit_cost += cost.limits;
            comparison.is_done = after.is_none();
            comparison.after = after.unwrap_or_default();
        });
    }

    /// What the documents that have been compared so far will cost the switch.
    pub fn switch_cost(&self) -> u64 {
        // No more rows can enter a limit than there are documents.
        let cost = |comparison: &Comparison| comparison.switch_cost + comparison.limit_cost.min(comparison.scanned);
        self.all.values().filter_map(|one| one.comparison.as_ref()).map(cost).sum()
    }

    /// The collections that have a job left.
    pub fn busy(&self, plan: &Plan) -> impl Iterator<Item = Namespace> {
        self.busy.iter().map(|id| record::namespace(plan, &self.all[id]))
    }

    /// The collection's generation, and the views that are being reconciled.
    pub fn scope(&self, id: CollectionId) -> (Generation, Vec<ViewId>) {
        let collection = &self.all[&id];
        (collection.generation, collection.reconcile.as_ref().map(|one| one.views.clone()).unwrap_or_default())
    }

    fn change(&mut self, id: CollectionId, change: impl FnOnce(&mut Collection)) {
        let collection = self.all.get_mut(&id).expect("no collection is removed during a session");
        let before = collection.clone();
        change(collection);
        if *collection != before {
            self.unsaved.insert(id);
        }
        if collection.is_busy() {
            self.busy.insert(id);
        } else {
            self.busy.remove(&id);
        }
    }
}

fn holds_checkpoints(plan: &Plan, collection: &Collection) -> bool {
    collection.reconcile.iter().flat_map(|reconcile| &reconcile.views).any(|view| plan.is_live(*view))
}

#[cfg(test)]
mod tests;
