//! Deleting a retired view, in steps too small to hold up replication.

use sqlx::Row;

use super::{lease::Lease, ledger};
use crate::{
    error::Error,
    ids::{CollectionId, ViewId},
    postgres::Pool,
};

/// How far the deletion has come. It need not be stored: starting over only passes what is already gone.
pub struct Retirement {
    view: ViewId,
    collections: Vec<CollectionId>,
    ledger_after: Vec<u8>,
    tables_done: usize,
}

macro_rules! delete_keys {
    ($table:literal, $key:literal, $rows:literal) => {
        concat!(
            "WITH gone AS (DELETE FROM ",
            $table,
            " WHERE ctid = ANY(ARRAY(SELECT ctid FROM ",
            $table,
            " WHERE ",
            $key,
            " > $1 AND ",
            $key,
            " < $2 LIMIT ",
            $rows,
            ")) RETURNING 1) SELECT count(*) FROM gone"
        )
    };
}

/// Chores go first, so that compaction leaves the view alone.
const TABLES: [&str; 3] = [
    delete_keys!("sakia.chores", "bucket", 5000),
    delete_keys!("sakia.segments", "bucket", 250),
    delete_keys!("sakia.lookups", "key", 5000),
];

pub(super) async fn next(pool: &Pool) -> Result<Option<Retirement>, Error> {
    let sql = "SELECT id, collections FROM sakia.views WHERE state = 'retired' ORDER BY id LIMIT 1";
    let Some(row) = pool.fetch(|| sqlx::query(sql)).await?.pop() else { return Ok(None) };
    Ok(Some(Retirement {
        view: row.try_get(0)?,
        collections: row.try_get(1)?,
        ledger_after: Vec::new(),
        tables_done: 0,
    }))
}

impl Lease {
    /// Returns whether more is left.
    pub async fn retire_step(&mut self, retirement: &mut Retirement) -> Result<bool, Error> {
        let view = retirement.view;
        if let Some(&sql) = TABLES.get(retirement.tables_done) {
            let rows =
                self.write(vec![sqlx::query(sql).bind(view.0.to_be_bytes()).bind(view.next().0.to_be_bytes())]).await?;
            if rows[0].try_get::<i64, _>(0)? == 0 {
                retirement.tables_done += 1;
            }
        } else if let Some(&collection) = retirement.collections.last() {
            let sql = concat!(
                ledger::page!(),
                ", gone AS (DELETE FROM sakia.ledger WHERE document > $1 AND document <= (TABLE page) AND view = $4) TABLE page"
            );
            let (start, end) = ledger::bounds(collection, &retirement.ledger_after);
            let rows = self.write(vec![sqlx::query(sql).bind(start).bind(&end).bind(5000i64).bind(view)]).await?;
            retirement.ledger_after = rows[0].try_get(0)?;
            if retirement.ledger_after == end {
                retirement.ledger_after.clear();
                retirement.collections.pop();
            }
        } else {
            self.write(vec![sqlx::query("DELETE FROM sakia.views WHERE id = $1").bind(view)]).await?;
            return Ok(false);
        }
        Ok(true)
    }
}
