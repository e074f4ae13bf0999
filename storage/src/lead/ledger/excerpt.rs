//! Some documents' ledger rows, and where a change to them is stored. No I/O.

use super::{packs::Packs, writes::LedgerWrites};
use crate::{
    error::Error,
    format::{ledger::LedgerRow, pack::PackedRow},
    ids::{DocumentKey, ViewId},
};

/// Every view's row for some documents. Its lists are in key order.
#[derive(Default)]
pub struct Excerpt {
    rows: Vec<LedgerRow>,
    loose: Vec<(DocumentKey, ViewId)>,
    /// Among others, the pack in which each of the documents belongs.
    packs: Packs,
}

impl Excerpt {
    /// From what was read for these documents, which are in order. `unstored` are the writes that the read may have
    /// missed, oldest first.
    pub(super) fn new(
        documents: &[DocumentKey],
        mut packs: Packs,
        mut rows: Vec<LedgerRow>,
        unstored: &[&LedgerWrites],
    ) -> Result<Self, Error> {
        for writes in unstored {
            writes.overlay_loose(documents, &mut rows);
            packs.overlay(&writes.packs, documents);
        }
        let mut loose: Vec<_> = rows.iter().map(|row| (row.document, row.view)).collect();
        loose.sort_unstable();
        packs.read(documents, &mut rows)?;
        rows.sort_unstable_by(|a, b| a.key().cmp(&b.key()));
        Ok(Self { rows, loose, packs })
    }

    pub fn rows(&self) -> &[LedgerRow] {
        &self.rows
    }

    pub fn rows_of(&self, document: &DocumentKey) -> &[LedgerRow] {
        let rest = &self.rows[self.rows.partition_point(|row| row.document < *document)..];
        &rest[..rest.iter().take_while(|row| row.document == *document).count()]
    }

    /// What stores these distinct rows of its documents. An empty row is deleted.
    pub fn write(&self, mut changed: Vec<LedgerRow>) -> Result<LedgerWrites, Error> {
        changed.sort_unstable_by(|a, b| a.key().cmp(&b.key()));
        let was_loose = |row: &LedgerRow| self.loose.binary_search(&(row.document, row.view)).is_ok();
        let was_packed =
            |row: &LedgerRow| !was_loose(row) && self.rows_of(&row.document).iter().any(|old| old.view == row.view);
        let in_packs: Vec<&LedgerRow> =
            changed.iter().filter(|row| PackedRow::of(row).is_some() || was_packed(row)).collect();

        let mut writes = LedgerWrites::default();
        writes.packs = self.packs.rewrite(&in_packs)?;
        for row in changed {
            let (was_loose, is_loose) = (was_loose(&row), !row.is_empty() && PackedRow::of(&row).is_none());
            if was_loose || is_loose {
                writes.change_loose((row.document, row.view), was_loose, is_loose.then_some(row));
            }
        }
        Ok(writes)
    }
}

#[cfg(test)]
mod tests;
