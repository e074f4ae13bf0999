//! Deployments, write checkpoints and compactions that wait for the leader.

use std::time::Duration;

use sqlx::Row;

use super::carriers::Carrier;
use crate::{
    error::Error,
    ids::{CompactionRequest, DeviceKey, Version, WriteCheckpoint},
    postgres::Pool,
};

/// Numbers follow the clock, so that they pass any that a device had from another server or a lost commit.
macro_rules! allocate {
    ($condition:literal) => {
        concat!(
            "INSERT INTO sakia.write_checkpoints AS w (key, number)
             VALUES ($1, (extract(epoch FROM clock_timestamp()) * 1000000)::bigint)
             ON CONFLICT (key) DO UPDATE SET expires_at = NULL,
                 number = greatest(least(w.number, 9223372036854775806) + 1, excluded.number) ",
            $condition,
            " RETURNING number, pg_notify('sakia_inbox', '')"
        )
    };
}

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
    pub fn carrier(&self, process: i64, rules: &str) -> Carrier {
        Carrier::new(self.pool.clone(), process, rules)
    }

    /// Supersedes any deployment in progress, and returns the new version.
    pub async fn request_deployment(&self, rules: &str, origin: &str, rebuild: bool) -> Result<Version, Error> {
        let sql = "WITH earlier AS (UPDATE sakia.deployments SET state = 'superseded' WHERE state IN ('requested', 'building'))
            INSERT INTO sakia.deployments (rules, origin, rebuild) VALUES ($1, $2, $3) RETURNING version, pg_notify('sakia_inbox', '')";
        Ok(self
            .pool
            .fetch_one(|| sqlx::query(sql).bind(rules.as_bytes()).bind(origin).bind(rebuild))
            .await?
            .try_get(0)?)
    }

    /// Returns the version that was in progress, if one was.
    pub async fn cancel_deployment(&self) -> Result<Option<Version>, Error> {
        let sql = "UPDATE sakia.deployments SET state = 'cancelled' WHERE state IN ('requested', 'building')
            RETURNING version, pg_notify('sakia_inbox', '')";
        Ok(self.pool.fetch(|| sqlx::query(sql)).await?.last().map(|row| row.try_get(0)).transpose()?)
    }

    /// Makes a pending write checkpoint with a new number.
    pub async fn allocate_write_checkpoint(&self, key: DeviceKey) -> Result<WriteCheckpoint, Error> {
        Ok(self.pool.fetch_one(|| sqlx::query(allocate!("")).bind(key)).await?.try_get(0)?)
    }

    /// The same for a device that may wait for a number that is not stored here: one without a record or, with
    /// `even_if_known`, any that does not choose its own numbers.
    pub async fn release_device(&self, key: DeviceKey, even_if_known: bool) -> Result<(), Error> {
        let sql = allocate!("WHERE $2 AND w.expires_at IS NULL");
        self.pool.fetch(|| sqlx::query(sql).bind(key).bind(even_if_known)).await.map(drop)
    }

    /// Makes a pending write checkpoint with the device's own number, unless the stored one is as high. Returns the
    /// stored number.
    pub async fn request_write_checkpoint(
        &self,
        key: DeviceKey,
        number: WriteCheckpoint,
        retention: Duration,
    ) -> Result<WriteCheckpoint, Error> {
        let sql = "INSERT INTO sakia.write_checkpoints AS w (key, number, expires_at)
            VALUES ($1, $2, now() + make_interval(secs => $3))
            ON CONFLICT (key) DO UPDATE SET number = greatest(w.number, $2),
                expires_at = CASE WHEN $2 >= w.number THEN excluded.expires_at ELSE w.expires_at END
            RETURNING number, CASE WHEN number > reached THEN pg_notify('sakia_inbox', '') END";
        let seconds = retention.as_secs_f64().min(1e9);
        Ok(self.pool.fetch_one(|| sqlx::query(sql).bind(key).bind(number).bind(seconds)).await?.try_get(0)?)
    }

    pub async fn request_compaction(&self) -> Result<CompactionRequest, Error> {
        let sql = "INSERT INTO sakia.compactions DEFAULT VALUES RETURNING id, pg_notify('sakia_inbox', '')";
        Ok(self.pool.fetch_one(|| sqlx::query(sql)).await?.try_get(0)?)
    }

    pub async fn is_compaction_done(&self, request: CompactionRequest) -> Result<bool, Error> {
        Ok(self
            .pool
            .fetch(|| sqlx::query("SELECT id FROM sakia.compactions WHERE id = $1").bind(request))
            .await?
            .is_empty())
    }
}
