use sakia_storage::{CollectionId, Generation, ViewId};

/// What to do next to one collection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Job {
    pub collection: CollectionId,
    pub work: Work,
    pub views: Vec<ViewId>,
    pub generation: Generation,
    /// The last `_id` or ledger key that is done. Empty at the start.
    pub after: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// Store the documents that differ from the ledger, and stamp the others.
    Scan,
    /// Remove what neither the scan nor the stream has stamped.
    Sweep,
    /// Stage the documents that the next rules would change.
    Compare,
}
