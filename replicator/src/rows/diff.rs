//! A document's new rows against its ledger rows: the ops that turn one into the other.

use sakia_storage::{
    BucketOp, DocumentId, Due, Error, Generation, LedgerEntry, LedgerRow, OpId, Problem, ViewId, Writes,
    segment::{Action, Op, RowId, RowKey},
};

use super::{evaluate::Document, filed::FiledRow};
use crate::plan::Plan;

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

/// What the documents so far come to.
#[derive(Default)]
pub struct Diffed<'a> {
    pub last_op: OpId,
    pub ops: Vec<BucketOp<'a>>,
    /// The ledger rows that change.
    pub ledger: Vec<LedgerRow>,
    /// The rest.
    pub writes: Writes,
    /// What the documents that a comparison has staged will cost the switch.
    pub switch_cost: u64,
    /// How many documents began to have a problem, and the first of them.
    pub problem_count: usize,
    pub first_problem: Option<Problem>,
}

pub struct Diff<'a> {
    plan: &'a Plan,
    outcome: Diffed<'a>,
    // Reused from one document to the next.
    old: Vec<OldRow<'a>>,
    new: Vec<NewRow<'a>>,
    entries: Vec<u8>,
}

struct OldRow<'a> {
    entry: LedgerEntry<'a>,
    is_kept: bool,
}

struct NewRow<'a> {
    row: FiledRow<'a>,
    /// The PUT that holds this row: the old one, until a new one is made.
    op: Option<OpId>,
    needs_put: bool,
}

impl<'a> Diff<'a> {
    pub fn new(plan: &'a Plan, last_op: OpId, documents: usize) -> Self {
        let outcome = Diffed {
            last_op,
            ops: Vec::with_capacity(documents),
            ledger: Vec::with_capacity(documents),
            ..Diffed::default()
        };
        Self { plan, outcome, old: Vec::new(), new: Vec::new(), entries: Vec::new() }
    }

