//! Awkward documents sync or become a problem, and a fault costs only the rows that it must.

use bson::{RawDocumentBuf, cstr, rawdoc};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{
    recorded::cases,
    support::{ann, config, definition, evaluate, ids, raw, rules, stream},
};

const ALL: &str = "SELECT _id AS id, * FROM t";

fn data(query: &str, bytes: &[u8]) -> Result<String, String> {
    let output = evaluate(&rules(&stream(query)), bytes);
    output.rows().next().map(|row| row.data.to_owned()).ok_or_else(|| output.problems().join("; "))
}

fn with_bytes_replaced(document: RawDocumentBuf, old: u8, new: u8) -> Vec<u8> {
    document.as_bytes().iter().map(|byte| if *byte == old { new } else { *byte }).collect()
}

#[test]
fn the_deepest_document_that_mongodb_stores_syncs_and_a_deeper_one_is_a_problem() {
    let nested = |levels| (0..levels).fold(rawdoc! {}, |inner, _| rawdoc! { "a": inner });
    assert!(data(ALL, nested(180).as_bytes()).is_ok());
    assert!(data(ALL, nested(5000).as_bytes()).unwrap_err().contains("deeper than the limit"));
    assert!(data("SELECT a -> 'a' AS id FROM t", nested(180).as_bytes()).unwrap_err().contains("recursion limit"));
}

#[test]
fn invalid_utf8_is_mended_in_data_but_never_matches() {
    let bytes = with_bytes_replaced(rawdoc! { "_id": 1, "a~": "b~\0", "j": { "~": "~" } }, b'~', 0xff);
    assert_eq!(
        data(ALL, &bytes).unwrap(),
        "{\"id\":1,\"_id\":1,\"a\u{fffd}\":\"b\u{fffd}\\u0000\",\"j\":\"{\\\"\u{fffd}\\\":\\\"\u{fffd}\\\"}\"}"
    );
    let bytes = with_bytes_replaced(rawdoc! { "_id": 1, "owner": "~" }, b'~', 0xff);
    assert!(data(&format!("{ALL} WHERE owner = auth.user_id()"), &bytes).unwrap_err().contains("UTF-8"));
}

#[test]
fn the_last_of_repeated_fields_counts_for_conditions_and_data_alike() {
    for padding in [0, 100] {
        let mut document = rawdoc! { "owner": "bo" };
        (0..padding).for_each(|n| document.append(bson::raw::CString::try_from(format!("f{n}")).unwrap(), n));
        document.append(cstr!("owner"), "ann");
        let output = evaluate(&rules(&stream("SELECT * FROM t WHERE owner = auth.user_id()")), document.as_bytes());
        let row = output.rows().next().unwrap();
        assert_eq!(row.parameters, r#"["ann"]"#);
        assert!(row.data.starts_with(r#"{"owner":"ann""#) && row.data.matches("owner").count() == 1, "{}", row.data);
    }
}

#[test]
fn a_document_that_yields_too_much_is_withheld_whole() {
    let rules =
        rules(&stream("SELECT _id AS id, text FROM t WHERE owner = auth.user_id() OR auth.user_id() IN readers"));
    let document = |readers: i32, bytes| {
        raw(&json!({"owner": "ann", "readers": Vec::from_iter(0..readers), "text": "x".repeat(bytes)}))
    };
    assert_eq!(evaluate(&rules, document(9999, 1).as_bytes()).rows().len(), 10_000);
    for (readers, bytes, limit) in [(10_000, 1, "10000 rows"), (100, 1 << 20, "64 MiB"), (0, 15 << 20, "15 MiB")] {
        let output = evaluate(&rules, document(readers, bytes).as_bytes());
        assert!(output.rows().len() == 0 && output.problems()[0].contains(limit), "{:?}", output.problems());
    }
}

#[test]
fn loops_that_multiply_meet_a_limit() {
    let query = "SELECT t._id AS id FROM t, json_each(t.a) x, json_each(t.a) y, json_each(t.a) z WHERE x.value = z.key";
    let document = raw(&json!({"a": vec!["x".repeat(10_000); 300]}));
    assert!(data(query, document.as_bytes()).unwrap_err().contains("more work than the limit"));
}

#[test]
fn a_fault_costs_one_branch_in_edition_3_and_the_query_before_it() {
    let documents = json!({"t": [{"_id": 1, "owner": "ann", "list": "word"}]});
    for condition in ["auth.user_id() IN list OR owner = auth.user_id()", "list ->> 'a' OR owner = 'ann'"] {
        let text = stream(&format!("SELECT _id AS id FROM t WHERE {condition}"));
        assert_eq!(ids(&text, &documents, &ann()), ["1"]);
        assert_eq!(evaluate(&rules(&text), raw(&documents["t"][0]).as_bytes()).problems().len(), 1);
        assert!(ids(&text.replace(":3", ":2"), &documents, &ann()).is_empty());
    }
    let parameters = json!("SELECT _id AS p FROM t WHERE owner = request.user_id() OR request.user_id() IN list");
    assert!(
        ids(&definition(parameters, "SELECT _id AS id FROM t WHERE _id = bucket.p"), &documents, &ann()).is_empty()
    );
}

#[test]
fn damaged_bson_gives_valid_json_or_a_problem() {
    let cases = cases();
    let values = cases.iter().filter(|case| case["name"].as_str().unwrap().starts_with("values"));
    let documents: Vec<_> = values.flat_map(|case| case["documents"]["items"].as_array().unwrap()).map(raw).collect();
    let rules = rules(&stream("SELECT *, hex(v) AS h, o ->> 'v' AS x FROM t WHERE 1 IN a OR 1"));
    let damage = prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![0u8..20, any::<u8>()]), 1..4);
    proptest!(config(5000), |(document in prop::sample::select(documents), damage in damage)| {
        let mut bytes = document.into_bytes();
        damage.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
        let output = evaluate(&rules, &bytes);
        prop_assert!(output.rows().len() == 1 || !output.problems().is_empty());
        prop_assert!(output.rows().all(|row| serde_json::from_str::<Value>(row.data).is_ok()));
    });
    assert!(data(ALL, &[]).unwrap_err().contains("not valid BSON"));
}

#[test]
fn text_and_dates_are_written_as_other_libraries_read_them() {
    let rules = rules(&stream("SELECT text, time, unixepoch(time, 'subsec') AS seconds FROM t"));
    let text = prop::collection::vec(prop_oneof![any::<char>(), prop::char::range('\0', 'a')], 0..40)
        .prop_map(String::from_iter);
    proptest!(config(1000), |(text in text, time in -62_000_000_000_000i64..253_000_000_000_000)| {
        let output = evaluate(&rules, rawdoc! { "text": text.as_str(), "time": bson::DateTime::from_millis(time) }.as_bytes());
        let row: Value = serde_json::from_str(output.rows().next().unwrap().data).unwrap();
        prop_assert_eq!(&row["text"], &text);
        prop_assert_eq!(bson::DateTime::parse_rfc3339_str(row["time"].as_str().unwrap()).unwrap().timestamp_millis(), time);
        prop_assert_eq!(&row["seconds"], time as f64 / 1000.0);
    });
}

#[test]
fn no_key_has_a_meaning_of_its_own_in_json() {
    let key = "$serde_json::private::RawValue";
    let document = raw(&json!({"j": {key: "[1]"}}));
    assert_eq!(
        data(&format!("SELECT j ->> '$.\"{key}\"' AS v FROM t"), document.as_bytes()).unwrap(),
        r#"{"v":"[1]"}"#
    );
}
