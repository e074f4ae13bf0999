//! Converted rules must give the rows of the original.

use sakia_rules::convert;
use serde_json::json;

use crate::{
    recorded::{cases, check_rows},
    support::{rules, try_rows},
};

fn converted(text: &str) -> String {
    let result = convert(text);
    result.text.unwrap_or_else(|| panic!("{:?} in\n{text}", result.errors))
}

#[test]
fn every_recorded_case_of_an_old_edition_converts_to_its_recorded_rows() {
    let mut count = 0;
    for case in cases().iter().filter(|case| case.get("error").is_none()) {
        let text = case["rules"].as_str().unwrap();
        if !text.contains("edition: 3") {
            let new = converted(text);
            check_rows(&rules(&new), case).unwrap_or_else(|reason| panic!("{}: {reason}\n{new}", case["name"]));
            count += 1;
        }
    }
    assert!(count > 150, "{count}");
}

#[test]
fn the_output_reads_as_if_written_by_hand_and_keeps_the_views() {
    let old = "bucket_definitions:
  boards:
    priority: 1
    parameters: SELECT board FROM seats WHERE person = request.user_id()
    data: ['SELECT _id AS id, * FROM cards WHERE board = bucket.board']
";
    let new = converted(old);
    assert_eq!(
        new,
        "config:
  edition: 3
  timestamps_iso8601: false # dates keep a space between date and time
  legacy_star: true # `*` still skips fields that start with `_`

streams:
  boards:
    auto_subscribe: true
    priority: 1
    with:
      granted: SELECT board FROM seats WHERE person = auth.user_id()
    queries:
      - SELECT _id AS id, * FROM cards WHERE board IN granted
"
    );
    let identities = |text| rules(text).views().iter().map(|view| view.identity()).collect::<Vec<_>>();
    assert_eq!(identities(old), identities(&new));
}

#[test]
fn the_corners_where_the_dialects_differ_keep_their_rows() {
    let documents = json!({
        "granted": [{"_id": 1, "who": "ann", "n": 1}, {"_id": 2, "who": "ann", "n": 2, "off": true}],
        "t": [
            {"_id": 1, "id": "own", "__v": 3, "a": "ann", "b": "ann", "n": 1, "m": 1, "list": ["ann", null], "j": {"k": null}},
            {"_id": 2, "a": "ann", "n": 1.5, "list": {"k": "ann"}, "j": "word"},
            {"_id": 3, "a": "null", "n": 1, "m": 2, "list": "word", "j": {"k": {"l": 1}}},
            {"_id": 4, "n": 2, "list": [null, 1], "s": "a: b #c"},
        ],
    });
    let user = "SELECT request.user_id() AS p";
    let queries = [
        (user, "SELECT _id AS id, * FROM t WHERE a = bucket.p AND b != 'x'"),
        (user, "SELECT _id AS id, b != a AS d FROM t WHERE a = bucket.p AND NOT (b != 'ann')"),
        (user, "SELECT _id AS id FROM t WHERE a = bucket.p OR bucket.p IN list"),
        (user, "SELECT _id AS id, j ->> 'k' AS k, j ->> 'k.l' AS l FROM t WHERE a = bucket.p"),
        (user, "SELECT _id AS id FROM t WHERE a = bucket.p AND (n > 1 OR j ->> 'k' = 'null')"),
        ("SELECT token_parameters.none AS p", "SELECT _id AS id, j -> 'k' AS k FROM t WHERE a = bucket.p"),
        ("SELECT token_parameters.three / 2 AS p", "SELECT _id AS id FROM t WHERE n = bucket.p"),
        ("SELECT 'null' AS p WHERE 1 OR 0", "SELECT _id AS id FROM t WHERE bucket.p IN list OR a = bucket.p"),
        (
            "SELECT n FROM granted WHERE who = request.user_id()",
            "SELECT *, _id AS id FROM t WHERE n = bucket.n AND m = bucket.n",
        ),
        (
            "SELECT n FROM granted WHERE off != false",
            "SELECT _id AS id FROM t WHERE s = 'a: b #c' -- why\n AND n = bucket.n",
        ),
        ("SELECT n FROM granted", "SELECT _id AS id FROM t WHERE bucket.n"),
    ];
    let client = json!({"claims": {"sub": "ann", "parameters": {"none": null, "three": 3}}});
    for (parameters, data) in queries {
        let old = json!({"bucket_definitions": {"a: b": {"parameters": parameters, "data": [data]}}}).to_string();
        let new = converted(&old);
        assert_eq!(try_rows(&rules(&new), &documents, &client), try_rows(&rules(&old), &documents, &client), "{new}");
    }
}

#[test]
fn what_has_no_exact_form_is_refused_with_the_reason() {
    let refusal = |text: &str| {
        let result = convert(text);
        assert!(result.text.is_none());
        result.errors[0].to_string()
    };
    assert!(refusal("config: {edition: 3}\nstreams: {}").contains("edition 3 already"));
    assert!(refusal("bucket_definitions: {a: {data: [SELECT]}}").contains("no collection"));
    let odd_key = "bucket_definitions:\n  a:\n    parameters: SELECT WHERE token_parameters.\"a\"\"b\"\n    data: []";
    assert_eq!(refusal(odd_key), "line 3: no JSON path can name a key that holds a double quote");
}
