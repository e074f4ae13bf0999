//! Requests that any process may leave for the leader.

use std::time::Duration;

use sqlx::Row;

use crate::{Error, Key, Lease, Reader, Storage, connection::SHORT};

#[derive(Debug, Default)]
pub struct Inbox {
    /// The newest deployment that is requested or building.
    pub deployment: Option<i32>,
    /// The newest request to compact everything.
    pub compaction: Option<i64>,
    /// Pending write checkpoints, with their numbers.
    pub write_checkpoints: Vec<(Key, i64)>,
}

impl Reader {
    pub async fn inbox(&mut self) -> Result<Inbox, Error> {
        let sql = "SELECT (SELECT max(version) FROM sakia.deployments WHERE state IN ('requested', 'building')),
                (SELECT max(id) FROM sakia.compactions), array_agg(key), array_agg(number)
            FROM (SELECT key, number FROM sakia.write_checkpoints WHERE number > reached LIMIT 50000) pending";
        let row = self.0.fetch(SHORT, sqlx::query(sql)).await?.pop().ok_or(Error::Damaged("state"))?;
        let keys = row.try_get::<Option<Vec<[u8; 20]>>, _>(2)?.unwrap_or_default();
        let numbers = row.try_get::<Option<Vec<i64>>, _>(3)?.unwrap_or_default();
        let write_checkpoints = keys.into_iter().map(Key).zip(numbers).collect();
        Ok(Inbox { deployment: row.try_get(0)?, compaction: row.try_get(1)?, write_checkpoints })
    }
}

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

impl Storage {
    /// Makes a pending write checkpoint with a new number.
    pub async fn allocate_write_checkpoint(&self, key: Key) -> Result<i64, Error> {
        Ok(self.fetch_one(|| sqlx::query(allocate!("")).bind(key.0)).await?.try_get(0)?)
    }

    /// The same for a device that may wait for a number that is not stored here: one without a record or, with
    /// `even_if_known`, any that does not choose its own numbers.
    pub async fn release_device(&self, key: Key, even_if_known: bool) -> Result<(), Error> {
        let sql = allocate!("WHERE $2 AND w.expires_at IS NULL");
        self.fetch(|| sqlx::query(sql).bind(key.0).bind(even_if_known)).await.map(drop)
    }

    /// Makes a pending write checkpoint with the device's own number, unless the stored one is as high. Returns the
    /// stored number.
    pub async fn request_write_checkpoint(&self, key: Key, number: i64, retention: Duration) -> Result<i64, Error> {
        let sql = "INSERT INTO sakia.write_checkpoints AS w (key, number, expires_at)
            VALUES ($1, $2, now() + make_interval(secs => $3))
            ON CONFLICT (key) DO UPDATE SET number = greatest(w.number, $2),
                expires_at = CASE WHEN $2 >= w.number THEN excluded.expires_at ELSE w.expires_at END
            RETURNING number, CASE WHEN number > reached THEN pg_notify('sakia_inbox', '') END";
        let seconds = retention.as_secs_f64().min(1e9);
        Ok(self.fetch_one(|| sqlx::query(sql).bind(key.0).bind(number).bind(seconds)).await?.try_get(0)?)
    }

    pub async fn request_compaction(&self) -> Result<i64, Error> {
        let sql = "INSERT INTO sakia.compactions DEFAULT VALUES RETURNING id, pg_notify('sakia_inbox', '')";
        Ok(self.fetch_one(|| sqlx::query(sql)).await?.try_get(0)?)
    }

    pub async fn is_compaction_done(&self, request: i64) -> Result<bool, Error> {
        Ok(self.fetch(|| sqlx::query("SELECT id FROM sakia.compactions WHERE id = $1").bind(request)).await?.is_empty())
    }
}

impl Lease {
    pub async fn finish_compaction(&mut self, request: i64) -> Result<(), Error> {
        self.write(vec![sqlx::query("DELETE FROM sakia.compactions WHERE id <= $1").bind(request)]).await.map(drop)
    }
}
