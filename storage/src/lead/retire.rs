//! Deleting a retired view, in steps too small to hold up replication.

use sqlx::{PgConnection, Row};

use super::ledger;
use crate::{
    error::Error,
    ids::{CollectionId, ViewId},
    postgres::Pool,
};

/// Each deletes some rows whose key lies between two. Tasks go first, so that compaction leaves the view alone.
const DELETES: [&str; 5] = [
    "DELETE FROM sakia.chores WHERE ctid = ANY(ARRAY(SELECT ctid FROM sakia.chores WHERE bucket > $1 AND bucket < $2 LIMIT 5000))",
    "DELETE FROM sakia.segments WHERE ctid = ANY(ARRAY(SELECT ctid FROM sakia.segments WHERE bucket > $1 AND bucket < $2 LIMIT 250))",
    "DELETE FROM sakia.lookups WHERE ctid = ANY(ARRAY(SELECT ctid FROM sakia.lookups WHERE key > $1 AND key < $2 LIMIT 5000))",
    "DELETE FROM sakia.stale WHERE ctid = ANY(ARRAY(SELECT ctid FROM sakia.stale WHERE prefix > $1 AND prefix < $2 LIMIT 5000))",
    "DELETE FROM sakia.index_packs WHERE ctid = ANY(ARRAY(SELECT ctid FROM sakia.index_packs WHERE bound > $1 AND bound < $2 LIMIT 2000))",
];

/// How far the deletion has come. It need not be stored: starting over only passes what is already gone.
pub struct Retirement {
    view: ViewId,
    collections: Vec<CollectionId>,
    ledger_after: Vec<u8>,
    tables_done: usize,
}

impl Retirement {
    /// During a switch, clients still read the views that it has retired.
    pub(super) async fn next(pool: &Pool) -> Result<Option<Self>, Error> {
        let sql = "SELECT id, collections FROM sakia.views
            WHERE state = 'retired' AND NOT EXISTS (SELECT FROM sakia.deployments WHERE state = 'switching') ORDER BY id LIMIT 1";
        let Some(row) = pool.fetch(|| sqlx::query(sql)).await?.pop() else { return Ok(None) };
        Ok(Some(Self {
            view: row.try_get("id")?,
            collections: row.try_get("collections")?,
            ledger_after: Vec::new(),
            tables_done: 0,
        }))
    }

    /// Returns whether more is left.
    pub(super) async fn step(&mut self, connection: &mut PgConnection) -> Result<bool, Error> {
        if let Some(&sql) = DELETES.get(self.tables_done) {
            let delete = sqlx::query(sql).bind(self.view.0.to_be_bytes()).bind(self.view.next().0.to_be_bytes());
            if delete.execute(connection).await?.rows_affected() == 0 {
                self.tables_done += 1;
            }
        } else if let Some(&collection) = self.collections.last() {
            let after = ledger::delete_view(connection, collection, self.view, &self.ledger_after).await?;
            if after.is_none() {
                self.collections.pop();
            }
            self.ledger_after = after.unwrap_or_default();
        } else {
            sqlx::query("DELETE FROM sakia.views WHERE id = $1").bind(self.view).execute(connection).await?;
            return Ok(false);
        }
        Ok(true)
    }
}
