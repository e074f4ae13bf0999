//! Having Postgres really let go of what compaction deleted.

use std::time::Duration;

use sqlx::{Executor, PgConnection, Row};

use crate::{
    error::Error,
    postgres::{Pool, within},
};

/// A table with more live data keeps its free space for later writes.
const REWRITE_BYTES_MAX: i64 = 64 << 20;
/// A rewrite locks readers out. However small the live data, it may be slow: the disk may be, and it must also copy
/// each deleted row that an old transaction or a replica can still see. So Postgres cancels it after this long.
const LIMIT_REWRITES: &str = "SET statement_timeout = '500ms'";
const QUERY_CANCELED: &str = "57014";

struct Table {
    /// Gives its size, and about what its rows need.
    measure: &'static str,
    rewrite: &'static str,
}

macro_rules! table {
    ($name:literal, $row_bytes:literal) => {
        Table {
            measure: concat!(
                "SELECT pg_total_relation_size('sakia.",
                $name,
                "') AS size, coalesce(sum(bytes), 0)::bigint AS needed FROM (SELECT ",
                $row_bytes,
                " AS bytes FROM sakia.",
                $name,
                " LIMIT 700000) sample"
            ),
            rewrite: concat!("VACUUM (FULL, SKIP_LOCKED) sakia.", $name),
        }
    };
}

const TABLES: [Table; 5] = [
    table!("segments", "pg_column_size(body) + 160"),
    table!("ledger", "pg_column_size(entries) + 100"),
    table!("packs", "pg_column_size(body) + 200"),
    table!("index_packs", "pg_column_size(body) + 200"),
    table!("lookups", "pg_column_size(value) + 120"),
];

pub(super) async fn vacuum(pool: &Pool, shrink: bool) -> Result<(), Error> {
    let mut connection = pool.dedicated().await?;
    within(Duration::from_secs(3600), async {
        connection.execute("SET statement_timeout = 0").await?;
        let vacuum = "VACUUM (SKIP_LOCKED)
            sakia.segments, sakia.ledger, sakia.packs, sakia.index_packs, sakia.stale, sakia.lookups, sakia.chores";
        connection.execute(vacuum).await?;
        if shrink {
            rewrite_mostly_empty(&mut connection).await?;
        }
        Ok(())
    })
    .await
}

async fn rewrite_mostly_empty(connection: &mut PgConnection) -> Result<(), Error> {
    let mut rewrites = Vec::new();
    for table in &TABLES {
        let row = sqlx::query(table.measure).fetch_one(&mut *connection).await?;
        let size: i64 = row.try_get("size")?;
        let needed: i64 = row.try_get("needed")?;
        if needed <= REWRITE_BYTES_MAX && size > needed * 2 + (256 << 10) {
            rewrites.push(table.rewrite);
        }
    }
    connection.execute(LIMIT_REWRITES).await?;
    for rewrite in rewrites {
        match connection.execute(rewrite).await {
            Ok(_) => {}
            Err(sqlx::Error::Database(error)) if error.code().as_deref() == Some(QUERY_CANCELED) => {
                tracing::info!("free space is kept for later writes, since giving it back would hold clients up");
                break;
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
