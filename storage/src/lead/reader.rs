//! What the writer reads, published or not.

use std::collections::HashMap;

use sqlx::{Row, postgres::PgRow};

use super::ledger::{bounds, page};
use crate::{
    error::Error,
    format::{
        ledger::{DocumentId, Due, LedgerRow},
        segment::BucketState,
    },
    ids::{BucketKey, CollectionId, DocumentKey, Generation, ViewId},
    postgres::{LONG, Line, Pool, rows},
};

/// The ledger rows that one step of a sweep looks at.
const SWEEP_ROWS: i64 = 10_000;
/// The documents that are read again in one step.
const DUE_DOCUMENTS: i64 = 5000;

/// The writer's second connection, so that it can read the ledger for one batch while another commits.
pub struct LeadReader(Line);

#[derive(Default)]
pub struct LedgerRead {
    pub rows: Vec<LedgerRow>,
    /// The documents that have a row past the limit, with the size of those rows.
    pub too_large: HashMap<DocumentKey, usize>,
}

pub struct Unseen {
    pub documents: Vec<DocumentKey>,
    /// Where the sweep goes on, if it does.
    pub after: Option<Vec<u8>>,
}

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

    /// Every view's row for these documents, unless its entries are larger than `row_bytes_max`.
    pub async fn ledger(&mut self, documents: &[DocumentKey], row_bytes_max: usize) -> Result<LedgerRead, Error> {
        let mut read = LedgerRead::default();
        if documents.is_empty() {
            return Ok(read);
        }
        let sql = "SELECT document, view, generation, problem, due, id, length(entries) AS size,
                CASE WHEN length(entries) <= $2 THEN entries END AS entries
            FROM sakia.ledger WHERE document = ANY($1)";
        let documents: Vec<&[u8]> = documents.iter().map(DocumentKey::as_bytes).collect();
        let query = sqlx::query(sql).bind(&documents).bind(i32::try_from(row_bytes_max).unwrap_or(i32::MAX));
        for row in self.0.fetch(LONG, query).await? {
            let document = document(row.try_get("document")?)?;
            let Some(entries) = row.try_get("entries")? else {
                *read.too_large.entry(document).or_default() += row.try_get::<i32, _>("size")? as usize;
                continue;
            };
            read.rows.push(LedgerRow {
                document,
                view: row.try_get("view")?,
                generation: row.try_get("generation")?,
                entries,
                problem: row.try_get("problem")?,
                due: match row.try_get("due")? {
                    Some(second) => Some(Due { second, id: row.try_get("id")? }),
                    None => None,
                },
            });
        }
        Ok(read)
    }

    /// One step of a sweep: the documents that `generation` has not seen.
    pub async fn unseen(
        &mut self,
        collection: CollectionId,
        views: &[ViewId],
        generation: Generation,
        after: &[u8],
    ) -> Result<Unseen, Error> {
        let sql = concat!(
            page!(),
            "SELECT last, ARRAY(SELECT DISTINCT document FROM sakia.ledger
                WHERE document > $1 AND document <= last AND view = ANY($4) AND generation <> $5) AS unseen FROM page"
        );
        let keys = bounds(collection, after);
        let query = sqlx::query(sql).bind(&keys.start).bind(&keys.end).bind(SWEEP_ROWS).bind(views).bind(generation);
        let row = self.0.fetch(LONG, query).await?.pop().ok_or(Error::Damaged("ledger data"))?;
        let unseen: Vec<Vec<u8>> = row.try_get("unseen")?;
        Ok(Unseen {
            documents: unseen.iter().map(|bytes| document(bytes)).collect::<Result<_, _>>()?,
            after: Some(row.try_get("last")?).filter(|last| *last != keys.end),
        })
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

fn document(bytes: &[u8]) -> Result<DocumentKey, Error> {
    DocumentKey::from_bytes(bytes).ok_or(Error::Damaged("ledger data"))
}

fn document_id(row: &PgRow) -> Result<DocumentId, Error> {
    Ok(DocumentId { key: document(row.try_get("document")?)?, id: row.try_get("id")? })
}
