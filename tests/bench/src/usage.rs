//! What a Postgres server does between two moments.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use sakia_testkit::cpu_time;
use sqlx::{Connection, PgConnection};

/// One moment.
pub struct Usage {
    at: Instant,
    transactions: i64,
    /// Of each of the server's processes. Empty if it runs on another machine.
    cpu_times: HashMap<u32, Duration>,
    pub connections: i64,
}

impl Usage {
    /// `url` names another database than the storage, so that asking is not counted.
    pub async fn now(url: &str, storage: &str) -> Result<Self> {
        let mut postgres = PgConnection::connect(url).await?;
        let sql = "SELECT xact_commit + xact_rollback, numbackends::bigint, ARRAY(SELECT pid FROM pg_stat_activity)
            FROM pg_stat_database WHERE datname = $1::name";
        let (transactions, connections, ids): (_, _, Vec<i32>) =
            sqlx::query_as(sql).bind(storage).fetch_one(&mut postgres).await?;
        let is_local = |id: &u32| std::fs::read(format!("/proc/{id}/comm")).is_ok_and(|name| name == b"postgres\n");
        let ids = ids.into_iter().map(|id| id as u32).filter(is_local);
        let cpu_times = ids.filter_map(|id| Some((id, cpu_time(id)?))).collect();
        postgres.close().await?;
        Ok(Self { at: Instant::now(), transactions, cpu_times, connections })
    }

    /// Each statement outside a transaction counts as one, and so does each notification that a listener takes.
    pub fn queries_per_s(&self, earlier: &Self) -> f64 {
        (self.transactions - earlier.transactions) as f64 / (self.at - earlier.at).as_secs_f64()
    }

    /// Of one core. Not a number if it cannot be seen.
    pub fn cpu_share(&self, earlier: &Self) -> f64 {
        let before = |id| earlier.cpu_times.get(id).copied().unwrap_or_default();
        let used: Duration = self.cpu_times.iter().map(|(id, time)| time.saturating_sub(before(id))).sum();
        if self.cpu_times.is_empty() { f64::NAN } else { used.div_duration_f64(self.at - earlier.at) }
    }
}
