//! One commit's changes to the ledger.

use std::collections::HashSet;

use sqlx::PgConnection;

use super::packs::Packs;
use crate::{
    error::Error,
    format::ledger::LedgerRow,
    ids::{DocumentKey, ViewId},
    postgres::copy::CopyIn,
};

/// The packs to write, and at most one change for each loose row.
#[derive(Default)]
pub struct LedgerWrites {
    pub(in crate::lead) packs: Packs,
    pub(in crate::lead) inserted: Vec<LedgerRow>,
    pub(in crate::lead) updated: Vec<LedgerRow>,
    pub(in crate::lead) deleted: Vec<(DocumentKey, ViewId)>,
}

impl LedgerWrites {
    pub fn is_empty(&self) -> bool {
        self.packs.is_empty() && self.inserted.is_empty() && self.updated.is_empty() && self.deleted.is_empty()
    }

    fn loose(&self) -> impl Iterator<Item = &LedgerRow> {
        self.inserted.iter().chain(&self.updated)
    }

    /// Brings the loose rows of these documents, which are in order, to where the writes leave them.
    pub(super) fn overlay_loose(&self, documents: &[DocumentKey], rows: &mut Vec<LedgerRow>) {
        if !rows.is_empty() {
            let deleted = self.deleted.iter().map(|(document, view)| (document, *view));
            let written: HashSet<(&DocumentKey, ViewId)> = self.loose().map(LedgerRow::key).chain(deleted).collect();
            rows.retain(|row| !written.contains(&row.key()));
        }
        rows.extend(self.loose().filter(|row| documents.binary_search(&row.document).is_ok()).cloned());
    }

    pub(in crate::lead) async fn copy_inserted(&self, connection: &mut PgConnection) -> Result<(), Error> {
        if self.inserted.is_empty() {
            return Ok(());
        }
        let copy =
            "COPY sakia.ledger (view, generation, document, entries, problem, due, id) FROM STDIN (FORMAT binary)";
        let mut rows = CopyIn::start(connection, copy).await?;
        for row in &self.inserted {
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
