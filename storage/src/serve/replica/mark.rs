//! How far a replica has replayed the storage's history.

use std::time::Duration;

use sqlx::{Row, postgres::PgRow};
use tokio::time::{Instant, sleep_until};

use crate::{
    error::Error,
    ids::{CommitNumber, LeaseToken},
    postgres::{DedicatedConnection, SHORT},
};

/// A replica cannot `LISTEN`, so it is polled. One nearby is about a millisecond behind.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const PAUSE_MAX: Duration = Duration::from_millis(32);

/// It names each table that serving reads, so that a missing privilege shows here and not only in single reads.
const REPLAYED: &str = "SELECT lease, commit, pg_is_in_recovery() AS is_in_recovery FROM sakia.state WHERE NOT EXISTS (
    SELECT FROM sakia.segments, sakia.lookups, sakia.write_checkpoints, sakia.ended_leases, sakia.migrations WHERE false)";

/// One commit. No other history has the same, since a lease is taken in one only. Within a history, later is greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::serve) struct Mark {
    pub lease: LeaseToken,
    pub commit: CommitNumber,
}

impl Mark {
    pub(super) fn from_state(row: &PgRow) -> Result<Self, Error> {
        Ok(Self { lease: row.try_get("lease")?, commit: row.try_get("commit")? })
    }
}

#[derive(Clone, Copy, Debug)]
pub(in crate::serve) struct Replayed {
    pub mark: Mark,
    pub is_in_recovery: bool,
}

/// Where the replica is once it has reached `wanted`, or else after `patience`.
pub(in crate::serve) async fn wait_for(
    dedicated: &mut DedicatedConnection,
    wanted: Mark,
    patience: Duration,
) -> Result<Replayed, Error> {
    let deadline = Instant::now() + patience;
    let mut pause = FIRST_PAUSE;
    loop {
        let state = dedicated.fetch(SHORT, sqlx::query(REPLAYED)).await?.pop().ok_or(Error::Damaged("state"))?;
        let mark = Mark::from_state(&state)?;
        if mark >= wanted || Instant::now() >= deadline {
            return Ok(Replayed { mark, is_in_recovery: state.try_get("is_in_recovery")? });
        }
        sleep_until(deadline.min(Instant::now() + pause)).await;
        pause = (pause * 2).min(PAUSE_MAX);
    }
}
