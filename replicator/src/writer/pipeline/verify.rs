//! The writer's part in a verification. A read that fails here leaves the writer sound, so it need not end the term.

use std::collections::BTreeSet;

use sakia_storage::{
    DocumentKey, Error, Generation, LedgerRow, OpId, Writes,
    index::{IndexEntry, IndexRange, Indexed, Zone},
};

use super::{Pipeline, unstored};
use crate::plan::Plan;
use crate::rows::{self, Diff, Evaluated, Scope, compute, with_placed};
use crate::writer::{
    batch::Batch,
    mend::{Flaw, Mending},
    request::Rehearsed,
};

impl Pipeline {
    /// Diffs distinct documents as if they had changed, and stores nothing. Returns those whose ledger rows would change.
    pub async fn rehearse(&mut self, plan: &Plan, evaluated: &[Evaluated]) -> Result<Vec<Rehearsed>, Error> {
        let scope = Scope { views: None, generation: Generation::default(), reconciling: &[] };
        let mut batch = Batch::new(rows::documents(evaluated).collect());
        let mut rehearsed = Vec::new();
        while !batch.is_empty() {
            let (documents, ledger) = self.next_part(&mut batch, |document| *document.key()).await?;
            // What a deployment's comparison has learnt of parents must stay as it is.
            let edited = std::mem::take(&mut self.parents.edited);
            let placed = self.placer(plan, None).place(&documents, &ledger, None).await;
            self.parents.edited = edited;
            let placed = placed?;
            let mut diff = Diff::new(plan, self.last_op, 0);
            compute(documents.len(), || {
                with_placed(&documents, &placed)
                    .try_for_each(|document| diff.add(document, ledger.rows_of(document.key()), scope))
            })?;
            for changed in diff.finish().ledger.chunk_by(|a, b| a.document == b.document) {
                let document = changed[0].document;
                rehearsed.push(Rehearsed {
                    document,
                    stored: ledger.rows_of(&document).to_vec(),
                    changed: changed.to_vec(),
                });
            }
        }
        Ok(rehearsed)
    }

    pub async fn ledger_rows(&mut self, documents: BTreeSet<DocumentKey>) -> Result<Vec<LedgerRow>, Error> {
        let mut batch = Batch::new(documents.into_iter().collect());
        let mut rows = Vec::new();
        while !batch.is_empty() {
            rows.extend_from_slice(self.next_part(&mut batch, |document| *document).await?.1.rows());
        }
        Ok(rows)
    }

    /// What these parents hand down by the ledger, wherever the index says something else.
    pub async fn wrong_parents(
        &mut self,
        plan: &Plan,
        documents: BTreeSet<DocumentKey>,
    ) -> Result<Vec<Indexed>, Error> {
        let mut listed = Vec::new();
        for row in self.ledger_rows(documents).await?.iter().filter(|row| plan.is_live(row.view)) {
            let entries = IndexEntry::read_all(row.view, row.index_entries()?)?;
            let parents = entries.iter().filter(|entry| entry.section.zone == Zone::Parents);
            listed.extend(parents.map(|entry| Indexed { key: entry.key(&row.document), value: entry.value.to_vec() }));
        }
        listed.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        let ranges: Vec<_> = listed.iter().map(|entry| IndexRange::new(entry.key.clone())).collect();
        let mut index =
            self.reader.index(unstored(&self.in_flight, &self.gathered.writes).map(|it| &it.index).collect());
        let mut stored = index.read(&ranges, 1, usize::MAX).await?;
        let mut wrong = Vec::new();
        for (entry, range) in listed.into_iter().zip(&ranges) {
            if !stored.find(range)?.entries.contains(&entry) {
                wrong.push(entry);
            }
        }
        Ok(wrong)
    }

    /// Their children stay where they are until each is diffed again.
    pub async fn mend_parents(&mut self, plan: &Plan, documents: BTreeSet<DocumentKey>) -> Result<(), Error> {
        let wrong = self.wrong_parents(plan, documents).await?;
        let mut index = self.reader().await?.index(Vec::new());
        index.change(wrong.into_iter().map(|entry| (entry.key, Some(entry.value))).collect()).await?;
        let writes = Writes { index: index.finish(), ..Writes::default() };
        self.forget_parents();
        self.commit_alone(writes).await?;
        self.settle().await.map(drop)
    }

    /// The last op that is stored.
    pub async fn last_op(&mut self) -> Result<OpId, Error> {
        self.settle().await?;
        Ok(self.last_op)
    }

    pub async fn forget_heads(&mut self) -> Result<(), Error> {
        self.settle().await?;
        self.heads.clear();
        Ok(())
    }

    /// Returns, once the repair is stored, the documents that must be diffed again.
    pub async fn mend(&mut self, plan: &Plan, flaws: &[Flaw]) -> Result<BTreeSet<DocumentKey>, Error> {
        let mut batch = Batch::new(flaws.iter().collect());
        let mut unknown = BTreeSet::new();
        while !batch.is_empty() {
            let (flaws, ledger) = self.next_part(&mut batch, |flaw| flaw.document()).await?;
            let mut mending = Mending::new(plan, &flaws, ledger.rows(), self.last_op)?;
            self.gathered.add_ops(&mending.ops, |_| true);
            self.last_op = mending.last_op;
            let ledger = ledger.write(mending.ledger)?;
            self.commit_alone(Writes { ledger, lookups: mending.lookups, ..Writes::default() }).await?;
            unknown.append(&mut mending.unknown);
        }
        self.settle().await?;
        Ok(unknown)
    }
}
