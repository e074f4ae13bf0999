//! A ledger in memory, on which a deployment is tried out with samples.

use std::collections::BTreeMap;

use sakia_storage::{DocumentId, DocumentKey, LedgerRow, OpId, ViewId, index::IndexEntry, segment::Action};

use super::diff::{Diff, Diffed, Scope};
use super::draft::Draft;
use super::evaluate::Document;
use super::kin::Kin;
use super::limit_cost::cost_of_edited_limits;
use super::place::is_shown;
use crate::plan::Plan;

#[derive(Clone, Default)]
pub struct MemoryLedger {
    pub rows: BTreeMap<DocumentKey, Vec<LedgerRow>>,
    pub staged: BTreeMap<DocumentKey, DocumentId>,
    /// It stands for the index.
    pub kin: Kin,
    last_op: OpId,
}

/// An op that a diff has given.
pub struct MemoryOp {
    pub view: ViewId,
    /// The size of a PUT's data, or `None` for a REMOVE.
    pub put_bytes: Option<usize>,
}

const SOUND: &str = "a ledger in memory cannot be damaged";

impl MemoryLedger {
    pub fn diff<'a>(&mut self, plan: &Plan, document: Document<'a>, scope: Scope<'_>) -> Vec<MemoryOp> {
        let rows = self.rows.get(document.key()).cloned().unwrap_or_default();
        let mut diff = Diff::new(plan, self.last_op, 1);
        let place = |draft: Draft<'a>| self.kin.place(draft, self.kin.is_shown(draft.view(), document.key()));
        let placed = Vec::from_iter(document.drafts().map(place));
        diff.add(Document { placed: &placed, ..document }, &rows, scope).expect(SOUND);
        self.store(diff.finish())
    }

    /// Returns what the document adds to the cost of the switch.
    pub fn compare<'a>(&mut self, plan: &Plan, document: Document<'a>, scope: Scope<'_>) -> u64 {
        let rows = self.rows.get(document.key()).cloned().unwrap_or_default();
        let mut diff = Diff::new(plan, self.last_op, 1);
        // As in the leader, a row keeps its place under a limit until the switch.
        let place = |draft: Draft<'a>| {
            let stored = rows.iter().find(|row| row.view == draft.view());
            let old = IndexEntry::read_all(draft.view(), stored.map_or(&[], |row| row.index_entries().expect(SOUND)));
            self.kin.place(draft, is_shown(draft, &old.expect(SOUND), || None))
        };
        let placed = Vec::from_iter(document.drafts().map(place));
        diff.compare(Document { placed: &placed, ..document }, &rows, scope).expect(SOUND);
        let outcome = diff.finish();
        let cost = outcome.switch_cost;
        self.store(outcome);
        cost
    }

    /// What the groups of its rows add to that cost.
    pub fn cost_of_edited_limits(&self, plan: &Plan) -> u64 {
        cost_of_edited_limits(plan, &Vec::from_iter(self.rows.values().flatten().cloned())).expect(SOUND)
    }

    fn store(&mut self, outcome: Diffed<'_>) -> Vec<MemoryOp> {
        self.last_op = outcome.last_op;
        self.staged.extend(outcome.writes.staged.into_iter().map(|document| (document.key, document)));
        for row in outcome.ledger {
            let rows = self.rows.entry(row.document).or_default();
            rows.retain(|old| old.view != row.view);
            rows.extend((!row.is_empty()).then_some(row));
        }
        let ops = outcome.ops.iter().map(|one| MemoryOp {
            view: one.bucket.view(),
            put_bytes: if let Action::Put(_, data) = one.op.action { Some(data.len()) } else { None },
        });
        ops.collect()
    }
}
