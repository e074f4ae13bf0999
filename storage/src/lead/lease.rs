//! The right to write.
//!
//! Safety rests on one thing: every write transaction first compares and swaps (lease token, commit number). The
//! advisory lock only decides who tries. It lapses with its connection, so a killed leader is replaced at once.

use sqlx::{Connection, PgConnection, Postgres, Row, Transaction};

use super::position::Position;
use crate::{
    error::Error,
    ids::{CommitNumber, LeaseToken, OpId},
    postgres::{LONG, Pool, Query, SHORT, within},
};

/// Who holds the advisory lock, whose two numbers spell "sakia".
macro_rules! holders {
    () => {
        "pg_locks WHERE locktype = 'advisory' AND (classid, objid, objsubid) = (115, 1634429281, 2) AND granted
            AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
    };
}
pub(crate) use holders;

/// A holder that has not committed for 10 s is frozen or cut off, so its connection is ended for the next try.
const LOCK: &str = concat!(
    "SELECT CASE WHEN pg_try_advisory_lock(115, 1634429281) THEN true WHEN committed_at > now() - interval '10 s' THEN false
        ELSE (SELECT count(pg_terminate_backend(pid)) < 0 FROM ",
    holders!(),
    ") END FROM sakia.state"
);

/// Op ids jump to the clock, so that none is reused after Postgres was restored or failed over.
const TAKE: &str = "
    UPDATE sakia.state SET (lease, last_op) = (SELECT id, id FROM (SELECT greatest(last_op + 1,
            (extract(epoch FROM clock_timestamp()) * 1000000)::bigint) AS id) AS jump),
        jumped_from = last_op, leader = $1, commit = commit + 1, committed_at = now()
    RETURNING lease, commit, checkpoint_op, epoch, lsn, identity, publish_after, activate_after, jumped_from";

/// After any error the holder must drop it, with all that it remembers, and take it anew.
pub struct Lease {
    pub(crate) connection: PgConnection,
    pub(crate) token: LeaseToken,
    pub(crate) commit: CommitNumber,
    pub(crate) checkpoint_op: OpId,
    is_published: bool,
}

/// A process that waits for the lease.
#[derive(Default)]
pub struct Standby(Option<PgConnection>);

impl Lease {
    /// `None` while another process leads. `standby` keeps the connection between tries.
    pub(super) async fn try_take(
        pool: &Pool,
        leader: &str,
        standby: &mut Standby,
    ) -> Result<Option<(Lease, Position)>, Error> {
        let mut connection = match standby.0.take() {
            Some(connection) => connection,
            None => pool.dedicated().await?,
        };
        let row = within(SHORT, async {
            if !sqlx::query_scalar(LOCK).fetch_one(&mut connection).await? {
                return Ok(None);
            }
            Ok(sqlx::query(TAKE).bind(leader).fetch_all(&mut connection).await?.pop())
        });
        let Some(row) = row.await? else {
            standby.0 = Some(connection);
            return Ok(None);
        };
        let position = Position {
            last_op: row.try_get("lease")?,
            epoch: row.try_get("epoch")?,
            lsn: row.try_get("lsn")?,
            identity: row.try_get("identity")?,
            publish_after: row.try_get::<i64, _>("publish_after")? as u64,
            activate_after: row.try_get::<i64, _>("activate_after")? as u64,
        };
        let checkpoint_op: OpId = row.try_get("checkpoint_op")?;
        let is_published = checkpoint_op == row.try_get::<OpId, _>("jumped_from")?;
        let lease = Lease {
            connection,
            token: row.try_get("lease")?,
            commit: row.try_get("commit")?,
            checkpoint_op,
            is_published,
        };
        Ok(Some((lease, position)))
    }

    /// The op id of the newest checkpoint.
    pub fn checkpoint_op(&self) -> OpId {
        self.checkpoint_op
    }

    /// Whether the newest checkpoint held every stored op when the lease was taken.
    pub fn is_published(&self) -> bool {
        self.is_published
    }

    /// Starts a write transaction, having compared and swapped.
    pub(crate) async fn begin(&mut self) -> Result<Transaction<'_, Postgres>, Error> {
        let swap = "UPDATE sakia.state SET commit = commit + 1, committed_at = now() WHERE lease = $1 AND commit = $2";
        let mut transaction = self.connection.begin().await?;
        if sqlx::query(swap).bind(self.token).bind(self.commit).execute(&mut *transaction).await?.rows_affected() != 1 {
            return Err(Error::LeaseLost);
        }
        self.commit = self.commit.next();
        Ok(transaction)
    }

    /// Runs the statements as one write transaction, and returns the rows of the last.
    pub(crate) async fn write(&mut self, queries: Vec<Query<'_>>) -> Result<Vec<sqlx::postgres::PgRow>, Error> {
        within(LONG, async {
            let mut transaction = self.begin().await?;
            let mut rows = Vec::new();
            for query in queries {
                rows = query.fetch_all(&mut *transaction).await?;
            }
            transaction.commit().await?;
            Ok(rows)
        })
        .await
    }
}
