//! Inputs on which the PowerSync Service leaks rows, loses them or fails, and forms that it lacks.

use serde_json::{Value, json};

use crate::support::{ann, definition, ids, refusal, rows, stream, value};

const NONE: [&str; 0] = [];

fn assert_values(document: Value, expectations: &[(&str, &str)]) {
    for (expression, expected) in expectations {
        assert_eq!(value(expression, document.clone()).as_deref(), Some(*expected), "{expression}");
    }
}

#[test]
fn two_conditions_on_one_parameter_are_both_tested() {
    let documents =
        json!({"t": [{"_id": 1, "a": "ann", "b": "ann"}, {"_id": 2, "a": "ann", "b": "bo"}, {"_id": 3, "b": "ann"}]});
    let data = definition(
        json!("SELECT request.user_id() AS p"),
        "SELECT _id AS id FROM t WHERE a = bucket.p AND b = bucket.p",
    );
    assert_eq!(ids(&data, &documents, &ann()), ["1"]);
    let parameters = json!("SELECT _id AS p FROM t WHERE a = request.user_id() AND b = request.user_id()");
    assert_eq!(ids(&definition(parameters, "SELECT _id AS id FROM t WHERE _id = bucket.p"), &documents, &ann()), ["1"]);
}

#[test]
fn null_matches_nothing_in_an_array_or_a_subquery() {
    let documents = json!({"t": [{"_id": 1, "list": [null]}, {"_id": 2, "who": "ann", "k": null}]});
    let array =
        definition(json!("SELECT token_parameters.none AS p"), "SELECT _id AS id FROM t WHERE bucket.p IN list");
    assert_eq!(ids(&array, &documents, &ann()), NONE);
    let request = definition(
        json!("SELECT _id AS p FROM t WHERE k IN request.jwt() -> 'ks'"),
        "SELECT _id AS id FROM t WHERE _id = bucket.p",
    );
    assert_eq!(ids(&request, &documents, &json!({"claims": {"ks": [null]}})), NONE);
    let subquery = stream("SELECT _id AS id FROM t WHERE k IN (SELECT k FROM t WHERE who = auth.user_id())");
    assert_eq!(ids(&subquery.replace(":3", ":2"), &documents, &ann()), NONE);
}

#[test]
fn integers_above_two_to_the_53_stay_exact() {
    let (even, odd) = (1i64 << 53, (1i64 << 53) + 1);
    let documents = json!({"t": [{"_id": 1, "n": even, "ns": [even], "j": format!("[{even}]")}, {"_id": 2, "n": odd, "ns": [odd], "j": format!("[{odd}]")}]});
    let client = json!({"claims": {"n": odd, "ns": [odd]}});
    for condition in [
        "n = auth.parameter('n')",
        "n IN auth.parameter('ns')",
        "auth.parameter('n') IN ns",
        "j && auth.parameter('ns')",
        "n IN (SELECT value FROM json_each(auth.parameters() -> 'ns'))",
    ] {
        assert_eq!(
            ids(&stream(&format!("SELECT _id AS id FROM t WHERE {condition}")), &documents, &client),
            ["2"],
            "{condition}"
        );
    }
    let literal = definition(json!("SELECT"), &format!("SELECT _id AS id FROM t WHERE n = {odd}"));
    assert_eq!(ids(&literal, &documents, &client), ["2"]);
}

#[test]
fn parameter_columns_pair_by_name() {
    let text = definition(
        json!(["SELECT 1 AS a, 2 AS b", "SELECT 3 AS b, 4 AS a"]),
        "SELECT _id AS id FROM t WHERE y = bucket.a AND x = bucket.b",
    );
    let documents = json!({"t": [{"_id": 1, "y": 1, "x": 2}, {"_id": 2, "y": 4, "x": 3}, {"_id": 3, "y": 3, "x": 4}]});
    assert_eq!(ids(&text, &documents, &ann()), ["1", "2"]);
}

#[test]
fn an_integer_parameter_matches_through_a_subquery() {
    let text = stream(
        "SELECT _id AS id FROM t WHERE n = subscription.parameter('n') AND n IN (SELECT n FROM t WHERE who = auth.user_id())",
    );
    let client = json!({"claims": {"sub": "ann"}, "subscriptions": [{"stream": "main", "parameters": {"n": 7}}]});
    assert_eq!(
        ids(&text, &json!({"t": [{"_id": 1, "n": 7, "who": "ann"}, {"_id": 2, "n": 8, "who": "ann"}]}), &client),
        ["1"]
    );
}

#[test]
fn numbers_that_json_or_64_bits_cannot_hold() {
    let real = |text: &str| json!({"$numberDouble": text});
    let document = json!({"nan": real("NaN"), "low": real("-Infinity"), "big": real("1e19"), "max": i64::MAX});
    let expectations = [
        ("nan", "null"),
        ("low", "null"),
        ("low * 2", "null"),
        ("typeof(big)", "\"real\""),
        ("typeof(max + 1)", "\"real\""),
        ("typeof(max * max)", "\"real\""),
    ];
    assert_values(document, &expectations);
}

