//! Reading what buckets and lookups hold now, published or not.

use std::collections::HashSet;

use sqlx::{Row, postgres::PgRow};

use super::{record::StoredCursor, store::Verifications};
use crate::{
    error::Error,
    format::segment::{Action, superseded_ids},
    ids::{DocumentKey, OpId, ViewId, ViewKey},
    postgres::{Query, rows},
    serve::Served,
};

/// About 4 MB before compression, or one row if that is larger.
macro_rules! page {
    ($order:literal, $rows:literal) => {
        concat!(
            "SELECT * FROM (SELECT *, sum(size) OVER (ORDER BY ",
            $order,
            " ROWS UNBOUNDED PRECEDING) AS total FROM (",
            $rows,
            " ORDER BY ",
            $order,
            " LIMIT 8192) candidates) page WHERE total <= 4194304 OR total = size ORDER BY ",
            $order
        )
    };
}

/// The segments that hold some ops, and for each of their buckets the PUTs that are superseded since. One statement
/// reads both, because compaction drops a PUT and its place in that list together.
const PUTS: &str = "WITH wanted AS (SELECT * FROM unnest($1::bytea[], $2::bigint[]) w(bucket, op))
    SELECT bucket, last_op, checksum, body, NULL::bytea AS supersedes FROM (SELECT DISTINCT bucket,
            (SELECT min(last_op) FROM sakia.segments WHERE bucket = wanted.bucket AND last_op >= op) AS last_op FROM wanted) found
        JOIN sakia.segments USING (bucket, last_op)
    UNION ALL SELECT bucket, NULL, NULL, NULL, (SELECT string_agg(supersedes, ''::bytea) FROM sakia.segments
            WHERE bucket = earliest.bucket AND last_op >= op)
        FROM (SELECT bucket, min(op) AS op FROM wanted GROUP BY bucket) earliest";

/// A PUT or a lookup's entry that nothing has replaced or removed.
#[derive(Clone, Debug)]
pub struct StoredRow {
    pub key: ViewKey,
    pub op: OpId,
    /// A lookup's entry does not name its document. Its table is empty, and both its id and its data are its value.
    pub document: Option<DocumentKey>,
    pub table: Vec<u8>,
    pub id: Vec<u8>,
    pub data: Vec<u8>,
}

impl Verifications {
    /// A view's next segments, bucket by bucket. None are left if it is empty.
    pub async fn segments(&self, view: ViewId, after: Option<StoredCursor>) -> Result<Vec<Served>, Error> {
        let sql = page!(
            "bucket, last_op",
            "SELECT bucket, last_op, checksum, body, supersedes, size FROM sakia.segments
             WHERE (bucket, last_op) > ($1, $2) AND bucket < int4send($3 + 1)"
        );
        self.pool.fetch(|| page_query(sql, view, after)).await?.iter().map(Served::from_row).collect()
    }

    /// The same for the entries of a lookup view.
    pub async fn lookups(&self, view: ViewId, after: Option<StoredCursor>) -> Result<Vec<StoredRow>, Error> {
        let sql = page!(
            "key, added_op",
            "SELECT key, added_op, value, length(value) AS size FROM sakia.lookups
             WHERE (key, added_op) > ($1, $2) AND key < int4send($3 + 1) AND removed_op IS NULL"
        );
        self.pool.fetch(|| page_query(sql, view, after)).await?.iter().map(lookup).collect()
    }

    /// Those of these PUTs and lookup entries that are stored and still hold. A damaged segment holds none.
    pub async fn live_rows(&self, wanted: &[(ViewKey, OpId)]) -> Result<Vec<StoredRow>, Error> {
        let (keys, ops): (Vec<ViewKey>, Vec<OpId>) = wanted.iter().copied().unzip();
        let lookups = "SELECT key, added_op, value FROM unnest($1::bytea[], $2::bigint[]) w(key, added_op)
            JOIN sakia.lookups USING (key, added_op) WHERE removed_op IS NULL";
        let lookups = self.pool.fetch(|| sqlx::query(lookups).bind(&keys).bind(&ops)).await?;
        let mut found = lookups.iter().map(lookup).collect::<Result<Vec<_>, _>>()?;

        let mut wanted: HashSet<(ViewKey, OpId)> = wanted.iter().copied().collect();
        let mut segments = Vec::new();
        for row in self.pool.fetch(|| sqlx::query(PUTS).bind(&keys).bind(&ops)).await? {
            if row.try_get::<Option<OpId>, _>("last_op")?.is_some() {
                segments.push(rows::stored(&row)?);
            }
            let key: ViewKey = row.try_get("bucket")?;
            for op in superseded_ids(row.try_get::<Option<&[u8]>, _>("supersedes")?.unwrap_or_default()) {
                wanted.remove(&(key, op));
            }
        }
        for segment in segments {
            let Ok(decoded) = segment.decode() else { continue };
            let key = segment.bucket.as_view_key();
            for op in decoded.ops(OpId::ZERO, None).unwrap_or_default() {
                if let Action::Put(row, data) = op.action
                    && wanted.contains(&(key, op.id))
                {
                    let (document, id) = (Some(rows::document(row.document)?), row.id.as_bytes().to_vec());
                    found.push(StoredRow { key, op: op.id, document, table: row.table.into(), id, data: data.into() });
                }
            }
        }
        Ok(found)
    }
}

fn page_query(sql: &'static str, view: ViewId, after: Option<StoredCursor>) -> Query<'static> {
    let (key, op) = after.map_or((view.0.to_be_bytes().to_vec(), OpId::ZERO), |after| (after.key.0.to_vec(), after.op));
    sqlx::query(sql).bind(key).bind(op).bind(view)
}

fn lookup(row: &PgRow) -> Result<StoredRow, Error> {
    let value: Vec<u8> = row.try_get("value")?;
    let (key, op) = (row.try_get("key")?, row.try_get("added_op")?);
    Ok(StoredRow { key, op, document: None, table: Vec::new(), id: value.clone(), data: value })
}
