//! Following checkpoints.

use std::{collections::HashMap, sync::Arc};

use sqlx::{Row, postgres::PgRow};

use super::{
    checkpoint::Checkpoint,
    guard::{found, guarded, query_at},
    page::Served,
    replica::{Mark, Replica, wait_for},
};
use crate::{
    error::Error,
    format::segment::BucketState,
    ids::{BucketKey, DeviceKey, LookupKey, OpId, WriteCheckpoint},
    postgres::{DedicatedConnection, Pool, SHORT, rows, schema},
};

/// A commit with no more row data than this brings it along, which saves a single edit one round trip.
const INLINE_BYTES: i64 = 4 << 10;
/// A longer value is left out of a lookup's change, which bounds what changes weigh.
const LOOKUP_VALUE_BYTES: i32 = 256;

const FOLLOW: &str = "
    SELECT c.*, s.checkpoint_op, s.deployment, s.checkpoint_commit, s.lease, s.floor, s.continues, s.oldest_schema, s.schema
    FROM (SELECT least(checkpoint_op, $7) AS checkpoint_op, least(checkpoint_commit, $8) AS checkpoint_commit,
            deployment, lease, floor, oldest_schema, (SELECT max(version) FROM sakia.migrations) AS schema,
            CASE WHEN lease = $5 THEN least(checkpoint_commit, $8) >= $2
            ELSE EXISTS (SELECT FROM sakia.ended_leases e WHERE e.lease = $5 AND e.last_commit >= $2) END AS continues
        FROM sakia.state OFFSET 0) s
    LEFT JOIN LATERAL (
        (SELECT 'bucket' AS kind, bucket, NULL::bytea AS key, NULL::bigint AS reached, last_op, checksum, count, live, size,
             CASE WHEN sum(size) OVER so_far <= $4 THEN body END AS body,
             CASE WHEN sum(size) OVER so_far <= $4 THEN supersedes END AS supersedes
         FROM sakia.segments WHERE announced AND last_op > $1 AND last_op <= s.checkpoint_op
         WINDOW so_far AS (ORDER BY last_op ROWS UNBOUNDED PRECEDING))
        UNION ALL SELECT 'lookup', NULL, key, NULL, 0, 0, 1, 0, 0, CASE WHEN length(value) <= $6 THEN value END, NULL
            FROM sakia.lookups WHERE announced AND added_op > $1 AND added_op <= s.checkpoint_op
        UNION ALL SELECT 'lookup', NULL, key, NULL, 0, 0, -1, 0, 0, CASE WHEN length(value) <= $6 THEN value END, NULL
            FROM sakia.lookups WHERE removed_op > $1 AND removed_op <= s.checkpoint_op
        UNION ALL SELECT 'device', NULL, key, reached, 0, 0, 0, 0, 0, NULL, NULL FROM sakia.write_checkpoints
            WHERE reached_commit > $2 AND reached_commit <= s.checkpoint_commit
        LIMIT $3
    ) c ON true";

/// The newest checkpoint, and the way there from an earlier one.
pub struct Followed {
    pub checkpoint: Checkpoint,
    pub delta: Delta,
}

pub enum Delta {
    Listed(Changes),
    /// Too much has changed, or compaction has passed the earlier checkpoint.
    Unlisted,
    /// The earlier checkpoint is no part of what Postgres holds now: it was restored, failed over or wiped.
    OtherHistory,
}

/// What differs between two checkpoints.
#[derive(Default)]
pub struct Changes {
    pub buckets: HashMap<BucketKey, BucketChange>,
    pub lookups: Vec<LookupChange>,
    pub write_checkpoints: Vec<(DeviceKey, WriteCheckpoint)>,
}

/// An entry that a lookup has gained or lost.
#[derive(Clone)]
pub struct LookupChange {
    pub key: LookupKey,
    /// `None` if it is too long to be listed.
    pub value: Option<Arc<str>>,
    /// 1 or -1.
    pub entries: i64,
}

#[derive(Default)]
pub struct BucketChange {
    pub state: BucketState,
    /// Of the new segments, before compression.
    pub bytes: usize,
    /// All of them, if they are at hand.
    pub segments: Option<Vec<Served>>,
}

/// A hub's own connections.
pub struct Follower {
    primary: DedicatedConnection,
    replica: Option<(Replica, DedicatedConnection)>,
}

impl Follower {
    pub(super) fn new(pool: &Pool, replica: Option<&Replica>) -> Self {
        Self {
            primary: DedicatedConnection::new(pool),
            replica: replica.map(|replica| (replica.clone(), DedicatedConnection::new(replica.pool()))),
        }
    }

    /// `None` until the first snapshot is published. Fewer than `changes_max` changes are listed.
    ///
    /// With a replica too, the checkpoint is one that was the primary's newest during this call.
    pub async fn follow(&mut self, since: Option<&Checkpoint>, changes_max: usize) -> Result<Option<Followed>, Error> {
        let outcome = match self.follow_on_replica(since, changes_max).await {
            Ok(None) => follow(&mut self.primary, since, None, changes_max).await,
            outcome => outcome,
        };
        if let Err(Error::Postgres(sqlx::Error::Database(_))) = outcome {
            self.check_schema().await?;
        }
        outcome
    }

