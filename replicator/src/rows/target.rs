//! Which views a collection's documents are evaluated for.

use std::sync::Arc;

use sakia_source::Namespace;
use sakia_storage::{CollectionId, ViewId};

use crate::plan::{Origin, Plan, PlannedView};

/// A collection, and the views to evaluate on it.
pub struct Target {
    pub collection: CollectionId,
    pub namespace: Arc<Namespace>,
    pub is_default_database: bool,
    pub views: Vec<PlannedView>,
    /// Whether a limit ranks its documents.
    pub has_limit: bool,
    /// Whether the next rules may change its rows, so that its documents may have to be staged.
    pub is_compared: bool,
    /// The next rules of the views that are being edited, including those that do not read the collection yet.
    pub edits: Vec<PlannedView>,
}

impl Target {
    /// With every view that reads the collection.
    pub fn new(plan: &Plan, collection: CollectionId, namespace: Namespace) -> Self {
        let edits = plan.next_readers(&namespace).filter(|next| next.origin == Origin::Edited);
        let views = plan.readers(&namespace);
        Self {
            collection,
            is_default_database: plan.describe(&namespace).is_default_database,
            has_limit: views.iter().any(|view| view.rules.limit().is_some()),
            views,
            is_compared: plan.needs_comparison(&namespace),
            edits: edits.map(|next| next.view.clone()).collect(),
            namespace: Arc::new(namespace),
        }
    }

    /// With only these views. Nothing is staged, since a comparison follows every reconcile.
    pub fn for_reconcile(mut self, views: &[ViewId]) -> Self {
        self.views.retain(|view| views.contains(&view.id));
        Self { is_compared: false, edits: Vec::new(), ..self }
    }

    /// As the next rules would fill the views that hold it. For a view that does not hold it yet, the ledger has nothing
    /// to compare with, so that one stays among the edits.
    pub fn for_comparison(mut self, plan: &Plan) -> Self {
        let holds = |view: &PlannedView| self.views.iter().any(|own| own.id == view.id);
        let views = plan.next_readers(&self.namespace).map(|next| next.view.clone()).filter(holds).collect();
        self.edits.retain(|edit| !holds(edit));
        Self { views, ..self }
    }

    /// Whether any rules read its documents.
    pub fn is_read(&self) -> bool {
        !self.views.is_empty() || !self.edits.is_empty()
    }

    /// Whether its documents may come without this field. A comparison weighs whole documents.
    pub fn ignores(&self, field: &str) -> bool {
        !self.is_compared
            && self.views.iter().chain(&self.edits).all(|view| view.rules.ignores(&self.describe(), field))
    }

    pub fn describe(&self) -> sakia_rules::Collection<'_> {
        let Namespace { database, name } = &*self.namespace;
        sakia_rules::Collection { database, name, is_default_database: self.is_default_database }
    }
}
