//! Going through a collection's whole ledger, a page at a time.

use sqlx::{PgConnection, Row, postgres::PgRow};

use super::packs::Packs;
use crate::{
    error::Error,
    format::{
        ledger::LedgerRow,
        pack::{Pack, PackedRow, unpack},
    },
    ids::{CollectionId, DocumentKey, Generation, ViewId},
    postgres::{DedicatedConnection, LONG, Query, rows},
};

const PAGE_PACKS: usize = 1000;
const PAGE_LOOSE_ROWS: i64 = 10_000;

/// Ends a page of loose rows that starts after `$1`: after about `$3` rows, at a whole document, and at most at `$2`.
macro_rules! loose_page {
    () => {
        "WITH page AS MATERIALIZED (SELECT coalesce(
            (SELECT document FROM sakia.ledger WHERE document > $1 AND document < $2 ORDER BY document OFFSET $3 LIMIT 1),
            $2) AS last) "
    };
}

pub struct Unseen {
    pub documents: Vec<DocumentKey>,
    /// Where the sweep goes on, if it does.
    pub after: Option<Vec<u8>>,
}

/// The rest of a collection's documents: those after `start`.
struct Rest {
    start: Vec<u8>,
    end: Vec<u8>,
}

impl Rest {
    fn new(collection: CollectionId, after: &[u8]) -> Self {
        let start = if after.is_empty() { collection.0.to_be_bytes().to_vec() } else { after.to_vec() };
        Self { start, end: collection.next().0.to_be_bytes().to_vec() }
    }

    fn next_packs(&self) -> Query<'static> {
        let sql = "SELECT first, body FROM sakia.packs WHERE first < $2 AND first >= coalesce(
            (SELECT first FROM sakia.packs WHERE first BETWEEN substr($1, 1, 4) AND $1 ORDER BY first DESC LIMIT 1), $1)
            ORDER BY first LIMIT $3";
        sqlx::query(sql).bind(&self.start).bind(&self.end).bind(PAGE_PACKS as i64)
    }

    /// Shows the rows of those packs to `visit`. Returns the packs, and the key up to which no others exist.
    fn visit(&self, found: &[PgRow], mut visit: impl FnMut(PackedRow<'_>)) -> Result<(Vec<Pack>, Vec<u8>), Error> {
        let packs: Vec<Pack> = found.iter().map(rows::pack).collect::<Result<_, _>>()?;
        let mut last = None;
        for pack in &packs {
            unpack(&pack.body, |row| {
                last = Some(row.document);
                if *row.document.as_bytes() > *self.start {
                    visit(row);
                }
            })?;
        }
        let last = last.filter(|_| packs.len() == PAGE_PACKS);
        Ok((packs, last.map_or_else(|| self.end.clone(), |last| last.as_bytes().to_vec())))
    }

    fn goes_on_after(&self, last: Vec<u8>) -> Option<Vec<u8>> {
        Some(last).filter(|last| *last != self.end)
    }
}

/// One step of a sweep: the documents that `generation` has not seen.
pub async fn unseen(
    dedicated: &mut DedicatedConnection,
    collection: CollectionId,
    views: &[ViewId],
    generation: Generation,
    after: &[u8],
) -> Result<Unseen, Error> {
    let rest = Rest::new(collection, after);
    let mut documents = Vec::new();
    let (_, packed_to) = rest.visit(&dedicated.fetch(LONG, rest.next_packs()).await?, |row| {
        if row.generation != generation && views.contains(&row.view) {
            documents.push(row.document);
        }
    })?;

    let sql = concat!(
        loose_page!(),
        "SELECT last, ARRAY(SELECT document FROM sakia.ledger
            WHERE document > $1 AND document <= last AND view = ANY($4) AND generation <> $5) AS unseen FROM page"
    );
    let query = sqlx::query(sql).bind(&rest.start).bind(packed_to).bind(PAGE_LOOSE_ROWS).bind(views).bind(generation);
    let page = dedicated.fetch(LONG, query).await?.pop().ok_or(Error::Damaged("ledger data"))?;
    let last: Vec<u8> = page.try_get("last")?;
    documents.retain(|document| *document.as_bytes() <= *last);
    for loose in page.try_get::<Vec<Vec<u8>>, _>("unseen")? {
        documents.push(rows::document(&loose)?);
    }
    documents.sort_unstable();
    documents.dedup();
    Ok(Unseen { documents, after: rest.goes_on_after(last) })
}

