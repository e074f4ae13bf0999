//! Reading as of a checkpoint, or not at all.

use sqlx::{Row, postgres::PgRow};

use super::checkpoint::Checkpoint;
use crate::{error::Error, postgres::Query};

/// Wraps a query so that it gives no row at all unless, in the same snapshot, the checkpoint can still be read: it is
/// not below the horizon, its views are not retired, and Postgres has not gone back. An empty result is one row of NULLs.
/// Each row also has `read_at`, the newest commit in that snapshot.
///
/// `$2` is the checkpoint's commit and `$3` its op id. The query's own parameters start at `$5`.
macro_rules! guarded {
    ($query:expr) => {
        concat!(
            "SELECT q.*, commit AS read_at FROM sakia.state LEFT JOIN (SELECT *, true AS is_found FROM (",
            $query,
            ") q) q ON true WHERE lease = $1 AND checkpoint_commit >= $2 AND floor <= $3 AND deployment = $4"
        )
    };
}
pub(super) use guarded;

/// `sql` is made by [`guarded`].
pub(super) fn query_at<'q>(at: &Checkpoint, sql: &'static str) -> Query<'q> {
    sqlx::query(sql).bind(at.lease).bind(at.commit).bind(at.op).bind(at.deployment)
}

/// The rows of the wrapped query.
pub(super) fn found(mut rows: Vec<PgRow>) -> Result<Vec<PgRow>, Error> {
    let first = rows.first().ok_or(Error::Moved)?;
    if first.try_get::<Option<bool>, _>("is_found")?.is_none() {
        rows.clear();
    }
    Ok(rows)
}
