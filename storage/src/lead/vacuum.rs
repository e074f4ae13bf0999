//! Having Postgres really let go of what compaction deleted.

use std::time::Duration;

use sqlx::Executor;

use crate::{
    error::Error,
    postgres::{Pool, within},
};

/// Rewriting a table locks it, so only one that takes well under a second is ever rewritten. A larger one keeps its
/// free space for later writes.
const REWRITE_BYTES_MAX: i64 = 64 << 20;

macro_rules! table {
    ($name:literal, $width:literal) => {
        (
            concat!(
                "SELECT pg_total_relation_size('sakia.",
                $name,
                "'), coalesce(sum(width), 0)::bigint
                 FROM (SELECT ",
                $width,
                " AS width FROM sakia.",
                $name,
                " LIMIT 700000) sample"
            ),
            concat!("VACUUM (FULL, SKIP_LOCKED) sakia.", $name),
        )
    };
}

/// For each table: its size with about what its rows need, and the statement that rewrites it.
const TABLES: [(&str, &str); 3] = [
    table!("segments", "pg_column_size(body) + 160"),
    table!("ledger", "pg_column_size(entries) + 100"),
    table!("lookups", "pg_column_size(value) + 120"),
];

pub(super) async fn vacuum(pool: &Pool, shrink: bool) -> Result<(), Error> {
    let mut connection = pool.dedicated().await?;
    within(Duration::from_secs(3600), async {
        connection.execute("SET statement_timeout = 0").await?;
        connection.execute("VACUUM (SKIP_LOCKED) sakia.segments, sakia.ledger, sakia.lookups, sakia.chores").await?;
        for (measure, rewrite) in if shrink { &TABLES[..] } else { &[] } {
            let (size, needed): (i64, i64) = sqlx::query_as(*measure).fetch_one(&mut connection).await?;
            if needed <= REWRITE_BYTES_MAX && size > needed * 2 + (256 << 10) {
                connection.execute(*rewrite).await?;
            }
        }
        Ok(())
    })
    .await
}
