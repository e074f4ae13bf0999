//! Connections to Postgres. Every statement has a deadline, so that a half-open connection stalls nothing.

use std::{sync::Arc, time::Duration};

use sqlx::{
    ConnectOptions, Connection, Executor, PgConnection, PgPool, Postgres,
    pool::PoolConnection,
    postgres::{PgArguments, PgConnectOptions, PgPoolOptions, PgRow, PgSslMode},
};
use url::Url;

use super::{pooler::require_own_sessions, settings::Settings, tunnel::Tunnel};
use crate::error::{Error, is_disconnect};

pub(crate) type Query<'q> = sqlx::query::Query<'q, Postgres, PgArguments>;

/// This is the deadline of statements that touch few rows.
pub(crate) const SHORT: Duration = Duration::from_secs(10);
pub(crate) const LONG: Duration = Duration::from_secs(60);

/// A connection that has rested this long proves that it lives before it is used. One that a network device has
/// forgotten would otherwise cost its next statement the whole deadline.
pub(super) const TRUSTED_IDLE: Duration = Duration::from_secs(2);
pub(super) const PING_DEADLINE: Duration = Duration::from_secs(2);

/// Every statement here is a series of index probes. Left alone, the planner would keep a sequential scan that it chose
/// while a table was empty. The server's own timeout is replaced because a batch must be able to finish.
/// Keepalives remind network devices of a resting connection, and free the server's slot of one that is gone.
const SESSION: &str = "SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off;
    SET enable_mergejoin = off; SET jit = off; SET max_parallel_workers_per_gather = 0;
    SET plan_cache_mode = force_generic_plan; SET statement_timeout = '60s'; SET client_min_messages = error;
    SET default_transaction_isolation = 'read committed'; SET tcp_keepalives_idle = 60";

#[derive(Clone)]
pub(crate) struct Pool {
    pool: PgPool,
    connect_timeout: Duration,
    _tunnel: Option<Arc<Tunnel>>,
}

impl Pool {
    /// Fails at once, and with the cause, if Postgres cannot be reached or gives no sessions.
    pub async fn connect(settings: &Settings) -> Result<Self, Error> {
        let pool = Self::new(settings)?;
        pool.check(settings).await?;
        Ok(pool)
    }

    /// Makes no connection yet.
    pub fn new(settings: &Settings) -> Result<Self, Error> {
        let tunnel =
            Tunnel::is_needed(settings).then(|| Tunnel::open(settings)).transpose().map_err(Error::Settings)?;
        let options = connect_options(settings, tunnel.as_ref())?;
        let pool = PgPoolOptions::new()
            .max_connections(settings.pool_size)
            .test_before_acquire(false)
            .before_acquire(|connection, about| {
                Box::pin(async move { check_rested(connection, about.idle_for).await.map(|()| true) })
            })
            .acquire_slow_threshold(LONG)
            .after_connect(|connection, _| Box::pin(async move { connection.execute(SESSION).await.map(drop) }))
            .connect_lazy_with(options);
        Ok(Self { pool, connect_timeout: settings.connect_timeout, _tunnel: tunnel.map(Arc::new) })
    }

    /// Fails at once, and with the cause, if Postgres cannot be reached or gives no sessions.
    pub async fn check(&self, settings: &Settings) -> Result<(), Error> {
        let options = self.connect_options();
        let mut first = within(self.connect_timeout, async { Ok(options.connect().await?) }).await?;
        within(self.connect_timeout, async {
            let mut second = options.connect().await?;
            require_own_sessions(&mut first, &mut second, settings).await?;
            first.close().await?;
            Ok(second.close().await?)
        })
        .await
    }

    pub(crate) fn connect_options(&self) -> Arc<PgConnectOptions> {
        self.pool.connect_options()
    }

    /// A connection outside the pool, for work that must never queue behind clients.
    pub(crate) async fn dedicated(&self) -> Result<PgConnection, Error> {
        within(self.connect_timeout, async {
            let mut connection = self.connect_options().connect().await?;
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

    /// Tries once and sets no deadline. It serves a caller that has its own, and another server to turn to.
    pub(crate) async fn fetch_once(&self, query: Query<'_>) -> Result<Vec<PgRow>, Error> {
        let mut busy = Busy(None);
        let rows = query.fetch_all(&mut **busy.0.insert(self.pool.acquire().await?)).await?;
        drop(busy.0.take());
        Ok(rows)
    }
}

/// Discards a connection whose statement has failed or is given up. The pool would wait for its answer, and one that
/// is half open would keep its place.
struct Busy(Option<PoolConnection<Postgres>>);

impl Drop for Busy {
    fn drop(&mut self) {
        drop(self.0.take().map(PoolConnection::detach));
    }
}

fn connect_options(settings: &Settings, tunnel: Option<&Tunnel>) -> Result<PgConnectOptions, Error> {
    // Only through a URL does sqlx take `options` as they are written.
    let mut url = Url::parse("postgresql://").expect("it is a URL");
    url.query_pairs_mut().append_pair("password", &settings.password);
    url.query_pairs_mut().extend_pairs(settings.options.iter().map(|options| ("options", options)));
    let options = PgConnectOptions::from_url(&url)?
        .host(&settings.host)
        .port(settings.port)
        .database(&settings.database)
        .username(&settings.username)
        .application_name(&settings.application_name)
        // PgBouncer refuses this start-up parameter by default.
        .extra_float_digits(None)
        // TLS is the tunnel's work.
        .ssl_mode(PgSslMode::Disable)
        .disable_statement_logging();
    Ok(match tunnel {
        Some(tunnel) => options.socket(tunnel.folder()),
        None => options,
    })
}

/// Fails if a connection that was unused for `idle` turns out to be dead.
pub(crate) async fn check_rested(connection: &mut PgConnection, idle: Duration) -> Result<(), sqlx::Error> {
    if idle < TRUSTED_IDLE {
        return Ok(());
    }
    let ping = tokio::time::timeout(PING_DEADLINE, connection.ping()).await;
    ping.unwrap_or_else(|_| Err(std::io::Error::from(std::io::ErrorKind::TimedOut).into()))
}

pub(crate) async fn within<T>(deadline: Duration, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    // Boxed, so that every idle connection's future does not carry the room for a query.
    tokio::time::timeout(deadline, Box::pin(work)).await.unwrap_or(Err(Error::Deadline(deadline)))
}
