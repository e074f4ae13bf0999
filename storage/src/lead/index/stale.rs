//! The parts of the index whose documents may be in the wrong buckets. Each is stored with the change that made it so.

use std::collections::BTreeSet;

use sqlx::{PgConnection, Row};

use crate::{
    error::Error,
    format::index::{Section, Zone},
    ids::{CommitNumber, Version, ViewId},
    postgres::{DedicatedConnection, LONG},
};

#[derive(Clone, Debug)]
pub struct Stale {
    /// A link in run 0, which stands for all runs; a group of the shown zone; or that whole zone.
    pub prefix: Vec<u8>,
    /// The last key that has been put right. It is empty at the start.
    pub after: Vec<u8>,
    /// The commit that last made it stale. Progress that was made before a later one does not count.
    pub commit: CommitNumber,
}

/// One commit's changes to the list. No prefix occurs twice.
#[derive(Default)]
pub struct StaleWrites {
    /// These start from the beginning.
    pub marked: BTreeSet<Vec<u8>>,
    pub advanced: Vec<Stale>,
    pub finished: Vec<Stale>,
}

impl StaleWrites {
    pub fn is_empty(&self) -> bool {
        self.marked.is_empty() && self.advanced.is_empty() && self.finished.is_empty()
    }
}

/// The first stale parts of these views, in the order of the views.
pub async fn stale(dedicated: &mut DedicatedConnection, views: &[ViewId], limit: usize) -> Result<Vec<Stale>, Error> {
    let sql =
        "SELECT s.* FROM unnest($1::integer[]) WITH ORDINALITY wanted(view, number), LATERAL (SELECT * FROM sakia.stale
            WHERE prefix > int4send(view) AND prefix < int4send(view + 1) ORDER BY prefix LIMIT $2) s
        ORDER BY number, prefix LIMIT $2";
    let rows = dedicated.fetch(LONG, sqlx::query(sql).bind(views).bind(limit as i64)).await?;
    let stale = |row: &sqlx::postgres::PgRow| {
        Ok(Stale { prefix: row.try_get("prefix")?, after: row.try_get("after")?, commit: row.try_get("commit")? })
    };
    rows.iter().map(stale).collect()
}

/// Marks every group of the views that a deployment is about to edit in place, since it may change their limit.
pub async fn mark_groups(connection: &mut PgConnection, version: Version) -> Result<(), Error> {
    let sql = "INSERT INTO sakia.stale (prefix, commit) SELECT prefix, (SELECT commit FROM sakia.state)
        FROM sakia.deployments d, unnest(d.views, d.identities) bound(view, identity)
            JOIN sakia.views v ON v.id = bound.view AND v.identity <> bound.identity,
            LATERAL (SELECT int4send(v.id) || $2 AS prefix) zone
        WHERE d.version = $1 AND d.state = 'building' AND EXISTS (
            SELECT FROM sakia.index_packs p WHERE p.bound >= prefix AND p.bound < int4send(v.id + 1))
        ON CONFLICT (prefix) DO UPDATE SET after = '', commit = excluded.commit";
    let zone = Section::new(ViewId(0), Zone::Shown).prefix(&[]);
    sqlx::query(sql).bind(version).bind(&zone[size_of::<ViewId>()..]).execute(connection).await?;
    Ok(())
}
