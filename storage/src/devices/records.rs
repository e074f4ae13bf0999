//! Stores one row for each device, and bounds how many there are.

use std::{sync::Arc, time::Duration};

use sqlx::Row;

use super::{
    listing::{self, DeviceInfo, DeviceList},
    user_key::UserKey,
};
use crate::{error::Error, ids::DeviceKey, postgres::Pool};

pub const DEVICE_RETENTION: Duration = Duration::from_hours(7 * 24);
/// A user chooses their client ids, and must not crowd others out.
const DEVICES_OF_A_USER_MAX: i64 = 100;
const DEVICES_MAX: i64 = 250_000;
/// This bound keeps one statement short.
const DELETIONS_MAX: i64 = 10_000;

/// An SQL expression: whether an API process of an earlier release may still be running. One beats every two seconds.
macro_rules! has_earlier_api {
    () => {
        "EXISTS (SELECT FROM sakia.serving_processes WHERE NOT knows_parents AND seen_at > now() - interval '30 s')"
    };
}
pub(crate) use has_earlier_api;

/// A process that serves clients.
pub struct ServingProcess {
    pub id: i64,
    pub name: String,
}

/// One stream as it is now. Times are ages, so that only Postgres's clock counts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceRecord {
    pub device: DeviceKey,
    pub user: UserKey,
    pub info: Arc<DeviceInfo>,
    pub stream: i64,
    pub is_open: bool,
    pub age: Duration,
    /// The time since it had been sent all that there was: zero if it has been now, and `None` if it never has.
    pub behind: Option<Duration>,
    pub error: Option<String>,
}

#[derive(Clone)]
pub struct DeviceStore {
    pool: Pool,
}

impl DeviceStore {
    pub(crate) fn new(pool: Pool) -> Self {
        Self { pool }
    }

    /// The devices of one user, or of all.
    pub async fn list(&self, user: Option<&str>, limit: u32) -> Result<DeviceList, Error> {
        listing::list(&self.pool, user, limit).await
    }

    /// Deletes a user's devices and their write checkpoints. Returns how many devices there were.
    pub async fn erase(&self, user: &str) -> Result<u64, Error> {
        let sql = "WITH numbers AS (DELETE FROM sakia.write_checkpoints WHERE owner = $1)
            DELETE FROM sakia.devices WHERE user_key = $1 RETURNING true";
        Ok(self.pool.fetch(|| sqlx::query(sql).bind(UserKey::new(user))).await?.len() as u64)
    }

    /// Says that the process lives, and so do the streams that it has recorded as open.
    pub async fn beat(&self, process: &ServingProcess) -> Result<(), Error> {
        let sql = "INSERT INTO sakia.serving_processes (id, name, seen_at, knows_parents) VALUES ($1, $2, now(), true)
            ON CONFLICT (id) DO UPDATE SET seen_at = now()";
        self.pool.fetch(|| sqlx::query(sql).bind(process.id).bind(&process.name)).await.map(drop)
    }

