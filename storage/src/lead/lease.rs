//! The right to write.
//!
//! Safety rests on one thing: every write transaction first compares and swaps (lease token, commit number).

use std::{sync::Arc, time::Duration};

use sqlx::{Connection, Executor, PgConnection, Row, types::Json};

use super::{
    commit::{Commit, Publication},
    compact::{self, CompactionRule, Rewrite},
    position::Position,
    retire::Retirement,
    statement::{self, Swap},
    views::{self, Placement},
};
use crate::{
    error::Error,
    format::report::Report,
    ids::{BucketKey, CommitNumber, CompactionRequest, LeaseToken, OpId, Version, ViewId},
    postgres::{LONG, Pool, schema, within},
    serve::{OwnCommit, OwnCommitSender},
};

/// The last leader may have frozen inside a transaction, with the state's row locked. Its writing connection is known by
/// a lock of its own.
const EVICT: &str = "
    SELECT pg_terminate_backend(pid) FROM pg_locks
    WHERE locktype = 'advisory' AND (classid, objid, objsubid) = (115, 1634429282, 2)
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database());
    SELECT pg_advisory_lock(115, 1634429282)";

/// Op ids jump to the clock, so that none is reused after Postgres was restored or failed over.
const TAKE: &str = "
    UPDATE sakia.state SET (lease, last_op) = (SELECT id, id FROM (SELECT greatest(last_op + 1,
            (extract(epoch FROM clock_timestamp()) * 1000000)::bigint) AS id) AS jump),
        inherited_op = last_op, leader = $1, commit = commit + 1, committed_at = now()
    WHERE oldest_schema <= $2
    RETURNING lease, commit, last_op, checkpoint_op, checkpoint_op = inherited_op AS is_published,
        epoch, lsn, identity, publish_after, activate_after,
        report, greatest(extract(epoch FROM now() - reported_at) * 1000, 0)::bigint AS report_age_ms";

/// After any error the holder must drop it, with all that it remembers, and take it anew.
pub struct Lease {
    connection: PgConnection,
    token: LeaseToken,
    commit: CommitNumber,
    checkpoint_op: OpId,
    /// The last op that is stored, published or not.
    last_op: OpId,
    /// The last commit that hubs were notified of, or else the one that took the lease.
    notified: CommitNumber,
    own_commits: OwnCommitSender,
}

/// What the last leader left.
pub struct Handover {
    pub position: Position,
    pub last_op: OpId,
    /// Whether the newest checkpoint holds every stored op.
    pub is_published: bool,
    pub report: Report,
    pub report_age: Duration,
}

impl Lease {
    pub(super) async fn take(
        pool: &Pool,
        leader: &str,
        own_commits: OwnCommitSender,
    ) -> Result<(Self, Handover), Error> {
        let mut connection = pool.dedicated().await?;
        let taken = within(LONG, async {
            connection.execute(EVICT).await?;
            Ok(sqlx::query(TAKE).bind(leader).bind(schema::newest()).fetch_all(&mut connection).await?.pop())
        });
        let row = taken.await?.ok_or(Error::SchemaTooNew)?;
        let handover = Handover {
            position: Position {
                epoch: row.try_get("epoch")?,
                lsn: row.try_get("lsn")?,
                identity: row.try_get("identity")?,
                publish_after: row.try_get::<i64, _>("publish_after")? as u64,
                switch_after: row.try_get::<i64, _>("activate_after")? as u64,
            },
            last_op: row.try_get("last_op")?,
            is_published: row.try_get("is_published")?,
            report: row.try_get::<Json<Report>, _>("report")?.0,
            report_age: Duration::from_millis(row.try_get::<i64, _>("report_age_ms")? as u64),
        };
        let lease = Self {
            connection,
            token: row.try_get("lease")?,
            commit: row.try_get("commit")?,
            checkpoint_op: row.try_get("checkpoint_op")?,
            last_op: handover.last_op,
            notified: row.try_get("commit")?,
            own_commits,
        };
        Ok((lease, handover))
    }

    /// The op id of the newest checkpoint.
    pub fn checkpoint_op(&self) -> OpId {
        self.checkpoint_op
    }

    pub async fn commit(&mut self, commit: &Commit) -> Result<(), Error> {
        let is_new = |op: OpId| op > self.checkpoint_op && op <= commit.last_op;
        assert!(commit.last_op >= self.checkpoint_op, "a checkpoint's op id never falls");
        assert!(commit.writes.segments.iter().all(|one| is_new(one.state.last_op)), "published history only grows");
        let swap = Swap { token: self.token, commit: self.commit, checkpoint_op: self.checkpoint_op };
        within(LONG, statement::store(&mut self.connection, commit, swap)).await?;
        self.commit = self.commit.next();
        if commit.concerns_clients(self.checkpoint_op) {
            self.tell_own_hub(commit);
        }
        self.last_op = commit.last_op;
        if !matches!(commit.publication, Publication::None) {
            self.checkpoint_op = commit.last_op;
        }
        within(LONG, commit.writes.ledger.visit_deleted_packs(&mut self.connection)).await
    }

