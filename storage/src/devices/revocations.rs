//! Users whose earlier tokens are refused, and those who are offboarded.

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
    /// Then no token gives her anything, and the revocation does not expire.
    pub is_offboarded: bool,
}

/// Each of these also revokes the tokens issued so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessChange {
    /// A user who is offboarded stays so.
    Revoke,
    Offboard,
    Readmit,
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
    /// Every serving process holds them all in memory. So many may be revoked, and as many offboarded.
    pub const USERS_MAX: i64 = 100_000;

    pub(crate) fn new(pool: Pool) -> Self {
        Self { pool }
    }

    /// Revokes up to the end of this second, since a token tells its time no finer. `None` if there is no room.
    pub async fn revoke(&self, user: &str, change: AccessChange) -> Result<Option<Revocation>, Error> {
        // While there is room, they last as long as the refused uploads that a replay must skip.
        let expire = "DELETE FROM sakia.revocations
            WHERE NOT is_offboarded AND issued_before < now() - make_interval(secs => $1)
                AND (issued_before < now() - interval '30 days' OR (SELECT count(*) FROM sakia.revocations) >= $2)";
        self.pool.fetch(|| sqlx::query(expire).bind(REVOCATION_RETENTION.as_secs_f64()).bind(Self::USERS_MAX)).await?;

        let sql = "INSERT INTO sakia.revocations AS r (user_key, issued_before, is_offboarded)
            SELECT $1, date_trunc('second', now()) + interval '1 s', coalesce($3, false)
            WHERE (SELECT count(*) FROM sakia.revocations WHERE user_key <> $1 AND is_offboarded = coalesce($3, false)) < $2
            ON CONFLICT (user_key) DO UPDATE SET issued_before = greatest(r.issued_before, excluded.issued_before),
                is_offboarded = coalesce($3, r.is_offboarded)
            RETURNING extract(epoch FROM issued_before)::bigint AS issued_before, is_offboarded";
        let user = UserKey::new(user);
        let is_offboarded = (change != AccessChange::Revoke).then_some(change == AccessChange::Offboard);
        let rows = self.pool.fetch(|| sqlx::query(sql).bind(user).bind(Self::USERS_MAX).bind(is_offboarded)).await?;
        let Some(row) = rows.first() else { return Ok(None) };
        Ok(Some(Revocation {
            user,
            issued_before: row.try_get("issued_before")?,
            is_offboarded: row.try_get("is_offboarded")?,
        }))
    }

    pub async fn is_offboarded(&self, user: &str) -> Result<bool, Error> {
        let sql = "SELECT FROM sakia.revocations WHERE user_key = $1 AND is_offboarded";
        Ok(!self.pool.fetch(|| sqlx::query(sql).bind(UserKey::new(user))).await?.is_empty())
    }

    /// Gives at least the revocations made since `read_at`, which comes from the last call or is 0.
    pub async fn since(&self, read_at: i64) -> Result<RecentRevocations, Error> {
        let sql = "SELECT extract(epoch FROM now())::bigint AS read_at,
                coalesce(array_agg(user_key), '{}') AS users,
                coalesce(array_agg(extract(epoch FROM issued_before)::bigint), '{}') AS times,
                coalesce(array_agg(is_offboarded), '{}') AS offboarded
            FROM sakia.revocations WHERE issued_before > to_timestamp($1::bigint)";
        let row = self.pool.fetch_one(|| sqlx::query(sql).bind(read_at - OVERLAP_SECONDS)).await?;
        let users: Vec<UserKey> = row.try_get("users")?;
        let times: Vec<i64> = row.try_get("times")?;
        let offboarded: Vec<bool> = row.try_get("offboarded")?;
        let revocations = (users.into_iter().zip(times).zip(offboarded))
            .map(|((user, issued_before), is_offboarded)| Revocation { user, issued_before, is_offboarded });
        Ok(RecentRevocations { read_at: row.try_get("read_at")?, revocations: revocations.collect() })
    }
}
