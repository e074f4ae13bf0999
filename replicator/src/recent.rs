//! The stream's latest versions of the documents that limits rank. No I/O.
//!
//! A row that enters a limit has nearly always just been written. Taking it from here saves a read. And where MongoDB
//! cannot be read in the past, that read would have checkpoints wait for the present, which steady inserts keep ahead.

use foldhash::HashMap;
use sakia_storage::DocumentKey;

use crate::read::ChangeBatch;
use crate::rows::Input;

/// Of each of the two maps.
const BYTES_MAX: usize = 8 << 20;
/// What a version costs in memory beside its BSON.
const OVERHEAD_BYTES: usize = 200;

/// It must be shown every batch that the session gets. A version that it has is then the one at the closed time.
#[derive(Default)]
pub struct Recent {
    newer: HashMap<DocumentKey, Input>,
    older: HashMap<DocumentKey, Input>,
    bytes: usize,
}

impl Recent {
    pub fn note(&mut self, batch: &mut ChangeBatch) {
        for (key, input) in batch.ranked.drain(..) {
            if self.bytes > BYTES_MAX {
                (self.older, self.bytes) = (std::mem::take(&mut self.newer), 0);
            }
            self.bytes += input.bson.len() + OVERHEAD_BYTES;
            self.newer.insert(key, input);
        }
        // A collection has changed without an event for each document.
        if !batch.reshapes().is_empty() {
            *self = Self::default();
        }
    }

    pub fn get(&self, key: &DocumentKey) -> Option<&Input> {
        self.newer.get(key).or_else(|| self.older.get(key))
    }
}