    fn tell_own_hub(&mut self, commit: &Commit) {
        // A commit also publishes the ops that earlier ones have stored and withheld.
        let is_listed = self.last_op == self.checkpoint_op && commit.has_only_segments();
        self.own_commits.send_replace(Some(Arc::new(OwnCommit {
            lease: self.token,
            unchanged_from: std::mem::replace(&mut self.notified, self.commit),
            commit: self.commit,
            op: commit.last_op,
            segments: if is_listed { OwnCommit::copy_if_small(&commit.writes.segments) } else { None },
        })));
    }

    /// Gives a requested deployment its views.
    pub async fn adopt(&mut self, version: Version, placements: Vec<Placement>, evaluator: i32) -> Result<(), Error> {
        self.write(async |connection| views::adopt(connection, version, &placements, evaluator).await).await
    }

    pub async fn reject(&mut self, version: Version, error: String) -> Result<(), Error> {
        self.write(async |connection| views::reject(connection, version, &error).await).await
    }

    /// Has a building deployment adopted again, with a new view for each that it edits.
    pub async fn rebuild_edits(&mut self, version: Version) -> Result<(), Error> {
        self.write(async |connection| views::rebuild_edits(connection, version).await).await
    }

    /// Requests the active rules again, unless others are on their way.
    pub async fn request_recheck(&mut self) -> Result<(), Error> {
        self.write(views::request_recheck).await
    }

    /// For after a deployment was cancelled.
    pub async fn forget_comparisons(&mut self) -> Result<(), Error> {
        self.write(views::forget_comparisons).await
    }

    /// Deletes the records of collections that were dropped and have left no rows.
    pub async fn forget_dropped_collections(&mut self) -> Result<(), Error> {
        let sql = "DELETE FROM sakia.collections c WHERE uuid IS NULL AND reconcile IS NULL
            AND NOT EXISTS (SELECT FROM sakia.ledger WHERE document > int4send(c.id) AND document < int4send(c.id + 1))
            AND NOT EXISTS (SELECT FROM sakia.packs WHERE first > int4send(c.id) AND first < int4send(c.id + 1))
            AND NOT EXISTS (SELECT FROM sakia.staged WHERE document > int4send(c.id) AND document < int4send(c.id + 1))";
        self.write(async |connection| Ok(connection.execute(sql).await?)).await.map(drop)
    }

    pub async fn retire_other_views(&mut self, used: Vec<ViewId>) -> Result<(), Error> {
        self.write(async |connection| views::retire_others(connection, &used).await).await
    }

    /// Returns the retirement, unless nothing is left of it.
    pub async fn retire_step(&mut self, mut retirement: Retirement) -> Result<Option<Retirement>, Error> {
        let goes_on = self.write(async |connection| retirement.step(connection).await).await?;
        Ok(goes_on.then_some(retirement))
    }

    /// Raises the horizon to an op id that was a checkpoint, and surveys one page. Returns whether more is left.
    pub async fn raise_horizon(&mut self, op: OpId, rule: impl CompactionRule) -> Result<bool, Error> {
        assert!(op <= self.checkpoint_op, "compaction works only on published history");
        self.write(async |connection| compact::raise_horizon(connection, op, &rule).await).await
    }

    /// Deletes some lookup entries that ended at or below the horizon, and expired checkpoint requests. Returns how many.
    pub async fn collect(&mut self) -> Result<i64, Error> {
        self.write(compact::collect).await
    }

    /// Replaces runs of segments, and ends the tasks of the `done` buckets.
    pub async fn rewrite(&mut self, rewrites: Vec<Rewrite>, done: &[BucketKey]) -> Result<(), Error> {
        assert!(rewrites.iter().all(|one| one.run.last <= self.checkpoint_op), "only published history is rewritten");
        self.write(async |connection| compact::rewrite(connection, rewrites, done).await).await
    }

    pub async fn finish_compaction(&mut self, request: CompactionRequest) -> Result<(), Error> {
        self.write(async |connection| compact::finish(connection, request).await).await
    }

    /// Runs `work` as one write transaction, having compared and swapped.
    async fn write<T>(&mut self, work: impl AsyncFnOnce(&mut PgConnection) -> Result<T, Error>) -> Result<T, Error> {
        let swap = "UPDATE sakia.state SET commit = commit + 1, committed_at = now() WHERE lease = $1 AND commit = $2";
        let swap = sqlx::query(swap).bind(self.token).bind(self.commit);
        self.commit = self.commit.next();
        within(LONG, async {
            let mut transaction = self.connection.begin().await?;
            if swap.execute(&mut *transaction).await?.rows_affected() != 1 {
                return Err(Error::LeaseLost);
            }
            let outcome = work(&mut transaction).await?;
            transaction.commit().await?;
            Ok(outcome)
        })
        .await
    }
}
