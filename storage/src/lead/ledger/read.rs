//! Reading the ledger rows of a batch's documents.

use std::collections::HashMap;

use sqlx::{Row, postgres::PgRow};

use super::{excerpt::Excerpt, packs::Packs, writes::LedgerWrites};
use crate::{
    error::Error,
    format::pack::Pack,
    ids::DocumentKey,
    postgres::{DedicatedConnection, LONG, rows},
};

/// Of one statement. About 4 MB.
const PACKS_MAX: usize = 4096;
/// Fewer documents are found sooner one by one than with a second statement.
const RUN_FROM_DOCUMENTS: usize = 64;

/// Up to `$3` packs, from that of the document `$1` to that of `$2`. And a row of NULLs if a loose row lies between.
const RUN: &str = "(SELECT first, body FROM sakia.packs
        WHERE first BETWEEN coalesce((SELECT first FROM sakia.packs WHERE first BETWEEN substr($1, 1, 4) AND $1
            ORDER BY first DESC LIMIT 1), $1) AND $2
        ORDER BY first LIMIT $3)
    UNION ALL (SELECT NULL, NULL FROM sakia.ledger WHERE document BETWEEN $1 AND $2 LIMIT 1)";

/// The first `$2` packs of the documents `$1`. And the loose rows of `$3`, with their entries unless those exceed `$4`.
///
/// A pack that starts at or before the previous document has been found already. Without that bound, Postgres would
/// compare half an index page for each document. A key starts with 4 bytes of collection, which no pack leaves.
const ONE_BY_ONE: &str = "SELECT document, view, generation, problem, due, id, length(entries) AS size,
        CASE WHEN length(entries) <= $4 THEN entries END AS entries, NULL::bytea AS first, NULL::bytea AS body
    FROM sakia.ledger WHERE document = ANY($3)
    UNION ALL (SELECT NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, first, body
        FROM unnest($1::bytea[], array_prepend(''::bytea, $1)) WITH ORDINALITY wanted(document, previous, number),
            LATERAL (SELECT * FROM sakia.packs WHERE first > greatest(previous, substr(document, 1, 4)) AND first <= document
                ORDER BY first DESC LIMIT 1) pack
        ORDER BY number LIMIT $2)";

/// The excerpt speaks for the documents that are neither too large nor unread.
pub struct LedgerRead {
    pub excerpt: Excerpt,
    /// The documents that have a row past the limit, with the size of those rows.
    pub too_large: HashMap<DocumentKey, usize>,
    /// The documents from here on lie in more packs than one read takes.
    pub unread_from: Option<DocumentKey>,
}

/// A scan's documents are neighbours, so their packs are read as a run. Those that it does not reach are looked up.
pub async fn read(
    dedicated: &mut DedicatedConnection,
    mut documents: Vec<DocumentKey>,
    row_bytes_max: usize,
    unstored: &[&LedgerWrites],
) -> Result<LedgerRead, Error> {
    documents.sort_unstable();
    documents.dedup();
    let mut packs = Packs::default();
    let mut beyond_run = &documents[..];
    let mut maybe_loose = &documents[..];
    if documents.len() >= RUN_FROM_DOCUMENTS {
        let limit = (documents.len() / 4).min(PACKS_MAX);
        let query = sqlx::query(RUN).bind(documents[0].as_bytes()).bind(documents[documents.len() - 1].as_bytes());
        let (run, loose) = split(dedicated.fetch(LONG, query.bind(limit as i64)).await?)?;
        beyond_run = beyond(&run, limit, &documents);
        if loose.is_empty() {
            maybe_loose = &[];
        }
        packs.extend(run);
    }

    let mut rows = Vec::new();
    let mut too_large = HashMap::new();
    let mut unread: &[DocumentKey] = &[];
    if !beyond_run.is_empty() || !maybe_loose.is_empty() {
        let query = sqlx::query(ONE_BY_ONE).bind(bytes(beyond_run)).bind(PACKS_MAX as i64).bind(bytes(maybe_loose));
        let query = query.bind(i32::try_from(row_bytes_max).unwrap_or(i32::MAX));
        let (found, loose) = split(dedicated.fetch(LONG, query).await?)?;
        unread = beyond(&found, PACKS_MAX, beyond_run);
        packs.extend(found);
        for row in &loose {
            let document = rows::document(row.try_get("document")?)?;
            match row.try_get("entries")? {
                Some(entries) => rows.push(rows::loose_row(row, document, entries)?),
                None => *too_large.entry(document).or_default() += row.try_get::<i32, _>("size")? as usize,
            }
        }
    }

    let unread_from = unread.first().copied();
    let is_read = |document: &DocumentKey| {
        unread_from.is_none_or(|unread| *document < unread) && !too_large.contains_key(document)
    };
    documents.retain(is_read);
    rows.retain(|row| is_read(&row.document));
    Ok(LedgerRead { excerpt: Excerpt::new(&documents, packs, rows, unstored)?, too_large, unread_from })
}

/// The documents whose pack may be missing, since the statement stopped at its limit.
fn beyond<'a>(packs: &[Pack], limit: usize, documents: &'a [DocumentKey]) -> &'a [DocumentKey] {
    match packs.iter().map(|pack| pack.first).max().filter(|_| packs.len() == limit) {
        Some(last) => &documents[documents.partition_point(|document| *document <= last)..],
        None => &[],
    }
}

/// A statement's packs, and its other rows.
fn split(rows: Vec<PgRow>) -> Result<(Vec<Pack>, Vec<PgRow>), Error> {
    let mut packs = Vec::new();
    let mut others = Vec::new();
    for row in rows {
        match row.try_get::<Option<&[u8]>, _>("first")? {
            Some(_) => packs.push(rows::pack(&row)?),
            None => others.push(row),
        }
    }
    Ok((packs, others))
}

fn bytes(documents: &[DocumentKey]) -> Vec<&[u8]> {
    documents.iter().map(DocumentKey::as_bytes).collect()
}
