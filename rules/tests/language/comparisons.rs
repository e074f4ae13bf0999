//! Comparisons that SQL would let through by an accident of types.

use serde_json::{Value, json};

use crate::support::{Fate::*, LIMITS, ann, check_fate, definition, ids, may_write, request, rules, stream, value};

fn decimal(text: &str) -> Value {
    json!({"$numberDecimal": text})
}

#[test]
fn a_decimal_is_compared_as_a_number() {
    for (condition, price, fate) in [
        ("price > 100", "5.00", Left),
        ("price > 100", "500.00", Sent),
        ("price < 100", "5.00", Sent),
        ("price >= 0", "-500.00", Left),
        ("price >= 0", "NaN", Left),
        ("price != 0", "0.00", Left),
        ("price = 0.1", "0.10", Sent),
        ("price > 0.1", "0.1000000000000000000000000000000001", Sent),
        ("price BETWEEN 1 AND 10", "5.00", Sent),
        ("price IN (5, 6)", "5.00", Sent),
        ("5 IN prices", "5.00", Sent),
        ("price > cost", "5.00", Left),
        ("price > '100'", "5.00", Left),
        ("price = '5.00'", "5.00", Sent),
        ("ifnull(price, 0) > 100", "5.00", Left),
        ("iif(cost, price, 0) < 100", "5.00", Sent),
        ("offer ->> 'price' > 100", "500.00", Sent),
        ("prices ->> '$[0]' > 100", "5.00", Left),
        ("NOT price", "0.00", Sent),
    ] {
        let price = decimal(price);
        let document = json!({"price": price, "cost": decimal("40"), "offer": {"price": price}, "prices": [price]});
        check_fate(condition, document, fate);
    }
    let lines = |id: &str, price| json!({"_id": id, "lines": [{"price": decimal(price)}]});
    let text = stream("SELECT t._id AS id FROM t, json_each(t.lines) line WHERE line.value ->> 'price' > 100");
    assert_eq!(ids(&text, &json!({"t": [lines("cheap", "5"), lines("dear", "500")]}), &ann()), ["dear"]);
    assert_eq!(value("price > 100", json!({"price": decimal("5.00")})).unwrap(), "0");
}

#[test]
fn a_row_that_only_an_accident_of_types_would_send_is_withheld_and_reported() {
    for (condition, value) in [
        ("a >= 5", json!("1")),
        ("a < '5'", json!(9)),
        ("NOT a < 5", json!("1")),
        ("a NOT BETWEEN 1 AND 5", json!("3")),
        ("NOT a", json!("true")),
        ("NOT a", json!("ann")),
        ("NOT a", json!(["ann"])),
        ("NOT ifnull(a, false)", json!("true")),
        ("iif(a, 0, 1)", json!("true")),
        ("a != 'true'", json!(true)),
        ("a != true", json!("True")),
        ("a IS NOT 'true'", json!(true)),
        ("a NOT IN ('true', 'yes')", json!(true)),
        ("a != 'private'", json!(["news", "private"])),
        ("a NOT IN ('private', 'x')", json!(["private"])),
        ("a NOT IN '[\"private\"]'", json!(["private"])),
        ("a != 7", json!([7])),
        ("a -> 'b' != 'draft'", json!({"b": "draft"})),
        ("a >= 5 OR a = 'x'", json!("1")),
    ] {
        check_fate(condition, json!({"a": value}), Reported);
    }
}

#[test]
fn the_same_words_keep_their_rows_where_they_are_right() {
    for (condition, value, fate) in [
        ("a", json!({"$date": "2030-01-01T00:00:00Z"}), Sent),
        ("a > '2029'", json!({"$date": "2030-01-01T00:00:00Z"}), Sent),
        ("CAST(a AS numeric) >= 5", json!("7"), Sent),
        ("a != true AND a != 'true'", json!(false), Sent),
        ("a != true AND a != 'true'", json!(true), Left),
        ("a != true", json!("false"), Sent),
        ("a != 1", json!("1"), Sent),
        ("NOT a", json!(""), Sent),
        ("NOT a", json!("0"), Sent),
        ("NOT a", json!("false"), Sent),
        ("NOT a", json!([]), Sent),
        ("a != 'private'", json!(["news", "not private"]), Sent),
        ("a != '[]'", json!(["news"]), Sent),
        ("a IN (true, 'true')", json!("true"), Sent),
        ("a >= 5 OR a = '1'", json!("1"), Sent),
        ("a >= 5 AND a = '2'", json!("1"), Left),
        ("(a < 5 AND a = '2') = false", json!("1"), Sent),
        ("a < 5", json!("1"), Left),
        ("a = 'private'", json!(["private"]), Left),
    ] {
        check_fate(condition, json!({"a": value}), fate);
    }
    assert_eq!(value("NOT a", json!({"a": "ann"})).unwrap(), "1", "a column sends no row");
}

#[test]
fn one_doubtful_element_does_not_cost_the_others_their_rows() {
    let text = stream(
        "SELECT t._id AS id FROM t, json_each(t.shares) s WHERE s.value ->> 'to' = auth.user_id() AND s.value ->> 'level' > 1",
    );
    let documents = json!({"t": [{"_id": 1, "shares": [{"to": "bo", "level": "0"}, {"to": "ann", "level": 2}]}]});
    assert_eq!(ids(&text, &documents, &ann()), ["1"]);
    assert!(ids(&text, &documents, &json!({"claims": {"sub": "bo"}})).is_empty());
}

#[test]
fn a_claim_of_the_wrong_type_grants_nothing_and_the_client_is_told() {
    for (condition, wrong, right) in [
        ("CLAIM >= 5", json!("1"), json!(5)),
        ("NOT CLAIM", json!("true"), json!(false)),
        ("ifnull(CLAIM, 'guest') != 'guest'", json!(["guest"]), json!(["admin"])),
    ] {
        let new = condition.replace("CLAIM", "auth.parameter('c')");
        let old = condition.replace("CLAIM", "request.jwt() ->> 'c'");
        let client = |claim: &Value| json!({"claims": {"sub": "ann", "c": claim}});
        for text in [
            stream(&format!("SELECT _id AS id FROM t WHERE {new}")),
            stream(&format!("SELECT _id AS id FROM t WHERE _id IN (SELECT _id FROM t WHERE {new})")),
            definition(json!(format!("SELECT WHERE {old}")), "SELECT _id AS id FROM t"),
            definition(json!(format!("SELECT {old} AS may")), "SELECT _id AS id FROM t WHERE bucket.may"),
        ] {
            let count = |claim| ids(&text, &json!({"t": [{"_id": 1}]}), &client(claim)).len();
            assert_eq!([count(&wrong), count(&right)], [0, 1], "{text}");
            let resolution = rules(&text).resolve(&request(&client(&wrong)), LIMITS, &mut |_, _| None).unwrap();
            assert_eq!(resolution.streams[0].errors.len(), 1, "{text}");
        }
        assert_eq!([&wrong, &right].map(|claim| may_write(&new, &json!({}), &client(claim))), [false, true], "{new}");
    }
}