    /// Takes at most one record of a device. The end of a stream never hides a later stream that is open.
    /// The devices of offboarded users are left out.
    pub async fn record(&self, process: &ServingProcess, records: &[DeviceRecord]) -> Result<(), Error> {
        // Rows are locked in the order of their keys, so that two processes cannot deadlock.
        let sql = "INSERT INTO sakia.devices AS d (key, user_key, process, stream, is_open, is_current,
                connected_at, written_at, synced_at, error_at, error, greeting, app_version)
            SELECT key, user_key, $1, stream, is_open, coalesce(behind = 0, false), now() - make_interval(secs => age),
                now(), now() - make_interval(secs => behind), CASE WHEN error IS NOT NULL THEN now() END, error,
                greeting, app_version
            FROM unnest($2::bytea[], $3::bytea[], $4::bigint[], $5::boolean[], $6::float8[], $7::float8[], $8::bytea[],
                $9::bytea[], $10::bytea[]) AS s (key, user_key, stream, is_open, age, behind, error, greeting, app_version)
            WHERE NOT EXISTS (SELECT FROM sakia.revocations r WHERE r.user_key = s.user_key AND r.is_offboarded)
            ORDER BY key
            ON CONFLICT (key) DO UPDATE SET process = $1, stream = excluded.stream, is_open = excluded.is_open,
                is_current = excluded.is_current, connected_at = excluded.connected_at, written_at = now(),
                synced_at = coalesce(excluded.synced_at, d.synced_at), greeting = excluded.greeting,
                app_version = excluded.app_version,
                error_at = coalesce(excluded.error_at, d.error_at), error = coalesce(excluded.error, d.error)
            WHERE excluded.is_open OR (d.process, d.stream) = ($1, excluded.stream)
                OR excluded.connected_at > d.connected_at";
        let users = column(records, |one| one.user);
        let query = || {
            sqlx::query(sql)
                .bind(process.id)
                .bind(column(records, |one| one.device))
                .bind(&users)
                .bind(column(records, |one| one.stream))
                .bind(column(records, |one| one.is_open))
                .bind(column(records, |one| one.age.as_secs_f64()))
                .bind(column(records, |one| one.behind.map(|behind| behind.as_secs_f64())))
                .bind(column(records, |one| one.error.as_deref().map(str::as_bytes)))
                .bind(column(records, |one| serde_json::to_vec(&one.info).expect("it is plain data")))
                .bind(column(records, |one| one.info.app_version().map(str::as_bytes)))
        };
        self.pool.fetch(query).await?;
        self.trim(&users).await
    }

    /// The devices whose rows have lately come to say that they are away: their recorded stream has ended, or its
    /// process has fallen silent. A process that still has an older stream of one of them records that again.
    pub async fn lately_away(&self, within: Duration) -> Result<Vec<DeviceKey>, Error> {
        let sql = "WITH silent AS (SELECT id FROM sakia.serving_processes
                WHERE seen_at BETWEEN now() - interval '10 s' - make_interval(secs => $1) AND now() - interval '10 s')
            SELECT key FROM sakia.devices WHERE written_at > now() - make_interval(secs => $1) AND NOT is_open
            UNION ALL SELECT key FROM sakia.devices
                WHERE EXISTS (TABLE silent) AND is_open AND process = ANY(ARRAY(TABLE silent))";
        let rows = self.pool.fetch(|| sqlx::query(sql).bind(within.as_secs_f64())).await?;
        rows.iter().map(|row| Ok(row.try_get("key")?)).collect()
    }

    /// Forgets the oldest devices of users who have too many.
    async fn trim(&self, users: &[UserKey]) -> Result<(), Error> {
        let sql = "DELETE FROM sakia.devices WHERE key = ANY(ARRAY(
            SELECT key FROM sakia.devices WHERE key = ANY(ARRAY(
                SELECT excess.key FROM (SELECT DISTINCT unnest($1::bytea[]) AS user_key) u, LATERAL (
                    SELECT key FROM sakia.devices WHERE user_key = u.user_key ORDER BY written_at DESC OFFSET $2) excess))
            FOR UPDATE SKIP LOCKED))";
        self.pool.fetch(|| sqlx::query(sql).bind(users).bind(DEVICES_OF_A_USER_MAX)).await.map(drop)
    }

    /// Forgets what has expired, and the oldest devices past the bound. Returns whether that was all.
    pub async fn expire(&self) -> Result<bool, Error> {
        let sql = "WITH old_processes AS (DELETE FROM sakia.serving_processes WHERE seen_at < now() - make_interval(secs => $1))
            DELETE FROM sakia.devices WHERE key = ANY(ARRAY(
                SELECT key FROM sakia.devices WHERE written_at <= greatest(now() - make_interval(secs => $1),
                    (SELECT written_at FROM sakia.devices ORDER BY written_at DESC OFFSET $2 LIMIT 1))
                ORDER BY written_at LIMIT $3 FOR UPDATE SKIP LOCKED))
            RETURNING true";
        let query = || sqlx::query(sql).bind(DEVICE_RETENTION.as_secs_f64()).bind(DEVICES_MAX).bind(DELETIONS_MAX);
        Ok((self.pool.fetch(query).await?.len() as i64) < DELETIONS_MAX)
    }
}

fn column<'a, T>(records: &'a [DeviceRecord], value: impl Fn(&'a DeviceRecord) -> T) -> Vec<T> {
    records.iter().map(value).collect()
}
