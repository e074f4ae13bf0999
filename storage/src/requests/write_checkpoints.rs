//! Storing write checkpoints as pending, in a bounded number of rows.

use std::time::Duration;

use sqlx::Row;

use crate::{
    error::Error,
    ids::{DeviceIdentity, WriteCheckpoint},
    postgres::Pool,
};

/// A fleet of devices may share one user.
const RECORDS_PER_USER: i64 = 10_000;
/// A device that returns later is given a new number.
pub(super) const ALLOCATED_RETENTION: Duration = Duration::from_secs(30 * 24 * 3600);

/// Stores a record with `$number`, or changes the device's by `$update`.
///
/// A user who has too many loses the least recently used, once they are reached and every hub has had a minute to
/// hear of it. Until then nothing is stored, and no row is returned.
macro_rules! upsert {
    ($number:literal, $is_allocated:literal, $update:literal) => {
        concat!(
            "WITH excess AS MATERIALIZED (
                SELECT key FROM sakia.write_checkpoints
                WHERE owner = $2 AND NOT EXISTS (SELECT FROM sakia.write_checkpoints WHERE key = $1)
                ORDER BY used_at DESC OFFSET $5::bigint - 1 LIMIT 100
            ), gone AS (
                DELETE FROM sakia.write_checkpoints WHERE key = ANY(ARRAY(
                    SELECT key FROM sakia.write_checkpoints WHERE key = ANY(ARRAY(TABLE excess))
                        AND number <= reached AND used_at < now() - interval '1 minute' FOR UPDATE SKIP LOCKED
                )) RETURNING key
            )
            INSERT INTO sakia.write_checkpoints AS w (key, owner, client, used_at, expires_at, number, is_allocated)
            SELECT $1, $2, $3, clock_timestamp(), now() + make_interval(secs => $4), ",
            $number,
            ", ",
            $is_allocated,
            " WHERE NOT EXISTS (TABLE excess) OR EXISTS (TABLE gone)
            ON CONFLICT (key) DO UPDATE SET owner = $2, client = $3, used_at = excluded.used_at, ",
            $update,
            " RETURNING number, CASE WHEN number > reached THEN pg_notify('sakia_inbox', '') END"
        )
    };
}

/// Numbers follow the clock, so that they pass any that a device had from another server, user or lost commit.
const ALLOCATE: &str = upsert!(
    "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint",
    "true",
    "is_allocated = true, expires_at = excluded.expires_at,
    number = greatest(least(w.number, 9223372036854775806) + 1, excluded.number)"
);

const CHOOSE: &str = upsert!(
    "$6::bigint",
    "false",
    "number = greatest(w.number, excluded.number),
    is_allocated = excluded.number < w.number AND w.is_allocated,
    expires_at = CASE WHEN excluded.number >= w.number THEN excluded.expires_at ELSE w.expires_at END"
);

/// `chosen` is the device's own number. Without it the server allocates one.
pub(super) async fn store(
    pool: &Pool,
    device: &DeviceIdentity,
    chosen: Option<WriteCheckpoint>,
    retention: Duration,
) -> Result<WriteCheckpoint, Error> {
    let query = || {
        let query = sqlx::query(if chosen.is_some() { CHOOSE } else { ALLOCATE })
            .bind(device.key())
            .bind(device.owner())
            .bind(device.client())
            .bind(retention.as_secs_f64().min(1e9))
            .bind(RECORDS_PER_USER);
        match chosen {
            Some(number) => query.bind(number),
            None => query,
        }
    };
    let row = pool.fetch(query).await?.pop().ok_or(Error::TooManyDevices(RECORDS_PER_USER))?;
    Ok(row.try_get("number")?)
}
