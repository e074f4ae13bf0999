//! Reading buckets, lookups and write checkpoints as of a checkpoint.

use sqlx::{Row, postgres::PgRow};

use super::{
    checkpoint::Checkpoint,
    device::DeviceHistory,
    follow::Follower,
    guard::{found, guarded, query_at},
    own::{OwnCommitSender, OwnCommits},
    page::{Known, Page, PageSize},
    replica::{Examiner, Replica},
};
use crate::{
    error::Error,
    format::segment::BucketState,
    ids::{BucketKey, CommitNumber, DeviceIdentity, DeviceKey, LookupKey, OpId, WriteCheckpoint},
    postgres::{Channel, Hints, Pool, Query, rows},
};

/// What serving clients needs. It only reads.
#[derive(Clone)]
pub struct ServeStore {
    pool: Pool,
    replica: Option<Replica>,
    own_commits: OwnCommitSender,
}

impl ServeStore {
    pub(crate) fn new(pool: Pool, own_commits: OwnCommitSender) -> Self {
        Self { pool, replica: None, own_commits }
    }

    pub(crate) fn with_replica(self, replica: Option<Replica>) -> Self {
        Self { replica, ..self }
    }

    pub fn replica(&self) -> Option<&Replica> {
        self.replica.as_ref()
    }

    /// The replica, if there is one, is bypassed until this has found it fit.
    pub fn examiner(&self) -> Option<Examiner> {
        self.replica().map(|replica| Examiner::new(&self.pool, replica))
    }

    pub fn follower(&self) -> Follower {
        Follower::new(&self.pool, self.replica())
    }

    /// Of new checkpoints, other than those among [`Self::own_commits`]. They come from the primary, since a replica
    /// cannot `LISTEN`.
    pub fn hints(&self) -> Hints {
        let own = self.own_commits();
        Hints::listen(&self.pool, Channel::Checkpoints, move |payload| !own.covers(payload))
    }

    /// The new checkpoints of a leader in this process.
    pub fn own_commits(&self) -> OwnCommits {
        OwnCommits(self.own_commits.subscribe())
    }

    /// The newest. `None` until the first snapshot is published.
    pub async fn checkpoint(&self) -> Result<Option<Checkpoint>, Error> {
        Checkpoint::from_state(&self.pool.fetch_one(|| sqlx::query(Checkpoint::NEWEST)).await?)
    }

