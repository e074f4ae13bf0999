//! Reads the ledger for operators. These reads see the newest commit, which may be ahead of the newest checkpoint.

use std::ops::ControlFlow;

use sqlx::{Row, postgres::PgRow};

use super::inspector::Inspector;
use crate::{
    error::Error,
    format::{ledger::LedgerRow, pack::unpack},
    ids::{CollectionId, DocumentKey, ViewId},
    postgres::rows,
};

/// One statement reads both forms, so it finds a row that moves between them exactly once.
const OF_DOCUMENT: &str = "SELECT document, view, generation, entries, problem, due, id, NULL::bytea AS body
    FROM sakia.ledger WHERE document = $1
    UNION ALL (SELECT NULL, NULL, NULL, NULL, NULL, NULL, NULL, body
        FROM sakia.packs WHERE first <= $1 ORDER BY first DESC LIMIT 1)";
const NEXT_PACKS: &str =
    "SELECT first, body FROM sakia.packs WHERE first > $1 AND first < int4send($2 + 1) ORDER BY first LIMIT 2048";
const NEXT_LOOSE: &str = "SELECT * FROM sakia.ledger
    WHERE (document, view) > ($1, $2) AND document < int4send($3 + 1) ORDER BY document, view LIMIT 256";

impl Inspector {
    /// What each view has stored of one document.
    pub async fn ledger_rows(&self, document: &DocumentKey) -> Result<Vec<LedgerRow>, Error> {
        let mut found = Vec::new();
        for row in self.pool.fetch(|| sqlx::query(OF_DOCUMENT).bind(document.as_bytes())).await? {
            match row.try_get("body")? {
                Some(body) => found.extend(unpacked(body)?.into_iter().filter(|row| row.document == *document)),
                None => found.push(loose(&row)?),
            }
        }
        Ok(found)
    }

    /// Shows `visit` the ledger rows of a collection, in no order, until it breaks. The walk takes several statements,
    /// so it may miss or repeat a row that is written meanwhile.
    pub async fn walk_ledger(
        &self,
        collection: CollectionId,
        mut visit: impl FnMut(&LedgerRow) -> Result<ControlFlow<()>, Error>,
    ) -> Result<ControlFlow<()>, Error> {
        let start = DocumentKey::new(collection, &[]);
        let (mut last_pack, mut last_loose) = (start, (start, ViewId::default()));
        loop {
            let mut page = Vec::new();
            for row in self.pool.fetch(|| sqlx::query(NEXT_PACKS).bind(last_pack.as_bytes()).bind(collection)).await? {
                let pack = rows::pack(&row)?;
                page.extend(unpacked(&pack.body)?);
                last_pack = pack.first;
            }
            let query = || sqlx::query(NEXT_LOOSE).bind(last_loose.0.as_bytes()).bind(last_loose.1).bind(collection);
            for row in self.pool.fetch(query).await? {
                let row = loose(&row)?;
                last_loose = (row.document, row.view);
                page.push(row);
            }
            if page.is_empty() {
                return Ok(ControlFlow::Continue(()));
            }
            for row in &page {
                if visit(row)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
    }
}

fn unpacked(body: &[u8]) -> Result<Vec<LedgerRow>, Error> {
    let mut rows = Vec::new();
    unpack(body, |row| rows.push(row.to_row()))?;
    Ok(rows)
}

fn loose(row: &PgRow) -> Result<LedgerRow, Error> {
    rows::loose_row(row, rows::document(row.try_get("document")?)?, row.try_get("entries")?)
}
