//! A connection of one's own.

use std::time::{Duration, Instant};

use sqlx::{Execute, PgConnection, postgres::PgRow};

use super::pool::{PING_DEADLINE, Pool, Query, TRUSTED_IDLE, within};
use crate::error::{Error, is_disconnect};

/// A dedicated connection that is opened when it is needed, and discarded after any error or cancellation.
pub(crate) struct DedicatedConnection {
    pool: Pool,
    resting: Option<Resting>,
}

struct Resting {
    connection: PgConnection,
    since: Instant,
}

impl DedicatedConnection {
    pub fn new(pool: &Pool) -> Self {
        Self { pool: pool.clone(), resting: None }
    }

    /// Runs a statement that is safe to repeat, on a new connection if the last one was dropped while it rested.
    pub async fn fetch(&mut self, deadline: Duration, mut query: Query<'_>) -> Result<Vec<PgRow>, Error> {
        let arguments = query.take_arguments().map_err(sqlx::Error::Encode)?.unwrap_or_default();
        let sql = query.sql();
        if let Some(Resting { connection, since }) = self.resting.take() {
            // After a rest the statement stands in for the ping, which would cost a lone write a round trip.
            let is_trusted = since.elapsed() < TRUSTED_IDLE;
            let patience = if is_trusted { deadline } else { PING_DEADLINE };
            match self.run(connection, patience, sqlx::query_with(sql.clone(), arguments.clone())).await {
                Err(_) if !is_trusted => {}
                Err(Error::Postgres(error)) if is_disconnect(&error) => {}
                outcome => return outcome,
            }
        }
        let connection = self.pool.dedicated().await?;
        self.run(connection, deadline, sqlx::query_with(sql, arguments)).await
    }

    async fn run(
        &mut self,
        mut connection: PgConnection,
        deadline: Duration,
        query: Query<'_>,
    ) -> Result<Vec<PgRow>, Error> {
        let rows = within(deadline, async { Ok(query.fetch_all(&mut connection).await?) }).await?;
        self.resting = Some(Resting { connection, since: Instant::now() });
        Ok(rows)
    }
}
