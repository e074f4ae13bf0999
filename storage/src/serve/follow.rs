//! Following checkpoints.

use std::collections::HashMap;

use sqlx::{Row, postgres::PgRow};

use super::checkpoint::Checkpoint;
use crate::{
    error::Error,
    format::segment::{BucketState, Stored},
    ids::{BucketKey, DeviceKey, LookupKey, OpId, WriteCheckpoint},
    postgres::{Line, Pool, SHORT, rows::bucket_state},
};

/// With more changes than this between two checkpoints, it is cheaper for everyone to look for themselves.
const CHANGES_MAX: usize = 100_000;
/// How much new row data comes along with the list of changes.
const TAIL_BYTES: i64 = 1 << 20;

/// What differs between two checkpoints.
#[derive(Default)]
pub struct Changed {
    pub buckets: HashMap<BucketKey, BucketChange>,
    pub lookups: Vec<LookupKey>,
    pub write_checkpoints: Vec<(DeviceKey, WriteCheckpoint)>,
}

pub struct BucketChange {
    pub state: BucketState,
    /// All the new segments, if they were small enough to bring.
    pub tail: Option<Vec<Stored>>,
}

const FOLLOW: &str = "
    SELECT c.last_op, c.checksum, c.count, c.live, c.kind, c.key, c.body,
        s.checkpoint_op, s.deployment, s.checkpoint_commit, s.lease, s.jumped_from, s.floor
    FROM sakia.state s LEFT JOIN LATERAL (
        (SELECT last_op, checksum, count, live, 0 AS kind, bucket AS key,
             CASE WHEN sum(size) OVER (ORDER BY last_op ROWS UNBOUNDED PRECEDING) <= $4 THEN body END AS body
         FROM sakia.segments WHERE announced AND last_op > $1 AND last_op <= s.checkpoint_op)
        UNION ALL SELECT 0, 0, 0, 0, 1, key, NULL FROM sakia.lookups
            WHERE announced AND added_op > $1 AND added_op <= s.checkpoint_op
        UNION ALL SELECT 0, 0, 0, 0, 1, key, NULL FROM sakia.lookups WHERE removed_op > $1 AND removed_op <= s.checkpoint_op
        UNION ALL SELECT reached, 0, 0, 0, 2, key, NULL FROM sakia.write_checkpoints WHERE reached_commit > $2
        LIMIT $3
    ) c ON true";

/// A hub's own connection.
pub struct Follower(Line);

impl Follower {
    pub(super) fn new(pool: &Pool) -> Self {
        Self(Line::new(pool))
    }

    /// The newest checkpoint, if there is one, and what changed after `since`, if that can be told.
    pub async fn follow(&mut self, since: Option<&Checkpoint>) -> Result<Option<(Checkpoint, Option<Changed>)>, Error> {
        let from = since.copied().unwrap_or_default();
        let limit = if since.is_some() { CHANGES_MAX } else { 0 };
        let query = sqlx::query(FOLLOW).bind(from.op).bind(from.commit).bind(limit as i64).bind(TAIL_BYTES);
        let rows = self.0.fetch(SHORT, query).await?;
        let state = rows.first().ok_or(Error::Damaged("state"))?;
        let Some(deployment) = state.try_get(8)? else { return Ok(None) };
        let checkpoint = Checkpoint {
            op: state.try_get(7)?,
            deployment,
            commit: state.try_get(9)?,
            lease: state.try_get(10)?,
            jumped_from: state.try_get(11)?,
        };
        let is_whole = rows.len() < limit
            && checkpoint.lease == from.lease
            && checkpoint.commit >= from.commit
            && state.try_get::<OpId, _>(12)? <= from.op;
        Ok(Some((checkpoint, is_whole.then(|| changes(&rows)).transpose()?)))
    }
}

fn changes(rows: &[PgRow]) -> Result<Changed, Error> {
    let mut changed = Changed::default();
    for row in rows {
        let Some(kind) = row.try_get::<Option<i32>, _>(4)? else { break };
        match kind {
            0 => {
                let key = row.try_get("key")?;
                let state = bucket_state(row)?;
                let change = changed.buckets.entry(key).or_insert(BucketChange { state, tail: Some(Vec::new()) });
                change.state = state;
                match (&mut change.tail, row.try_get(6)?) {
                    (Some(tail), Some(body)) => {
                        tail.push(Stored { bucket: key, last_op: state.last_op, checksum: state.checksum, body });
                    }
                    _ => change.tail = None,
                }
            }
            1 => changed.lookups.push(row.try_get("key")?),
            _ => changed.write_checkpoints.push((row.try_get("key")?, row.try_get(0)?)),
        }
    }
    Ok(changed)
}
