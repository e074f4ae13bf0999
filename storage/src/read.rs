//! Reading buckets.

use sqlx::{Row, postgres::PgRow};

use crate::{
    Checkpoint, Error, Key, OpId, Reader, Storage,
    checkpoint::guarded,
    connection::LONG,
    segment::{BucketState, Checksum, Stored},
};

/// From the first four columns.
pub(crate) fn bucket_state(row: &PgRow) -> Result<BucketState, Error> {
    let checksum = Checksum(row.try_get::<i32, _>(1)? as u32);
    Ok(BucketState { last_op: row.try_get(0)?, checksum, count: row.try_get(2)?, live: row.try_get(3)? })
}

/// From the first four columns.
pub(crate) fn stored(row: &PgRow) -> Result<Stored, Error> {
    let checksum = Checksum(row.try_get::<i32, _>(1)? as u32);
    Ok(Stored { last_op: row.try_get(0)?, checksum, bucket: Key(row.try_get(2)?), body: row.try_get(3)? })
}

fn keyed_states(rows: &[PgRow]) -> Result<Vec<(Key, BucketState)>, Error> {
    rows.iter().map(|row| Ok((Key(row.try_get(4)?), bucket_state(row)?))).collect()
}

impl Storage {
    /// Empty buckets are left out. No segment spans a checkpoint above the floor, so each state is one index probe.
    pub async fn bucket_states(&self, at: &Checkpoint, buckets: &[Key]) -> Result<Vec<(Key, BucketState)>, Error> {
        let sql = guarded!(
            "SELECT s.* FROM unnest($5::bytea[]) w(bucket), LATERAL (SELECT last_op, checksum, count, live, bucket
                FROM sakia.segments WHERE bucket = w.bucket AND last_op <= $3 ORDER BY last_op DESC LIMIT 1) s"
        );
        let buckets: Vec<[u8; 20]> = buckets.iter().map(|key| key.0).collect();
        keyed_states(&self.fetch_at(at, sql, |query| query.bind(&buckets)).await?)
    }

    /// The segments with ops after each bucket's position, bucket by bucket in the order given. They stop before
    /// `bytes` of uncompressed size is passed, but there is always one if any is left. Postgres weighs up to `count`
    /// of them to find that place, and sends no more.
    pub async fn segments(
        &self,
        at: &Checkpoint,
        positions: &[(Key, OpId)],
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
        let (buckets, afters): (Vec<[u8; 20]>, Vec<OpId>) = positions.iter().map(|(key, after)| (key.0, after)).unzip();
        let (bytes, count) = (bytes as i64, count as i64);
        let rows = self.fetch_at(at, sql, |query| query.bind(&buckets).bind(&afters).bind(bytes).bind(count));
        rows.await?.iter().map(stored).collect()
    }

    /// The number that this device's write checkpoint has reached at the checkpoint, if that is known.
    pub async fn write_checkpoint(&self, at: &Checkpoint, key: Key) -> Result<Option<i64>, Error> {
        let sql = guarded!(
            "SELECT reached FROM sakia.write_checkpoints WHERE key = $5 AND reached > 0 AND reached_commit <= $2"
        );
        Ok(self.fetch_at(at, sql, |query| query.bind(key.0)).await?.first().map(|row| row.try_get(0)).transpose()?)
    }
}

impl Reader {
    /// The newest state of each bucket that is not empty, published or not.
    pub async fn bucket_states(&mut self, buckets: &[Key]) -> Result<Vec<(Key, BucketState)>, Error> {
        if buckets.is_empty() {
            return Ok(Vec::new());
        }
        let sql =
            "SELECT s.* FROM unnest($1::bytea[]) w(bucket), LATERAL (SELECT last_op, checksum, count, live, bucket
            FROM sakia.segments WHERE bucket = w.bucket ORDER BY last_op DESC LIMIT 1) s";
        let buckets: Vec<[u8; 20]> = buckets.iter().map(|key| key.0).collect();
        keyed_states(&self.0.fetch(LONG, sqlx::query(sql).bind(buckets)).await?)
    }

    /// The segment that holds this op, or else the next one.
    pub async fn segment_from(&mut self, bucket: Key, op: OpId) -> Result<Option<Stored>, Error> {
        let sql = "SELECT last_op, checksum, bucket, body FROM sakia.segments
            WHERE bucket = $1 AND last_op >= $2 ORDER BY last_op LIMIT 1";
        self.0.fetch(LONG, sqlx::query(sql).bind(bucket.0).bind(op)).await?.first().map(stored).transpose()
    }
}
