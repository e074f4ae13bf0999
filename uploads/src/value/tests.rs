use bson::{Binary, Bson, DateTime, Decimal128, Timestamp, Uuid, bson, doc, oid::ObjectId, spec::BinarySubtype};
use proptest::prelude::*;
use sakia_rules::{Collection, Output, Rules, writes::ValueType};
use serde_json::{Value as Json, json};

use super::Column;

pub fn rules(config: &str, columns: &str) -> Rules {
    rules_with(&["v"], config, columns)
}

/// Each of `selected` is what one stream gives as `v`.
fn rules_with(selected: &[&str], config: &str, columns: &str) -> Rules {
    let queries: Vec<_> = selected.iter().map(|value| format!("SELECT _id AS id, {value} AS v FROM t")).collect();
    let streams = format!("streams: {{ all: {{ queries: {queries:?} }} }}");
    let text =
        format!("config: {{ edition: 3, {config} }}\n{streams}\nwrites: {{ t: {{ columns: {{ {columns} }} }} }}");
    sakia_rules::compile(&text).rules.unwrap()
}

/// What the column `v` holds afterwards.
pub fn written(rules: &Rules, stored: &Bson, previous: Option<&Json>, sent: &Json) -> Result<Bson, String> {
    let writes = rules.writes().unwrap();
    let table = &writes.tables[0];
    let column =
        Column { rule: &table.columns[0], is_sent: true, hidden: &table.streamed.hidden("v"), mapping: writes.mapping };
    Ok(column.write(stored, previous, sent)?.unwrap_or_else(|| stored.clone()))
}

/// The column as replication gives it to a device.
pub fn synced(rules: &Rules, value: &Bson) -> Json {
    let bytes = doc! { "_id": 1, "v": value }.to_vec().unwrap();
    let mut output = Output::default();
    let collection = Collection { database: "app", name: "t", is_default_database: true };
    rules.views()[0].evaluate(&collection, &sakia_rules::Document::new(&bytes, 0), &mut output);
    serde_json::from_str::<Json>(output.rows().next().unwrap().data).unwrap()["v"].take()
}

fn date(milliseconds: i64) -> Bson {
    DateTime::from_millis(milliseconds).into()
}

fn oid(byte: u8) -> ObjectId {
    ObjectId::from_bytes([byte; 12])
}

fn blob() -> Bson {
    Binary { subtype: BinarySubtype::Generic, bytes: vec![1] }.into()
}