    pub fn finish(self) -> Diffed<'a> {
        self.outcome
    }

    pub fn add(&mut self, document: Document<'a>, ledger: &'a [LedgerRow], scope: Scope<'_>) -> Result<(), Error> {
        let plan = self.plan;
        let is_in_scope = |view| scope.views.map_or_else(|| plan.view(view).is_some(), |views| views.contains(&view));
        let ledger = ledger.iter().filter(|row| is_in_scope(row.view));
        self.pair(document, ledger.clone())?;
        let is_contested = self.order_rivals();
        if document.is_changed_by_edit() || is_contested && document.is_compared() {
            self.outcome.writes.staged.push(DocumentId { key: *document.key(), id: document.id().to_vec() });
        }
        self.emit(document);

        let new = std::mem::take(&mut self.new);
        let stored = |view: ViewId| ledger.clone().find(|row| row.view == view);
        for rows in new.chunk_by(|a, b| a.row.key.view() == b.row.key.view()) {
            let view = rows[0].row.key.view();
            self.record(document, view, rows, stored(view), scope);
        }
        let is_noted = |view: &ViewId| document.notes().iter().any(|note| note.view == *view);
        let only_placed = document.placed.iter().map(|placed| placed.view).filter(|view| !is_noted(view));
        let unstored = document.notes().iter().map(|note| note.view).chain(only_placed);
        for view in ledger.clone().map(|row| row.view).chain(unstored.filter(|view| stored(*view).is_none())) {
            if new.iter().all(|new| new.row.key.view() != view) {
                self.record(document, view, &[], stored(view), scope);
            }
        }
        self.new = new;
        Ok(())
    }

    /// Stages a document that was evaluated by the next rules, if they change what clients or operators see of it. It
    /// gives no op. If the next rules only make the document due sooner, that is recorded now, and spares the switch.
    pub fn compare(&mut self, document: Document<'a>, ledger: &'a [LedgerRow], scope: Scope<'_>) -> Result<(), Error> {
        let views = scope.views.expect("a comparison names its views");
        self.pair(document, ledger.iter().filter(|row| views.contains(&row.view)))?;
        self.order_rivals();
        let stored = |view: ViewId| ledger.iter().find(|row| row.view == view);
        let has_other_problem = |view: &ViewId| {
            let note = document.notes().iter().find(|note| note.view == *view);
            stored(*view).and_then(|row| row.problem.as_ref()) != note.and_then(|note| note.problem.as_ref())
        };
        let ops =
            self.old.iter().filter(|old| !old.is_kept).count() + self.new.iter().filter(|new| new.needs_put).count();
        let mut is_moved = document.placed.iter().any(|placed| placed.has_edited_ancestor);
        for view in views {
            is_moved |= stored(*view).map_or(Ok(&[][..]), LedgerRow::index_entries)? != document.index_entries(*view);
        }
        if ops > 0 || is_moved || document.is_changed_by_edit() || views.iter().any(has_other_problem) {
            self.outcome.writes.staged.push(DocumentId { key: *document.key(), id: document.id().to_vec() });
            self.outcome.switch_cost += document.switch_cost(ops);
            return Ok(());
        }
        for (view, second) in document.notes().iter().filter_map(|note| Some((note.view, note.due?))) {
            let row = stored(view);
            if row.and_then(|row| row.due.as_ref()).is_none_or(|due| second < due.second) {
                self.outcome.ledger.push(LedgerRow {
                    document: *document.key(),
                    view,
                    generation: scope.generation,
                    entries: row.map(|row| row.entries.clone()).unwrap_or_default(),
                    problem: row.and_then(|row| row.problem.clone()),
                    due: Some(Due { second, id: document.id().to_vec() }),
                });
            }
        }
        Ok(())
    }

    /// Pairs each new row with its old entry.
    fn pair(&mut self, document: Document<'a>, ledger: impl Iterator<Item = &'a LedgerRow>) -> Result<(), Error> {
        self.old.clear();
        for row in ledger {
            self.old.extend(row.entries()?.into_iter().map(|entry| OldRow { entry, is_kept: false }));
        }
        self.old.sort_unstable_by(|OldRow { entry: a, .. }, OldRow { entry: b, .. }| {
            (a.key, a.table, a.id.as_bytes()).cmp(&(b.key, b.table, b.id.as_bytes()))
        });
        self.new.clear();
        for row in document.rows() {
            let found = self.old.binary_search_by(|OldRow { entry, .. }| {
                (entry.key, entry.table, entry.id.as_bytes()).cmp(&(row.key, row.table, row.id))
            });
            let old = found.ok().map(|index| {
                self.old[index].is_kept = true;
                self.old[index].entry
            });
            let is_same = old.is_some_and(|old| old.has_data(row.digest, row.data));
            self.new.push(NewRow { row, op: old.map(|old| old.op), needs_put: !is_same });
        }
        Ok(())
    }

    /// On a device the highest op id wins a row. So where views give one row different data, their PUTs must rise in
    /// the order of the views. Returns whether there is such a row.
    fn order_rivals(&mut self) -> bool {
        if self.new.iter().all(|new| new.row.digest == self.new[0].row.digest) {
            return false;
        }
        let mut is_contested = false;
        let mut rows: Vec<&mut NewRow<'a>> = self.new.iter_mut().filter(|new| !new.row.table.is_empty()).collect();
        rows.sort_by_key(|new| (new.row.table, new.row.id));
        for rivals in rows.chunk_by_mut(|a, b| (a.row.table, a.row.id) == (b.row.table, b.row.id)) {
            let mut to_beat: Option<OpId> = None;
            for equals in rivals.chunk_by_mut(|a, b| a.row.digest == b.row.digest) {
                is_contested |= to_beat.is_some();
                equals.iter_mut().for_each(|copy| copy.needs_put |= copy.op < to_beat);
                let op = |copy: &&mut NewRow<'_>| if copy.needs_put { Some(OpId(i64::MAX)) } else { copy.op };
                to_beat = equals.iter().map(op).max().flatten();
            }
        }
        is_contested
    }

    fn emit(&mut self, document: Document<'a>) {
        let document = document.key().as_bytes();
        let Diffed { last_op, ops, writes, .. } = &mut self.outcome;
        for OldRow { entry, .. } in self.old.iter().filter(|old| !old.is_kept) {
            *last_op = last_op.next();
            if self.plan.view(entry.key.view()).is_some_and(|view| view.is_lookup()) {
                writes.lookups.remove(entry.key.as_lookup(), entry.op, *last_op);
            } else {
                let action = Action::Remove(RowKey { document, table: entry.table, id: entry.id });
                let op = Op { id: *last_op, action };
                ops.push(BucketOp { bucket: entry.key.as_bucket(), op, supersedes: Some(entry.op) });
            }
        }
        for NewRow { row, op, .. } in self.new.iter_mut().filter(|new| new.needs_put) {
            *last_op = last_op.next();
            let supersedes = op.replace(*last_op);
            match self.plan.view(row.key.view()) {
                Some(view) if view.is_lookup() => {
                    writes.lookups.add(row.key.as_lookup(), *last_op, row.data, view.is_live);
                }
                _ => {
                    let action = Action::Put(RowKey { document, table: row.table, id: RowId::Text(row.id) }, row.data);
                    ops.push(BucketOp { bucket: row.key.as_bucket(), op: Op { id: *last_op, action }, supersedes });
                }
            }
        }
    }

    /// Brings one view's ledger row up to date.
    fn record(
        &mut self,
        document: Document<'_>,
        view: ViewId,
        rows: &[NewRow<'_>],
        stored: Option<&LedgerRow>,
        scope: Scope<'_>,
    ) {
        let entries = rows.iter().map(|NewRow { row, op, .. }| {
            let op = op.expect("every row has a PUT by now");
            LedgerEntry { key: row.key, table: row.table, id: RowId::Text(row.id), hash: row.digest, op }
        });
        LedgerRow::write_entries(&mut self.entries, document.key(), document.index_entries(view), entries);
        let note = document.notes().iter().find(|note| note.view == view);
        let (problem, due) = match stored.filter(|_| document.is_unread()) {
            Some(stored) => (stored.problem.as_deref(), stored.due.clone()),
            None => (
                note.and_then(|note| note.problem.as_deref()),
                note.and_then(|note| note.due).map(|second| Due { second, id: document.id().to_vec() }),
            ),
        };
        if let Some(problem) = problem.filter(|_| stored.is_none_or(|stored| stored.problem.is_none())) {
            self.outcome.problem_count += 1;
            self.outcome.first_problem =
                self.outcome.first_problem.take().or_else(|| serde_json::from_slice(problem).ok());
        }
        let is_current = stored.is_some_and(|stored| {
            let needs_stamp = stored.generation != scope.generation && scope.reconciling.contains(&view);
            !needs_stamp && stored.entries == self.entries && stored.problem.as_deref() == problem && stored.due == due
        });
        if !is_current {
            self.outcome.ledger.push(LedgerRow {
                document: *document.key(),
                view,
                generation: scope.generation,
                entries: self.entries.clone(),
                problem: problem.map(Vec::from),
                due,
            });
        }
    }
}

#[cfg(test)]
mod tests;
