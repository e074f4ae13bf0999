//! A row's id and digest, and which of two streams wins it.

use std::collections::BTreeSet;

use sakia_rules::compile;
use serde_json::{Value, json};

use crate::support::{ann, evaluate, ids, raw, rules, stream};

fn binary(subtype: &str, base64: &str) -> Value {
    json!({"$binary": {"subType": subtype, "base64": base64}})
}

#[test]
fn documents_stay_distinct_rows_whatever_the_type_of_their_id() {
    let uuid = |last: &str| binary("03", &format!("AAECAwQFBgcICQoLDA0O{last}=="));
    let all = [
        uuid("Dw"),
        uuid("AA"),
        binary("00", "/w=="),
        json!({"device": uuid("Dw")}),
        json!({"device": uuid("AA")}),
        json!(null),
        json!({"$minKey": 1}),
        json!({"$maxKey": 1}),
        json!(""),
        json!(1.5),
        json!({"$date": {"$numberLong": "1"}}),
        json!({"$date": {"$numberLong": "2"}}),
    ];
    let documents = json!({"t": all.iter().map(|id| json!({"_id": id, "n": 1})).collect::<Value>()});
    for query in ["SELECT _id AS id, n FROM t", "SELECT n FROM t", "SELECT * FROM t", "SELECT absent AS id FROM t"] {
        let ids: BTreeSet<_> = ids(&stream(query), &documents, &ann()).into_iter().collect();
        assert_eq!(ids.len(), all.len(), "{query}: {ids:?}");
        assert!(ids.contains("000102030405060708090a0b0c0d0e0f") && ids.contains("ff"), "{ids:?}");
    }
}

#[test]
fn a_blob_is_the_id_in_hex_and_stays_out_of_the_data() {
    let document = raw(&json!({"_id": 1, "id": binary("00", "q80=")}));
    for (query, id) in [("SELECT * FROM t", "abcd"), ("SELECT _id, 'A'::blob AS id FROM t", "41")] {
        let output = evaluate(&rules(&stream(query)), document.as_bytes());
        assert_eq!(output.rows().map(|row| [row.id, row.data]).collect::<Vec<_>>(), [[id, r#"{"_id":1}"#]]);
    }
}

#[test]
fn the_digest_ignores_the_order_of_columns_and_nothing_else() {
    let digest = |columns: &str| {
        let rules = rules(&stream(&format!("SELECT {columns} FROM t")));
        evaluate(&rules, raw(&json!({"a": 1, "b": 2})).as_bytes()).rows().next().unwrap().digest
    };
    assert_eq!(["a, b", "b, absent, a", "b, *"].map(digest), [digest("*"); 3]);
    let others = ["a, b", "a", "a AS b, b AS a", "a, '2' AS b", "a, b, NULL AS c"];
    assert_eq!(BTreeSet::from(others.map(digest)).len(), others.len());
}

fn streams(queries: &[&str]) -> String {
    let lines = queries.iter().zip('a'..).map(|(query, name)| format!("  {name}: {{query: 'SELECT {query}'}}\n"));
    format!("config: {{edition: 3}}\nstreams:\n{}", lines.collect::<String>())
}

#[test]
fn the_later_stream_wins_a_row_and_a_warning_says_so() {
    for (first, second, is_shared) in [
        ("x FROM t", "y FROM t WHERE a = auth.user_id()", true),
        ("x FROM t", "y FROM app.t", true),
        ("x FROM \"t%\"", "y FROM t1", true),
        ("x FROM t1", "y FROM \"t%\" AS t1", true),
        ("x, y FROM t", "y, x FROM t WHERE a", false),
        ("x FROM t", "y FROM t AS other", false),
        ("x FROM t", "y FROM u AS t", false),
        ("x FROM one.t", "y FROM two.t", false),
    ] {
        let text = streams(&[first, second]);
        let rules = rules(&text);
        assert_eq!(rules.views()[0].may_share_rows(&rules.views()[1]), is_shared, "{text}");
        assert_eq!(rules.precedence(), [0, 1]);
        let warnings = compile(&text).warnings;
        assert_eq!(
            warnings.iter().filter(|warning| warning.message.contains("`b` wins")).count(),
            usize::from(is_shared)
        );
    }
}

#[test]
fn a_shared_view_takes_the_place_of_its_last_stream_and_a_view_that_of_its_last_rival_query() {
    let text = streams(&["x FROM t", "y FROM t", "x FROM t"]);
    assert_eq!(rules(&text).precedence(), [1, 0]);
    let warnings = compile(&text).warnings;
    assert!(
        warnings[0].message.contains("`a` wins, since") && warnings[1].message.contains("`c` wins"),
        "{warnings:?}"
    );

    let queries = ["SELECT x FROM a", "SELECT x FROM b WHERE u = auth.user_id()", "SELECT y FROM b"];
    let text = json!({"config": {"edition": 3}, "streams": {"s": {"queries": queries}}}).to_string();
    assert_eq!(rules(&text).precedence(), [1, 0]);
}
