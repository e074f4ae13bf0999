//! Names that hide nothing: how an audit finds them, how `fix` mends them, and how each document is watched for them.

use sakia_rules::{Audit, Document, Rules, fix};
use serde_json::{Value, json};

use crate::support::{
    Fate::*, ann, check_fate, collection, definition, evaluate, ids, placements, raw, rules, stream, write_rule,
};

fn audited<'r>(rules: &'r Rules, documents: &[Value]) -> Audit<'r> {
    let mut audit = Audit::new(rules);
    for bytes in documents.iter().map(raw) {
        let document = Document::new(bytes.as_bytes(), 0);
        audit.look(&collection("t"), &document);
        audit.count(&collection("t"), &document);
    }
    audit
}

/// What the errors point at.
fn slips(text: &str, documents: &[Value]) -> Vec<String> {
    audited(&rules(text), documents).errors().into_iter().map(|error| text[error.span].replace('\\', "")).collect()
}

fn everywhere(condition: &str) -> impl Iterator<Item = String> {
    placements(condition)
        .into_iter()
        .chain([write_rule(condition), write_rule(&format!("_id IN (SELECT _id FROM t WHERE {condition})"))])
}

fn post(is_hidden: bool) -> Value {
    json!({
        "status": if is_hidden { "draft" } else { "public" },
        "isPrivate": is_hidden,
        "meta": {"private": is_hidden},
        "deletedAt": is_hidden.then_some("2030-01-01"),
    })
}

/// A condition with a slip, the place of its error, and its cure.
const SLIPS: [(&str, &str, &str); 8] = [
    ("NOT status = \"draft\"", "\"draft\"", "'draft'"),
    ("status NOT IN ('spam', \"draft\")", "\"draft\"", "'draft'"),
    ("\"meta.private\" IS NOT TRUE", "\"meta.private\"", "meta ->> 'private'"),
    ("NOT is_private", "is_private", "\"isPrivate\""),
    ("NOT private", "private", "\"isPrivate\""),
    ("deleted_at IS NULL", "deleted_at", "\"deletedAt\""),
    ("NOT meta ->> 'privte'", "'privte'", "'private'"),
    ("(status = 'x' OR NOT staus = 'draft')", "staus", "status"),
];

#[test]
fn a_slip_in_a_condition_is_found_and_mended() {
    let documents = [post(true), post(false)];
    for (condition, place, cure) in SLIPS {
        for (text, cured) in everywhere(condition).zip(everywhere(&condition.replace(place, cure))) {
            let found = slips(&text, &documents);
            assert!(found.len() == 1 && found[0] == place, "{found:?} in {text}");
            let fixed = fix(&text, &[], &audited(&rules(&text), &documents).slips());
            assert_eq!((fixed.text, fixed.guesses.len()), (cured, 1));
        }
    }
    assert_eq!(slips(&stream("SELECT * FROM t WHERE status != \"draft\""), &documents), ["\"draft\""]);
    let beside_another_field = stream("SELECT other ->> 'privte' AS a FROM t WHERE NOT meta ->> '$.privte'");
    assert_eq!(slips(&beside_another_field, &documents), ["'$.privte'"]);
}

#[test]
fn a_document_that_shows_a_slip_is_withheld_and_the_others_are_sent() {
    for (condition, ..) in SLIPS {
        check_fate(condition, post(true), Reported);
        check_fate(condition, post(false), Sent);
    }
    let text = stream(
        "SELECT t._id AS id FROM t, json_each(t.shares) s WHERE s.value ->> 'to' = auth.user_id() AND NOT s.value ->> 'is_revoked'",
    );
    let shared = |id: &str, is_revoked: bool| json!({"_id": id, "shares": [{"to": "ann", "isRevoked": is_revoked}]});
    let documents = [shared("revoked", true), shared("kept", false)];
    assert_eq!(ids(&text, &json!({"t": documents}), &ann()), ["kept"]);
    assert_eq!(slips(&text, &documents), ["'is_revoked'"]);
}

