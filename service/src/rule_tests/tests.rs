use jiff::Timestamp;
use sakia_rules::Rules;

use super::*;

const RULES: &str = "config: { edition: 3 }
streams:
  todos:
    auto_subscribe: true
    query: SELECT * EXCEPT (_id, pin), _id AS id FROM todos WHERE owner = auth.user_id() AND (due IS NULL OR due > datetime('now'))
  news: { auto_subscribe: true, query: SELECT _id AS id FROM news }
  board: { query: \"SELECT _id AS id FROM cards WHERE owner = auth.user_id() AND board = subscription.parameter('id')\" }
writes:
  todos:
    columns: { title: string }
    update: owner = auth.user_id()
    checks: [{ test: length(title) <= 5, message: A title is short. }]
";
const DOCUMENTS: &str = "documents:
  todos:
    - { _id: t1, owner: ann, done: true, tags: [a], pin: 7 }
    - { _id: t2, owner: bea, due: { $date: '2030-01-31T00:00:00Z' } }
  cards: [{ _id: 5, owner: cal, board: b }]
";

fn rules() -> Rules {
    sakia_rules::compile(RULES).rules.unwrap()
}

fn differences(test: &str) -> String {
    match TestFile::parse(&format!("{DOCUMENTS}tests: [{{ name: only, {test} }}]")) {
        Ok(file) => file.run(&rules(), Timestamp::UNIX_EPOCH).remove(0).differences.join("; "),
        Err(error) => format!("error: {error:#}"),
    }
}

#[test]
fn a_test_passes_only_if_a_device_gets_exactly_its_rows() {
    for (test, expected) in [
        ("user: ann, rows: { todos: [t1] }", ""),
        ("user: ann, rows: { todos: [{ id: t1, owner: ann, done: true, tags: [a] }] }", ""),
        (
            "user: ann, rows: { todos: [{ id: t1, done: 1, tags: [a], pin: 7 }] }",
            "todos t1 has owner = \"ann\", and should have null; todos t1 has pin = null, and should have 7",
        ),
        ("user: cal, rows: { todos: [t1] }", "todos t1 is not sent"),
        (
            "user: cal, subscribe: [{ stream: board, parameters: { id: b } }], rows: {}",
            "cards 5 is sent, and should not be: {}",
        ),
        ("user: cal, subscribe: [{ stream: bord }], rows: {}", "the rules have no stream `bord`"),
        ("user: bea, at: 2030-01-30, rows: { todos: [t2] }", ""),
        ("user: bea, at: 2030-02-01, rows: {}", ""),
    ] {
        assert_eq!(differences(test), expected, "{test}");
    }
}

#[test]
fn an_upload_is_judged_as_the_service_would() {
    let patch = |id, title| format!("upload: {{ op: PATCH, table: todos, id: {id}, op_data: {{ title: {title} }} }}");
    for (user, upload, result, expected) in [
        ("ann", patch("t1", "short"), "accepted", ""),
        ("bea", patch("t1", "short"), "UNAUTHORIZED", ""),
        ("ann", patch("gone", "short"), "NOT_FOUND", ""),
        ("ann", patch("t1", "too long"), "INVALID_DATA, message: is short", ""),
        (
            "ann",
            patch("t1", "too long"),
            "INVALID_DATA, message: other",
            "expected: INVALID_DATA other; got:      INVALID_DATA",
        ),
        ("ann", patch("t1", "short"), "UNAUTHORIZED", "expected: UNAUTHORIZED; got:      accepted"),
    ] {
        let found = differences(&format!("user: {user}, {upload}, result: {result}"));
        assert!(found.starts_with(expected) && found.is_empty() == expected.is_empty(), "{upload}: {found}");
    }
}

#[test]
fn a_test_that_would_check_nothing_is_an_error() {
    for (test, expected) in [
        ("user: ann", "either `rows`"),
        ("rows: {}", "needs a `user`"),
        ("user: ann, row: {}", "unknown field `row`"),
        ("user: ann, rows: { todos: [{ title: a }] }", "has no `id`"),
        ("user: ann, rows: {}, at: soon", "`at`"),
        ("user: ann, upload: { op: DELETE, table: todos, id: t1 }", "`upload` and `result`"),
        ("user: ann, upload: { op: DELETE, table: todos, id: t1 }, result: refused", "write `accepted`"),
    ] {
        let found = differences(test);
        assert!(found.starts_with("error") && found.contains(expected), "{test}: {found}");
    }
}

#[test]
fn the_starter_passes_and_notices_a_stream_that_opens() {
    let file = TestFile::parse(&starter(&rules()).unwrap()).unwrap();
    assert!(file.run(&rules(), Timestamp::now())[0].differences.is_empty());
    let leaky = sakia_rules::compile(&RULES.replacen("owner = auth.user_id() AND", "", 1)).rules.unwrap();
    assert_eq!(file.run(&leaky, Timestamp::now())[0].differences, ["todos unowned is sent, and should not be: {}"]);
}
