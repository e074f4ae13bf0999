use std::sync::Arc;

use bson::{RawDocumentBuf, rawdoc};
use sakia_source::{Existence, Namespace, Time};
use sakia_storage::CollectionId;

use super::*;
use crate::rows::{Evaluated, Input, MemoryLedger, MemoryOp, Target, documents};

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
    ledger: MemoryLedger,
    second: u64,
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
        let scope = Scope { views: None, generation: Generation(1), reconciling: &[] };
        let ops = self.ledger.diff(plan, documents(&evaluated).next().unwrap(), scope);
        let describe = |op: &MemoryOp| format!("{}{}", if op.put_bytes.is_some() { "PUT" } else { "REMOVE" }, op.view);
        ops.iter().map(describe).collect::<Vec<_>>().join(" ")
    }

    fn compare(&mut self, plan: &Plan, document: Option<RawDocumentBuf>) {
        let evaluated = self.evaluate(target(plan).for_comparison(plan), document);
        let scope = Scope { views: Some(&plan.view_ids()), generation: Generation(1), reconciling: &[] };
        self.ledger.compare(plan, documents(&evaluated).next().unwrap(), scope);
    }

    fn rows(&self) -> Vec<&LedgerRow> {
        self.ledger.rows.values().flatten().collect()
    }

    fn due(&self) -> Option<i64> {
        self.rows().iter().find_map(|row| Some(row.due.as_ref()?.second))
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
    assert!(store.rows().is_empty());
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
fn an_edit_stages_the_documents_that_it_changes_and_records_an_earlier_due_time_at_once() {
    for (edited, is_staged, due) in [
        ("SELECT n, title, _id AS id FROM todos", false, None),
        ("SELECT _id AS id, title, n FROM todos WHERE n > 0", false, None),
        ("SELECT _id AS id, title, n FROM todos WHERE n > 5", true, None),
        ("SELECT _id AS id, title, n FROM todos WHERE n > unixepoch('now')", false, Some(3)),
        ("SELECT _id AS id FROM lists", true, None),
        (BRIEF, true, None),
    ] {
        let plan = Plan::sample(&[(1, FULL)], &[(1, edited)]);
        let (mut streamed, mut scanned) = (Store::default(), Store::default());
        assert_eq!(streamed.write(&plan, todo("ann", "x", 3)), "PUT1", "the active rules still hold");
        scanned.write(&Plan::sample(&[(1, FULL)], &[]), todo("ann", "x", 3));
        scanned.compare(&plan, todo("ann", "x", 3));
        for (way, store) in [("stream", streamed), ("scan", scanned)] {
            assert_eq!((!store.ledger.staged.is_empty(), store.due()), (is_staged, due), "the {way}, for {edited}");
        }
    }
}

#[test]
fn a_row_in_a_window_is_due_when_it_leaves() {
    let plan = Plan::sample(&[(1, RECENT)], &[]);
    let mut store = Store::default();
    assert_eq!(store.write(&plan, todo("ann", "x", 30)), "PUT1");
    assert_eq!(store.due(), Some(30));
    store.second = 30;
    assert_eq!(store.write(&plan, todo("ann", "x", 30)), "REMOVE1");
    assert!(store.rows().is_empty());
}
