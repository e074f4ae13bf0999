//! Users whose earlier tokens are refused.

use std::time::Duration;

use sqlx::Row;

use super::user_key::UserKey;
use crate::{error::Error, postgres::Pool};

/// A revocation is kept until every token that it refuses has expired: the longest that is accepted lasts a little over seven days.
pub const REVOCATION_RETENTION: Duration = Duration::from_hours(8 * 24);
/// Reads overlap by longer than any statement runs, so a revocation that commits late is not missed.
const OVERLAP_SECONDS: i64 = 120;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Revocation {
    pub user: UserKey,
    /// The user's tokens from before this time are refused. It is in seconds since the epoch.
    pub issued_before: i64,
}

pub struct RecentRevocations {
    /// This is Postgres's clock, in seconds since the epoch.
    pub read_at: i64,
    pub revocations: Vec<Revocation>,
}

#[derive(Clone)]
pub struct RevocationStore {
    pool: Pool,
}

impl RevocationStore {
    /// Every serving process holds them all in memory.
    pub const USERS_MAX: i64 = 100_000;

    pub(crate) fn new(pool: Pool) -> Self {
        Self { pool }
    }

    /// Revokes up to the end of this second, since a token tells its time no finer. `None` if there is no room.
    pub async fn revoke(&self, user: &str) -> Result<Option<Revocation>, Error> {
        let expire = "DELETE FROM sakia.revocations WHERE issued_before < now() - make_interval(secs => $1)";
        self.pool.fetch(|| sqlx::query(expire).bind(REVOCATION_RETENTION.as_secs_f64())).await?;

        let sql = "INSERT INTO sakia.revocations AS r (user_key, issued_before)
            SELECT $1, date_trunc('second', now()) + interval '1 s'
            WHERE (SELECT count(*) FROM sakia.revocations WHERE user_key <> $1) < $2
            ON CONFLICT (user_key) DO UPDATE SET issued_before = greatest(r.issued_before, excluded.issued_before)
            RETURNING extract(epoch FROM issued_before)::bigint AS issued_before";
        let user = UserKey::new(user);
        let rows = self.pool.fetch(|| sqlx::query(sql).bind(user).bind(Self::USERS_MAX)).await?;
        rows.first().map(|row| Ok(Revocation { user, issued_before: row.try_get("issued_before")? })).transpose()
    }

    /// Gives at least the revocations made since `read_at`, which comes from the last call or is 0.
    pub async fn since(&self, read_at: i64) -> Result<RecentRevocations, Error> {
        let sql = "SELECT extract(epoch FROM now())::bigint AS read_at,
                coalesce(array_agg(user_key), '{}') AS users,
                coalesce(array_agg(extract(epoch FROM issued_before)::bigint), '{}') AS times
            FROM sakia.revocations WHERE issued_before > to_timestamp($1::bigint)";
        let row = self.pool.fetch_one(|| sqlx::query(sql).bind(read_at - OVERLAP_SECONDS)).await?;
        let users: Vec<UserKey> = row.try_get("users")?;
        let times: Vec<i64> = row.try_get("times")?;
        let revocations = users.into_iter().zip(times).map(|(user, issued_before)| Revocation { user, issued_before });
        Ok(RecentRevocations { read_at: row.try_get("read_at")?, revocations: revocations.collect() })
    }
}
