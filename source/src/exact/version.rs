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
    pub existence: Existence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Existence {
    Present,
    Absent,
    /// Several shards have a document with this `_id`.
    Duplicated,
}

/// A document whose version has to be read.
#[derive(Clone, Debug)]
pub struct Dirty {
    pub namespace: Arc<Namespace>,
    /// A document that holds its `_id` and nothing else.
    pub key: Bytes,
    /// If it is not found all the same, the read has not seen the past.
    pub must_exist: bool,
}

/// Each changed document once, by its last event.
#[derive(Default)]
pub(super) struct LastChanges {
    pub known: Vec<Version>,
    pub dirty: Vec<Dirty>,
}

impl LastChanges {
    pub fn of(events: &[Event]) -> Self {
        let mut outcome = Self::default();
        let mut seen = HashSet::with_capacity_and_hasher(events.len(), foldhash::fast::RandomState::default());
        for event in events.iter().rev().filter(|event| seen.insert((&event.namespace, event.key()))) {
            let namespace = event.namespace.clone();
            match &event.change {
                Change::Put { document, .. } => {
                    outcome.known.push(Version { namespace, bson: document.clone(), existence: Existence::Present });
                }
                Change::Delete { key } => {
                    outcome.known.push(Version { namespace, bson: key.clone(), existence: Existence::Absent })
                }
                Change::Dirty { key, must_exist } => {
                    outcome.dirty.push(Dirty { namespace, key: key.clone(), must_exist: *must_exist })
                }
                Change::Drop | Change::Rename { .. } | Change::Doubt { .. } => {}
            }
        }
        outcome.known.reverse();
        outcome
    }
}
