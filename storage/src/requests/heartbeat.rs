//! Each replicating process says which rules its config has. One that restarts with an old file can then tell that
//! others have newer rules, and leaves those in force.

use std::time::Duration;

use sqlx::Row;

use crate::{error::Error, postgres::Pool};

/// One process's row in `sakia.carriers`.
pub struct RulesHeartbeat {
    pool: Pool,
    process: i64,
    rules: String,
}

impl RulesHeartbeat {
    pub(super) fn new(pool: Pool, process: i64, rules: &str) -> Self {
        Self { pool, process, rules: rules.to_owned() }
    }

    pub fn rules(&self) -> &str {
        &self.rules
    }

    /// Says that this process lives, and forgets those that were killed long ago.
    pub async fn beat(&self) -> Result<(), Error> {
        let sql = "
            WITH gone AS (DELETE FROM sakia.carriers WHERE process <> $1 AND seen_at < now() - interval '1 hour')
            INSERT INTO sakia.carriers (process, rules) VALUES ($1, sha256($2))
            ON CONFLICT (process) DO UPDATE SET seen_at = now()";
        self.pool.fetch(|| sqlx::query(sql).bind(self.process).bind(self.rules.as_bytes())).await.map(drop)
    }

    /// If these rules were deployed before, this tells how long ago a process with later ones was last heard from.
    pub async fn newer_silence(&self) -> Result<Option<Duration>, Error> {
        let sql = "
            WITH newest AS (SELECT sha256(rules) AS rules, max(version) AS version FROM sakia.deployments GROUP BY 1)
            SELECT (extract(epoch FROM now() - max(seen_at)) * 1000)::bigint AS silence_ms
            FROM sakia.carriers JOIN newest USING (rules)
            WHERE version > (SELECT version FROM newest WHERE rules = sha256($1))";
        let row = self.pool.fetch_one(|| sqlx::query(sql).bind(self.rules.as_bytes())).await?;
        Ok(row.try_get::<Option<i64>, _>("silence_ms")?.map(|ms| Duration::from_millis(ms.try_into().unwrap_or(0))))
    }

    pub async fn leave(&self) -> Result<(), Error> {
        self.pool
            .fetch(|| sqlx::query("DELETE FROM sakia.carriers WHERE process = $1").bind(self.process))
            .await
            .map(drop)
    }
}
