//! The leader's reads for compaction.

use std::time::Duration;

use sqlx::Row;

use super::job::{Job, Outline, Run};
use crate::{
    error::Error,
    format::segment::{Stored, Tally},
    ids::{BucketKey, OpId},
    postgres::{Pool, rows},
};

/// Whether anything is waiting to be compacted.
pub struct Backlog {
    pub horizon: OpId,
    /// A survey is unfinished, a task is due, or a record has expired.
    pub has_work: bool,
    /// The oldest checkpoint that a slow client is still downloading.
    pub downloaded: Option<OpId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CompactionTasks {
    Due,
    All,
}

pub async fn backlog(pool: &Pool, download_max: Duration) -> Result<Backlog, Error> {
    let sql = "SELECT floor, surveyed < floor OR EXISTS (SELECT FROM sakia.chores WHERE due_at <= now())
        OR EXISTS (SELECT FROM sakia.write_checkpoints WHERE expires_at < now())
        OR EXISTS (SELECT FROM sakia.lookups WHERE removed_op <= floor) AS has_work,
        (SELECT min(checkpoint_op) FROM sakia.downloads WHERE checkpoint_op >= floor AND expires_at > now()
            AND began_at > now() - make_interval(secs => $1)) AS downloaded FROM sakia.state";
    let row = pool.fetch_one(|| sqlx::query(sql).bind(download_max.as_secs_f64())).await?;
    Ok(Backlog {
        horizon: row.try_get("floor")?,
        has_work: row.try_get("has_work")?,
        downloaded: row.try_get("downloaded")?,
    })
}

pub async fn jobs(pool: &Pool, tasks: CompactionTasks) -> Result<Vec<Job>, Error> {
    // The window takes whole buckets until about 4 MB of superseded ids and segment rows.
    let sql = "SELECT s.last_op, s.checksum, s.count, s.live, c.bucket, s.size, s.puts, s.removes, s.moves, s.supersedes
        FROM (SELECT bucket, sum(superseded + segments * 16) OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before
            FROM (SELECT * FROM sakia.chores WHERE due_at <= CASE WHEN $1 THEN 'infinity' ELSE now() END
                ORDER BY due_at LIMIT 250) due) c
        LEFT JOIN sakia.segments s ON s.bucket = c.bucket AND s.last_op <= (SELECT floor FROM sakia.state)
        WHERE coalesce(before, 0) < 500000 ORDER BY c.bucket, s.last_op";
    let mut buckets: Vec<(BucketKey, Vec<Outline>)> = Vec::new();
    for row in pool.fetch(|| sqlx::query(sql).bind(tasks == CompactionTasks::All)).await? {
        let bucket = row.try_get("bucket")?;
        if buckets.last().is_none_or(|(last, _)| *last != bucket) {
            buckets.push((bucket, Vec::new()));
        }
        if let (Some(size), Some((_, outlines))) = (row.try_get("size")?, buckets.last_mut()) {
            let tally = Tally {
                size,
                puts: row.try_get("puts")?,
                removes: row.try_get("removes")?,
                moves: row.try_get("moves")?,
            };
            outlines.push(Outline { state: rows::bucket_state(&row)?, tally, supersedes: row.try_get("supersedes")? });
        }
    }
    Ok(buckets.into_iter().map(|(bucket, outlines)| Job::new(bucket, outlines)).collect())
}

pub async fn runs(pool: &Pool, runs: &[Run]) -> Result<Vec<Vec<Stored>>, Error> {
    let sql = "SELECT s.last_op, s.checksum, s.bucket, s.body, r.number
        FROM unnest($1::bytea[], $2::bigint[], $3::bigint[]) WITH ORDINALITY r(bucket, first, last, number)
        JOIN sakia.segments s ON s.bucket = r.bucket AND s.last_op BETWEEN r.first AND r.last ORDER BY r.number, s.last_op";
    let buckets: Vec<BucketKey> = runs.iter().map(|run| run.bucket).collect();
    let firsts: Vec<OpId> = runs.iter().map(|run| run.first).collect();
    let lasts: Vec<OpId> = runs.iter().map(|run| run.last).collect();
    let mut segments = vec![Vec::new(); runs.len()];
    for row in pool.fetch(|| sqlx::query(sql).bind(&buckets).bind(&firsts).bind(&lasts)).await? {
        segments[row.try_get::<i64, _>("number")? as usize - 1].push(rows::stored(&row)?);
    }
    Ok(segments)
}

pub async fn segment_from(pool: &Pool, bucket: BucketKey, op: OpId) -> Result<Option<Stored>, Error> {
    let sql = "SELECT last_op, checksum, bucket, body FROM sakia.segments
        WHERE bucket = $1 AND last_op >= $2 ORDER BY last_op LIMIT 1";
    pool.fetch(|| sqlx::query(sql).bind(bucket).bind(op)).await?.first().map(rows::stored).transpose()
}
