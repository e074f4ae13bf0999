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
    /// From what was read for these documents, which are in order, before or after `in_flight` was stored.
    pub(super) fn new(
        documents: &[DocumentKey],
        mut packs: Packs,
        mut rows: Vec<LedgerRow>,
        in_flight: &LedgerWrites,
    ) -> Result<Self, Error> {
        in_flight.overlay_loose(documents, &mut rows);
        let mut loose: Vec<_> = rows.iter().map(|row| (row.document, row.view)).collect();
        loose.sort_unstable();
        packs.overlay(&in_flight.packs);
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

        let mut writes = LedgerWrites { packs: self.packs.rewrite(&in_packs)?, ..LedgerWrites::default() };
        for row in changed {
            let is_loose = !row.is_empty() && PackedRow::of(&row).is_none();
            match (was_loose(&row), is_loose) {
                (false, true) => writes.inserted.push(row),
                (true, true) => writes.updated.push(row),
                (true, false) => writes.deleted.push((row.document, row.view)),
                (false, false) => {}
            }
        }
        Ok(writes)
    }
}

#[cfg(test)]
mod tests;