#[test]
fn a_name_that_is_not_in_use_yet_or_is_meant_is_no_slip() {
    for condition in [
        "NOT archived",
        "meta ->> 'archived' IS NULL",
        "NOT ifnull(is_private, false)",
        "NOT status = reviewer",
        "(NOT is_private OR \"isPrivate\")",
    ] {
        everywhere(condition).for_each(|text| assert_eq!(slips(&text, &[post(true)]), [""; 0], "{text}"));
        check_fate(condition, post(true), Sent);
    }
    // One document with the name is enough, and a related word then costs no row.
    let text = stream("SELECT * EXCEPT (token), _id AS id FROM t WHERE NOT flag");
    let documents = [json!({"_id": 1, "tokens": 5, "flags": 1}), json!({"_id": 2, "token": "x", "flag": false})];
    assert_eq!(slips(&text, &documents[..1]), ["token", "flag"]);
    assert_eq!(slips(&text, &documents), [""; 0]);
    assert_eq!(ids(&text, &json!({"t": documents}), &ann()), ["1", "2"]);
    assert_eq!(slips(&stream("SELECT * EXCEPT (token), tokens FROM t"), &documents[..1]), [""; 0]);
    // A misspelling that sends nothing leaks nothing.
    assert_eq!(slips(&stream("SELECT * FROM t WHERE is_private"), &[post(true)]), [""; 0]);
}

#[test]
fn a_slip_that_would_send_a_field_is_found_and_withholds_the_document() {
    let account =
        json!({"_id": 1, "passwordHash": "x", "isPrivate": true, "cards": [{"number": "1"}], "profile": {"ssn": 1}});
    for (columns, place, is_watched) in [
        ("* EXCEPT (passwordhash)", "passwordhash", true),
        ("* EXCEPT (\"paswordHash\")", "\"paswordHash\"", true),
        ("*, NULL AS password_hash", "password_hash", true),
        ("json_remove(cards, '$.nubmer') AS cards", "'$.nubmer'", true),
        ("json_remove(cards, '$[*].Number') AS cards", "'$[*].Number'", true),
        ("iif(is_private, NULL, profile) AS profile", "is_private", true),
        ("* EXCEPT (ssn)", "ssn", false),
    ] {
        let query = format!("SELECT _id AS id, {columns} FROM t");
        for text in [stream(&query), definition(json!("SELECT"), &query)] {
            assert_eq!(slips(&text, std::slice::from_ref(&account)), [place], "{text}");
            let output = evaluate(&rules(&text), raw(&account).as_bytes());
            assert_eq!((output.rows().len() == 0, output.problems().len() == 1), (is_watched, is_watched), "{text}");
        }
    }
    let meant = stream("SELECT * EXCEPT (\"passwordHash\", salt), json_remove(cards, '$.cvc') AS cards FROM t");
    assert_eq!(slips(&meant, std::slice::from_ref(&account)), [""; 0]);
    assert_eq!(evaluate(&rules(&meant), raw(&account).as_bytes()).rows().len(), 1);
}

#[test]
fn an_audit_counts_the_documents_that_are_withheld_for_each_reason() {
    let rules = rules(&stream("SELECT * FROM t WHERE price > 100"));
    let decimal = |text| json!({"$numberDecimal": text});
    let prices = [json!("1"), json!("2"), decimal("5.00"), decimal("500.00"), json!(5), json!(500)];
    let documents: Vec<_> = prices.iter().zip(1..).map(|(price, id)| json!({"_id": id, "price": price})).collect();
    let warnings: Vec<_> = audited(&rules, &documents).warnings().into_iter().map(|warning| warning.message).collect();
    assert!(warnings[0].starts_with("1 document of `t` is withheld, namely 3: a decimal"), "{warnings:?}");
    assert!(warnings[1].starts_with("2 documents of `t` are withheld, such as 1: in `price > 100`"), "{warnings:?}");
    assert_eq!(warnings.len(), 2);
}

#[test]
fn the_names_of_a_check_are_audited_unless_the_table_writes_them() {
    for (test, expected) in [
        ("NOT old.is_private", &["is_private"][..]),
        ("old.staus IN ('draft')", &["staus"]),
        ("status IN ('spam', \"draft\")", &["\"draft\""]),
        ("status = old.wanted AND old.rank > 0", &[]),
        ("length(metas) < 9", &[]),
    ] {
        let columns = json!({"status": "string", "metas": "string"});
        let table = json!({"columns": columns, "update": true, "checks": [{"test": test, "message": "No."}]});
        let text = json!({"config": {"edition": 3}, "streams": {}, "writes": {"t": table}}).to_string();
        assert_eq!(slips(&text, &[post(true), post(false)]), expected, "{test}");
    }
}
