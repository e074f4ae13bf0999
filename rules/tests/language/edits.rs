//! Which changes of a stream keep its buckets.

use sakia_rules::{Rules, ViewKind};
use serde_json::{Value, json};

use crate::support::rules;

const MINE: &str = "SELECT _id AS id, title FROM todos WHERE owner = auth.user_id()";
const SHARED: &str = "SELECT * FROM items WHERE list IN (SELECT list FROM members WHERE person = auth.user_id())";

fn file(streams: Value) -> Rules {
    rules(&json!({"config": {"edition": 3}, "streams": streams}).to_string())
}

fn edits(old: &[&str], new: &[&str]) -> usize {
    let [old, new] = [old, new].map(|queries| file(json!({"s": {"queries": queries}})));
    let edits = new.edits_of(&old);
    let kind =
        |rules: &Rules, identity| rules.views().iter().find(|view| view.identity() == identity).map(|v| v.kind());
    for edit in &edits {
        assert_eq!([kind(&old, edit.from), kind(&new, edit.to)], [Some(ViewKind::Bucket); 2]);
        assert_eq!([kind(&new, edit.from), kind(&old, edit.to)], [None; 2]);
    }
    assert_eq!(old.edits_of(&new).len(), edits.len(), "an edit can be undone");
    edits.len()
}

#[test]
fn filters_columns_windows_and_more_queries_are_edits() {
    for new in [
        format!("{MINE} AND n >= 3"),
        format!("{MINE} AND due > datetime('now', '-1 day')"),
        format!("{MINE} OR assignee = auth.user_id()"),
        format!("{MINE} AND NOT done AND auth.parameter('paid')"),
        MINE.replace("title", "\"Title\", *"),
        MINE.replace("owner", "ifnull(delegate, owner)"),
    ] {
        assert_eq!(edits(&[MINE], &[&new]), 1, "{new}");
    }
    assert_eq!(edits(&[MINE], &["SELECT * FROM albums WHERE artist = auth.user_id()", MINE]), 1);
    assert_eq!(edits(&[SHARED], &[&SHARED.replace("*", "name").replace("())", "() AND active)")]), 1);
    assert_eq!(edits(&[MINE, SHARED], &[&SHARED.replace("*", "name"), &MINE.replace("title", "n")]), 2);
    let readers = "SELECT t.* FROM t WHERE auth.user_id() IN t.readers";
    assert_eq!(edits(&[readers], &[&readers.replace("t WHERE", "t, json_each(t.tags) e WHERE e.value = 1 AND")]), 1);
}

#[test]
fn another_match_or_collection_is_no_edit_and_a_lookup_needs_none() {
    for new in [
        format!("{MINE} AND org = auth.parameter('org')"),
        MINE.replace("owner = auth.user_id()", "org = auth.parameter('org')"),
        MINE.replace("todos", "notes"),
        MINE.replace(" WHERE owner = auth.user_id()", ""),
        MINE.to_owned(),
    ] {
        assert_eq!(edits(&[MINE], &[&new]), 0, "{new}");
    }
    assert_eq!(edits(&[SHARED], &[&SHARED.replace("())", "() AND active)")]), 0);
}

#[test]
fn an_old_view_goes_to_one_heir_by_preference_its_own_stream_and_only_if_nobody_still_uses_it() {
    let query = |filter: &str| json!({"query": format!("{MINE} AND {filter}")});
    let old = file(json!({"a": query("x"), "b": query("y")}));
    let new = file(json!({"c": query("z"), "b": query("y > 1"), "a": query("x > 1")}));
    let identity = |rules: &Rules, view: usize| rules.views()[view].identity();
    let pairs: Vec<_> = new.edits_of(&old).iter().map(|edit| [edit.from, edit.to]).collect();
    assert_eq!(pairs, [[identity(&old, 1), identity(&new, 1)], [identity(&old, 0), identity(&new, 2)]]);
    assert_eq!(file(json!({"renamed": query("z")})).edits_of(&old).len(), 1);
    assert_eq!(file(json!({"a": query("z"), "b": query("y"), "c": query("x")})).edits_of(&old), []);

    let staff = file(json!({"staff": {"query": "SELECT * FROM t WHERE auth.parameter('staff')"}}));
    assert_eq!(file(json!({"public": {"query": "SELECT * FROM t WHERE public"}})).edits_of(&staff), []);
}
