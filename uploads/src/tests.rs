//! Requests to decisions, with documents in memory standing for MongoDB.

use std::sync::LazyLock;

use bson::{Bson, Document, RawDocumentBuf, doc, oid::ObjectId, rawdoc};
use sakia_rules::{Collection, Rules, compile};
use serde_json::{Value as Json, json};

use crate::{
    Body, Change, Code, Effects, Refused, Upload, Write,
    decide::Terms,
    judge,
    limits::{OPERATIONS_MAX, TRANSACTION_BYTES_MAX},
};

static RULES: LazyLock<Rules> = LazyLock::new(|| compile(TEXT).rules.unwrap());
const TEXT: &str = "config: { edition: 3 }
with:
  mine: SELECT list FROM seats WHERE person = auth.user_id()
streams:
  all:
    queries:
      - SELECT *, _id AS id, upper(list) AS loud FROM cards
      - SELECT * EXCEPT (visits) FROM lists
      - SELECT * EXCEPT (pin) FROM jobs
writes:
  lists:
    columns: { name: string, visits: counter }
    set: { owner: auth.user_id(), open: true, made: datetime('now') }
    insert: true
    update: owner = auth.user_id()
  seats:
    columns: { list: string, person: string }
    insert: list IN mine OR list IN (SELECT _id FROM lists WHERE owner = auth.user_id())
    delete: list IN mine AND person != 'boss'
  cards:
    columns: { list: string, size: int, due: date, steps: json }
    insert: list IN mine AND size <= auth.parameter('quota')
    update: list IN mine
    delete: due < datetime('now')
  notes:
    id: objectId
    set: { region: \"auth.parameter('region')\" }
    insert: true
  jobs:
    columns: { title: { type: string, was: [name, label] }, status: string, list: string, pin: int, due: date, kind: string }
    retired: [code]
    stamp: { by: auth.user_id(), at: datetime('now') }
    insert: true
    update: owner = auth.user_id()
    checks:
      - { test: length(title) <= 5, message: long }
      - { test: old.status != 'closed', message: closed }
      - { test: status IS NOT NULL, message: required }
      - { test: list IN mine, message: foreign }
      - { test: due > datetime('now'), message: past }
      - { test: kind = old.kind OR auth.parameter('role') = 'admin', message: fixed }
";

fn put(table: &str, id: &str, data: Json) -> Json {
    json!({ "op": "PUT", "table": table, "id": id, "op_data": data })
}

fn patch(table: &str, id: &str, data: Json) -> Json {
    json!({ "op": "PATCH", "table": table, "id": id, "op_data": data })
}

fn delete(table: &str, id: &str) -> Json {
    json!({ "op": "DELETE", "table": table, "id": id })
}

fn parse(body: &str) -> Result<Upload, String> {
    let mut gathered = Body::default();
    body.as_bytes().chunks(1000).try_for_each(|chunk| gathered.push(chunk)).unwrap();
    Upload::parse(gathered.held())
}

fn database() -> Vec<(&'static str, Document)> {
    vec![
        ("lists", doc! { "_id": ObjectId::from_bytes([1; 12]), "owner": "bob" }),
        ("seats", doc! { "_id": "s", "list": "a", "person": "ann" }),
        ("cards", doc! { "_id": "own", "list": "a", "due": bson::DateTime::from_millis(0) }),
        ("cards", doc! { "_id": 7, "list": "a" }),
        ("cards", doc! { "_id": "full", "list": "a", "size": 5, "steps": [{ "id": 1, "n": 1 }], "__v": 3 }),
        ("jobs", doc! { "_id": "open", "owner": "ann", "status": "open", "title": "from before the check" }),
        ("jobs", doc! { "_id": "closed", "owner": "ann", "status": "closed", "pin": 7 }),
        ("jobs", doc! { "_id": "bobs", "owner": "bob", "status": "closed" }),
        ("lists", doc! { "_id": "counted", "owner": "ann", "visits": 3 }),
        ("lists", doc! { "_id": "odd", "id": "other", "owner": "ann" }),
        ("cards", doc! { "_id": "theirs", "list": "b", "size": 1, "due": bson::DateTime::from_millis(9_000_000) }),
    ]
}

fn run(crud: &[Json]) -> Result<Vec<Write>, Refused> {
    effects(crud).map(|effects| effects.writes)
}

/// As ann, at second 1000.
fn effects(crud: &[Json]) -> Result<Effects, Refused> {
    let rules = RULES.writes().unwrap();
    let upload = parse(&json!({ "transactions": [{ "crud": crud }] }).to_string()).unwrap();
    let claims = json!({ "sub": "ann", "quota": 10 });
    let terms = Terms { rules, claims: claims.as_object().unwrap(), database: "app", now_ms: 1_000_250 };
    let raw: Vec<_> =
        database().into_iter().map(|(name, document)| (name, RawDocumentBuf::try_from(document).unwrap())).collect();
    let in_app = |name| Collection { database: "app", name, is_default_database: true };
    judge(terms, &upload.transactions[0], &raw.iter().map(|(name, raw)| (in_app(name), &**raw)).collect::<Vec<_>>())
}

#[test]
fn a_transaction_is_judged_after_its_earlier_operations() {
    let card = |list| put("cards", "new", json!({ "list": list, "size": 1 }));
    let seat = |list| put("seats", "new", json!({ "list": list, "person": "ann" }));
    let bobs = "01".repeat(12);
    // The number of writes, or the rule that refuses and the operation that it refuses.
    let cases = [
        (vec![card("a")], Ok(1)),
        (vec![put("lists", "n", json!({})), seat("n"), card("n")], Ok(3)),
        (vec![card("a"), patch("cards", "new", json!({ "size": 2 }))], Ok(1)),
        (vec![patch("cards", "missing", json!({ "size": 2 })), delete("cards", "missing")], Ok(0)),
        (vec![patch("cards", "own", json!({ "list": "a" }))], Ok(0)),
        (vec![patch("lists", "missing", json!({ "owner": "bob" }))], Ok(0)),
        (vec![delete("cards", "own"), patch("cards", "own", json!({ "size": 2 }))], Ok(1)),
        (vec![card("n"), put("lists", "n", json!({})), seat("n")], Err(("cards.insert", 0))),
        (vec![seat("b")], Err(("seats.insert", 0))),
        (vec![delete("seats", "s"), card("a")], Err(("cards.insert", 1))),
        (vec![put("cards", "new", json!({ "list": "a", "size": 11 }))], Err(("cards.insert", 0))),
        (vec![patch("cards", "own", json!({ "list": "b" }))], Err(("cards.update", 0))),
        (vec![patch("cards", "theirs", json!({ "list": "a" }))], Err(("cards.update", 0))),
        (vec![patch("cards", "theirs", json!({})), patch("users", "u", json!({})), card("a")], Ok(1)),
        (vec![patch("cards", "theirs", json!({ "size": 1 }))], Err(("cards.update", 0))),
        (vec![delete("cards", "theirs")], Err(("cards.delete", 0))),
        (vec![put("lists", &bobs, json!({})), seat(&bobs)], Err(("lists.update", 0))),
        (vec![delete("lists", "missing")], Err(("lists.delete", 0))),
        (vec![card("a"), patch("cards", "own", json!({ "list.0": 1 }))], Err(("cards.columns", 1))),
        (vec![put("users", "u", json!({}))], Err(("unlisted table", 0))),
        (vec![patch("cards", "own", json!({ "size": "big" }))], Err(("cards.types", 0))),
        (vec![put("notes", "short", json!({}))], Err(("notes.types", 0))),
        (vec![put("notes", &bobs, json!({}))], Err(("notes.set", 0))),
    ];
    for (crud, expected) in cases {
        let result = run(&crud);
        let result =
            result.as_ref().map(Vec::len).map_err(|refused| (&refused.rule[..], refused.operation_index.unwrap()));
        assert_eq!(result, expected, "{crud:?}");
    }
}

#[test]
fn writes_are_sorted_into_deletes_updates_and_finished_inserts() {
    let card = |id| put("cards", id, json!({ "list": "a", "size": 1, "due": "1970-01-01" }));
    let resize = |id, size: u8| patch("cards", id, json!({ "size": size }));
    let crud = [
        card("new"),
        resize("7", 2),
        resize("own", 2),
        card("brief"),
        resize("new", 3),
        delete("cards", "own"),
        card("own"),
        delete("cards", "brief"),
        resize("7", 4),
    ];
    let brief = |write: &Write| match &write.change {
        Change::Delete => format!("delete {}", write.id),
        Change::Update { set, .. } => format!("set {} to {}", write.id, set.get_i32("size").unwrap()),
        Change::Insert(document) => format!("insert {} with {}", write.id, document.get_i32("size").unwrap()),
    };
    let expected = [r#"delete "own""#, "set 7 to 2", "set 7 to 4", r#"insert "new" with 3"#, r#"insert "own" with 1"#];
    assert_eq!(run(&crud).unwrap().iter().map(brief).collect::<Vec<_>>(), expected);
}

#[test]
fn the_server_sets_its_fields_at_insert_and_ignores_the_device() {
    let writes = run(&[put("lists", "n", json!({ "name": "x", "owner": "bob" }))]).unwrap();
    let made = bson::DateTime::from_millis(1_000_250);
    assert_eq!(
        writes[0].change,
        Change::Insert(rawdoc! { "_id": "n", "name": "x", "owner": "ann", "open": true, "made": made })
    );
}

#[test]
fn a_stamp_is_given_at_insert_and_at_each_update_that_changes_something() {
    let at = bson::DateTime::from_millis(1_000_250);
    let change = |operation| run(&[operation]).unwrap().pop().map(|write| write.change);
    let new = rawdoc! { "_id": "n", "status": "a", "by": "ann", "at": at };
    assert_eq!(change(put("jobs", "n", json!({ "status": "a", "by": "bob" }))), Some(Change::Insert(new)));
    let set = rawdoc! { "status": "a", "by": "ann", "at": at };
    assert_eq!(
        change(patch("jobs", "open", json!({ "status": "a" }))),
        Some(Change::Update { set, unset: Vec::new() })
    );
    assert_eq!(change(patch("jobs", "open", json!({ "status": "open", "at": "2020-01-01" }))), None);
}

#[test]
fn a_check_refuses_in_its_own_words_once_the_right_is_settled() {
    let cases = [
        (put("jobs", "n", json!({ "status": "closed" })), None),
        (
            put("jobs", "n", json!({ "status": "a", "title": "fits", "list": "a", "due": "1971-01-01", "kind": "k" })),
            None,
        ),
        (put("jobs", "n", json!({})), Some("required")),
        (put("jobs", "n", json!({ "status": "a", "name": "too long" })), Some("long")),
        (put("jobs", "n", json!({ "status": "a", "list": "b" })), Some("foreign")),
        (put("jobs", "n", json!({ "status": "a", "due": "1970-01-01" })), Some("past")),
        (patch("jobs", "open", json!({ "status": "closed" })), None),
        (patch("jobs", "open", json!({ "title": null })), None),
        (patch("jobs", "open", json!({ "title": "still too long" })), Some("long")),
        (patch("jobs", "open", json!({ "status": null })), Some("required")),
        // The connector adds the nulls of a PUT.
        (put("jobs", "open", json!({ "status": null, "title": "fits" })), None),
        // Neither the missing claim nor the missing old value lets it pass.
        (patch("jobs", "open", json!({ "kind": "k" })), Some("fixed")),
        (patch("jobs", "closed", json!({ "status": "open" })), Some("closed")),
        (patch("jobs", "closed", json!({ "status": "closed" })), None),
        // No stream sends the pin, so a right guess gets the same answer as a wrong one.
        (patch("jobs", "closed", json!({ "pin": 7 })), Some("closed")),
    ];
    for (operation, expected) in cases {
        let refused = run(std::slice::from_ref(&operation)).err().map(|it| (it.error_code, it.rule, it.message));
        let expected = expected.map(|message| (Code::InvalidData, "jobs.checks".into(), message.into()));
        assert_eq!(refused, expected, "{operation}");
    }
    assert_eq!(run(&[patch("jobs", "bobs", json!({ "title": "too long" }))]).unwrap_err().rule, "jobs.update");
}

#[test]
fn an_older_app_s_columns_are_renamed_or_dropped() {
    // The operation's data and previous values, and what becomes of the title.
    let cases = [
        ("PATCH", json!({ "name": "b", "code": 1 }), json!(null), Some(Bson::from("b"))),
        ("PATCH", json!({ "label": null }), json!(null), Some(Bson::Null)),
        ("PATCH", json!({ "code": 1 }), json!(null), None),
        ("PUT", json!({ "name": "b", "title": null }), json!({ "title": "a" }), Some("b".into())),
        ("PUT", json!({ "name": "b", "title": "a" }), json!({ "name": "a", "title": "a" }), Some("b".into())),
        ("PUT", json!({ "name": "a", "title": "b" }), json!({ "name": "a", "title": "a" }), Some("b".into())),
        ("PUT", json!({ "name": "a", "code": 2 }), json!({ "name": "a", "code": 1 }), None),
        ("PUT", json!({ "name": null }), json!({ "name": "a" }), Some(Bson::Null)),
        ("PUT", json!({ "name": null }), json!({ "title": "a" }), None),
    ];
    for (verb, data, previous, expected) in cases {
        let operation =
            json!({ "op": verb, "table": "jobs", "id": "open", "op_data": data, "previous_values": previous });
        let title = run(std::slice::from_ref(&operation)).unwrap().pop().map(|write| match write.change {
            Change::Update { set, .. } => crate::fields::get(&set, "title").unwrap(),
            other => panic!("{other:?}"),
        });
        assert_eq!(title, expected, "{operation}");
    }
}

#[test]
fn a_row_is_the_document_whose_id_reads_as_its_own() {
    let writes = run(&[put("cards", "7", json!({ "list": "a", "size": 2 }))]).unwrap();
    assert_eq!(
        (&writes[0].id, &writes[0].change),
        (&Bson::Int32(7), &Change::Update { set: rawdoc! { "size": 2 }, unset: Vec::new() })
    );
}

#[test]
fn a_saved_row_changes_only_what_its_user_changed() {
    let synced = json!({ "list": "a", "size": 4, "due": null, "__v": 2, "loud": "A" });
    // What the PUT holds, whether it has previous values, and the fields that are set.
    let cases = [
        (json!({ "list": "a", "size": 4, "__v": 2, "loud": "A" }), true, Ok(rawdoc! {})),
        (json!({ "list": "a", "size": 6, "__v": 2, "loud": null }), true, Ok(rawdoc! { "size": 6 })),
        // The rule needs a list, so that null is left out.
        (json!({ "list": null, "size": null, "__v": null }), true, Ok(rawdoc! { "size": null })),
        (json!({ "size": 6, "__v": 3, "loud": "A" }), false, Ok(rawdoc! { "size": 6 })),
        (json!({ "size": 6, "__v": 2 }), false, Err("cards.columns")),
        (json!({ "size": 6, "loud": "B" }), true, Err("cards.columns")),
        // Mongoose's version rises when elements move, and not for an edit inside one.
        (json!({ "steps": "[]" }), false, Ok(rawdoc! { "__v": 4, "steps": [] })),
        (json!({ "steps": r#"[{"id":1,"n":2}]"# }), false, Ok(rawdoc! { "steps": [{ "id": 1, "n": 2 }] })),
    ];
    for (data, is_tracked, expected) in cases {
        let mut operation = put("cards", "full", data);
        operation["previous_values"] = if is_tracked { synced.clone() } else { Json::Null };
        let set = run(std::slice::from_ref(&operation)).map(|mut writes| match writes.pop() {
            Some(Write { change: Change::Update { set, .. }, .. }) => set,
            other => other.map_or(rawdoc! {}, |other| panic!("{other:?}")),
        });
        assert_eq!(set.map_err(|refused| refused.rule), expected.map_err(str::to_owned), "{operation}");
    }
}

#[test]
fn an_edit_whose_document_is_missing_is_dropped_and_the_rest_is_applied() {
    let crud = [
        patch("cards", "missing", json!({ "size": 2 })),
        patch("cards", "own", json!({ "size": 2 })),
        patch("cards", "missing", json!({})),
        delete("cards", "missing"),
        // This document's row has the id `other`.
        patch("lists", "odd", json!({ "name": "x" })),
    ];
    let Effects { writes, dropped } = effects(&crud).unwrap();
    assert_eq!((writes.len(), dropped), (1, vec![0, 4]));
}

#[test]
fn half_an_emoji_is_mended_anywhere_in_a_request() {
    let body = r#"{"transactions":[{"crud":[{"op":"PUT","table":"t","id":"a\ud83d","op_data":{"v":"\uDE00"}}]}]}"#;
    let operation = parse(body).unwrap().transactions[0].read(RULES.writes().unwrap()).operations.unwrap().remove(0);
    assert_eq!((&operation.id[..], &operation.data["v"]), ("a\u{fffd}", &json!("\u{fffd}")));
}

#[test]
fn a_refusal_does_not_depend_on_what_a_forbidden_document_holds() {
    let guess = |size: Json| run(&[patch("cards", "theirs", json!({ "size": size }))]).unwrap_err();
    assert_eq!(guess(json!(1)).error_code, Code::Unauthorized);
    assert_eq!([guess(json!(2)), guess(json!("big"))], [guess(json!(1)), guess(json!(1))]);
    let guess = |visits: u8| run(&[put("lists", "counted", json!({ "visits": visits }))]).unwrap_err();
    assert_eq!(guess(3), guess(4), "no stream sends this counter");
    let message = |id| run(&[put("cards", id, json!({ "list": "b" }))]).unwrap_err().message.replace(id, "");
    assert_eq!(message("theirs"), message("unknown"));
}

#[test]
fn a_request_of_the_wrong_shape_is_an_error() {
    let many = json!({ "transactions": vec![json!({ "crud": [] }); 51] }).to_string();
    let bodies = ["", "[]", "{}", r#"{"transactions":[]}"#, r#"{"transactions":[{"crud":[{"op":"MERGE"}]}]}"#, &many];
    for body in bodies {
        assert!(parse(body).is_err(), "{body}");
    }
}

#[test]
fn what_the_app_s_data_can_cause_is_a_refusal_of_one_transaction() {
    let with = |value: &str| format!(r#"{{"crud":[{{"op":"PUT","table":"t","id":"a","op_data":{{"v":{value}}}}}]}}"#);
    let text = |bytes: usize| with(&format!(r#""}}]\"{}""#, "x".repeat(bytes)));
    let refused = [
        with(&("[".repeat(100_000) + &"]".repeat(100_000))),
        with("1e999"),
        text(TRANSACTION_BYTES_MAX),
        json!({ "crud": vec![delete("t", "a"); OPERATIONS_MAX + 1] }).to_string(),
    ];
    for transaction in refused {
        let upload = parse(&format!(r#"{{"transactions":[{transaction},{}],"client_id":"c"}}"#, with("1"))).unwrap();
        let codes: Vec<_> = upload
            .transactions
            .iter()
            .map(|each| each.read(RULES.writes().unwrap()).operations.err().map(|it| it.error_code))
            .collect();
        assert_eq!(codes, [Some(Code::InvalidData), None]);
    }
    let upload = parse(&format!(r#"{{"transactions":[{0},{0}]}}"#, text(7 << 20))).unwrap();
    assert_eq!(upload.transactions.iter().map(|queued| queued.had_no_room()).collect::<Vec<_>>(), [false, true]);
}

#[test]
fn a_digest_covers_everything_but_the_order_of_keys() {
    let digest = |id: u8, rest: &str| {
        let body = format!(
            r#"{{"transactions":[{{"transaction_id":{id},"crud":[{{"op":"PATCH","table":"t","id":"a",{rest}}}]}}]}}"#
        );
        parse(&body).unwrap().transactions[0].read(RULES.writes().unwrap()).digest
    };
    let first = digest(1, r#""op_data":{"a":1,"b":2}"#);
    assert_eq!(first, digest(1, r#""op_data":{"b":2, "a":1}"#));
    assert_ne!(first, digest(2, r#""op_data":{"a":1,"b":2}"#));
    assert_ne!(first, digest(1, r#""op_data":{"a":1,"b":3}"#));
    assert_ne!(first, digest(1, r#""op_data":{"a":1,"b":2},"previous_values":{"a":0}"#));
}
