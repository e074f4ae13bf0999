//! A connection of one's own.

use std::time::Duration;

use sqlx::{PgConnection, postgres::PgRow};

use super::pool::{Pool, Query, within};
use crate::error::Error;

/// A dedicated connection that is opened when it is needed, and discarded after any error or cancellation.
pub(crate) struct Line {
    pool: Pool,
    connection: Option<PgConnection>,
}

impl Line {
    pub fn new(pool: &Pool) -> Self {
        Self { pool: pool.clone(), connection: None }
    }

    pub async fn fetch(&mut self, deadline: Duration, query: Query<'_>) -> Result<Vec<PgRow>, Error> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.pool.dedicated().await?,
        };
        let rows = within(deadline, async { Ok(query.fetch_all(&mut connection).await?) }).await?;
        self.connection = Some(connection);
        Ok(rows)
    }
}
