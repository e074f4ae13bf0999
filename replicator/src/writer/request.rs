//! What a session asks the writer to store.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use sakia_source::Time;
use sakia_storage::{
    Cause, Collection, CollectionId, DocumentKey, Generation, LedgerRow, NewCheckpoint, Position, ViewId,
    index::StaleWrites,
};

use super::gathered::Pace;
use crate::plan::Plan;
use crate::refile::{Decisions, Marks};
use crate::rows::{Evaluated, Scope};

/// Documents, and where the session stands once they are stored. Both are committed together.
pub struct Apply {
    pub documents: Option<Documents>,
    /// Documents that no longer wait for the switch to new rules.
    pub unstaged: Vec<DocumentKey>,
    /// How far a step has come with the stale parts of the index.
    pub refiled: StaleWrites,
    pub progress: Progress,
}

/// What only the writer can tell.
#[derive(Default)]
pub struct Applied {
    /// The views in which the documents have left others in the wrong buckets.
    pub marks: Marks,
    /// The checkpoint that it has held back for that reason.
    pub withheld: NewCheckpoint,
}

/// Distinct documents to diff against the ledger.
pub struct Documents {
    pub plan: Arc<Plan>,
    pub evaluated: Vec<Evaluated>,
    pub scopes: Scopes,
    pub decisions: Arc<Decisions>,
    /// Documents with very many rows take several commits. All but the last are stored with this progress.
    pub meanwhile: Progress,
}

/// Distinct documents, evaluated by the next rules, to compare with the ledger.
pub struct Comparison {
    pub plan: Arc<Plan>,
    pub evaluated: Vec<Evaluated>,
    pub scopes: Scopes,
}

/// What a comparison's documents will cost the switch. A small document that is read again costs 1.
#[derive(Clone, Copy, Default)]
pub struct SwitchCost {
    pub staged: u64,
    /// The most that their groups can cost, under limits that are edited.
    pub limits: u64,
}

/// A document whose diff would change the ledger.
pub struct Rehearsed {
    pub document: DocumentKey,
    /// All its rows.
    pub stored: Vec<LedgerRow>,
    /// Those that the diff would write.
    pub changed: Vec<LedgerRow>,
}

/// Which ledger rows some documents speak for.
pub struct Scopes {
    /// `None` is every view of the plan.
    pub views: Option<Vec<ViewId>>,
    /// For each of the documents' collections: its generation, and the views that are being reconciled.
    pub collections: HashMap<CollectionId, (Generation, Vec<ViewId>)>,
}

impl Scopes {
    pub fn of(&self, collection: CollectionId) -> Scope<'_> {
        let (generation, reconciling) = &self.collections[&collection];
        Scope { views: self.views.as_deref(), generation: *generation, reconciling }
    }
}

#[derive(Clone)]
pub struct Progress {
    pub position: Position,
    /// The records that have changed.
    pub collections: Vec<Collection>,
    /// What goes with the checkpoint, or why there is none.
    pub checkpoint: Result<NewCheckpoint, Cause>,
    pub pace: Pace,
    /// The stream's position and how far it trailed the source, if the stream has answered since the last progress.
    pub stream: Option<(Time, Duration)>,
    /// How far the clock of the rows in time windows trails the checkpoint.
    pub window_lag: Duration,
}