    /// Empty buckets are left out. No segment spans a checkpoint above the horizon, so each state is one index probe.
    pub async fn bucket_states(
        &self,
        at: &Checkpoint,
        buckets: &[BucketKey],
    ) -> Result<Vec<(BucketKey, BucketState)>, Error> {
        let sql = guarded!(
            "SELECT s.* FROM unnest($5::bytea[]) w(bucket), LATERAL (SELECT last_op, checksum, count, live, bucket
                FROM sakia.segments WHERE bucket = w.bucket AND last_op <= $3 ORDER BY last_op DESC LIMIT 1) s"
        );
        rows::bucket_states(&self.read(at.commit, || query_at(at, sql).bind(buckets)).await?)
    }

    /// The segments with ops after each bucket's position, bucket by bucket in the order given.
    pub async fn page(
        &self,
        at: &Checkpoint,
        positions: &[(BucketKey, OpId)],
        size: PageSize,
        known: &Known,
    ) -> Result<Page, Error> {
        let sql = guarded!(
            "SELECT last_op, checksum, bucket, body, supersedes,
                CASE WHEN lead(last_op) OVER (ORDER BY n, last_op) IS NULL AND bucket <> ALL($9) THEN (
                    SELECT string_agg(rest.supersedes, ''::bytea) FROM sakia.segments rest
                    WHERE rest.bucket = page.bucket AND rest.last_op > page.last_op AND rest.last_op <= $3
                ) END AS rest_supersedes
            FROM (
                SELECT n, s.*, sum(size) OVER (ORDER BY n, last_op ROWS UNBOUNDED PRECEDING) AS total
                FROM unnest($5::bytea[], $6::bigint[]) WITH ORDINALITY w(bucket, after, n),
                LATERAL (SELECT last_op, checksum, bucket, body, supersedes, size FROM sakia.segments
                    WHERE bucket = w.bucket AND last_op > w.after AND last_op <= $3 ORDER BY last_op LIMIT $8) s
                ORDER BY n, last_op LIMIT $8
            ) page WHERE total <= $7 OR total = size ORDER BY n, last_op"
        );
        let (buckets, afters): (Vec<BucketKey>, Vec<OpId>) = positions.iter().copied().unzip();
        let query = || {
            query_at(at, sql)
                .bind(&buckets)
                .bind(&afters)
                .bind(size.bytes as i64)
                .bind(size.segments as i64)
                .bind(&known.buckets)
        };
        Page::from_rows(&self.read(known.read_at, query).await?)
    }

    /// The number that this device's write checkpoint has reached at the checkpoint, if that is known.
    pub async fn write_checkpoint(&self, at: &Checkpoint, key: DeviceKey) -> Result<Option<WriteCheckpoint>, Error> {
        let sql = guarded!(
            "SELECT reached FROM sakia.write_checkpoints WHERE key = $5 AND reached > 0 AND reached_commit <= $2"
        );
        let rows = self.read(at.commit, || query_at(at, sql).bind(key)).await?;
        Ok(rows.first().map(|row| row.try_get("reached")).transpose()?)
    }

    /// `positions` are those that the device holds in buckets of this storage.
    ///
    /// Only the primary is asked: records are stored between checkpoints, so a replica may lack the latest.
    pub async fn device_history(
        &self,
        at: &Checkpoint,
        device: &DeviceIdentity,
        positions: &[OpId],
    ) -> Result<DeviceHistory, Error> {
        let sql = guarded!(
            "SELECT w.is_allocated,
                CASE WHEN w.reached > 0 AND w.reached_commit <= $2 THEN w.reached END AS reached,
                EXISTS (SELECT FROM sakia.write_checkpoints other WHERE other.is_allocated AND other.client = $7
                    AND other.used_at > coalesce(w.used_at, '-infinity')) AS has_later_user,
                EXISTS (SELECT FROM sakia.forgotten_owners WHERE prefix = substr($6::bytea, 1, 2)) AS may_be_forgotten,
                EXISTS (SELECT FROM unnest($8::bigint[]) held(op) WHERE op > $3 OR op > (SELECT last_op
                    FROM sakia.ended_leases WHERE lease < op AND next_lease > op ORDER BY lease DESC LIMIT 1)) AS is_ahead
            FROM (SELECT) one LEFT JOIN sakia.write_checkpoints w ON w.key = $5"
        );
        let query = || query_at(at, sql).bind(device.key()).bind(device.owner()).bind(device.client()).bind(positions);
        DeviceHistory::from_row(found(self.pool.fetch(query).await?)?.first().ok_or(Error::Damaged("state"))?)
    }

    /// The distinct values under these keys, each with how many entries give it. At most `limit` in all.
    pub async fn lookups(
        &self,
        at: &Checkpoint,
        keys: &[LookupKey],
        limit: usize,
    ) -> Result<Vec<(LookupKey, String, i64)>, Error> {
        let sql = guarded!(
            "SELECT key, value, count(*) AS entries FROM sakia.lookups
             WHERE key = ANY($5) AND added_op <= $3 AND (removed_op IS NULL OR removed_op > $3)
             GROUP BY key, value LIMIT $6"
        );
        let limit = limit.min(i32::MAX as usize) as i64;
        let rows = self.read(at.commit, || query_at(at, sql).bind(keys).bind(limit)).await?;
        let text = |bytes| String::from_utf8(bytes).map_err(|_| Error::Damaged("lookup data"));
        rows.iter()
            .map(|row| Ok((row.try_get("key")?, text(row.try_get("value")?)?, row.try_get("entries")?)))
            .collect()
    }

    /// The rows of a [`guarded`] query: from the replica if it has the checkpoint and the commit `not_before`.
    async fn read<'q>(&self, not_before: CommitNumber, query: impl Fn() -> Query<'q>) -> Result<Vec<PgRow>, Error> {
        if let Some(replica) = &self.replica {
            let read = async {
                let rows = replica.pool().fetch_once(query()).await?;
                let read_at: CommitNumber = rows.first().ok_or(Error::Moved)?.try_get("read_at")?;
                if read_at < not_before { Err(Error::Moved) } else { found(rows) }
            };
            if let Some(rows) = replica.attempt(read).await {
                return Ok(rows);
            }
        }
        found(self.pool.fetch(query).await?)
    }
}
