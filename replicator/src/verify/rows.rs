//! Checks suspect rows again, between the ledger and the buckets, and repairs those that differ.
//!
//! An op enters the ledger and its bucket in one commit, leaves both in one commit, and never comes back. So whichever
//! side has it must be read after the side that lacks it. Then no write between the two reads can explain the difference.

use std::collections::BTreeSet;

use foldhash::HashSet;
use sakia_rules::ViewKind;
use sakia_storage::{
    DocumentKey, LedgerRow, OpId, ViewKey,
    index::Section,
    verify::{Fault, Layer},
};

use super::{
    documents::SuspectDocuments,
    matching::{Lost, Suspects, fingerprint, stored_fingerprints},
    run::Run,
};
use crate::error::Error;
use crate::writer::Flaw;

/// Each may lie in a segment of its own, which is read whole.
const ROWS_MAX: usize = 100;
/// Each may lie in a pack of its own.
const PARENTS_MAX: usize = 4096;

impl Run {
    /// Returns the documents that must be diffed again to finish the repair.
    pub(super) async fn recheck_rows(&mut self, suspects: &Suspects, lost: &Lost) -> Result<SuspectDocuments, Error> {
        let mut documents = SuspectDocuments::new();
        // A row with other data is a suspect on both sides.
        let mut checked = HashSet::default();
        for entries in suspects.entries.chunks(ROWS_MAX) {
            let flaws = self.check_entries(entries, lost, &mut checked).await?;
            self.mend(flaws, &mut documents).await?;
        }
        let mut stored = suspects.stored.clone();
        stored.retain(|row| self.plan.is_live(row.0.view()) && !checked.contains(row));
        for stored in stored.chunks(ROWS_MAX) {
            let flaws = self.check_stored(stored).await?;
            self.mend(flaws, &mut documents).await?;
        }
        Ok(documents)
    }

    async fn check_entries(
        &mut self,
        suspects: &[(DocumentKey, OpId)],
        lost: &Lost,
        checked: &mut HashSet<(ViewKey, OpId)>,
    ) -> Result<Vec<Flaw>, Error> {
        let mut wanted = Vec::new();
        for row in self.ledger_rows(suspects.iter().map(|(document, _)| *document)).await? {
            let entries = row.entries()?.into_iter().filter(|entry| suspects.contains(&(row.document, entry.op)));
            wanted.extend(entries.map(|entry| (row.document, (entry.key, entry.op))));
        }
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        checked.extend(wanted.iter().map(|(_, row)| *row));
        let readable: Vec<_> = wanted.iter().map(|(_, row)| *row).filter(|(key, op)| !lost.covers(key, *op)).collect();
        let stored = self.store().live_rows(&readable).await?;

        let mut flaws = Vec::new();
        for row in self.ledger_rows(wanted.iter().map(|(document, _)| *document)).await? {
            let document = row.document;
            for entry in row.entries()?.iter().filter(|entry| wanted.contains(&(document, (entry.key, entry.op)))) {
                let fault = match stored.iter().find(|stored| (stored.key, stored.op) == (entry.key, entry.op)) {
                    Some(stored) if stored_fingerprints(stored).contains(&fingerprint(&document, entry)) => continue,
                    Some(_) => Fault::Stale,
                    None => Fault::Missing,
                };
                let difference = self.names.of_row(Layer::Buckets, fault, Some(&document), entry.row());
                self.progress.findings.add(difference, self.repairs);
                flaws.push(Flaw::Entry { document, op: entry.op, is_stored: fault == Fault::Stale });
            }
        }
        Ok(flaws)
    }

    /// The notes have shown that the ledger lacked these.
    async fn check_stored(&mut self, suspects: &[(ViewKey, OpId)]) -> Result<Vec<Flaw>, Error> {
        let stored = self.store().live_rows(suspects).await?;
        let ledger = self.ledger_rows(stored.iter().filter_map(|row| row.document)).await?;
        for row in &stored {
            let name = (row.key, &row.table[..], &row.id[..]);
            let mut fault = Fault::Extra;
            for own in ledger.iter().filter(|own| Some(own.document) == row.document) {
                if own.entries()?.iter().any(|entry| entry.row() == name) {
                    fault = Fault::Stale;
                }
            }
            let difference = self.names.of_row(Layer::Buckets, fault, row.document.as_ref(), name);
            self.progress.findings.add(difference, self.repairs);
        }
        Ok(stored.into_iter().map(Flaw::Stored).collect())
    }

    /// Compares what these rows' documents hand down with the index, in one request of the writer. Children are judged by
    /// the index, so it must be right before the source is read.
    pub(super) async fn check_parents(&mut self, rows: &[LedgerRow]) -> Result<(), Error> {
        let is_parent = |row: &&LedgerRow| {
            row.has_index_entries()
                && self.plan.view(row.view).is_some_and(|view| view.rules.kind() == ViewKind::Parent)
        };
        let parents: Vec<DocumentKey> = rows.iter().filter(is_parent).map(|row| row.document).collect();
        for parents in parents.chunks(PARENTS_MAX) {
            let mut wrong = BTreeSet::new();
            for entry in self.writer.wrong_parents(self.plan.clone(), parents.iter().copied().collect()).await? {
                let (view, document) = (Section::split(&entry.key)?.0.view, entry.document()?);
                let difference = self.names.of_view(Layer::Buckets, Fault::Unlinked, view, Some(&document));
                self.progress.findings.add(difference, self.repairs);
                wrong.insert(document);
            }
            if self.repairs && !wrong.is_empty() {
                self.writer.mend_parents(self.plan.clone(), wrong).await;
            }
        }
        Ok(())
    }

    /// Those of the views that clients read. The buckets of any other may be deleted before its ledger rows are.
    async fn ledger_rows(&self, documents: impl Iterator<Item = DocumentKey>) -> Result<Vec<LedgerRow>, Error> {
        let mut rows = self.writer.ledger_rows(documents.collect()).await?;
        rows.retain(|row| self.plan.is_live(row.view));
        Ok(rows)
    }

    async fn mend(&self, flaws: Vec<Flaw>, documents: &mut SuspectDocuments) -> Result<(), Error> {
        if self.repairs && !flaws.is_empty() {
            let unknown = self.writer.mend(self.plan.clone(), flaws).await;
            documents.extend(unknown.into_iter().map(|document| (document, true)));
        }
        Ok(())
    }
}
