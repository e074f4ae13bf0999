//! Changing the ledger, and paging through it.

use std::ops::Range;

use sqlx::PgConnection;

use crate::{
    error::Error,
    format::ledger::LedgerRow,
    ids::{CollectionId, DocumentKey, Generation, ViewId},
    postgres::copy::CopyBuffer,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LedgerChange {
    Insert,
    Update,
    Delete,
}

pub(crate) struct Write {
    pub kind: LedgerChange,
    pub document: DocumentKey,
    pub view: ViewId,
    pub generation: Generation,
    entries: Range<usize>,
    pub problem: Option<Box<[u8]>>,
}

/// One commit's changes to the ledger, at most one for each row.
#[derive(Default)]
pub struct LedgerWrites {
    writes: Vec<Write>,
    entries: Vec<u8>,
}

impl LedgerWrites {
    pub fn push(
        &mut self,
        kind: LedgerChange,
        row: (DocumentKey, ViewId),
        generation: Generation,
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
    pub fn outcome(&self, is_wanted: impl Fn(&DocumentKey) -> bool) -> impl Iterator<Item = (LedgerRow, bool)> {
        self.writes.iter().filter(move |write| is_wanted(&write.document)).map(|write| {
            let Write { document, view, generation, .. } = *write;
            let (entries, problem) = (self.entries(write).to_vec(), write.problem.as_deref().map(Vec::from));
            (LedgerRow { document, view, generation, entries, problem }, write.kind != LedgerChange::Delete)
        })
    }

    pub(crate) fn of(&self, kind: LedgerChange) -> impl Iterator<Item = &Write> + Clone {
        self.writes.iter().filter(move |write| write.kind == kind)
    }

    pub(crate) fn entries(&self, write: &Write) -> &[u8] {
        &self.entries[write.entries.clone()]
    }

    pub(crate) async fn copy_inserts(&self, connection: &mut PgConnection) -> Result<(), Error> {
        let mut rows = CopyBuffer::with_capacity(self.entries.len() + self.writes.len() * 56);
        for write in self.of(LedgerChange::Insert) {
            rows.push(&[
                Some(&write.view.0.to_be_bytes()),
                Some(&write.generation.0.to_be_bytes()),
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
pub(crate) fn bounds(collection: CollectionId, after: &[u8]) -> (Vec<u8>, Vec<u8>) {
    let start = if after.is_empty() { collection.0.to_be_bytes().to_vec() } else { after.to_vec() };
    (start, collection.next().0.to_be_bytes().to_vec())
}