#[test]
fn deep_values_and_far_dates_sync() {
    let deep = (0..30).fold(json!(1), |inner, _| json!([inner]));
    let date = |time: i64| json!({"$date": {"$numberLong": time.to_string()}});
    let document = json!({"deep": deep, "late": date(i64::MAX), "early": date(i64::MIN)});
    let expectations = [
        ("length(deep)", "61"),
        ("late", "\"+292278994-08-17T07:12:55.807Z\""),
        ("early", "\"-292275055-05-16T16:47:04.192Z\""),
    ];
    assert_values(document, &expectations);
}

#[test]
fn a_wildcard_leaves_out_checkpoints_and_system_collections() {
    let documents = json!({
        "t": [{"_id": 1}], "_powersync_checkpoints": [{"_id": 2}], "app.system.views": [{"_id": 3}],
        "app.enxcol_.t.esc": [{"_id": 4}], "app.tmp.agg_out.1f0c": [{"_id": 5}],
        "app.tmpcLpbW.convertToCapped.t": [{"_id": 6}], "app.tmpo0P7k.renameCollection": [{"_id": 7}],
    });
    assert_eq!(ids(&stream("SELECT _id AS id FROM \"%\""), &documents, &ann()), ["1"]);
    assert!(refusal(&stream("SELECT _id AS id FROM \"%\".t")).contains("wildcard"));
}

#[test]
fn a_byte_order_mark_crlf_tabs_and_aliases_are_fine() {
    let text = "\u{feff}config: {edition: 3}\r\nstreams:\r\n  a: &a\r\n    query: |\r\n      SELECT\t_id AS id -- x\r\n      \tFROM t\r\n  b:\r\n    <<: *a\r\n    auto_subscribe: true\r\n  c: *a\r\n";
    assert_eq!(ids(text, &json!({"t": [{"_id": 1}]}), &ann()), ["1"]);
}

#[test]
fn operators_work_as_in_sqlite() {
    let expectations = [
        ("a % 4", "3"),
        ("-a % 4", "-3"),
        ("7.5 % 2", "1.0"),
        ("a % 0", "null"),
        ("a & 5", "5"),
        ("a | 8", "15"),
        ("a << 2", "28"),
        ("-a >> 1", "-4"),
        ("a << -1", "3"),
        ("a << 64", "0"),
        ("1 + a & 4", "0"),
        ("~a", "-8"),
        ("s IN ('a')", "1"),
        ("s IN ('b', 'c')", "0"),
        ("s NOT IN ('b', 'a')", "0"),
        ("a IN (list)", "1"),
        ("a IN ()", "0"),
        ("a-1", "6"),
        ("1e3", "1000.0"),
        ("a == 7", "1"),
        ("a IS 7", "1"),
        ("none IS NULL", "1"),
        ("none IS NOT a", "1"),
        ("'Abc' LIKE 'a_C'", "1"),
        ("'abcbc' LIKE '%bc'", "1"),
        ("'abc' NOT LIKE '%b'", "1"),
        ("'É' LIKE 'é'", "0"),
        ("'a%' LIKE 'a!%' ESCAPE '!'", "1"),
        ("'ab' LIKE 'a!%' ESCAPE '!'", "0"),
        ("none LIKE '%'", "null"),
    ];
    assert_values(json!({"a": 7, "s": "a", "list": [7]}), &expectations);
}

#[test]
fn functions_work_as_in_sqlite() {
    let expectations = [
        ("coalesce(none, NULL, 3)", "3"),
        ("substr('hello', -3, 2)", "\"ll\""),
        ("hex(substr('abc'::blob, 2))", "\"6263\""),
        ("trim('  a ')", "\"a\""),
        ("ltrim('xxay', 'yx')", "\"ay\""),
        ("rtrim('a\t ')", "\"a\\t\""),
        ("replace('aXbX', 'X', '--')", "\"a--b--\""),
        ("replace('a', '', 'b')", "\"a\""),
        ("abs(-3)", "3"),
        ("abs('-2')", "2.0"),
        ("round(2.5)", "3.0"),
        ("round(-0.125, 2)", "-0.13"),
        ("round(1.005, 2)", "1.0"),
        ("round(7)", "7.0"),
        ("unixepoch(1.9996, 'unixepoch')", "1"),
        ("nullif(1, 1.0)", "null"),
        ("nullif('a', 'b')", "\"a\""),
        (
            "ST_AsText('010200000002000000000000000000F03F000000000000004000000000000008400000000000001040')",
            "\"LINESTRING(1 2,3 4)\"",
        ),
    ];
    assert_values(json!({}), &expectations);
}

