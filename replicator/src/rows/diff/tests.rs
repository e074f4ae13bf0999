use std::sync::Arc;

use bson::{RawDocumentBuf, rawdoc};
use sakia_source::{Existence, Namespace, Time};
use sakia_storage::CollectionId;

use super::*;
use crate::rows::{Evaluated, Input, Target, documents};

const MINE: &str = "SELECT _id AS id, title, n FROM todos WHERE owner = auth.user_id()";
const BRIEF: &str = "SELECT _id AS id, title FROM todos";
const FULL: &str = "SELECT _id AS id, title, n FROM todos";
const RECENT: &str = "SELECT _id AS id FROM todos WHERE n > unixepoch('now')";

fn todo(owner: &str, title: &str, n: i32) -> Option<RawDocumentBuf> {
    Some(rawdoc! { "_id": "a", "owner": owner, "title": title, "n": n, "unsynced": n })
}

/// The ledger rows of one document.
#[derive(Default)]
struct Store {
    ledger: Vec<LedgerRow>,
    last_op: OpId,
    second: u64,
    staged: usize,
}

impl Store {
    fn evaluate(&self, target: Target, document: Option<RawDocumentBuf>) -> [Evaluated; 1] {
        let existence = if document.is_some() { Existence::Present } else { Existence::Absent };
        let bson = document.unwrap_or(rawdoc! { "_id": "a" }).into_bytes().into();
        [Evaluated::of(&[Input { target: Arc::new(target), bson, existence }], Time(self.second << 32)).unwrap()]
    }

    /// Returns the ops, each with its view.
    fn write(&mut self, plan: &Plan, document: Option<RawDocumentBuf>) -> String {
        let evaluated = self.evaluate(target(plan), document);
        let ledger = self.ledger.clone();
        let mut diff = Diff::new(plan, self.last_op, 1);
        let scope = Scope { views: None, generation: Generation(1), reconciling: &[] };
        diff.add(documents(&evaluated).next().unwrap(), &ledger, scope).unwrap();
        let outcome = diff.finish();
        self.ledger.retain(|old| outcome.ledger.iter().all(|new| new.view != old.view));
        self.ledger.extend(outcome.ledger.into_iter().filter(|row| !row.is_empty()));
        self.last_op = outcome.last_op;
        self.staged += outcome.writes.staged.len();
        let describe = |BucketOp { bucket, op, .. }: &BucketOp<'_>| {
            format!("{}{}", if matches!(op.action, Action::Put(..)) { "PUT" } else { "REMOVE" }, bucket.view())
        };
        outcome.ops.iter().map(describe).collect::<Vec<_>>().join(" ")
    }

    fn compare(&self, plan: &Plan, document: Option<RawDocumentBuf>) -> Difference {
        let evaluated = self.evaluate(target(plan).for_comparison(plan), document);
        let mut diff = Diff::new(plan, self.last_op, 1);
        diff.compare(documents(&evaluated).next().unwrap(), &self.ledger, &plan.view_ids()).unwrap()
    }
}

fn target(plan: &Plan) -> Target {
    Target::new(plan, CollectionId(1), Namespace { database: "app".into(), name: "todos".into() })
}

#[test]
fn only_what_differs_gives_an_op() {
    let plan = Plan::sample(&[(1, MINE)], &[]);
    let mut store = Store::default();
    for (what, document, expected) in [
        ("an insert", todo("ann", "x", 1), "PUT1"),
        ("the same again", todo("ann", "x", 1), ""),
        ("a new title", todo("ann", "y", 1), "PUT1"),
        ("a new owner", todo("bea", "y", 1), "REMOVE1 PUT1"),
        ("a delete", None, "REMOVE1"),
        ("another", None, ""),
    ] {
        assert_eq!(store.write(&plan, document), expected, "{what}");
    }
    assert!(store.ledger.is_empty());
}

#[test]
fn the_later_view_s_put_is_always_the_later_op() {
    let mut store = Store::default();
    let brief_wins = Plan::sample(&[(2, FULL), (1, BRIEF)], &[]);
    let full_wins = Plan::sample(&[(1, BRIEF), (2, FULL)], &[]);
    for (what, plan, document, expected) in [
        ("an insert", &full_wins, todo("ann", "x", 1), "PUT1 PUT2"),
        ("the winner changes", &full_wins, todo("ann", "x", 2), "PUT2"),
        ("the streams swap", &brief_wins, todo("ann", "x", 2), "PUT1"),
        ("the loser changes", &brief_wins, todo("ann", "x", 3), "PUT2 PUT1"),
        ("nothing changes", &brief_wins, todo("ann", "x", 3), ""),
    ] {
        assert_eq!(store.write(plan, document), expected, "{what}");
    }
}

#[test]
fn an_edit_stages_the_documents_that_it_changes() {
    for (edited, expected) in [
        ("SELECT n, title, _id AS id FROM todos", Difference::None),
        ("SELECT _id AS id, title, n FROM todos WHERE n > 0", Difference::None),
        ("SELECT _id AS id, title, n FROM todos WHERE n > 5", Difference::Rows),
        ("SELECT _id AS id, title, n FROM todos WHERE n > unixepoch('now')", Difference::Detail),
        (BRIEF, Difference::Rows),
    ] {
        let plan = Plan::sample(&[(1, FULL)], &[(1, edited)]);
        let mut store = Store::default();
        assert_eq!(store.write(&plan, todo("ann", "x", 3)), "PUT1", "the active rules still hold");
        assert_eq!(store.staged, usize::from(expected != Difference::None), "the stream, for {edited}");
        assert_eq!(store.compare(&plan, todo("ann", "x", 3)), expected, "the scan, for {edited}");
    }
}

#[test]
fn a_row_in_a_window_is_due_when_it_leaves() {
    let plan = Plan::sample(&[(1, RECENT)], &[]);
    let mut store = Store::default();
    assert_eq!(store.write(&plan, todo("ann", "x", 30)), "PUT1");
    assert_eq!(store.ledger[0].due.as_ref().map(|due| due.second), Some(30));
    store.second = 30;
    assert_eq!(store.write(&plan, todo("ann", "x", 30)), "REMOVE1");
    assert!(store.ledger.is_empty());
}
