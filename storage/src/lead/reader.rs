//! What the writer reads, published or not.

use sqlx::{Row, postgres::PgRow};

use super::{
    index::{self, Index, IndexWrites, Stale},
    ledger::{self, LedgerRead, LedgerWrites, Unseen},
};
use crate::{
    error::Error,
    format::{
        ledger::{DocumentId, LedgerRow},
        segment::BucketState,
    },
    ids::{BucketKey, CollectionId, DocumentKey, Generation, ViewId},
    postgres::{DedicatedConnection, LONG, Pool, rows},
};

/// The writer's second connection, so that it can read the ledger for one batch while another commits.
pub struct LeadReader(DedicatedConnection);

/// A place among the documents that are read again, which are in the order of their second and then their key.
///
/// Each read goes on from one. Beside an old transaction Postgres keeps the index entries that earlier steps made
/// obsolete, and reading from the start would pass them all again.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct DueCursor {
    /// In epoch seconds. Staged documents have none.
    pub second: i64,
    pub document: Option<DocumentKey>,
}

impl DueCursor {
    /// Before every document of this second.
    pub fn at(second: i64) -> Self {
        Self { second, document: None }
    }

    fn key(&self) -> &[u8] {
        self.document.as_ref().map_or(&[], DocumentKey::as_bytes)
    }
}

pub struct DueDocuments {
    /// In key order.
    pub documents: Vec<DocumentId>,
    /// Where the next read starts: at the last of these, or if there are none, at the first that is not due yet.
    pub next: Option<DueCursor>,
}

impl LeadReader {
    pub(super) fn new(pool: &Pool) -> Self {
        Self(DedicatedConnection::new(pool))
    }

    /// Every view's row for these documents, as the `unstored` writes leave it, whether or not they are stored by now.
    /// Entries that are larger than `row_bytes_max` are only weighed.
    pub async fn ledger(
        &mut self,
        documents: Vec<DocumentKey>,
        row_bytes_max: usize,
        unstored: &[&LedgerWrites],
    ) -> Result<LedgerRead, Error> {
        ledger::read(&mut self.0, documents, row_bytes_max, unstored).await
    }

    /// The index, as the `unstored` writes leave it.
    pub fn index<'a>(&'a mut self, unstored: Vec<&'a IndexWrites>) -> Index<'a> {
        Index::new(&mut self.0, unstored)
    }

    /// The first stale parts of the index in these views, in the order of the views.
    pub async fn stale(&mut self, views: &[ViewId], limit: usize) -> Result<Vec<Stale>, Error> {
        index::stale(&mut self.0, views, limit).await
    }

    /// The whole ledger's next rows, in key order, and where it goes on if it does.
    pub async fn ledger_page(&mut self, after: &[u8]) -> Result<(Vec<LedgerRow>, Option<Vec<u8>>), Error> {
        ledger::page(&mut self.0, after).await
    }

    /// One step of a sweep: the documents that `generation` has not seen.
    pub async fn unseen(
        &mut self,
        collection: CollectionId,
        views: &[ViewId],
        generation: Generation,
        after: &[u8],
    ) -> Result<Unseen, Error> {
        ledger::unseen(&mut self.0, collection, views, generation, after).await
    }

    /// The first documents from `from` on that are due in these views by the second `now`.
    pub async fn due(
        &mut self,
        views: Vec<ViewId>,
        from: DueCursor,
        now: i64,
        limit: usize,
    ) -> Result<DueDocuments, Error> {
        let sql = "(SELECT l.* FROM unnest($1::integer[]) v(view), LATERAL (SELECT document, id, due FROM sakia.ledger
                WHERE view = v.view AND (due, document) >= ($2, $3) AND due <= $4 ORDER BY due, document LIMIT $5) l
                ORDER BY due, document LIMIT $5)
            UNION ALL (SELECT NULL, NULL, due FROM unnest($1::integer[]) v(view), LATERAL (SELECT due FROM sakia.ledger
                WHERE view = v.view AND due > $4 ORDER BY due LIMIT 1) l ORDER BY due LIMIT 1)";
        let query = sqlx::query(sql).bind(views).bind(from.second).bind(from.key()).bind(now).bind(limit as i64);
        let mut documents = Vec::new();
        let (mut last, mut later) = (None, None);
        for row in self.0.fetch(LONG, query).await? {
            let second = row.try_get("due")?;
            if second > now {
                later = Some(DueCursor::at(second));
            } else {
                let document = document_id(&row)?;
                last = last.max(Some(DueCursor { second, document: Some(document.key) }));
                documents.push(document);
            }
        }
        documents.sort_unstable_by_key(|document| document.key);
        documents.dedup_by_key(|document| document.key);
        Ok(DueDocuments { documents, next: last.or(later) })
    }

    /// The first documents from `from` on that the next rules change.
    pub async fn staged(&mut self, from: DueCursor, limit: usize) -> Result<DueDocuments, Error> {
        let sql = "SELECT document, id FROM sakia.staged WHERE document >= $1 ORDER BY document LIMIT $2";
        let rows = self.0.fetch(LONG, sqlx::query(sql).bind(from.key()).bind(limit as i64)).await?;
        let documents = rows.iter().map(document_id).collect::<Result<Vec<_>, _>>()?;
        let next = documents.last().map(|last| DueCursor { second: 0, document: Some(last.key) });
        Ok(DueDocuments { documents, next })
    }

    /// Those of these views that have no segment.
    pub async fn empty_views(&mut self, views: Vec<ViewId>) -> Result<Vec<ViewId>, Error> {
        let sql = "SELECT view FROM unnest($1::integer[]) view WHERE (SELECT bucket FROM sakia.segments
            WHERE bucket > int4send(view) AND bucket < int4send(view + 1) ORDER BY bucket LIMIT 1) IS NULL";
        let rows = self.0.fetch(LONG, sqlx::query(sql).bind(views)).await?;
        Ok(rows.iter().map(|row| row.try_get("view")).collect::<Result<_, _>>()?)
    }

    /// The newest state of each bucket that is not empty.
    pub async fn bucket_states(&mut self, buckets: &[BucketKey]) -> Result<Vec<(BucketKey, BucketState)>, Error> {
        if buckets.is_empty() {
            return Ok(Vec::new());
        }
        let sql =
            "SELECT s.* FROM unnest($1::bytea[]) w(bucket), LATERAL (SELECT last_op, checksum, count, live, bucket
            FROM sakia.segments WHERE bucket = w.bucket ORDER BY last_op DESC LIMIT 1) s";
        let query = sqlx::query(sql).bind(buckets);
        rows::bucket_states(&self.0.fetch(LONG, query).await?)
    }
}

fn document_id(row: &PgRow) -> Result<DocumentId, Error> {
    Ok(DocumentId { key: rows::document(row.try_get("document")?)?, id: row.try_get("id")? })
}
