//! Comparing the replica with the primary.

use std::fmt;

use sqlx::Row;

use super::{
    bypass::BypassCause,
    mark::{Mark, wait_for},
    reads::Replica,
};
use crate::{
    error::Error,
    postgres::{DedicatedConnection, Pool, within},
};

/// Why the replica is bypassed, and the cure. It may repeat an error.
#[derive(Debug)]
pub struct Fault {
    pub cause: BypassCause,
    error: Option<Error>,
}

impl Fault {
    fn unreadable(error: Error) -> Self {
        Self { cause: BypassCause::Unreadable, error: Some(error.of_replica()) }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cure = match (&self.error, self.cause) {
            (Some(error), _) => return error.fmt(out),
            (None, BypassCause::Behind) => {
                "Check its pg_stat_wal_receiver, its load and that replay is not paused, \
                 or raise storage.read_replica.max_lag_seconds"
            }
            (None, _) => "Point storage.read_replica at a streaming replica of the database that storage.uri names",
        };
        write!(out, "{}. {cure}", self.cause.description())
    }
}

pub struct Examiner {
    primary: Pool,
    replica: Replica,
    dedicated: DedicatedConnection,
}

impl Examiner {
    pub(crate) fn new(primary: &Pool, replica: &Replica) -> Self {
        Self { primary: primary.clone(), replica: replica.clone(), dedicated: DedicatedConnection::new(replica.pool()) }
    }

    pub fn replica(&self) -> &Replica {
        &self.replica
    }

    /// Has the replica read or bypassed from now on. An error is the primary's, and changes nothing.
    pub async fn examine(&mut self) -> Result<Option<Fault>, Error> {
        let fault = self.find_fault().await?;
        self.replica.set_bypass(fault.as_ref().map(|fault| fault.cause));
        Ok(fault)
    }

    async fn find_fault(&mut self) -> Result<Option<Fault>, Error> {
        let settings = self.replica.settings();
        let cause = self.replica.bypass().map(|bypass| bypass.cause);
        if matches!(cause, Some(BypassCause::Unexamined | BypassCause::Unreadable))
            && let Err(error) = self.replica.pool().check(&settings.server).await
        {
            return Ok(Some(Fault::unreadable(error)));
        }
        // A leader commits every few seconds, so a replica that stands still is noticed on an idle source too.
        let state = self.primary.fetch_one(|| sqlx::query("SELECT lease, commit FROM sakia.state")).await?;
        let wanted = Mark::from_state(&state)?;
        let cause = match within(self.replica.deadline(), wait_for(&mut self.dedicated, wanted, settings.lag_max)).await
        {
            Ok(replayed) => BypassCause::of(wanted, replayed, self.is_in_history(replayed.mark).await?),
            Err(error) if error.is_unmigrated() => Some(BypassCause::OtherHistory),
            Err(error) => return Ok(Some(Fault::unreadable(error))),
        };
        Ok(cause.map(|cause| Fault { cause, error: None }))
    }

    /// Under the present lease any commit counts, since a synchronous replica shows one before the primary does.
    async fn is_in_history(&self, mark: Mark) -> Result<bool, Error> {
        let sql = "SELECT lease = $1 OR EXISTS (SELECT FROM sakia.ended_leases WHERE lease = $1 AND last_commit >= $2)
            FROM sakia.state";
        Ok(self.primary.fetch_one(|| sqlx::query(sql).bind(mark.lease).bind(mark.commit)).await?.try_get(0)?)
    }
}
