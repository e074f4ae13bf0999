//! Reading buckets, lookups and write checkpoints as of a checkpoint.

use sqlx::{Row, postgres::PgRow};

use super::{checkpoint::Checkpoint, follow::Follower};
use crate::{
    error::Error,
    format::segment::{BucketState, Stored},
    ids::{BucketKey, DeviceKey, LookupKey, OpId, WriteCheckpoint},
    postgres::{Channel, Hints, Pool, Query, rows},
};

/// Wraps a query so that it gives no row at all unless, in the same snapshot, the checkpoint can still be read: it is
/// not below the floor, its views are not retired, and Postgres has not gone back. An empty result is one row of NULLs.
macro_rules! guarded {
    ($query:expr) => {
        concat!(
            "SELECT q.* FROM sakia.state LEFT JOIN (SELECT *, true FROM (",
            $query,
            ") q) q ON true WHERE lease = $1 AND checkpoint_commit >= $2 AND floor <= $3 AND deployment = $4"
        )
    };
}

/// What serving clients needs. It only reads.
#[derive(Clone)]
pub struct ServeStore {
    pool: Pool,
}

impl ServeStore {
    pub(crate) fn new(pool: Pool) -> Self {
        Self { pool }
    }

    pub fn follower(&self) -> Follower {
        Follower::new(&self.pool)
    }

    /// Of new checkpoints.
    pub fn hints(&self) -> Hints {
        Hints::listen(&self.pool, Channel::Checkpoints)
    }

    /// Empty buckets are left out. No segment spans a checkpoint above the floor, so each state is one index probe.
    pub async fn bucket_states(
        &self,
        at: &Checkpoint,
        buckets: &[BucketKey],
    ) -> Result<Vec<(BucketKey, BucketState)>, Error> {
        let sql = guarded!(
            "SELECT s.* FROM unnest($5::bytea[]) w(bucket), LATERAL (SELECT last_op, checksum, count, live, bucket
                FROM sakia.segments WHERE bucket = w.bucket AND last_op <= $3 ORDER BY last_op DESC LIMIT 1) s"
        );
        rows::bucket_states(&self.fetch_at(at, sql, |query| query.bind(buckets)).await?)
    }

    /// The segments with ops after each bucket's position, bucket by bucket in the order given. They stop before
    /// `bytes` of uncompressed size is passed, but there is always one if any is left. Postgres weighs up to `count`
    /// of them to find that place, and sends no more.
    pub async fn segments(
        &self,
        at: &Checkpoint,
        positions: &[(BucketKey, OpId)],
        (bytes, count): (usize, usize),
    ) -> Result<Vec<Stored>, Error> {
        let sql = guarded!(
            "SELECT last_op, checksum, bucket, body FROM (
                SELECT s.*, sum(size) OVER (ORDER BY n, last_op ROWS UNBOUNDED PRECEDING) AS total
                FROM unnest($5::bytea[], $6::bigint[]) WITH ORDINALITY w(bucket, after, n),
                LATERAL (SELECT last_op, checksum, bucket, body, size FROM sakia.segments
                    WHERE bucket = w.bucket AND last_op > w.after AND last_op <= $3 ORDER BY last_op LIMIT $8) s
                ORDER BY n, last_op LIMIT $8
            ) page WHERE total <= $7 OR total = size"
        );
        let (buckets, afters): (Vec<BucketKey>, Vec<OpId>) = positions.iter().copied().unzip();
        let (bytes, count) = (bytes as i64, count as i64);
        let rows = self.fetch_at(at, sql, |query| query.bind(&buckets).bind(&afters).bind(bytes).bind(count));
        rows.await?.iter().map(rows::stored).collect()
    }

    /// The number that this device's write checkpoint has reached at the checkpoint, if that is known.
    pub async fn write_checkpoint(&self, at: &Checkpoint, key: DeviceKey) -> Result<Option<WriteCheckpoint>, Error> {
        let sql = guarded!(
            "SELECT reached FROM sakia.write_checkpoints WHERE key = $5 AND reached > 0 AND reached_commit <= $2"
        );
        Ok(self.fetch_at(at, sql, |query| query.bind(key.0)).await?.first().map(|row| row.try_get(0)).transpose()?)
    }

    /// The distinct values under these keys, at most `limit` in all.
    pub async fn lookups(
        &self,
        at: &Checkpoint,
        keys: &[LookupKey],
        limit: usize,
    ) -> Result<Vec<(LookupKey, String)>, Error> {
        let sql = guarded!(
            "SELECT DISTINCT key, value FROM sakia.lookups
             WHERE key = ANY($5) AND added_op <= $3 AND (removed_op IS NULL OR removed_op > $3) LIMIT $6"
        );
        let rows = self.fetch_at(at, sql, |query| query.bind(keys).bind(limit.min(i32::MAX as usize) as i64)).await?;
        let value = |bytes| String::from_utf8(bytes).map_err(|_| Error::Damaged("lookup data"));
        rows.iter().map(|row| Ok((row.try_get("key")?, value(row.try_get(1)?)?))).collect()
    }

    /// Runs a statement made by [`guarded`], whose own parameters start at `$5`. `$3` is the checkpoint's op id.
    async fn fetch_at<'q>(
        &self,
        at: &Checkpoint,
        sql: &'static str,
        bind: impl Fn(Query<'q>) -> Query<'q>,
    ) -> Result<Vec<PgRow>, Error> {
        let query = || bind(sqlx::query(sql).bind(at.lease).bind(at.commit).bind(at.op).bind(at.deployment));
        let mut rows = self.pool.fetch(query).await?;
        let first = rows.first().ok_or(Error::Moved)?;
        if first.try_get::<Option<bool>, _>(first.len() - 1)?.is_none() {
            rows.clear();
        }
        Ok(rows)
    }
}
