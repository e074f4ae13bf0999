//! Deployments, write checkpoints and compactions that wait for the leader.

use std::time::Duration;

use sqlx::Row;

use super::{heartbeat::RulesHeartbeat, write_checkpoints};
use crate::{
    error::Error,
    ids::{CompactionRequest, DeviceIdentity, OpId, Version, WriteCheckpoint},
    postgres::Pool,
};

/// Any process may use it, without the lease.
#[derive(Clone)]
pub struct Requests {
    pool: Pool,
}

impl Requests {
    pub(crate) fn new(pool: Pool) -> Self {
        Self { pool }
    }

    /// `process` is any number that no other has.
    pub fn heartbeat(&self, process: i64, rules: &str) -> RulesHeartbeat {
        RulesHeartbeat::new(self.pool.clone(), process, rules)
    }

    /// Supersedes any deployment in progress, and returns the new version.
    pub async fn request_deployment(&self, rules: &str, origin: &str, rebuild: bool) -> Result<Version, Error> {
        let sql = "WITH earlier AS (UPDATE sakia.deployments SET state = 'superseded' WHERE state IN ('requested', 'building'))
            INSERT INTO sakia.deployments (rules, origin, rebuild) VALUES ($1, $2, $3) RETURNING version, pg_notify('sakia_inbox', '')";
        Ok(self
            .pool
            .fetch_one(|| sqlx::query(sql).bind(rules.as_bytes()).bind(origin).bind(rebuild))
            .await?
            .try_get("version")?)
    }

    /// Asks compaction to spare these checkpoints for the next 20 seconds. Each comes with the age of its download.
    pub async fn report_downloads(&self, downloads: &[(OpId, Duration)]) -> Result<(), Error> {
        let sql = "WITH expired AS (DELETE FROM sakia.downloads WHERE id = ANY(ARRAY(
                SELECT id FROM sakia.downloads WHERE expires_at < now() FOR UPDATE SKIP LOCKED)))
            INSERT INTO sakia.downloads (checkpoint_op, began_at, expires_at)
            SELECT op, now() - make_interval(secs => age), now() + interval '20 seconds'
            FROM unnest($1::bigint[], $2::float8[]) reported(op, age)";
        let (ops, ages): (Vec<_>, Vec<_>) = downloads.iter().map(|(op, age)| (*op, age.as_secs_f64())).unzip();
        self.pool.fetch(|| sqlx::query(sql).bind(&ops).bind(&ages)).await.map(drop)
    }

    /// Returns the version that was in progress, if one was.
    pub async fn cancel_deployment(&self) -> Result<Option<Version>, Error> {
        let sql = "UPDATE sakia.deployments SET state = 'cancelled' WHERE state IN ('requested', 'building')
            RETURNING version, pg_notify('sakia_inbox', '')";
        Ok(self.pool.fetch(|| sqlx::query(sql)).await?.last().map(|row| row.try_get("version")).transpose()?)
    }

    /// Makes a pending write checkpoint with a new number.
    pub async fn allocate_write_checkpoint(&self, device: &DeviceIdentity) -> Result<WriteCheckpoint, Error> {
        write_checkpoints::store(&self.pool, device, None, write_checkpoints::ALLOCATED_RETENTION).await
    }

    /// Makes a pending write checkpoint with the device's own number, unless the stored one is as high. Returns the
    /// stored number.
    pub async fn request_write_checkpoint(
        &self,
        device: &DeviceIdentity,
        number: WriteCheckpoint,
        retention: Duration,
    ) -> Result<WriteCheckpoint, Error> {
        write_checkpoints::store(&self.pool, device, Some(number), retention).await
    }

    pub async fn request_compaction(&self) -> Result<CompactionRequest, Error> {
        let sql = "INSERT INTO sakia.compactions DEFAULT VALUES RETURNING id, pg_notify('sakia_inbox', '')";
        Ok(self.pool.fetch_one(|| sqlx::query(sql)).await?.try_get("id")?)
    }

    pub async fn is_compaction_done(&self, request: CompactionRequest) -> Result<bool, Error> {
        Ok(self
            .pool
            .fetch(|| sqlx::query("SELECT id FROM sakia.compactions WHERE id = $1").bind(request))
            .await?
            .is_empty())
    }
}
