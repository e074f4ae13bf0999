//! `fix` mends what is refused, and leaves the rest of the file alone.

use sakia_rules::{Sample, compile, compile_stored, fix};
use serde_json::{Value, json};

use crate::{
    recorded::{cases, check_rows},
    support::{ann, ids, raw, rules, stream},
};

fn fixed(text: &str, samples: &[Sample]) -> String {
    let new = fix(text, samples, &[]).text;
    assert_eq!(compile(&new).errors, [], "{new}");
    assert_eq!(fix(&new, samples, &[]).text, new);
    new
}

fn plain(query: &str) -> String {
    format!("config: {{edition: 3}}\nstreams:\n  s:\n    auto_subscribe: true\n    query: {query}\n")
}

fn sample(name: &str, document: Value) -> Sample {
    let documents = vec![raw(&document).into_bytes()];
    Sample { database: "app".into(), name: name.into(), is_default_database: true, documents, now: 0 }
}

#[test]
fn every_scalar_style_keeps_its_comments_layout_and_line_endings() {
    let old = "\u{feff}# Ünïcode ownerId\r
config: {edition: 3} # é\r
streams:\r
  a:\r
    queries:\r
      - SELECT 'é' AS id,\r
        ownerId FROM t # ownerId\r
      - 'SELECT ownerId FROM t WHERE auth.parameter(''role'') != ''guest'''\r
      - \"SELECT \\u00c9lan,\\n\\\r
        ownerId FROM t WHERE 1 != auth.parameter('a\\\\b')\"\r
      - >- # ownerId\r
\r
        SELECT * FROM t -- ownerId\r
\r
        WHERE ownerId = 'ownerId'\r
      - &both |\r
        SELECT * FROM t WHERE auth.parameter( -- why\r
          'role') NOT LIKE 'g%'\r
  b: {queries: [*both, SELECT ownerId FROM t]}\r
";
    let new = "\u{feff}# Ünïcode ownerId\r
config: {edition: 3} # é\r
streams:\r
  a:\r
    queries:\r
      - SELECT 'é' AS id,\r
        \"ownerId\" FROM t # ownerId\r
      - 'SELECT \"ownerId\" FROM t WHERE (auth.parameter(''role'') IS NOT NULL AND auth.parameter(''role'') != ''guest'')'\r
      - \"SELECT \\\"Élan\\\",\\n\\\r
        \\\"ownerId\\\" FROM t WHERE (auth.parameter('a\\\\b') IS NOT NULL AND 1 != auth.parameter('a\\\\b'))\"\r
      - >- # ownerId\r
\r
        SELECT * FROM t -- ownerId\r
\r
        WHERE \"ownerId\" = 'ownerId'\r
      - &both |\r
        SELECT * FROM t WHERE (auth.parameter( 'role') IS NOT NULL AND auth.parameter( -- why\r
          'role') NOT LIKE 'g%')\r
  b: {queries: [*both, SELECT \"ownerId\" FROM t]}\r
";
    assert_eq!(fixed(old, &[]), new);
}

#[test]
fn what_refers_to_a_respelled_name_still_finds_it() {
    for (old, new) in [
        ("SELECT _ID AS Id FROM Notes WHERE NOTES.a", "SELECT _id AS id FROM \"Notes\" WHERE NOTES.a"),
        ("SELECT N.a FROM notes AS N", "SELECT N.a FROM notes AS \"N\""),
        (
            "SELECT s.listId FROM (SELECT listId FROM t) s WHERE s.listId > 1",
            "SELECT s.listId AS \"listId\" FROM (SELECT \"listId\" FROM t) s WHERE s.listId > 1",
        ),
    ] {
        assert_eq!(fixed(&plain(old), &[]), plain(new));
    }
    let old = "bucket_definitions:
  lists:
    parameters:
      - SELECT listId FROM members WHERE userId = request.user_id() AND NOT token_parameters.isBanned = 1
      - SELECT 'public' AS listId
    data: [SELECT * FROM items WHERE listId = bucket.listId]
";
    let new = fixed(old, &[]);
    assert!(new.contains("SELECT \"listId\" AS listId FROM members"), "{new}");
    let documents = json!({
        "members": [{"listId": "own", "userId": "ann"}],
        "items": [{"id": 1, "listId": "own"}, {"id": 2, "listId": "public"}, {"id": 3, "listId": "other"}],
    });
    assert_eq!(
        ids(&new, &documents, &json!({"claims": {"sub": "ann", "parameters": {"isBanned": false}}})),
        ["1", "2"]
    );
}

#[test]
fn samples_choose_the_spelling_and_only_guesses_are_pointed_out() {
    let samples = [sample("myNotes", json!({"title": 1, "isPrivate": 1, "passwordHash": 1, "dueAt": 1, "dueat": 1}))];
    let old = plain("SELECT Title, dueAt, neverSeen, NULL AS PASSWORDHASH FROM MYNOTES WHERE NOT IsPrivate");
    let new =
        "SELECT title, \"dueAt\", \"neverSeen\", NULL AS \"passwordHash\" FROM \"myNotes\" WHERE NOT \"isPrivate\"";
    assert_eq!(fixed(&old, &samples), plain(new));
    let result = fix(&old, &samples, &[]);
    let guessed: Vec<_> = result.guesses.into_iter().map(|guess| &result.text[guess.span]).collect();
    assert_eq!(guessed, ["\"dueAt\"", "\"neverSeen\""]);
}

#[test]
fn a_token_without_the_claim_loses_its_rows_and_no_other_token_does() {
    let documents = json!({"t": [{"_id": 1}]});
    for condition in [
        "ROLE != 'guest'",
        "NOT (a OR ROLE = 'guest')",
        "NOT NOT ROLE NOT IN ('guest', 'x')",
        "NOT (a OR NOT ROLE NOT LIKE 'g%')",
    ] {
        let condition = condition.replace("ROLE", "auth.parameter('role')");
        let text = fixed(&stream(&format!("SELECT * FROM t WHERE {condition}")), &[]);
        let count = |client: Value| ids(&text, &documents, &client).len();
        let role = |role| json!({"claims": {"role": role}});
        assert_eq!([count(ann()), count(role("guest")), count(role("admin"))], [0, 0, 1], "{text}");
    }
}

#[test]
fn other_errors_stay_and_do_not_stop_it() {
    assert_eq!(
        fix(&plain("SELECT shout(ownerId) AS a FROM t"), &[], &[]).text,
        plain("SELECT shout(\"ownerId\") AS a FROM t")
    );
    assert_eq!(fix("streams: [", &[], &[]).text, "streams: [");
}

#[test]
fn a_recorded_case_that_loses_its_quotes_is_mended_to_its_recorded_rows() {
    let needs_quotes = |name: &str| name.contains(char::is_uppercase) && name.chars().all(char::is_alphanumeric);
    let mut count = 0;
    for case in cases().iter().filter(|case| case.get("error").is_none()) {
        let text = case["rules"].as_str().unwrap();
        let names = text.split('"').filter(|name| needs_quotes(name));
        let bare = names.fold(text.to_owned(), |text, name| text.replace(&format!("\"{name}\""), name));
        if bare != text && compile_stored(&bare).rules.is_some() {
            let new = fixed(&bare, &[]);
            check_rows(&rules(&new), case).unwrap_or_else(|reason| panic!("{}: {reason}\n{new}", case["name"]));
            count += 1;
        }
    }
    assert!(count >= 5, "{count}");
}

#[test]
fn a_name_that_starts_a_yaml_value_does_not_become_a_yaml_string() {
    let file = |condition: &str| plain("SELECT * FROM t") + &format!("writes:\n  t:\n    delete: {condition}\n");
    assert_eq!(fixed(&file("ownerId = auth.user_id()"), &[]), file("(\"ownerId\") = auth.user_id()"));
}

#[test]
fn a_column_that_hides_a_field_moves_behind_the_star() {
    for (old, new) in [
        ("SELECT NULL AS passwordHash, * FROM t", "SELECT *, NULL AS \"passwordHash\" FROM t"),
        ("SELECT NULL a, NULL AS b, * EXCEPT (c) FROM t", "SELECT * EXCEPT (c), NULL a, NULL AS b FROM t"),
        ("SELECT json_remove(a, '$.b') AS a, *, 1 AS c FROM t", "SELECT *, 1 AS c, json_remove(a, '$.b') AS a FROM t"),
        ("SELECT NULL AS a /* why */, * FROM t", "SELECT NULL AS a /* why */, *, NULL AS a FROM t"),
        ("SELECT * FROM t WHERE a<>NULL", "SELECT * FROM t WHERE a IS NOT NULL"),
    ] {
        assert_eq!(fixed(&plain(old), &[]), plain(new));
    }
}
