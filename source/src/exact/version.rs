//! What a run of events leaves of each document. No I/O.

use std::{collections::HashSet, sync::Arc};

use bytes::Bytes;

use crate::{
    Namespace,
    stream::{Change, Event},
};

/// A document as it is at some time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version {
    pub namespace: Arc<Namespace>,
    /// The document, or only its `_id` if it does not exist.
    pub bson: Bytes,
    pub exists: bool,
}

/// A document whose version has to be read.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Dirty {
    pub namespace: Arc<Namespace>,
    /// A document that holds its `_id` and nothing else.
    pub key: Bytes,
}

/// Each changed document once, by its last event.
#[derive(Default)]
pub(super) struct Outcome {
    pub known: Vec<Version>,
    pub dirty: Vec<Dirty>,
}

impl Outcome {
    pub fn of(events: &[Event]) -> Self {
        let mut outcome = Self::default();
        let mut seen = HashSet::with_capacity_and_hasher(events.len(), foldhash::fast::RandomState::default());
        for event in events.iter().rev().filter(|event| seen.insert((&event.namespace, event.key()))) {
            let namespace = event.namespace.clone();
            match &event.change {
                Change::Put { document, .. } => {
                    outcome.known.push(Version { namespace, bson: document.clone(), exists: true });
                }
                Change::Delete { key } => outcome.known.push(Version { namespace, bson: key.clone(), exists: false }),
                Change::Dirty { key } => outcome.dirty.push(Dirty { namespace, key: key.clone() }),
                Change::Drop | Change::Rename { .. } | Change::Doubt { .. } => {}
            }
        }
        outcome.known.reverse();
        outcome
    }
}
