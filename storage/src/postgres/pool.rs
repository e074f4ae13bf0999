//! Connections to Postgres. Every statement has a deadline, so that a half-open connection stalls nothing.

use std::{sync::Arc, time::Duration};

use sqlx::{
    Connection, Executor, PgConnection, PgPool, Postgres,
    postgres::{PgArguments, PgConnectOptions, PgPoolOptions, PgRow},
};

use super::settings::Settings;
use crate::error::{Error, is_disconnect};

pub(crate) type Query<'q> = sqlx::query::Query<'q, Postgres, PgArguments>;

/// For statements that touch few rows.
pub(crate) const SHORT: Duration = Duration::from_secs(10);
pub(crate) const LONG: Duration = Duration::from_secs(60);

/// Every statement here is a series of index probes. Left alone, the planner would keep a sequential scan that it chose
/// while a table was empty. The server's own timeout is replaced because a batch must be able to finish.
const SESSION: &str = "SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off;
    SET enable_mergejoin = off; SET jit = off; SET max_parallel_workers_per_gather = 0;
    SET plan_cache_mode = force_generic_plan; SET statement_timeout = '60s'; SET client_min_messages = error;
    SET default_transaction_isolation = 'read committed'";

#[derive(Clone)]
pub(crate) struct Pool {
    pool: PgPool,
    settings: Arc<Settings>,
}

impl Pool {
    /// Fails at once, and with the cause, if Postgres cannot be reached.
    pub async fn connect(settings: &Settings) -> Result<Self, Error> {
        let options = settings.connect_options().await.map_err(Error::Settings)?;
        let pool = PgPoolOptions::new()
            .max_connections(settings.pool_size)
            .test_before_acquire(false)
            .acquire_slow_threshold(LONG)
            .after_connect(|connection, _| Box::pin(async move { connection.execute(SESSION).await.map(drop) }))
            .connect_lazy_with(options);
        let pool = Self { pool, settings: Arc::new(settings.clone()) };
        pool.dedicated().await?.close().await?;
        Ok(pool)
    }

    pub(crate) fn connect_options(&self) -> Arc<PgConnectOptions> {
        self.pool.connect_options()
    }

    /// A connection outside the pool, for work that must never queue behind clients.
    pub(crate) async fn dedicated(&self) -> Result<PgConnection, Error> {
        within(self.settings.connect_timeout, async {
            // The options can hold a resolved address, which a failover outdates.
            let options = self.settings.connect_options().await.map_err(Error::Settings)?;
            self.pool.set_connect_options(options.clone());
            let mut connection = PgConnection::connect_with(&options).await?;
            connection.execute(SESSION).await?;
            Ok(connection)
        })
        .await
    }

    /// Runs a statement that is safe to repeat, on another connection if the pooled one turns out to be dead.
    pub(crate) async fn fetch<'q>(&self, query: impl Fn() -> Query<'q>) -> Result<Vec<PgRow>, Error> {
        let mut retries = self.pool.size();
        loop {
            let mut connection = self.pool.acquire().await?;
            let result = within(LONG / 2, async { Ok(query().fetch_all(&mut *connection).await?) }).await;
            match &result {
                Err(Error::Postgres(error)) if is_disconnect(error) && retries > 0 => retries -= 1,
                Err(_) => {
                    drop(connection.detach());
                    return result;
                }
                Ok(_) => return result,
            }
            drop(connection.detach());
        }
    }

    pub(crate) async fn fetch_one<'q>(&self, query: impl Fn() -> Query<'q>) -> Result<PgRow, Error> {
        self.fetch(query).await?.pop().ok_or(Error::Damaged("state"))
    }
}

pub(crate) async fn within<T>(deadline: Duration, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    // Boxed, so that every idle connection's future does not carry the room for a query.
    tokio::time::timeout(deadline, Box::pin(work)).await.unwrap_or(Err(Error::Deadline(deadline)))
}
