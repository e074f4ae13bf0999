//! Waiting to lead.

use sqlx::PgConnection;

use super::{
    leader_lock::LeaderLock,
    lease::{Handover, Lease},
};
use crate::{error::Error, postgres::Pool, serve::OwnCommitSender};

pub struct Standby {
    pool: Pool,
    own_commits: OwnCommitSender,
    connection: Option<PgConnection>,
}

/// One process's time as the leader. It ends with the lock.
pub struct Term {
    pub leader_lock: LeaderLock,
    pub lease: Lease,
    pub handover: Handover,
}

impl Standby {
    pub(super) fn new(pool: Pool, own_commits: OwnCommitSender) -> Self {
        Self { pool, own_commits, connection: None }
    }

    /// `None` while another process leads.
    pub async fn try_lead(&mut self, name: &str) -> Result<Option<Term>, Error> {
        let Some(leader_lock) = LeaderLock::try_lock(&self.pool, &mut self.connection).await? else { return Ok(None) };
        let (lease, handover) = Lease::take(&self.pool, name, self.own_commits.clone()).await?;
        Ok(Some(Term { leader_lock, lease, handover }))
    }
}