/// The whole ledger's next rows, in key order, and where it goes on if it does. No commit may come between its reads.
pub async fn page(
    dedicated: &mut DedicatedConnection,
    after: &[u8],
) -> Result<(Vec<LedgerRow>, Option<Vec<u8>>), Error> {
    let rest = Rest { start: after.to_vec(), end: vec![u8::MAX] };
    let mut found = Vec::new();
    let (_, packed_to) =
        rest.visit(&dedicated.fetch(LONG, rest.next_packs()).await?, |row| found.push(row.to_row()))?;

    // Loose rows can be large, so their page ends by size, at a whole document.
    let sql = "WITH page AS MATERIALIZED (SELECT coalesce((SELECT document FROM (
            SELECT document, sum(length(entries) + 200) OVER (ORDER BY document, view ROWS UNBOUNDED PRECEDING) AS bytes
            FROM sakia.ledger WHERE document > $1 AND document <= $2 ORDER BY document, view) sizes
            WHERE bytes > 2000000 LIMIT 1), $2) AS last)
        SELECT * FROM page LEFT JOIN sakia.ledger ON document > $1 AND document <= last";
    let loose = dedicated.fetch(LONG, sqlx::query(sql).bind(&rest.start).bind(packed_to)).await?;
    let last: Vec<u8> = loose.first().ok_or(Error::Damaged("ledger data"))?.try_get("last")?;
    found.retain(|row| *row.document.as_bytes() <= *last);
    for row in &loose {
        if let Some(document) = row.try_get("document")? {
            found.push(rows::loose_row(row, rows::document(document)?, row.try_get("entries")?)?);
        }
    }
    found.sort_by(|a, b| a.key().cmp(&b.key()));
    Ok((found, rest.goes_on_after(last)))
}

/// Deletes one page of a view's rows. Returns where that goes on, if it does.
pub async fn delete_view(
    connection: &mut PgConnection,
    collection: CollectionId,
    view: ViewId,
    after: &[u8],
) -> Result<Option<Vec<u8>>, Error> {
    let rest = Rest::new(collection, after);
    let mut emptied = Vec::new();
    let (found, packed_to) = rest.visit(&rest.next_packs().fetch_all(&mut *connection).await?, |row| {
        if row.view == view {
            emptied.push(PackedRow { entries: &[], ..row }.to_row());
        }
    })?;
    let mut packs = Packs::default();
    packs.extend(found);
    let written = packs.rewrite(&emptied.iter().collect::<Vec<&LedgerRow>>())?;
    let (firsts, bodies): (Vec<&[u8]>, Vec<&[u8]>) =
        written.kept().map(|(first, body)| (first.as_bytes(), body)).unzip();
    let deleted: Vec<&[u8]> = written.deleted().map(DocumentKey::as_bytes).collect();

    let sql = concat!(
        loose_page!(),
        ", loose AS (DELETE FROM sakia.ledger WHERE document > $1 AND document <= (TABLE page) AND view = $4),
        emptied AS (DELETE FROM sakia.packs WHERE first = ANY($5)),
        rewritten AS (INSERT INTO sakia.packs SELECT * FROM unnest($6::bytea[], $7::bytea[])
            ON CONFLICT (first) DO UPDATE SET body = excluded.body)
        TABLE page"
    );
    let query = sqlx::query_scalar(sql).bind(&rest.start).bind(packed_to).bind(PAGE_LOOSE_ROWS).bind(view);
    let last = query.bind(deleted).bind(firsts).bind(bodies).fetch_one(connection).await?;
    Ok(rest.goes_on_after(last))
}
