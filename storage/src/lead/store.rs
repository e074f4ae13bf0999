//! The way in for a process that replicates.

use std::time::Duration;

use super::{
    compact::{self, Backlog, CompactionTasks, Job, Run},
    reader::LeadReader,
    retire::Retirement,
    standby::Standby,
    vacuum,
};
use crate::{
    error::Error,
    format::segment::Stored,
    ids::{BucketKey, OpId},
    postgres::Pool,
    serve::OwnCommitSender,
};

#[derive(Clone)]
pub struct LeadStore {
    pool: Pool,
    own_commits: OwnCommitSender,
}

impl LeadStore {
    pub(crate) fn new(pool: Pool, own_commits: OwnCommitSender) -> Self {
        Self { pool, own_commits }
    }

    pub fn standby(&self) -> Standby {
        Standby::new(self.pool.clone(), self.own_commits.clone())
    }

    pub fn reader(&self) -> LeadReader {
        LeadReader::new(&self.pool)
    }

    pub async fn next_retirement(&self) -> Result<Option<Retirement>, Error> {
        Retirement::next(&self.pool).await
    }

    /// Downloads that began more than `download_max` ago are not waited for.
    pub async fn compaction_backlog(&self, download_max: Duration) -> Result<Backlog, Error> {
        compact::backlog(&self.pool, download_max).await
    }

    /// Plans some tasks. The survey must have reached the horizon.
    pub async fn jobs(&self, tasks: CompactionTasks) -> Result<Vec<Job>, Error> {
        compact::jobs(&self.pool, tasks).await
    }

    /// The segments of each run.
    pub async fn runs(&self, runs: &[Run]) -> Result<Vec<Vec<Stored>>, Error> {
        compact::runs(&self.pool, runs).await
    }

    /// The segment that holds this op, or else the next one.
    pub async fn segment_from(&self, bucket: BucketKey, op: OpId) -> Result<Option<Stored>, Error> {
        compact::segment_from(&self.pool, bucket, op).await
    }

    /// Removes deleted rows from the tables' pages. With `shrink`, also returns the space of small, mostly empty tables
    /// to the file system.
    pub async fn vacuum(&self, shrink: bool) -> Result<(), Error> {
        vacuum::vacuum(&self.pool, shrink).await
    }
}
