//! What the writer reads, published or not.

use sqlx::{Row, postgres::PgRow};

use super::ledger::{self, LedgerRead, LedgerWrites, Unseen};
use crate::{
    error::Error,
    format::{ledger::DocumentId, segment::BucketState},
    ids::{BucketKey, CollectionId, DocumentKey, Generation, ViewId},
    postgres::{LONG, Line, Pool, rows},
};

/// The documents that are read again in one step.
const DUE_DOCUMENTS: i64 = 5000;

/// The writer's second connection, so that it can read the ledger for one batch while another commits.
pub struct LeadReader(Line);

pub struct DueDocuments {
    /// In key order.
    pub documents: Vec<DocumentId>,
    /// If there are none: the second at which the next one is due.
    pub next: Option<i64>,
}

impl LeadReader {
    pub(super) fn new(pool: &Pool) -> Self {
        Self(Line::new(pool))
    }

    /// Every view's row for these documents, as the commit in flight leaves it, whether or not that is stored by now.
    /// Entries that are larger than `row_bytes_max` are only weighed.
    pub async fn ledger(
        &mut self,
        documents: Vec<DocumentKey>,
        row_bytes_max: usize,
        in_flight: &LedgerWrites,
    ) -> Result<LedgerRead, Error> {
        ledger::read(&mut self.0, documents, row_bytes_max, in_flight).await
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

    /// Some of the documents that are due in these views by the second `now`.
    pub async fn due(&mut self, views: &[ViewId], now: i64) -> Result<DueDocuments, Error> {
        let sql = "(SELECT document, id, due FROM sakia.ledger WHERE due <= $2 AND view = ANY($1) ORDER BY due LIMIT $3)
            UNION ALL (SELECT NULL, NULL, due FROM sakia.ledger WHERE due > $2 AND view = ANY($1) ORDER BY due LIMIT 1)";
        let query = sqlx::query(sql).bind(views).bind(now).bind(DUE_DOCUMENTS);
        let mut due = DueDocuments { documents: Vec::new(), next: None };
        for row in self.0.fetch(LONG, query).await? {
            match row.try_get("due")? {
                second if second > now => due.next = Some(second),
                _ => due.documents.push(document_id(&row)?),
            }
        }
        due.documents.sort_unstable_by_key(|document| document.key);
        due.documents.dedup_by_key(|document| document.key);
        Ok(due)
    }

    /// Some of the documents that the next rules change, in key order.
    pub async fn staged(&mut self) -> Result<Vec<DocumentId>, Error> {
        let query = sqlx::query("SELECT document, id FROM sakia.staged ORDER BY document LIMIT $1").bind(DUE_DOCUMENTS);
        self.0.fetch(LONG, query).await?.iter().map(document_id).collect()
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
