//! The ledger: for each view and source document, the rows that it yields now.
//!
//! It lets the writer turn a document's new version into ops without the old version, and a fresh snapshot into only
//! the ops that differ.

use std::ops::Range;

use sqlx::{PgConnection, Row as _};

use crate::{
    DocumentKey, Error, Key, OpId, Reader, ViewId,
    codec::{Input, RowId, write_bytes},
    connection::LONG,
    copy,
};

/// One row in one bucket, or one value under one lookup key.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub key: Key,
    pub table: &'a [u8],
    pub id: RowId<'a>,
    /// Of the row's data.
    pub hash: u64,
    /// The PUT that holds it.
    pub op: OpId,
}

impl Entry<'_> {
    pub fn write(&self, out: &mut Vec<u8>, document: &DocumentKey) {
        out.extend_from_slice(self.key.hash());
        out.extend_from_slice(&self.hash.to_le_bytes());
        out.extend_from_slice(&self.op.to_le_bytes());
        write_bytes(out, self.table);
        self.id.write(out, document.as_bytes());
    }
}

#[derive(Clone, Debug)]
pub struct Row {
    pub document: DocumentKey,
    pub view: ViewId,
    /// The reconcile that last saw the document.
    pub generation: i32,
    pub entries: Vec<u8>,
    pub problem: Option<Vec<u8>>,
}

impl Row {
    pub fn entries(&self) -> Result<Vec<Entry<'_>>, Error> {
        let mut input = Input(&self.entries);
        let mut entries = Vec::with_capacity(1);
        while !input.0.is_empty() {
            entries.push(self.entry(&mut input).ok_or(Error::Damaged("ledger data"))?);
        }
        Ok(entries)
    }

    fn entry<'a>(&'a self, input: &mut Input<'a>) -> Option<Entry<'a>> {
        Some(Entry {
            key: Key::from_parts(self.view, input.take(16)?),
            hash: u64::from_le_bytes(input.take(8)?.try_into().ok()?),
            op: OpId::from_le_bytes(input.take(8)?.try_into().ok()?),
            table: input.bytes()?,
            id: input.row_id(self.document.as_bytes())?,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Insert,
    Update,
    Delete,
}

pub(crate) struct Write {
    pub kind: Kind,
    pub document: DocumentKey,
    pub view: ViewId,
    pub generation: i32,
    entries: Range<usize>,
    pub problem: Option<Box<[u8]>>,
}

/// One commit's changes to the ledger, at most one for each row.
#[derive(Default)]
pub struct Writes {
    writes: Vec<Write>,
    entries: Vec<u8>,
}

impl Writes {
    pub fn push(
        &mut self,
        kind: Kind,
        row: (DocumentKey, ViewId),
        generation: i32,
        entries: &[u8],
        problem: Option<&[u8]>,
    ) {
        let start = self.entries.len();
        self.entries.extend_from_slice(entries);
        let (document, view) = row;
        let entries = start..self.entries.len();
        self.writes.push(Write { kind, document, view, generation, entries, problem: problem.map(Box::from) });
    }

    pub fn len(&self) -> usize {
        self.writes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.writes.is_empty()
    }

    /// What these writes leave of the wanted documents' rows, each with whether it still exists.
    pub fn outcome(&self, is_wanted: impl Fn(&DocumentKey) -> bool) -> impl Iterator<Item = (Row, bool)> {
        self.writes.iter().filter(move |write| is_wanted(&write.document)).map(|write| {
            let Write { document, view, generation, .. } = *write;
            let (entries, problem) = (self.entries(write).to_vec(), write.problem.as_deref().map(Vec::from));
            (Row { document, view, generation, entries, problem }, write.kind != Kind::Delete)
        })
    }

    pub(crate) fn of(&self, kind: Kind) -> impl Iterator<Item = &Write> + Clone {
        self.writes.iter().filter(move |write| write.kind == kind)
    }

    pub(crate) fn entries(&self, write: &Write) -> &[u8] {
        &self.entries[write.entries.clone()]
    }

    pub(crate) async fn copy_inserts(&self, connection: &mut PgConnection) -> Result<(), Error> {
        let mut rows = copy::Rows::with_capacity(self.entries.len() + self.writes.len() * 56);
        for write in self.of(Kind::Insert) {
            rows.push(&[
                Some(&write.view.to_be_bytes()),
                Some(&write.generation.to_be_bytes()),
                Some(write.document.as_bytes()),
                Some(self.entries(write)),
                write.problem.as_deref(),
            ]);
        }
        rows.send(connection, "COPY sakia.ledger FROM STDIN (FORMAT binary)").await
    }
}

/// A page of a collection's ledger: from `$1`, about `$3` rows, ending at a whole document before `$2`.
macro_rules! page {
    () => {
        "WITH page AS MATERIALIZED (SELECT coalesce(
            (SELECT document FROM sakia.ledger WHERE document > $1 AND document < $2 ORDER BY document OFFSET $3 LIMIT 1),
            $2) AS last) "
    };
}
pub(crate) use page;

/// The bounds of a collection's documents, from just after `after`.
pub(crate) fn bounds(collection: i32, after: &[u8]) -> (Vec<u8>, Vec<u8>) {
    let start = if after.is_empty() { collection.to_be_bytes().to_vec() } else { after.to_vec() };
    (start, (collection + 1).to_be_bytes().to_vec())
}

fn document(bytes: &[u8]) -> Result<DocumentKey, Error> {
    DocumentKey::from_bytes(bytes).ok_or(Error::Damaged("ledger data"))
}

impl Reader {
    /// Every view's row for these documents.
    pub async fn ledger(&mut self, documents: &[DocumentKey]) -> Result<Vec<Row>, Error> {
        if documents.is_empty() {
            return Ok(Vec::new());
        }
        let sql = "SELECT document, view, generation, entries, problem FROM sakia.ledger WHERE document = ANY($1)";
        let documents: Vec<&[u8]> = documents.iter().map(DocumentKey::as_bytes).collect();
        let rows = self.0.fetch(LONG, sqlx::query(sql).bind(documents)).await?;
        rows.iter()
            .map(|row| {
                Ok(Row {
                    document: document(row.try_get(0)?)?,
                    view: row.try_get(1)?,
                    generation: row.try_get(2)?,
                    entries: row.try_get(3)?,
                    problem: row.try_get(4)?,
                })
            })
            .collect()
    }

    /// One step of a sweep: the documents that `generation` has not seen, and where to go on, if anywhere.
    pub async fn unseen(
        &mut self,
        collection: i32,
        views: &[ViewId],
        generation: i32,
        after: &[u8],
    ) -> Result<(Vec<DocumentKey>, Option<Vec<u8>>), Error> {
        let sql = concat!(
            page!(),
            "SELECT last, ARRAY(SELECT DISTINCT document FROM sakia.ledger
                WHERE document > $1 AND document <= last AND view = ANY($4) AND generation <> $5) FROM page"
        );
        let (start, end) = bounds(collection, after);
        let query = sqlx::query(sql).bind(start).bind(&end).bind(10_000i64).bind(views).bind(generation);
        let row = self.0.fetch(LONG, query).await?.pop().ok_or(Error::Damaged("ledger data"))?;
        let documents =
            row.try_get::<Vec<Vec<u8>>, _>(1)?.iter().map(|bytes| document(bytes)).collect::<Result<_, _>>()?;
        Ok((documents, Some(row.try_get(0)?).filter(|last| *last != end)))
    }
}
