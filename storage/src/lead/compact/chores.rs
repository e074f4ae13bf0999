//! The leader's writes for compaction.

use std::time::Duration;

use sqlx::Row;

use super::job::Rewrite;
use crate::{
    error::Error,
    ids::{BucketKey, CompactionRequest, OpId},
    lead::lease::Lease,
    postgres::{LONG, copy, within},
};

/// A chore is due at once when a fifth of the bucket's PUTs are superseded, or it has many small segments.
const SURVEY: &str = "
    WITH page AS (
        SELECT bucket, last_op, live, size, coalesce(length(supersedes), 0) / 8 AS superseded FROM sakia.segments
        WHERE announced AND last_op > (SELECT surveyed FROM sakia.state) AND last_op <= (SELECT floor FROM sakia.state)
        ORDER BY last_op LIMIT 2000
    ), found AS (
        SELECT bucket, sum(superseded) AS superseded, count(*) FILTER (WHERE size < 4096) AS segments, min(live) AS live
        FROM page GROUP BY bucket
    ), noted AS (
        INSERT INTO sakia.chores SELECT bucket, t.superseded, t.segments, least(c.due_at, CASE
            WHEN t.superseded * 4 > f.live OR t.segments >= 64 THEN now()
            WHEN t.superseded > 0 THEN now() + make_interval(secs => $1) ELSE 'infinity' END)
        FROM found f LEFT JOIN sakia.chores c USING (bucket),
        LATERAL (SELECT f.superseded + coalesce(c.superseded, 0) AS superseded, f.segments + coalesce(c.segments, 0) AS segments) t
        ON CONFLICT (bucket) DO UPDATE
            SET (superseded, segments, due_at) = (excluded.superseded, excluded.segments, excluded.due_at)
    )
    UPDATE sakia.state SET surveyed = (SELECT CASE WHEN count(*) = 2000 THEN max(last_op) ELSE floor END FROM page)
    RETURNING surveyed < floor";

const COLLECT: &str = "
    WITH lookups AS (DELETE FROM sakia.lookups WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM sakia.lookups WHERE removed_op <= (SELECT floor FROM sakia.state) LIMIT 5000)) RETURNING 1),
        requests AS (DELETE FROM sakia.write_checkpoints WHERE expires_at < now() AND key = ANY(ARRAY(
            SELECT key FROM sakia.write_checkpoints WHERE expires_at < now() LIMIT 5000)) RETURNING 1)
    SELECT (SELECT count(*) FROM lookups) + (SELECT count(*) FROM requests)";

/// Whether anything is waiting to be compacted.
pub struct Backlog {
    pub floor: OpId,
    /// A survey is unfinished, a chore is due, or a record has expired.
    pub has_work: bool,
}

impl Lease {
    pub async fn finish_compaction(&mut self, request: CompactionRequest) -> Result<(), Error> {
        self.write(vec![sqlx::query("DELETE FROM sakia.compactions WHERE id <= $1").bind(request)]).await.map(drop)
    }

    /// Raises the floor to an op id that was a checkpoint, and surveys one page. Returns whether more is left.
    pub async fn raise_floor(&mut self, op: OpId, erase_within: Duration) -> Result<bool, Error> {
        let raise = sqlx::query("UPDATE sakia.state SET floor = $1 WHERE floor < $1 AND $1 <= checkpoint_op").bind(op);
        let rows = self.write(vec![raise, sqlx::query(SURVEY).bind(erase_within.as_secs_f64().min(1e9))]).await?;
        Ok(rows[0].try_get(0)?)
    }

    /// Deletes some lookup entries that ended at or below the floor, and expired checkpoint requests. Returns how many.
    pub async fn collect(&mut self) -> Result<i64, Error> {
        Ok(self.write(vec![sqlx::query(COLLECT)]).await?[0].try_get(0)?)
    }

    /// Replaces runs of segments, and ends the chores of the `done` buckets.
    pub async fn rewrite(&mut self, rewrites: Vec<Rewrite>, done: &[BucketKey]) -> Result<(), Error> {
        let delete =
            "DELETE FROM sakia.segments s USING unnest($1::bytea[], $2::bigint[], $3::bigint[]) r(bucket, first, last)
            WHERE s.bucket = r.bucket AND s.last_op BETWEEN r.first AND r.last";
        // Only the newest segment's count is ever built upon.
        let recount = "UPDATE sakia.segments s SET count = greatest(s.count - r.dropped, s.live)
            FROM (SELECT bucket, sum(dropped) AS dropped FROM unnest($1::bytea[], $2::bigint[]) u(bucket, dropped) GROUP BY bucket) r
            WHERE r.dropped > 0 AND s.bucket = r.bucket AND s.last_op = (SELECT max(last_op) FROM sakia.segments WHERE bucket = r.bucket)";
        let buckets: Vec<[u8; 20]> = rewrites.iter().map(|rewrite| rewrite.run.bucket.0).collect();
        let (firsts, lasts): (Vec<OpId>, Vec<OpId>) = rewrites.iter().map(|one| (one.run.first, one.run.last)).unzip();
        let dropped: Vec<i64> = rewrites.iter().map(|rewrite| rewrite.dropped).collect();
        let segments: Vec<_> = rewrites.into_iter().flat_map(|rewrite| rewrite.segments).collect();
        let done: Vec<[u8; 20]> = done.iter().map(|key| key.0).collect();
        within(LONG, async {
            let mut transaction = self.begin().await?;
            sqlx::query(delete).bind(&buckets).bind(firsts).bind(lasts).execute(&mut *transaction).await?;
            copy::segments(&mut transaction, &segments).await?;
            sqlx::query(recount).bind(&buckets).bind(dropped).execute(&mut *transaction).await?;
            sqlx::query("DELETE FROM sakia.chores WHERE bucket = ANY($1)")
                .bind(done)
                .execute(&mut *transaction)
                .await?;
            Ok(transaction.commit().await?)
        })
        .await
    }
}
