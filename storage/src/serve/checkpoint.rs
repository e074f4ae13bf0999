//! All that clients see of storage at one moment.

use sqlx::{Row, postgres::PgRow};

use crate::{
    error::Error,
    ids::{CommitNumber, LeaseToken, OpId, Version},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checkpoint {
    pub op: OpId,
    pub deployment: Version,
    /// The commit that published it.
    pub commit: CommitNumber,
    /// The lease under which it was read. Under another one, Postgres may have been restored.
    pub lease: LeaseToken,
}

impl Checkpoint {
    /// Gives the row for [`Self::from_state`].
    pub(super) const NEWEST: &str = "SELECT checkpoint_op, deployment, checkpoint_commit, lease FROM sakia.state";

    /// From the columns of `sakia.state`. `None` until the first snapshot is published.
    pub(super) fn from_state(row: &PgRow) -> Result<Option<Self>, Error> {
        let Some(deployment) = row.try_get("deployment")? else { return Ok(None) };
        Ok(Some(Self {
            op: row.try_get("checkpoint_op")?,
            deployment,
            commit: row.try_get("checkpoint_commit")?,
            lease: row.try_get("lease")?,
        }))
    }
}
