//! The way in for a process that replicates.

use super::{
    lease::{Lease, Standby},
    position::Position,
    reader::LeadReader,
    retire::{self, Retirement},
    vacuum,
};
use crate::{
    error::Error,
    postgres::{Channel, Hints, Pool},
};

#[derive(Clone)]
pub struct LeadStore {
    pool: Pool,
}

impl LeadStore {
    pub(crate) fn new(pool: Pool) -> Self {
        Self { pool }
    }

    /// `None` while another process leads. `standby` keeps the connection between tries.
    pub async fn try_lease(&self, leader: &str, standby: &mut Standby) -> Result<Option<(Lease, Position)>, Error> {
        Lease::try_take(&self.pool, leader, standby).await
    }

    pub fn reader(&self) -> LeadReader {
        LeadReader::new(&self.pool)
    }

    /// Of new requests.
    pub fn hints(&self) -> Hints {
        Hints::listen(&self.pool, Channel::Inbox)
    }

    pub async fn next_retirement(&self) -> Result<Option<Retirement>, Error> {
        retire::next(&self.pool).await
    }

    /// Removes deleted rows from the tables' pages. With `shrink`, also returns the space of small, mostly empty tables
    /// to the file system.
    pub async fn vacuum(&self, shrink: bool) -> Result<(), Error> {
        vacuum::vacuum(&self.pool, shrink).await
    }
}
