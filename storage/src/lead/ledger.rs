//! Changing the ledger, and paging through it.

use std::{collections::HashSet, ops::Range};

use sqlx::PgConnection;

use crate::{
    error::Error,
    format::ledger::{Due, LedgerRow},
    ids::{CollectionId, DocumentKey, Generation, ViewId},
    postgres::copy::CopyBuffer,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LedgerChange {
    Insert,
    Update,
    Delete,
}

/// What a ledger row is to hold.
pub struct LedgerWrite<'a> {
    pub document: DocumentKey,
    pub view: ViewId,
    pub generation: Generation,
    pub entries: &'a [u8],
    pub problem: Option<&'a [u8]>,
    pub due: Option<Due>,
}

pub(super) struct PackedWrite {
    change: LedgerChange,
    pub document: DocumentKey,
    pub view: ViewId,
    pub generation: Generation,
    entries: Range<usize>,
    pub problem: Option<Box<[u8]>>,
    pub due: Option<Box<Due>>,
}

/// One commit's changes to the ledger, at most one for each row.
#[derive(Default)]
pub struct LedgerWrites {
    writes: Vec<PackedWrite>,
    entries: Vec<u8>,
}

impl LedgerWrites {
    pub fn push(&mut self, change: LedgerChange, write: LedgerWrite<'_>) {
        let start = self.entries.len();
        self.entries.extend_from_slice(write.entries);
        self.writes.push(PackedWrite {
            change,
            document: write.document,
            view: write.view,
            generation: write.generation,
            entries: start..self.entries.len(),
            problem: write.problem.map(Box::from),
            due: write.due.map(Box::new),
        });
    }

    pub fn len(&self) -> usize {
        self.writes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.writes.is_empty()
    }

    /// The first second at which one of these rows is due.
    pub fn first_due(&self) -> Option<i64> {
        self.writes.iter().filter_map(|write| Some(write.due.as_ref()?.second)).min()
    }

    /// Brings the wanted documents' rows to where these writes leave them, whether or not they were stored already.
    pub fn overlay(&self, is_wanted: impl Fn(&DocumentKey) -> bool, rows: &mut Vec<LedgerRow>) {
        let wanted: Vec<&PackedWrite> = self.writes.iter().filter(|write| is_wanted(&write.document)).collect();
        let written: HashSet<(&DocumentKey, ViewId)> =
            wanted.iter().map(|write| (&write.document, write.view)).collect();
        rows.retain(|row| !written.contains(&(&row.document, row.view)));
        rows.extend(wanted.iter().filter(|write| write.change != LedgerChange::Delete).map(|write| LedgerRow {
            document: write.document,
            view: write.view,
            generation: write.generation,
            entries: self.entries(write).to_vec(),
            problem: write.problem.as_deref().map(Vec::from),
            due: write.due.as_deref().cloned(),
        }));
    }

    pub(super) fn of(&self, change: LedgerChange) -> impl Iterator<Item = &PackedWrite> + Clone {
        self.writes.iter().filter(move |write| write.change == change)
    }

    pub(super) fn entries(&self, write: &PackedWrite) -> &[u8] {
        &self.entries[write.entries.clone()]
    }

    pub(super) async fn copy_inserts(&self, connection: &mut PgConnection) -> Result<(), Error> {
        let mut rows = CopyBuffer::with_capacity(self.entries.len() + self.writes.len() * 64);
        for write in self.of(LedgerChange::Insert) {
            let second = write.due.as_ref().map(|due| due.second.to_be_bytes());
            rows.push(&[
                Some(&write.view.0.to_be_bytes()),
                Some(&write.generation.0.to_be_bytes()),
                Some(write.document.as_bytes()),
                Some(self.entries(write)),
                write.problem.as_deref(),
                second.as_ref().map(|second| &second[..]),
                write.due.as_ref().map(|due| &due.id[..]),
            ]);
        }
        let copy =
            "COPY sakia.ledger (view, generation, document, entries, problem, due, id) FROM STDIN (FORMAT binary)";
        rows.send(connection, copy).await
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
pub(super) use page;

/// The bounds of a collection's documents, from just after `after`.
pub(super) fn bounds(collection: CollectionId, after: &[u8]) -> Range<Vec<u8>> {
    let start = if after.is_empty() { collection.0.to_be_bytes().to_vec() } else { after.to_vec() };
    start..collection.next().0.to_be_bytes().to_vec()
}
