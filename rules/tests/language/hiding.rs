//! `EXCEPT`, `json_remove` and `json_object`.

use serde_json::json;

use crate::support::{ann, definition, refusal, rows, rules, stream, value};

fn data(query: &str) -> String {
    let documents =
        json!({"t": [{"_id": 1, "passwordHash": "x", "name": "Ann", "profile": {"ssn": 1, "city": "Oslo"}}]});
    rows(&stream(query), &documents, &ann()).pop_first().unwrap().2
}

#[test]
fn except_leaves_fields_out_of_the_star() {
    assert_eq!(data(r#"SELECT * EXCEPT ("passwordHash", profile, absent) FROM t"#), r#"{"_id":1,"name":"Ann"}"#);
    assert_eq!(
        data(r#"SELECT 'hidden' AS name, t.* EXCEPT (name, _id, "passwordHash", profile) FROM t WHERE name = 'Ann'"#),
        r#"{"name":"hidden"}"#
    );
    assert_eq!(data("SELECT * EXCEPT (profile) FROM (SELECT name, profile FROM t) s"), r#"{"name":"Ann"}"#);
    let identity = |except: &str| rules(&stream(&format!("SELECT * {except} FROM t"))).views()[0].identity();
    assert_eq!(identity("EXCEPT (a, b)"), identity("EXCEPT (b, a, b)"));
    assert!(identity("EXCEPT (a)") != identity("EXCEPT (b)") && identity("EXCEPT (a)") != identity(""));
}

#[test]
fn what_would_hide_nothing_is_refused() {
    for (columns, reason) in [
        ("* EXCEPT (profile.ssn)", "top-level fields"),
        ("* EXCEPT (\"profile.ssn\")", "top-level fields"),
        ("* EXCEPT ('name')", "expected a field"),
        ("* EXCEPT name", "expected `(`"),
        ("* EXCEPT (name), *", "second `*`"),
        ("json_remove(profile, '$.ssn') AS profile, *", "whole field `profile` back"),
        ("NULL AS name, *", "whole field `name` back"),
        ("CAST(NULL AS text) AS name, *", "whole field `name` back"),
        ("substr(name, 1, 1) AS name, *", "whole field `name` back"),
        ("'***' AS name, *", "whole field `name` back"),
        ("iif(open, name, NULL) AS name, *", "whole field `name` back"),
        ("*, json_remove(profile, '$.ssn') AS public", "also sends the whole field `profile`"),
        ("*, json_remove(profile, '$..ssn') AS profile", "never finds anything"),
        ("*, json_remove(profile, 'ssn') AS profile", "start with `$`"),
        ("*, json_object('a', 1, 'b') AS profile", "a value for each key"),
    ] {
        let message = refusal(&stream(&format!("SELECT {columns} FROM t")));
        assert!(message.contains(reason), "{columns}: {message}");
    }
}

#[test]
fn nested_fields_are_removed_or_picked_as_in_sqlite() {
    let document = json!({"j": {"a": 1, "b": {"c": 2.5, "d": [1, 2, 3]}, "e": "x"}, "text": "[1]"});
    for (expression, expected) in [
        ("json_remove(j, '$.a', '$.b.c', '$.none.x', '$.e.x')", json!(r#"{"b":{"d":[1,2,3]},"e":"x"}"#)),
        ("json_remove(j -> '$.b.d', '$[0]', '$[#-1]', '$[7]')", json!("[2]")),
        ("json_remove(j, '$')", json!(null)),
        ("json_remove(absent, '$.a')", json!(null)),
        ("json_object('a', j ->> 'a', 'e', j ->> 'e', 'n', absent)", json!(r#"{"a":1,"e":"x","n":null}"#)),
        (
            "json_object('d', j -> '$.b.d', 't', text, 'e', json_extract(j, '$.e'))",
            json!(r#"{"d":[1,2,3],"t":"[1]","e":"x"}"#),
        ),
        ("json_object('o', json_object('\"', 1), 'j', json_remove(j, '$.b')) ->> '$.j.e'", json!("x")),
        ("json_object('j', j) ->> '$.j.b.c'", json!(2.5)),
    ] {
        assert_eq!(value(expression, document.clone()), Some(expected.to_string()), "{expression}");
    }
}

#[test]
fn null_before_the_star_is_refused_only_where_the_field_would_replace_it() {
    for text in [
        definition(json!("SELECT"), "SELECT _id AS id, NULL AS name, * FROM t"),
        stream("SELECT s.*, t.* FROM (SELECT NULL AS name) s, t"),
    ] {
        assert!(refusal(&text).contains("whole field `name` back"), "{text}");
    }
    assert!(data("SELECT *, NULL AS name FROM t").contains(r#""name":null"#));
    assert!(data("SELECT NULL AS name, * EXCEPT (name) FROM t").contains(r#""name":null"#));
    assert!(data("SELECT 'person' AS kind, * FROM t").contains(r#""kind":"person""#));
}

#[test]
fn a_key_is_removed_from_each_element_of_an_array() {
    let cards = json!([{"n": 1, "a": 2}, [{"n": 3}], 4]);
    let document = json!({"cards": cards, "j": {"cards": cards, "by_id": {"x": {"n": 1, "a": 2}}}});
    for (expression, expected) in [
        ("json_remove(cards, '$.n')", r#"[{"a":2},[{}],4]"#),
        ("json_remove(cards, '$[*].n')", r#"[{"a":2},[{}],4]"#),
        ("json_remove(j, '$.cards.n', '$.by_id')", r#"{"cards":[{"a":2},[{}],4]}"#),
        ("json_remove(j, '$.cards[*]', '$.by_id.*.n')", r#"{"cards":[],"by_id":{"x":{"a":2}}}"#),
        ("json_remove(cards, '$[0].n')", r#"[{"a":2},[{"n":3}],4]"#),
    ] {
        assert_eq!(value(expression, document.clone()), Some(json!(expected).to_string()), "{expression}");
    }
}