#[test]
fn each_type_takes_the_forms_of_every_sdk_and_no_others() {
    let uuid = Uuid::from_bytes([0xab; 16]);
    let cases = [
        ("string", json!("$gt"), Some(bson!("$gt"))),
        ("string", json!(5), Some(bson!("5"))),
        ("string", json!({ "$gt": "" }), None),
        ("int", json!("7"), Some(bson!(7))),
        ("int", json!(7.0), Some(bson!(7))),
        ("int", json!(7.5), None),
        ("int", json!(1i64 << 31), None),
        ("int", json!(""), None),
        ("long", json!("9007199254740993"), Some(bson!(9_007_199_254_740_993_i64))),
        ("long", json!("9223372036854775808"), None),
        ("double", json!(3), Some(bson!(3.0))),
        ("double", json!("1.5E10"), Some(bson!(1.5e10))),
        ("double", json!("NaN"), None),
        ("decimal", json!("19.90"), Some("19.90".parse::<Decimal128>().unwrap().into())),
        ("decimal", json!("1é"), None),
        ("bool", json!(0), Some(bson!(false))),
        ("bool", json!("1"), Some(bson!(true))),
        ("bool", json!("true"), Some(bson!(true))),
        ("bool", json!(2), None),
        ("date", json!("1970-01-01 00:00:23"), Some(date(23_000))),
        ("date", json!("1970-01-01T01:00:00.123456+01:00"), Some(date(123))),
        ("date", json!("1970-01-02"), Some(date(86_400_000))),
        ("date", json!("2026-02-31"), None),
        ("date", json!(1_700_000_000), None),
        ("objectId", json!(oid(1).to_hex()), Some(oid(1).into())),
        ("objectId", json!("abc"), None),
        ("uuid", json!(uuid.to_string().to_uppercase()), Some(uuid.into())),
        ("long", json!(9_007_199_254_740_993_i64), Some(bson!(9_007_199_254_740_993_i64))),
        ("long", json!(9_007_199_254_740_992_i64), None),
        ("long", json!(1_234_567_890_123_456_800_i64), None),
        ("long", json!("1234567890123456800"), Some(bson!(1_234_567_890_123_456_800_i64))),
        ("double", json!("9007199254740993"), None),
        ("json", json!("[18446744073709551615]"), None),
        (
            "json",
            json!(r#"["\ud83d","\ud83d\ude00","\\ud83d","\ude00"]"#),
            Some(bson!(["\u{fffd}", "😀", "\\ud83d", "\u{fffd}"])),
        ),
        ("json", json!(r#"{"$oid":"a","b.c":[1,2.5,true]}"#), Some(bson!({ "$oid": "a", "b.c": [1, 2.5, true] }))),
        ("json", json!({ "a": 1 }), Some(bson!({ "a": 1 }))),
        ("json", json!("{"), None),
        ("json", json!("[".repeat(65) + &"]".repeat(65)), None),
        (
            "json",
            json!(r#"{"$serde_json::private::RawValue":"1"}"#),
            Some(bson!({ "$serde_json::private::RawValue": "1" })),
        ),
        ("date", json!(null), Some(Bson::Null)),
    ];
    for (name, sent, expected) in cases {
        assert_eq!(
            written(&rules("", &format!("v: {name}")), &bson!("old"), None, &sent).ok(),
            expected,
            "{name} {sent}"
        );
    }
}

#[test]
fn values_inside_json_keep_or_get_their_types() {
    let rules = rules("", "v: json, v.boss: objectId, v.days.*: date");
    let cases = [
        (
            Bson::Null,
            json!({ "boss": oid(1).to_hex(), "days": ["1970-01-01"] }),
            bson!({ "boss": oid(1), "days": [date(0)] }),
        ),
        (
            bson!({ "a": 1_i64, "on": true, "key": blob() }),
            json!({ "on": 0, "a": 2 }),
            bson!({ "a": 2_i64, "on": false, "key": blob() }),
        ),
        (bson!({ "at": date(0), "gone": 1 }), json!({ "at": "soon" }), bson!({ "at": "soon" })),
        (bson!([oid(1), "x"]), json!(["x", oid(2).to_hex(), oid(1).to_hex()]), bson!(["x", oid(2), oid(1)])),
        (
            bson!([{ "n": 1, "by": oid(1) }, { "n": 2, "by": oid(2) }]),
            json!([{ "n": 3, "by": oid(2).to_hex() }]),
            bson!([{ "n": 3, "by": oid(2) }]),
        ),
    ];
    for (stored, sent, expected) in cases {
        assert_eq!(written(&rules, &stored, None, &sent.to_string().into()), Ok(expected));
    }
    assert!(written(&rules, &Bson::Null, None, &json!({ "boss": { "$ne": null } })).is_err());
}

#[test]
fn with_previous_values_the_difference_is_applied() {
    let cases = [
        ("counter", bson!(97), json!(100), json!(97), Some(bson!(94))),
        ("counter", bson!(5_i64), json!("1"), json!("2"), Some(bson!(6_i64))),
        ("counter", bson!(i32::MAX), json!(0), json!(1), Some(bson!(1_i64 << 31))),
        ("counter", Bson::Null, json!(null), json!(2), Some(bson!(2))),
        ("counter", bson!(1.5), json!(1), json!(2), Some(bson!(2.5))),
        ("counter", bson!(9), json!(1), json!(1), Some(bson!(9))),
        ("counter", bson!(i64::MAX), json!(0), json!(1), None),
        ("counter", bson!("many"), json!(0), json!(1), None),
        ("int", bson!(97), json!(100), json!(96), Some(bson!(96))),
        (
            "json",
            bson!({ "a": 2, "b": 1, "c": 1 }),
            json!({ "a": 1, "b": 1 }),
            json!({ "a": 1, "d": 1 }),
            Some(bson!({ "a": 2, "c": 1, "d": 1 })),
        ),
        (
            "json",
            bson!({ "a": { "x": 1 } }),
            json!(null),
            json!({ "a": { "y": 1 } }),
            Some(bson!({ "a": { "x": 1, "y": 1 } })),
        ),
        ("json", bson!({}), json!({ "a": 1 }), json!({ "a": 1, "b": 1 }), Some(bson!({ "b": 1 }))),
        ("json", bson!([1, 2, 3]), json!([1, 2]), json!([2, 4]), Some(bson!([2, 3, 4]))),
        ("json", bson!([1, 2]), json!([1]), json!([1, 2]), Some(bson!([1, 2]))),
        ("json", bson!([1, 2]), json!([1, 2]), json!([2, 1, 1]), Some(bson!([2, 1, 1]))),
        ("json", bson!([2]), json!([1]), json!([1, 3]), Some(bson!([2, 3]))),
        ("json", bson!([{ "on": true }, 7]), json!([{ "on": true }]), json!([]), Some(bson!([7]))),
        ("json", bson!([1]), json!([1]), json!({ "a": 1 }), Some(bson!({ "a": 1 }))),
        ("json, v.*: counter", bson!({ "a": 5 }), json!({ "a": 4 }), json!({ "a": 5 }), Some(bson!({ "a": 6 }))),
    ];
    for (columns, stored, previous, sent, expected) in cases {
        let result = written(&rules("", &format!("v: {columns}")), &stored, Some(&previous), &sent);
        assert_eq!(result.ok(), expected, "{stored} with {previous} to {sent}");
    }
}

#[test]
fn a_stored_counter_changes_only_with_its_previous_value() {
    let cases = [
        ("counter", Bson::Null, json!("3"), Some(bson!(3))),
        ("counter", bson!(3), json!(3), Some(bson!(3))),
        ("counter", bson!(3), json!(4), None),
        ("json, v.n: counter", bson!({ "n": 3 }), json!({ "n": 3, "a": 1 }), Some(bson!({ "n": 3, "a": 1 }))),
        ("json, v.*.n: counter", bson!([{ "id": 1, "n": 3 }]), json!([{ "id": 1, "n": 4 }]), None),
    ];
    for (columns, stored, sent, expected) in cases {
        let result = written(&rules("", &format!("v: {columns}")), &stored, None, &sent);
        assert!(result.as_ref().err().is_none_or(|why| why.contains("trackPrevious")));
        assert_eq!(result.ok(), expected, "{stored} to {sent}");
    }
}

#[test]
fn a_new_value_takes_the_types_of_its_siblings_and_is_known_again_in_its_own_spelling() {
    let rules = rules("", "v: json");
    let first = bson!({ "_id": oid(1), "done": true, "log": [{ "at": date(0), "n": 1_i64 }] });
    let before = synced(&rules, &bson!([&first]));
    let mut sent: Json = serde_json::from_str(before.as_str().unwrap()).unwrap();
    let log = json!([{ "at": "1970-01-01 00:00:01", "n": 2 }]);
    sent.as_array_mut().unwrap().push(json!({ "_id": oid(2).to_hex(), "done": 0, "log": log }));
    let stored = written(&rules, &bson!([&first]), Some(&before), &sent).unwrap();
    assert_eq!(stored, bson!([&first, { "_id": oid(2), "done": false, "log": [{ "at": date(1000), "n": 2_i64 }] }]));

    let previous = sent.clone();
    sent[1]["log"] = json!([]);
    let stored = written(&rules, &stored, Some(&previous), &sent).unwrap();
    assert_eq!(stored, bson!([first, { "_id": oid(2), "done": false, "log": [] }]));
}

#[test]
fn a_number_that_an_app_rounds_while_it_edits_another_keeps_its_digits() {
    let rules = rules("", "v: json");
    let [big, next] = [1_234_567_890_123_456_789_i64, 1_234_567_890_123_456_790];
    let sent = json!(r#"{"ids":[1234567890123456800],"a":1}"#);
    let stored = bson!({ "ids": [big] });
    for previous in [None, Some(&synced(&rules, &stored))] {
        assert_eq!(written(&rules, &stored, previous, &sent), Ok(bson!({ "ids": [big], "a": 1 })));
    }
    assert!(written(&rules, &bson!({ "ids": [big, next] }), None, &sent).is_err());
}

#[test]
fn what_a_stream_hides_survives_and_cannot_be_changed() {
    let removed = "json_remove(v, '$.in.pay', '$.cards[0].pin')";
    let picked = "json_object('in', v ->> 'in')";
    let cards = bson!([{ "id": 1, "pin": 7 }, { "id": 2 }]);
    let stored = bson!({ "in": { "pay": 5, "city": "a" }, "cards": &cards });
    let seen = json!([{ "id": 1 }, { "id": 2 }]);
    let moved = bson!({ "in": { "pay": 5, "city": "b" }, "cards": &cards });
    let cases = [
        (removed, json!({ "in": { "city": "b" }, "cards": seen }), Some(moved.clone())),
        (removed, json!({ "cards": seen }), Some(bson!({ "in": { "pay": 5 }, "cards": &cards }))),
        (removed, json!({ "in": { "city": "a", "pay": 6 }, "cards": seen }), None),
        // A right guess is refused as a wrong one is.
        (removed, json!({ "in": { "pay": 5, "city": "a" }, "cards": [{ "id": 1, "pin": 7 }, { "id": 2 }] }), None),
        (removed, json!({ "in": 1, "cards": seen }), None),
        (removed, json!({ "cards": [{ "id": 2 }, { "id": 1 }] }), None),
        ("json_remove(v, '$.in.pay')", json!(null), Some(bson!({ "in": { "pay": 5 } }))),
        (picked, json!({ "in": r#"{"pay":5,"city":"b"}"# }), Some(moved)),
        (picked, json!({ "cards": [] }), None),
    ];
    for (selected, sent, expected) in cases {
        let rules = rules_with(&[selected], "", "v: json");
        for previous in [None, Some(&synced(&rules, &stored))] {
            let result = written(&rules, &stored, previous, &sent);
            assert_eq!(result.ok().as_ref().map(bytes), expected.as_ref().map(bytes), "{selected}: {sent}");
        }
    }

    // Only a device that has the part from another stream can change it.
    let rules = rules_with(&["v", "json_remove(v, '$.pay')"], "", "v: json");
    let write = |previous, sent| written(&rules, &bson!({ "pay": 5 }), Some(&previous), &sent).ok();
    assert_eq!(write(json!({ "pay": 5 }), json!({ "pay": 6 })), Some(bson!({ "pay": 6 })));
    assert_eq!(write(json!({}), json!({ "pay": 6 })), None);
    assert_eq!(write(json!({}), json!({ "a": 1 })), Some(bson!({ "pay": 5, "a": 1 })));
}

/// Values that a type stands for.
fn of_type(value_type: ValueType) -> BoxedStrategy<Bson> {
    match value_type {
        ValueType::String => any::<String>().prop_map(Bson::from).boxed(),
        ValueType::Int | ValueType::Counter => any::<i32>().prop_map(Bson::from).boxed(),
        ValueType::Long => any::<i64>().prop_map(Bson::from).boxed(),
        ValueType::Double => {
            prop_oneof![prop::num::f64::NORMAL, any::<i64>().prop_map(|n| n as f64)].prop_map(Bson::from).boxed()
        }
        ValueType::Decimal => "-?[0-9]{1,9}(\\.[0-9]{1,9})?(E-?[0-9])?"
            .prop_map(|text| text.parse::<Decimal128>().unwrap().into())
            .boxed(),
        ValueType::Bool => any::<bool>().prop_map(Bson::from).boxed(),
        ValueType::Date => (-8_640_000_000_000_000_i64..8_640_000_000_000_000).prop_map(date).boxed(),
        ValueType::ObjectId => any::<u8>().prop_map(|byte| oid(byte).into()).boxed(),
        ValueType::Uuid => any::<[u8; 16]>().prop_map(|bytes| Uuid::from_bytes(bytes).into()).boxed(),
        ValueType::Json => any::<i32>().prop_map(|n| bson!({ "a": [n, "b", null] })).boxed(),
    }
}

fn any_type() -> impl Strategy<Value = ValueType> {
    prop::sample::select(&ValueType::ALL[..])
}

fn any_value() -> impl Strategy<Value = Bson> {
    let odd = vec![
        Bson::Null,
        Bson::Undefined,
        Bson::MinKey,
        Bson::Double(f64::NAN),
        Bson::Double(-0.0),
        Bson::Symbol("s".into()),
        Bson::JavaScriptCode("f()".into()),
        Bson::Timestamp(Timestamp { time: u32::MAX, increment: 1 }),
        date(i64::MAX),
        bson!("[1]"),
        bson!(1),
        blob(),
    ];
    prop_oneof![any_type().prop_flat_map(of_type), prop::sample::select(odd)].prop_recursive(3, 24, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Bson::Array),
            prop::collection::vec(("[a-c$.]{0,2}", inner), 0..4)
                .prop_map(|all| Bson::Document(all.into_iter().collect())),
        ]
    })
}

fn any_config() -> impl Strategy<Value = &'static str> {
    let configs = ["", "timestamps_iso8601: false", "timestamp_max_precision: seconds", "fixed_booleans_in_json: true"];
    prop::sample::select(configs.to_vec())
}

fn bytes(value: &Bson) -> Vec<u8> {
    doc! { "v": value }.to_vec().unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(17), ..ProptestConfig::with_cases(500) })]

    #[test]
    fn a_row_that_is_read_and_written_back_leaves_its_document_as_it_was(
        stored in any_value(), value_type in any_type(), config in any_config(),
    ) {
        let rules = rules(config, &format!("v: {value_type}"));
        let read = synced(&rules, &stored);
        let as_string = if read.is_number() { read.to_string().into() } else { read.clone() };
        for sent in [&read, &as_string] {
            for previous in [None, Some(sent)] {
                prop_assert_eq!(bytes(&written(&rules, &stored, previous, sent).unwrap()), bytes(&stored));
            }
        }
    }

    #[test]
    fn a_row_that_is_read_and_inserted_gives_the_same_value(
        (value_type, value) in any_type().prop_flat_map(|value_type| (Just(value_type), of_type(value_type))),
    ) {
        let rules = rules("", &format!("v: {value_type}"));
        // Connectors send a large whole number as a string.
        let sent = value.as_i64().map_or_else(|| synced(&rules, &value), |long| long.to_string().into());
        prop_assert_eq!(written(&rules, &Bson::Null, None, &sent), Ok(value));
    }

    #[test]
    fn an_edit_inside_json_leaves_the_rest_as_it_was(rest in prop::collection::vec(any_value(), 0..4), config in any_config()) {
        let rules = rules(config, "v: json");
        let previous = synced(&rules, &bson!({ "rest": &rest, "list": &rest }));
        let mut sent: Json = serde_json::from_str(previous.as_str().unwrap()).unwrap();
        sent["list"].as_array_mut().unwrap().push("added".into());
        let list = [&rest[..], &[bson!("added")]].concat();
        let expected = bson!({ "rest": &rest, "list": list });
        for previous in [None, Some(&previous)] {
            let result = written(&rules, &bson!({ "rest": &rest, "list": &rest }), previous, &sent.to_string().into());
            prop_assert_eq!(bytes(&result.unwrap()), bytes(&expected));
        }
    }
}
