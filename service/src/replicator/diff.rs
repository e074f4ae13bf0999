//! A document's new rows against its ledger rows: the ops that turn one into the other. No I/O.

use sakia_storage::{
    BucketKey, Commit, Generation, LedgerChange, LedgerEntry, LedgerRow, OpId, Problem, ViewId,
    segment::{Action, Op, RowId, RowKey},
};

use super::{
    evaluate::{Document, RowRef},
    plan::Plan,
};

/// Which of a document's ledger rows a batch speaks for.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    /// `None` is every view of the plan.
    pub views: Option<&'a [ViewId]>,
    /// The collection's generation.
    pub generation: Generation,
    /// The views whose rows must get that generation even if nothing else changes, or the sweep would remove them.
    pub reconciling: &'a [ViewId],
}

/// An op for a bucket, and the PUT that it supersedes.
pub type BucketOp<'a> = (BucketKey, Op<'a>, Option<OpId>);

pub struct Diff<'a> {
    plan: &'a Plan,
    pub last_op: OpId,
    pub ops: Vec<BucketOp<'a>>,
    /// Has the ledger and lookup writes.
    pub commit: Commit,
    /// Documents that began to have a problem, and the first of them.
    pub problems: (usize, Option<Problem>),
    // Reused from one document to the next.
    old: Vec<(LedgerEntry<'a>, bool)>,
    new: Vec<NewRow<'a>>,
    entries: Vec<u8>,
}

struct NewRow<'a> {
    row: RowRef<'a>,
    /// The PUT that holds this row: the old one, until a new one is made.
    op: Option<OpId>,
    needs_put: bool,
}

impl<'a> Diff<'a> {
    pub fn new(plan: &'a Plan, last_op: OpId, documents: usize) -> Self {
        let (commit, problems, old, new, entries) = Default::default();
        Self { plan, last_op, ops: Vec::with_capacity(documents), commit, problems, old, new, entries }
    }

    pub fn document(
        &mut self,
        document: &'a Document,
        rows: impl Iterator<Item = RowRef<'a>>,
        ledger: &'a [LedgerRow],
        scope: Scope<'_>,
    ) -> Result<(), sakia_storage::Error> {
        let plan = self.plan;
        let is_in_scope =
            |view: ViewId| scope.views.map_or_else(|| plan.view(view).is_some(), |views| views.contains(&view));
        let ledger = ledger.iter().filter(|row| is_in_scope(row.view));
        self.old.clear();
        for row in ledger.clone() {
            self.old.extend(row.entries()?.into_iter().map(|entry| (entry, false)));
        }
        self.match_rows(rows);
        self.contest();
        self.emit(document);

        let new = std::mem::take(&mut self.new);
        let stored = |view: ViewId| ledger.clone().find(|row| row.view == view);
        for rows in new.chunk_by(|a, b| a.row.key.view() == b.row.key.view()) {
            let view = rows[0].row.key.view();
            self.record(document, view, rows, stored(view), scope);
        }
        let troubled = document.problems.iter().map(|(view, _)| *view).filter(|view| stored(*view).is_none());
        for view in ledger.clone().map(|row| row.view).chain(troubled) {
            if new.iter().all(|new| new.row.key.view() != view) {
                self.record(document, view, &[], stored(view), scope);
            }
        }
        self.new = new;
        Ok(())
    }

    /// Pairs each new row with its old entry, and marks that entry as kept.
    fn match_rows(&mut self, rows: impl Iterator<Item = RowRef<'a>>) {
        self.old.sort_unstable_by(|(a, _), (b, _)| {
            (a.key, a.table, a.id.as_bytes()).cmp(&(b.key, b.table, b.id.as_bytes()))
        });
        self.new.clear();
        for row in rows {
            let found = self.old.binary_search_by(|(old, _)| {
                (old.key, old.table, old.id.as_bytes()).cmp(&(row.key, row.table, row.id))
            });
            let old = found.ok().map(|index| {
                self.old[index].1 = true;
                self.old[index].0
            });
            self.new.push(NewRow {
                row,
                op: old.map(|old| old.op),
                needs_put: old.is_none_or(|old| old.hash != row.hash),
            });
        }
    }

    /// On a device the highest op id wins a row. So where views give one row different data, a PUT of one repeats all.
    fn contest(&mut self) {
        if self.new.iter().all(|new| new.needs_put) || self.new.iter().all(|new| !new.needs_put) {
            return;
        }
        let mut rows: Vec<&mut NewRow<'a>> = self.new.iter_mut().filter(|new| !new.row.table.is_empty()).collect();
        rows.sort_unstable_by_key(|new| (new.row.table, new.row.id));
        for copies in rows.chunk_by_mut(|a, b| (a.row.table, a.row.id) == (b.row.table, b.row.id)) {
            if copies.iter().any(|copy| copy.needs_put) && copies.iter().any(|copy| copy.row.hash != copies[0].row.hash)
            {
                copies.iter_mut().for_each(|copy| copy.needs_put = true);
            }
        }
    }

    fn emit(&mut self, document: &'a Document) {
        let document = document.key.as_bytes();
        for (old, _) in self.old.iter().filter(|(_, is_kept)| !is_kept) {
            self.last_op = self.last_op.next();
            if self.plan.view(old.key.view()).is_some_and(|view| view.is_lookup()) {
                self.commit.lookups.remove(old.key.as_lookup(), old.op, self.last_op);
            } else {
                let action = Action::Remove(RowKey { document, table: old.table, id: old.id });
                self.ops.push((old.key.as_bucket(), Op { id: self.last_op, action }, Some(old.op)));
            }
        }
        for NewRow { row, op, .. } in self.new.iter_mut().filter(|new| new.needs_put) {
            self.last_op = self.last_op.next();
            let superseded = op.replace(self.last_op);
            match self.plan.view(row.key.view()) {
                Some(view) if view.is_lookup() => {
                    self.commit.lookups.add(row.key.as_lookup(), self.last_op, row.data, view.is_live)
                }
                _ => {
                    let action = Action::Put(RowKey { document, table: row.table, id: RowId::Text(row.id) }, row.data);
                    self.ops.push((row.key.as_bucket(), Op { id: self.last_op, action }, superseded));
                }
            }
        }
    }

    /// Brings one view's ledger row up to date.
    fn record(
        &mut self,
        document: &Document,
        view: ViewId,
        rows: &[NewRow<'_>],
        stored: Option<&LedgerRow>,
        scope: Scope<'_>,
    ) {
        self.entries.clear();
        for NewRow { row, op, .. } in rows {
            let op = op.expect("every row has a PUT by now");
            LedgerEntry { key: row.key, table: row.table, id: RowId::Text(row.id), hash: row.hash, op }
                .write(&mut self.entries, &document.key);
        }
        let problem = document.problems.iter().find(|(of, _)| *of == view).map(|(_, problem)| &problem[..]);
        if let (Some(problem), None) = (problem, stored.and_then(|stored| stored.problem.as_ref())) {
            self.problems.0 += 1;
            self.problems.1 = self.problems.1.take().or_else(|| serde_json::from_slice(problem).ok());
        }
        let kind = match stored {
            None => LedgerChange::Insert,
            Some(_) if rows.is_empty() && problem.is_none() => LedgerChange::Delete,
            Some(stored) => {
                let needs_stamp = stored.generation != scope.generation && scope.reconciling.contains(&view);
                if stored.entries == self.entries && stored.problem.as_deref() == problem && !needs_stamp {
                    return;
                }
                LedgerChange::Update
            }
        };
        self.commit.ledger.push(kind, (document.key, view), scope.generation, &self.entries, problem);
    }
}
