//! The leader's writes for compaction.

use std::time::Duration;

use sqlx::{PgConnection, Row};

use super::job::Rewrite;
use crate::{
    error::Error,
    ids::{BucketKey, CompactionRequest, OpId},
    postgres::copy,
};

/// The segments that one survey looks at.
const SURVEY_SEGMENTS: i64 = 2000;

/// What a bucket has gathered at or below the horizon since it was last compacted.
#[derive(Clone, Copy, Debug)]
pub struct Garbage {
    pub superseded: i64,
    pub small_segments: i64,
    /// The fewest rows that the bucket has held lately.
    pub live: i64,
    /// Of its new segments, before compression.
    pub new_bytes: i64,
    /// Of all its segments. It is measured only if `new_bytes` has reached [`CompactionRule::many_bytes`].
    pub all_bytes: Option<i64>,
}

/// Decides when tasks are due.
pub trait CompactionRule {
    /// A segment below this size is small.
    fn small_segment_bytes(&self) -> i32;

    /// From so many new bytes on, a bucket's size is worth measuring.
    fn many_bytes(&self) -> i64;

    /// How long the bucket may wait, if not for ever.
    fn wait(&self, garbage: Garbage) -> Option<Duration>;
}

const SURVEY: &str = "
    WITH found AS (
        SELECT bucket, count(*) AS segments, max(last_op) AS last_op, min(live) AS live, sum(size) AS bytes,
            sum(coalesce(length(supersedes), 0) / 8) AS superseded, count(*) FILTER (WHERE size < $1) AS small_segments
        FROM (SELECT * FROM sakia.segments
            WHERE announced AND last_op > (SELECT surveyed FROM sakia.state) AND last_op <= (SELECT floor FROM sakia.state)
            ORDER BY last_op LIMIT $2) page
        GROUP BY bucket
    )
    SELECT bucket, f.segments, f.last_op, f.live, f.superseded + coalesce(c.superseded, 0) AS superseded,
        f.small_segments + coalesce(c.segments, 0) AS small_segments, f.bytes + coalesce(c.bytes, 0) AS new_bytes,
        CASE WHEN f.bytes + coalesce(c.bytes, 0) >= $3 AND f.superseded + coalesce(c.superseded, 0) > 0
            THEN (SELECT sum(size) FROM sakia.segments s WHERE s.bucket = f.bucket AND s.last_op <= f.last_op) END AS all_bytes
    FROM found f LEFT JOIN sakia.chores c USING (bucket)";

const NOTE_TASKS: &str = "
    INSERT INTO sakia.chores AS c (bucket, superseded, segments, bytes, due_at)
    SELECT bucket, superseded, segments, bytes, coalesce(now() + make_interval(secs => wait), 'infinity')
    FROM unnest($1::bytea[], $2::bigint[], $3::bigint[], $4::bigint[], $5::float8[]) found(bucket, superseded, segments, bytes, wait)
    ON CONFLICT (bucket) DO UPDATE
        SET superseded = excluded.superseded, segments = excluded.segments, bytes = excluded.bytes,
            due_at = least(c.due_at, excluded.due_at)";

const COLLECT: &str = "
    WITH lookups AS (DELETE FROM sakia.lookups WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM sakia.lookups WHERE removed_op <= (SELECT floor FROM sakia.state) LIMIT 5000)) RETURNING 1),
        requests AS (DELETE FROM sakia.write_checkpoints WHERE expires_at < now() AND key = ANY(ARRAY(
            SELECT key FROM sakia.write_checkpoints WHERE expires_at < now() LIMIT 5000)) RETURNING 1)
    SELECT (SELECT count(*) FROM lookups) + (SELECT count(*) FROM requests)";

pub async fn raise_horizon(connection: &mut PgConnection, op: OpId, rule: &impl CompactionRule) -> Result<bool, Error> {
    sqlx::query("UPDATE sakia.state SET floor = $1 WHERE floor < $1").bind(op).execute(&mut *connection).await?;
    let survey = sqlx::query(SURVEY).bind(rule.small_segment_bytes()).bind(SURVEY_SEGMENTS).bind(rule.many_bytes());
    let mut buckets: Vec<BucketKey> = Vec::new();
    let mut found: Vec<Garbage> = Vec::new();
    let mut segments = 0;
    let mut last_op = OpId::ZERO;
    for row in survey.fetch_all(&mut *connection).await? {
        buckets.push(row.try_get("bucket")?);
        found.push(Garbage {
            superseded: row.try_get("superseded")?,
            small_segments: row.try_get("small_segments")?,
            live: row.try_get("live")?,
            new_bytes: row.try_get("new_bytes")?,
            all_bytes: row.try_get("all_bytes")?,
        });
        segments += row.try_get::<i64, _>("segments")?;
        last_op = last_op.max(row.try_get("last_op")?);
    }
    let wait = |garbage: &Garbage| rule.wait(*garbage).map(|wait| wait.as_secs_f64().min(1e9));
    sqlx::query(NOTE_TASKS)
        .bind(buckets)
        .bind(found.iter().map(|garbage| garbage.superseded).collect::<Vec<_>>())
        .bind(found.iter().map(|garbage| garbage.small_segments).collect::<Vec<_>>())
        .bind(found.iter().map(|garbage| garbage.new_bytes).collect::<Vec<_>>())
        .bind(found.iter().map(wait).collect::<Vec<_>>())
        .execute(&mut *connection)
        .await?;
    let advance =
        sqlx::query_scalar("UPDATE sakia.state SET surveyed = coalesce($1, floor) RETURNING surveyed < floor");
    Ok(advance.bind((segments == SURVEY_SEGMENTS).then_some(last_op)).fetch_one(connection).await?)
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
