//! Samples in, rules out.

use bson::oid::ObjectId;
use bson::{DateTime, RawDocumentBuf, rawdoc};

use super::shape::Shape;
use super::{names, propose};

fn shape(collection: &str, documents: &[RawDocumentBuf]) -> Shape {
    let mut shape = Shape::new(collection);
    documents.iter().for_each(|document| shape.add(document));
    shape
}

/// The proposed file, which must be valid and draw no warning.
fn rules_for(shapes: &[Shape]) -> String {
    let text = propose(shapes).rules;
    let compiled = sakia_rules::compile(&text);
    assert_eq!([compiled.errors, compiled.warnings].concat(), [], "{text}");
    text
}

fn in_force(text: &str) -> Vec<&str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')).collect()
}

#[test]
fn only_what_is_tied_to_a_user_is_synced() {
    let id = ObjectId::new();
    let cases = [
        ("todos", rawdoc! { "owner": "ann" }, Some("SELECT *, _id AS id FROM todos WHERE owner = auth.user_id()")),
        (
            "workOrders",
            rawdoc! { "createdBy": "bob", "ownerID": id },
            Some(r#"SELECT *, _id AS id FROM "workOrders" WHERE "ownerID" = auth.user_id()"#),
        ),
        (
            "order",
            rawdoc! { "user": 7 },
            Some(r#"SELECT *, _id AS id FROM "order" WHERE CAST("user" AS text) = auth.user_id()"#),
        ),
        ("chats", rawdoc! { "members": [id] }, Some("SELECT *, _id AS id FROM chats WHERE auth.user_id() IN members")),
        (
            "lists",
            rawdoc! { "user_id": "ann", "shared_with": ["bob"] },
            Some("SELECT *, _id AS id FROM lists WHERE user_id = auth.user_id() OR auth.user_id() IN shared_with"),
        ),
        (
            "my.notes",
            rawdoc! { "uid": "ann" },
            Some(r#"SELECT *, _id AS id FROM "my.notes" AS my_notes WHERE uid = auth.user_id()"#),
        ),
        (
            "hooks",
            rawdoc! { "owner": "ann", "apiKey": "k", "auth": [{ "token": "t" }] },
            Some(r#"SELECT * EXCEPT ("apiKey", auth), _id AS id FROM hooks WHERE owner = auth.user_id()"#),
        ),
        (
            "users",
            rawdoc! { "_id": id, "name": "Ann", "passwordHash": "x", "createdBy": "bob" },
            Some(r#"SELECT _id AS id, "createdBy", name FROM users WHERE _id = auth.user_id()"#),
        ),
        ("products", rawdoc! { "name": "Lamp" }, None),
        ("cars", rawdoc! { "owner": { "name": "Ann" } }, None),
        ("bans", rawdoc! { "blockedUsers": ["ann"] }, None),
        ("sessions", rawdoc! { "userId": "ann" }, None),
        ("api_keys", rawdoc! { "userId": "ann" }, None),
        ("all%", rawdoc! { "userId": "ann" }, None),
    ];
    for (collection, document, expected) in cases {
        let text = rules_for(&[shape(collection, &[document])]);
        let query = in_force(&text).into_iter().find_map(|line| line.strip_prefix("query: "));
        assert_eq!(query, expected, "{text}");
    }
}

#[test]
fn write_rules_have_the_real_types_and_leave_out_what_is_not_the_users_to_set() {
    let id = ObjectId::new();
    let first = rawdoc! {
        "_id": id, "ownerId": id, "title": "a", "done": true, "due": DateTime::now(), "count": 1, "weight": 1,
        "site": { "manager": id, "name": "x" }, "seen": { "2026-01-01": true }, "crew": [id],
        "mixed": 1, "role": "admin", "password": "x", "__v": 0, "a.b": 1,
    };
    let second = rawdoc! { "_id": id, "ownerId": id, "title": null, "count": 1_i64, "weight": 1.5, "mixed": "1" };
    let text = rules_for(&[shape("jobs", &[first, second])]);
    let expected = [
        "writes:",
        "jobs:",
        "id: objectId",
        "columns:",
        "count: long",
        "crew: json",
        "crew.*: objectId",
        "done: bool",
        "due: date",
        "seen: json",
        "seen.*: bool",
        "site: json",
        "site.manager: objectId",
        "title: string",
        "weight: double",
        "set:",
        "ownerId: { value: auth.user_id(), type: objectId }",
        "insert: true",
        r#"update: '"ownerId" = auth.user_id()'"#,
        r#"delete: '"ownerId" = auth.user_id()'"#,
    ];
    assert_eq!(in_force(&text[text.find("\nwrites:").unwrap()..]), expected);
}

#[test]
fn only_an_owner_may_write() {
    let shapes = [
        shape("chats", &[rawdoc! { "_id": "c", "members": ["ann"], "topic": "t" }]),
        shape("products", &[rawdoc! { "_id": "p", "name": "Lamp" }]),
        shape("users", &[rawdoc! { "_id": "ann", "name": "Ann" }]),
    ];
    assert!(!in_force(&rules_for(&shapes)).contains(&"writes:"));
}

#[test]
fn a_child_collection_is_suggested_and_works_once_it_is_uncommented() {
    let shapes = [
        shape("categories", &[rawdoc! { "_id": "c", "owner": "ann" }]),
        shape("items", &[rawdoc! { "_id": "i", "categoryId": "c" }]),
    ];
    let text = rules_for(&shapes);
    assert_eq!(sakia_rules::compile(&text).rules.unwrap().streams().len(), 1);
    assert!(text.contains(r#""categoryId" IN (SELECT _id FROM categories WHERE owner = auth.user_id())"#), "{text}");

    let uncommented = text.replace("  # items:", "  items:").replace("  #   ", "    ");
    let compiled = sakia_rules::compile(&uncommented);
    assert_eq!(compiled.errors, [], "{uncommented}");
    assert_eq!(compiled.rules.unwrap().streams().len(), 2);
}

#[test]
fn names_stay_text() {
    let names =
        ["a\nstreams: {}", "it's", "say \"hi\"", "a: b # c", "true", "日本語", "a\u{2028}b", "- x", "1", "*", "a\\b"];
    for name in names {
        let owned = bson::doc! { "_id": "a", "owner": "ann", name: 1, format!("{name} token"): 1 };
        let unowned = bson::doc! { "_id": "a", name: 1 };
        let shape_of = |collection: &str, document| shape(collection, &[RawDocumentBuf::try_from(document).unwrap()]);
        let text = rules_for(&[shape_of(name, &owned), shape_of(&format!("{name}2"), &unowned)]);
        let patterns = sakia_rules::compile(&text).rules.unwrap().patterns();
        assert_eq!(patterns.iter().map(|pattern| pattern.name.as_str()).collect::<Vec<_>>(), [name], "{text}");
    }
}

#[test]
fn collections_that_differ_only_in_case_get_tables_of_their_own() {
    let owned = [rawdoc! { "_id": "a", "owner": "ann", "title": "t" }];
    let text = rules_for(&[shape("Notes", &owned), shape("notes", &owned)]);
    let tables = sakia_rules::compile(&text).rules.unwrap().client_tables(&[]);
    assert_eq!(tables.keys().collect::<Vec<_>>(), ["Notes", "notes~2"]);
}

#[test]
fn secrets_are_known_by_whole_words() {
    for name in ["password", "passwordhash", "API_KEY", "APIKey", "resetToken", "tokens", "pin", "otp2", "ssn"] {
        assert!(names::is_secret(name), "{name}");
    }
    for name in ["hashtags", "pinned", "passenger", "key", "shipping", "tokenizer", "author"] {
        assert!(!names::is_secret(name), "{name}");
    }
}
