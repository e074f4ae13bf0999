//! One commit's changes to the ledger.

use std::collections::BTreeMap;

use sqlx::PgConnection;

use super::packs::Packs;
use crate::{
    error::Error,
    format::ledger::LedgerRow,
    ids::{DocumentKey, ViewId},
    postgres::copy::CopyIn,
};

/// What a loose row's change costs in memory beside its bytes.
const CHANGE_BYTES: usize = 400;
/// Passing fewer deleted packs takes a read less than a round trip.
const MANY_DELETED_PACKS: usize = 16;

#[derive(Default)]
pub struct LedgerWrites {
    pub(in crate::lead) packs: Packs,
    loose: BTreeMap<(DocumentKey, ViewId), Change>,
}

/// What happens to one loose row.
struct Change {
    was_stored: bool,
    /// `None` if it is deleted.
    row: Option<LedgerRow>,
}

impl LedgerWrites {
    pub fn is_empty(&self) -> bool {
        self.packs.is_empty() && self.loose.is_empty()
    }

    /// About the memory that they take.
    pub(in crate::lead) fn bytes(&self) -> usize {
        let loose = self.loose.values().flat_map(|change| &change.row).map(|row| row.entries.len());
        self.packs.bytes() + loose.sum::<usize>() + self.loose.len() * CHANGE_BYTES
    }

    pub(super) fn change_loose(&mut self, key: (DocumentKey, ViewId), was_stored: bool, row: Option<LedgerRow>) {
        self.loose.entry(key).or_insert(Change { was_stored, row: None }).row = row;
    }

    /// Takes in writes that were made on top of these.
    pub(in crate::lead) fn absorb(&mut self, later: Self) {
        self.packs.absorb(later.packs);
        later.loose.into_iter().for_each(|(key, change)| self.change_loose(key, change.was_stored, change.row));
    }

    pub(in crate::lead) fn inserted(&self) -> impl Iterator<Item = &LedgerRow> + Clone {
        self.loose.values().filter(|change| !change.was_stored).flat_map(|change| &change.row)
    }

    pub(in crate::lead) fn updated(&self) -> impl Iterator<Item = &LedgerRow> + Clone {
        self.loose.values().filter(|change| change.was_stored).flat_map(|change| &change.row)
    }

    pub(in crate::lead) fn deleted(&self) -> impl Iterator<Item = &(DocumentKey, ViewId)> + Clone {
        self.loose.iter().filter(|(_, change)| change.was_stored && change.row.is_none()).map(|(key, _)| key)
    }

    /// Brings the loose rows of these documents to where the writes leave them.
    pub(super) fn overlay_loose(&self, documents: &[DocumentKey], rows: &mut Vec<LedgerRow>) {
        if self.loose.is_empty() {
            return;
        }
        rows.retain(|row| !self.loose.contains_key(&(row.document, row.view)));
        for document in documents {
            let changes = self.loose.range((*document, ViewId(0))..=(*document, ViewId(i32::MAX)));
            rows.extend(changes.filter_map(|(_, change)| change.row.clone()));
        }
    }

    /// For writes that are committed. Postgres marks an index entry as dead only when a read meets it, and a search for
    /// a document's pack goes back over all deleted ones. So the first search after millions of rows have left their
    /// packs would take seconds, unless each commit has met its own.
    pub(in crate::lead) async fn visit_deleted_packs(&self, connection: &mut PgConnection) -> Result<(), Error> {
        let deleted = Vec::from_iter(self.packs.deleted().map(DocumentKey::as_bytes));
        if deleted.len() >= MANY_DELETED_PACKS {
            sqlx::query("SELECT FROM sakia.packs WHERE first = ANY($1)").bind(deleted).execute(connection).await?;
        }
        Ok(())
    }

    pub(in crate::lead) async fn copy_inserted(&self, connection: &mut PgConnection) -> Result<(), Error> {
        let inserted = Vec::from_iter(self.inserted());
        if inserted.is_empty() {
            return Ok(());
        }
        let copy =
            "COPY sakia.ledger (view, generation, document, entries, problem, due, id) FROM STDIN (FORMAT binary)";
        let mut rows = CopyIn::start(connection, copy).await?;
        for row in inserted {
            let second = row.due.as_ref().map(|due| due.second.to_be_bytes());
            rows.push(&[
                Some(&row.view.0.to_be_bytes()),
                Some(&row.generation.0.to_be_bytes()),
                Some(row.document.as_bytes()),
                Some(&row.entries),
                row.problem.as_deref(),
                second.as_ref().map(|second| &second[..]),
                row.due.as_ref().map(|due| &due.id[..]),
            ])
            .await?;
        }
        rows.finish().await
    }
}