    /// `None` leaves it to the primary.
    async fn follow_on_replica(
        &mut self,
        since: Option<&Checkpoint>,
        changes_max: usize,
    ) -> Result<Option<Followed>, Error> {
        let Some((replica, dedicated)) = self.replica.as_mut().filter(|(replica, _)| replica.bypass().is_none()) else {
            return Ok(None);
        };
        let rows = self.primary.fetch(SHORT, sqlx::query(Checkpoint::NEWEST)).await?;
        let Some(newest) = Checkpoint::from_state(rows.first().ok_or(Error::Damaged("state"))?)? else {
            return Ok(None);
        };
        let read = async {
            wait_for(dedicated, Mark { lease: newest.lease, commit: newest.commit }, replica.settings().lag_max)
                .await?;
            let followed = follow(dedicated, since, Some(&newest), changes_max).await?;
            followed.filter(|followed| followed.checkpoint == newest).ok_or(Error::Moved)
        };
        Ok(replica.attempt(read).await)
    }

    /// These buckets' segments from `after` to the checkpoint, bucket by bucket and in order.
    pub async fn segments(
        &mut self,
        at: &Checkpoint,
        buckets: &[BucketKey],
        after: OpId,
    ) -> Result<Vec<Served>, Error> {
        if let Some((replica, dedicated)) = &mut self.replica
            && let Some(segments) = replica.attempt(segments(dedicated, at, buckets, after)).await
        {
            return Ok(segments);
        }
        segments(&mut self.primary, at, buckets, after).await
    }

    /// May explain why a statement has failed.
    async fn check_schema(&mut self) -> Result<(), Error> {
        let rows = self.primary.fetch(SHORT, sqlx::query(schema::VERSIONS)).await?;
        schema::check(rows.first().ok_or(Error::Damaged("state"))?)
    }
}

/// Goes no further than `until`: a replica may show a commit that the primary does not show yet, or has lost.
async fn follow(
    dedicated: &mut DedicatedConnection,
    since: Option<&Checkpoint>,
    until: Option<&Checkpoint>,
    changes_max: usize,
) -> Result<Option<Followed>, Error> {
    let limit = if since.is_some() { changes_max } else { 0 };
    let from = since.copied().unwrap_or_default();
    let query =
        sqlx::query(FOLLOW).bind(from.op).bind(from.commit).bind(limit as i64).bind(INLINE_BYTES).bind(from.lease);
    let query = query.bind(LOOKUP_VALUE_BYTES).bind(until.map(|until| until.op)).bind(until.map(|until| until.commit));
    let rows = dedicated.fetch(SHORT, query).await?;
    let state = rows.first().ok_or(Error::Damaged("state"))?;
    schema::check(state)?;
    let Some(checkpoint) = Checkpoint::from_state(state)? else { return Ok(None) };
    let delta = if since.is_none() || !state.try_get::<bool, _>("continues")? {
        Delta::OtherHistory
    } else if rows.len() >= limit || state.try_get::<OpId, _>("floor")? > from.op {
        Delta::Unlisted
    } else {
        Delta::Listed(changes(&rows)?)
    };
    Ok(Some(Followed { checkpoint, delta }))
}

async fn segments(
    dedicated: &mut DedicatedConnection,
    at: &Checkpoint,
    buckets: &[BucketKey],
    after: OpId,
) -> Result<Vec<Served>, Error> {
    let sql = guarded!(
        "SELECT bucket, last_op, checksum, body, supersedes FROM sakia.segments
         WHERE bucket = ANY($5) AND last_op > $6 AND last_op <= $3 ORDER BY bucket, last_op"
    );
    let rows = dedicated.fetch(SHORT, query_at(at, sql).bind(buckets).bind(after)).await?;
    found(rows)?.iter().map(Served::from_row).collect()
}

fn changes(rows: &[PgRow]) -> Result<Changes, Error> {
    let mut changes = Changes::default();
    for row in rows {
        match row.try_get("kind")? {
            Some("bucket") => {
                let fresh = || BucketChange { segments: Some(Vec::new()), ..BucketChange::default() };
                add_segment(changes.buckets.entry(row.try_get("bucket")?).or_insert_with(fresh), row)?;
            }
            Some("lookup") => changes.lookups.push(lookup_change(row)?),
            Some(_) => changes.write_checkpoints.push((row.try_get("key")?, row.try_get("reached")?)),
            None => {}
        }
    }
    Ok(changes)
}

fn lookup_change(row: &PgRow) -> Result<LookupChange, Error> {
    let value: Option<&[u8]> = row.try_get("body")?;
    let value = value.and_then(|value| str::from_utf8(value).ok()).map(Arc::from);
    Ok(LookupChange { key: row.try_get("key")?, value, entries: row.try_get("count")? })
}

fn add_segment(change: &mut BucketChange, row: &PgRow) -> Result<(), Error> {
    change.state = rows::bucket_state(row)?;
    change.bytes += row.try_get::<i32, _>("size")? as usize;
    let has_body = row.try_get::<Option<&[u8]>, _>("body")?.is_some();
    match &mut change.segments {
        Some(segments) if has_body => segments.push(Served::from_row(row)?),
        _ => change.segments = None,
    }
    Ok(())
}
