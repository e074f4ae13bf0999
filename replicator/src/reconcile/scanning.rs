//! A job that is running beside the change stream. No I/O.

use foldhash::HashSet;
use sakia_storage::DocumentKey;

use super::job::{Job, Work};

/// About 20 MB. Past it the scan starts again from its last key, which makes the keys needless.
const STREAMED_MAX: usize = 200_000;

pub struct Scanning {
    job: Job,
    /// The documents that the stream has stored since this scan began. A page may hold an older version, or one that
    /// is deleted, so it loses them.
    streamed: HashSet<DocumentKey>,
}

impl Scanning {
    pub fn new(job: Job) -> Self {
        Self { job, streamed: HashSet::default() }
    }

    pub fn job(&self) -> &Job {
        &self.job
    }

    pub fn is_overtaken(&self, key: &DocumentKey) -> bool {
        self.streamed.contains(key)
    }

    /// Returns whether the job can go on.
    pub fn note_streamed<'a>(&mut self, keys: impl Iterator<Item = &'a DocumentKey>) -> bool {
        if self.job.work != Work::Sweep {
            self.streamed.extend(keys.filter(|key| key.collection() == self.job.collection));
        }
        self.streamed.len() <= STREAMED_MAX
    }
}