#[test]
fn a_second_statement_or_a_surplus_argument_is_an_error() {
    assert!(refusal(&stream("SELECT _id AS id FROM t; SELECT 1")).contains("one statement"));
    assert!(refusal(&stream("SELECT ifnull(a, b, c) AS id FROM t")).contains("takes 2 arguments"));
}

#[test]
fn a_cte_may_use_another() {
    let text = "config: {edition: 3}
with:
  boards: SELECT _id FROM boards WHERE org IN orgs
  orgs: SELECT org FROM people WHERE _id = auth.user_id()
streams:
  main:
    auto_subscribe: true
    with: {mine: SELECT _id FROM boards}
    query: SELECT _id AS id FROM t WHERE board IN mine";
    let documents = json!({
        "people": [{"_id": "ann", "org": 1}],
        "boards": [{"_id": "b1", "org": 1}, {"_id": "b2", "org": 2}],
        "t": [{"_id": 1, "board": "b1"}, {"_id": 2, "board": "b2"}],
    });
    assert_eq!(ids(text, &documents, &ann()), ["1"]);
    assert!(refusal(&text.replace("FROM people", "FROM boards")).contains("depends on itself"));
}

#[test]
fn exists_is_a_join() {
    let text = stream(
        "SELECT _id AS id FROM t WHERE EXISTS (SELECT * FROM seats s WHERE s.board = t.board AND s.who = auth.user_id())",
    );
    let documents = json!({"seats": [{"board": 1, "who": "ann"}, {"board": 2}], "t": [{"_id": 1, "board": 1}, {"_id": 2, "board": 2}]});
    assert_eq!(ids(&text, &documents, &ann()), ["1"]);
}

#[test]
fn json_paths_work_as_in_sqlite() {
    let expectations = [
        ("j ->> '$.list[0]'", "5"),
        ("j ->> '$.list[#-1]'", "6"),
        ("j ->> '$.\"a.b\"'", "1"),
        ("j -> 'list' ->> 'length'", "null"),
        ("j ->> key", "1"),
        ("j ->> '$.a[b]'", "2"),
    ];
    assert_values(json!({"j": {"list": [5, 6], "a.b": 1, "a[b]": 2}, "key": "a.b"}), &expectations);
}

#[test]
fn text_counts_and_sorts_by_characters() {
    let expectations =
        [("length(s)", "3"), ("substring(s, 2, 1)", "\"😀\""), ("instr(s, 'b')", "3"), ("'😀' > '\u{ff5e}'", "1")];
    assert_values(json!({"s": "a😀b"}), &expectations);
}

#[test]
fn blobs_compare_and_a_missing_token_parameter_has_no_elements() {
    assert_values(
        json!({}),
        &[("'a'::blob < 'b'::blob", "1"), ("'a'::blob = 'a'::blob", "1"), ("'z' < 'a'::blob", "1")],
    );
    let text = definition(
        json!("SELECT value AS p FROM json_each(token_parameters.none)"),
        "SELECT _id AS id FROM t WHERE _id = bucket.p",
    );
    assert_eq!(ids(&text, &json!({"t": [{"_id": 1}]}), &ann()), NONE);
}

#[test]
fn newer_config_keys_are_accepted() {
    let text = stream("SELECT a, j, j ->> 'b' AS b FROM t")
        .replace(":3", ":3,\"fixed_booleans_in_json\":true,\"storage_version\":4");
    let rows = rows(&text, &json!({"t": [{"a": true, "j": {"b": true, "c": [false]}}]}), &ann());
    assert_eq!(rows.first().unwrap().2, r#"{"a":1,"b":1,"j":"{\"b\":true,\"c\":[false]}"}"#);
}

#[test]
fn a_clause_that_cannot_be_honoured_is_refused() {
    for tail in [
        "ORDER BY a",
        "LIMIT 1",
        "GROUP BY a",
        "WHERE a HAVING b",
        "UNION SELECT _id AS id FROM u",
        "LEFT JOIN u ON u.a = t.a",
        "NATURAL JOIN u",
        "JOIN u USING (a)",
        "WHERE a COLLATE nocase = 'x'",
        "WHERE a != auth.user_id()",
        "WHERE a < auth.parameter('n')",
        "WHERE a NOT IN (SELECT a FROM u)",
        "WHERE NOT EXISTS (SELECT 1 FROM u)",
        "WHERE a = (SELECT a FROM u)",
        "WHERE a NOT IN auth.parameter('list')",
        "WHERE a || auth.user_id() = b",
        "WHERE a IS auth.parameter('a')",
        "FOR UPDATE",
        "WHERE a > current_timestamp",
    ] {
        refusal(&stream(&format!("SELECT t._id AS id FROM t {tail}")));
    }
    refusal(&stream("SELECT 1 AS id FROM json_each('[1]') WHERE value = 1 OR value IN (SELECT a FROM t)"));
    refusal(&stream("SELECT DISTINCT ON (a) _id AS id FROM t"));
    refusal("config: {edition: 3, unstable_sqlite_expression_engine: true}\nstreams: {}");
}
