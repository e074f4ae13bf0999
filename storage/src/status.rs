//! What operators ask of storage.

use serde::{Deserialize, Serialize};
use sqlx::{Row, types::Json};

use crate::{Collection, Error, OpId, Storage};

/// What the leader says of itself with each commit. Times are epoch milliseconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// What stops replication now.
    pub error: Option<String>,
    /// The last thing that did, and when. It stays after the cause is gone.
    pub last_error: Option<(String, i64)>,
    /// What weakens replication without stopping it.
    pub warnings: Vec<String>,
    /// When the change stream or a scan last moved. MongoDB writes a no-op every 10 s, so even an idle stream does.
    pub moved_at_ms: i64,
    /// The age of the last stored change, or 0 when there was none to store.
    pub lag_seconds: i64,
    /// Documents replicated under this lease.
    pub documents: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Status {
    /// Postgres's clock, which the other times here come from.
    pub now_ms: i64,
    /// `None` if no process holds the lease, or its holder has not committed for 10 s.
    pub leader: Option<String>,
    pub committed_at_ms: i64,
    pub epoch: i32,
    pub lsn: Option<String>,
    /// The active deployment. `None` until the first snapshot is published.
    pub deployment: Option<i32>,
    pub checkpoint_op: OpId,
    pub checkpoint_lsn: Option<String>,
    pub checkpoint_at_ms: Option<i64>,
    pub floor: OpId,
    pub report: Report,
    /// The collections that are being reconciled.
    pub reconciling: Vec<Collection>,
    /// How many documents have rows withheld.
    pub problems: i64,
}

impl Status {
    /// Documents scanned, and an estimate of all, over the collections that are being reconciled.
    pub fn progress(&self) -> (u64, u64) {
        let reconciles = self.reconciling.iter().filter_map(|collection| collection.reconcile.as_ref());
        reconciles.fold((0, 0), |(scanned, all), one| {
            (scanned + one.scanned, all + one.estimate.unwrap_or(0).max(one.scanned))
        })
    }
}

/// A document that cannot be synced, or not wholly. It is stored in the ledger, so it goes when it is mended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Problem {
    pub collection: String,
    pub id: String,
    pub reason: String,
}

/// Bytes on disk.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Sizes {
    pub segments: i64,
    pub lookups: i64,
    pub ledger: i64,
}

impl Storage {
    pub async fn status(&self) -> Result<Status, Error> {
        let sql = concat!(
            "SELECT (extract(epoch FROM now()) * 1000)::bigint AS now_ms,
                CASE WHEN committed_at > now() - interval '10 s' AND EXISTS (SELECT FROM ",
            crate::lease::holders!(),
            ") THEN leader END AS leader,
                (extract(epoch FROM committed_at) * 1000)::bigint AS committed_at_ms, epoch, lsn, deployment, checkpoint_op,
                checkpoint_lsn, (extract(epoch FROM checkpoint_at) * 1000)::bigint AS checkpoint_at_ms, floor, report,
                (SELECT coalesce(jsonb_agg(c ORDER BY id), '[]') FROM sakia.collections c WHERE reconcile IS NOT NULL) AS reconciling,
                (SELECT count(DISTINCT document) FROM sakia.ledger WHERE problem IS NOT NULL
                    AND view = ANY(ARRAY(SELECT id FROM sakia.views WHERE state <> 'retired'))) AS problems
            FROM sakia.state"
        );
        let row = self.fetch_one(|| sqlx::query(sql)).await?;
        Ok(Status {
            now_ms: row.try_get("now_ms")?,
            leader: row.try_get("leader")?,
            committed_at_ms: row.try_get("committed_at_ms")?,
            epoch: row.try_get("epoch")?,
            lsn: row.try_get("lsn")?,
            deployment: row.try_get("deployment")?,
            checkpoint_op: row.try_get("checkpoint_op")?,
            checkpoint_lsn: row.try_get("checkpoint_lsn")?,
            checkpoint_at_ms: row.try_get("checkpoint_at_ms")?,
            floor: row.try_get("floor")?,
            report: row.try_get::<Json<_>, _>("report")?.0,
            reconciling: row.try_get::<Json<_>, _>("reconciling")?.0,
            problems: row.try_get("problems")?,
        })
    }

    pub async fn problems(&self, limit: usize) -> Result<Vec<Problem>, Error> {
        let sql = "WITH found AS MATERIALIZED (SELECT document, problem FROM sakia.ledger WHERE problem IS NOT NULL
                AND view = ANY(ARRAY(SELECT id FROM sakia.views WHERE state <> 'retired')))
            SELECT DISTINCT ON (document) problem FROM found ORDER BY document LIMIT $1";
        let rows = self.fetch(|| sqlx::query(sql).bind(limit as i64)).await?;
        rows.iter()
            .map(|row| serde_json::from_slice(row.try_get(0)?).map_err(|_| Error::Damaged("ledger data")))
            .collect()
    }

    pub async fn sizes(&self) -> Result<Sizes, Error> {
        let sql = "SELECT pg_total_relation_size('sakia.segments'), pg_total_relation_size('sakia.lookups'),
            pg_total_relation_size('sakia.ledger')";
        let row = self.fetch_one(|| sqlx::query(sql)).await?;
        Ok(Sizes { segments: row.try_get(0)?, lookups: row.try_get(1)?, ledger: row.try_get(2)? })
    }

    /// The live buckets with the most rows. This visits every bucket, so it is for a person who asks.
    pub async fn largest_buckets(&self, limit: usize) -> Result<Vec<BucketSize>, Error> {
        let sql = "WITH RECURSIVE heads AS (
                (SELECT bucket, last_op, live, count FROM sakia.segments ORDER BY bucket DESC, last_op DESC LIMIT 1)
                UNION ALL SELECT next.* FROM heads, LATERAL (SELECT bucket, last_op, live, count FROM sakia.segments
                    WHERE bucket < heads.bucket ORDER BY bucket DESC, last_op DESC LIMIT 1) next
            ), largest AS (
                SELECT heads.*, v.name FROM heads JOIN sakia.views v
                    ON v.id = ('x' || encode(substr(bucket, 1, 4), 'hex'))::bit(32)::int AND v.state = 'live'
                ORDER BY live DESC LIMIT $1
            )
            SELECT name, encode(bucket, 'hex'), live, count,
                (SELECT sum(pg_column_size(body))::bigint FROM sakia.segments WHERE bucket = largest.bucket)
            FROM largest ORDER BY live DESC";
        let rows = self.fetch(|| sqlx::query(sql).bind(limit as i64)).await?;
        rows.iter()
            .map(|row| {
                let (view, key) = (row.try_get(0)?, row.try_get(1)?);
                Ok(BucketSize { view, key, rows: row.try_get(2)?, ops: row.try_get(3)?, bytes: row.try_get(4)? })
            })
            .collect()
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct BucketSize {
    /// The view's name. A bucket's parameters are stored only as a hash.
    pub view: String,
    /// The bucket's key in hex.
    pub key: String,
    pub rows: i64,
    pub ops: i64,
    /// After compression.
    pub bytes: i64,
}
