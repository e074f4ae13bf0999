//! The leader's writes for compaction.

use std::time::Duration;

use sqlx::PgConnection;

use super::job::Rewrite;
use crate::{
    error::Error,
    ids::{BucketKey, CompactionRequest, OpId},
    postgres::copy,
};

/// When a bucket's chore is due.
pub struct ChoreRule {
    /// At once, with fewer live rows than this for each superseded PUT.
    pub live_per_superseded: i64,
    /// At once, with this many segments below `small_segment_bytes`.
    pub small_segments: i64,
    pub small_segment_bytes: i32,
    /// After this time, with any superseded PUT.
    pub superseded_wait: Duration,
}

const SURVEY: &str = "
    WITH rule (live_per_superseded, small_segments, small_segment_bytes, superseded_wait) AS (
        VALUES ($1, $2, $3, make_interval(secs => $4))
    ), page AS (
        SELECT bucket, last_op, live, size, coalesce(length(supersedes), 0) / 8 AS superseded FROM sakia.segments
        WHERE announced AND last_op > (SELECT surveyed FROM sakia.state) AND last_op <= (SELECT floor FROM sakia.state)
        ORDER BY last_op LIMIT 2000
    ), found AS (
        SELECT bucket, sum(superseded) AS superseded, count(*) FILTER (WHERE size < small_segment_bytes) AS segments,
            min(live) AS live
        FROM page, rule GROUP BY bucket
    ), noted AS (
        INSERT INTO sakia.chores SELECT bucket, t.superseded, t.segments, least(c.due_at, CASE
            WHEN t.superseded * live_per_superseded > f.live OR t.segments >= small_segments THEN now()
            WHEN t.superseded > 0 THEN now() + superseded_wait ELSE 'infinity' END)
        FROM rule, found f LEFT JOIN sakia.chores c USING (bucket),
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

pub async fn raise_floor(connection: &mut PgConnection, op: OpId, rule: &ChoreRule) -> Result<bool, Error> {
    sqlx::query("UPDATE sakia.state SET floor = $1 WHERE floor < $1").bind(op).execute(&mut *connection).await?;
    let survey = sqlx::query_scalar(SURVEY)
        .bind(rule.live_per_superseded)
        .bind(rule.small_segments)
        .bind(rule.small_segment_bytes)
        .bind(rule.superseded_wait.as_secs_f64().min(1e9));
    Ok(survey.fetch_one(connection).await?)
}

pub async fn collect(connection: &mut PgConnection) -> Result<i64, Error> {
    Ok(sqlx::query_scalar(COLLECT).fetch_one(connection).await?)
}

pub async fn rewrite(connection: &mut PgConnection, rewrites: Vec<Rewrite>, done: &[BucketKey]) -> Result<(), Error> {
    let delete =
        "DELETE FROM sakia.segments s USING unnest($1::bytea[], $2::bigint[], $3::bigint[]) r(bucket, first, last)
        WHERE s.bucket = r.bucket AND s.last_op BETWEEN r.first AND r.last";
    // Only the newest segment's count is ever built upon.
    let recount = "UPDATE sakia.segments s SET count = greatest(s.count - r.dropped, s.live)
        FROM (SELECT bucket, sum(dropped) AS dropped FROM unnest($1::bytea[], $2::bigint[]) u(bucket, dropped) GROUP BY bucket) r
        WHERE r.dropped > 0 AND s.bucket = r.bucket AND s.last_op = (SELECT max(last_op) FROM sakia.segments WHERE bucket = r.bucket)";
    let buckets: Vec<BucketKey> = rewrites.iter().map(|rewrite| rewrite.run.bucket).collect();
    let firsts: Vec<OpId> = rewrites.iter().map(|rewrite| rewrite.run.first).collect();
    let lasts: Vec<OpId> = rewrites.iter().map(|rewrite| rewrite.run.last).collect();
    let dropped: Vec<i64> = rewrites.iter().map(|rewrite| rewrite.dropped).collect();
    let segments: Vec<_> = rewrites.into_iter().flat_map(|rewrite| rewrite.segments).collect();

    sqlx::query(delete).bind(&buckets).bind(firsts).bind(lasts).execute(&mut *connection).await?;
    copy::segments(connection, &segments).await?;
    sqlx::query(recount).bind(&buckets).bind(dropped).execute(&mut *connection).await?;
    sqlx::query("DELETE FROM sakia.chores WHERE bucket = ANY($1)").bind(done).execute(connection).await?;
    Ok(())
}

pub async fn finish(connection: &mut PgConnection, request: CompactionRequest) -> Result<(), Error> {
    sqlx::query("DELETE FROM sakia.compactions WHERE id <= $1").bind(request).execute(connection).await?;
    Ok(())
}
