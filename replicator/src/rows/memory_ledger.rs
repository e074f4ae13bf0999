//! A ledger in memory, on which a deployment is tried out with samples.

use std::collections::BTreeMap;

use sakia_storage::{DocumentId, DocumentKey, LedgerRow, OpId, ViewId, segment::Action};

use super::diff::{Diff, Diffed, Scope};
use super::evaluate::Document;
use super::filed::Placed;
use super::place::{Surroundings, place};
use crate::plan::Plan;

#[derive(Clone, Default)]
pub struct MemoryLedger {
    pub rows: BTreeMap<DocumentKey, Vec<LedgerRow>>,
    pub staged: BTreeMap<DocumentKey, DocumentId>,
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
    pub fn diff(&mut self, plan: &Plan, document: Document<'_>, scope: Scope<'_>) -> Vec<MemoryOp> {
        let rows = self.rows.get(document.key()).cloned().unwrap_or_default();
        let mut diff = Diff::new(plan, self.last_op, 1);
        let placed = place_alone(document);
        diff.add(Document { placed: &placed, ..document }, &rows, scope).expect(SOUND);
        self.store(diff.finish())
    }

    /// Returns what the document adds to the cost of the switch.
    pub fn compare(&mut self, plan: &Plan, document: Document<'_>, scope: Scope<'_>) -> u64 {
        let rows = self.rows.get(document.key()).cloned().unwrap_or_default();
        let mut diff = Diff::new(plan, self.last_op, 1);
        let placed = place_alone(document);
        diff.compare(Document { placed: &placed, ..document }, &rows, scope).expect(SOUND);
        let outcome = diff.finish();
        let cost = outcome.switch_cost;
        self.store(outcome);
        cost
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

/// A sample lacks a document's parents and the rest of its group. So this takes it that they let it in.
fn place_alone(document: Document<'_>) -> Vec<Placed<'_>> {
    let around = || Surroundings { old: &[], is_shown: true, run: 0, parents: |_| Some("[]") };
    document.drafts().map(|draft| place(0, draft, around())).collect()
}
