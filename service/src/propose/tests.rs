//! Samples in, rules out.

use bson::oid::ObjectId;
use bson::{DateTime, RawDocumentBuf, rawdoc};

use super::shape::Shape;
use super::{Choice, Proposal, names};

fn shape(collection: &str, documents: &[RawDocumentBuf]) -> Shape {
    let mut shape = Shape::new(collection);
    documents.iter().for_each(|document| shape.add(document));
    shape
}

/// The file with everything chosen that is proposed, which must be valid and draw no warning.
fn rules_for(shapes: &[Shape]) -> String {
    let mut proposal = Proposal::new(shapes);
    for shape in shapes {
        for choice in [Choice::Sync, Choice::Write] {
            let _ = proposal.choose(choice, &[&shape.collection]);
        }
    }
    valid(proposal.rules())
}

fn valid(text: String) -> String {
    let compiled = sakia_rules::compile(&text);
    assert_eq!([compiled.errors, compiled.warnings].concat(), [], "{text}");
    text
}

/// An app with tenants, whose projects hold tasks, whose tasks hold comments.
fn tenants() -> Vec<Shape> {
    let id = ObjectId::new();
    [
        ("comments", rawdoc! { "_id": id, "taskId": id, "authorId": id, "text": "t" }),
        ("memberships", rawdoc! { "_id": id, "userId": id, "orgId": id, "role": "admin" }),
        ("notes", rawdoc! { "_id": id, "userId": id, "orgId": id, "text": "t", "reviewerId": id }),
        ("organizations", rawdoc! { "_id": id, "name": "n", "createdBy": id }),
        ("products", rawdoc! { "_id": id, "name": "Lamp" }),
        ("projects", rawdoc! { "_id": id, "orgId": id, "name": "n" }),
        ("tasks", rawdoc! { "_id": id, "orgId": id, "projectId": id, "title": "t" }),
        ("users", rawdoc! { "_id": id, "orgId": id, "name": "Ann", "confirmationCode": "c" }),
    ]
    .map(|(collection, document)| shape(collection, &[document]))
    .into()
}

fn in_force(text: &str) -> Vec<&str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')).collect()
}

#[test]
fn nothing_is_live_until_it_is_chosen() {
    let mut proposal = Proposal::new(&tenants());
    assert_eq!(in_force(&valid(proposal.rules())), ["config:", "edition: 3", "streams: {}"]);

    for (choice, collection, cause) in [
        (Choice::Sync, "Tasks", "the nearest is `tasks`"),
        (Choice::Sync, "products", "Make it public"),
        (Choice::Write, "memberships", "decide who may read"),
    ] {
        let error = proposal.choose(choice, &["notes", collection]).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    proposal.choose(Choice::Sync, &["users"]).unwrap();
    proposal.choose(Choice::Public, &["products"]).unwrap();
    let expected = [
        "streams:",
        "products:",
        "auto_subscribe: true",
        "query: SELECT _id AS id, name FROM products",
        "users:",
        "auto_subscribe: true",
        r#"query: SELECT _id AS id, name, "orgId" FROM users WHERE _id = auth.user_id()"#,
    ];
    assert_eq!(in_force(&valid(proposal.rules()))[2..], expected);
}

#[test]
fn what_is_not_chosen_works_once_it_is_uncommented() {
    let mut proposal = Proposal::new(&tenants());
    proposal.choose(Choice::Write, &["notes"]).unwrap();
    let text = proposal.rules();
    let lines = text.lines().map(|line| match line.strip_prefix("  # ") {
        Some(rest) if !rest.starts_with(char::is_uppercase) => format!("  {rest}\n"),
        _ => format!("{line}\n"),
    });
    let compiled = sakia_rules::compile(&lines.collect::<String>());
    assert_eq!(compiled.errors, []);
    assert_eq!(compiled.rules.unwrap().streams().len(), 8);
}

#[test]
fn a_document_that_names_its_users_is_theirs() {
    let id = ObjectId::new();
    let cases = [
        ("todos", rawdoc! { "owner": "ann" }, Some("owner FROM todos WHERE owner = auth.user_id()")),
        (
            "workOrders",
            rawdoc! { "createdBy": "bob", "ownerID": id },
            Some(r#""createdBy", "ownerID" FROM "workOrders" WHERE "ownerID" = auth.user_id()"#),
        ),
        ("order", rawdoc! { "user": 7 }, Some(r#""user" FROM "order" WHERE CAST("user" AS text) = auth.user_id()"#)),
        ("chats", rawdoc! { "members": [id] }, Some("members FROM chats WHERE auth.user_id() IN members")),
        (
            "lists",
            rawdoc! { "user_id": "ann", "shared_with": ["bob"] },
            Some("shared_with, user_id FROM lists WHERE user_id = auth.user_id() OR auth.user_id() IN shared_with"),
        ),
        ("my.notes", rawdoc! { "uid": "ann" }, Some(r#"uid FROM "my.notes" AS my_notes WHERE uid = auth.user_id()"#)),
        (
            "hooks",
            rawdoc! { "owner": "ann", "apiKey": "k", "auth": [{ "token": "t" }], "id": 1 },
            Some("owner FROM hooks WHERE owner = auth.user_id()"),
        ),
        (
            "users",
            rawdoc! { "_id": id, "name": "Ann", "passwordHash": "x", "createdBy": "bob" },
            Some(r#""createdBy", name FROM users WHERE _id = auth.user_id()"#),
        ),
        ("products", rawdoc! { "name": "Lamp" }, None),
        ("cars", rawdoc! { "owner": { "name": "Ann" } }, None),
        ("bans", rawdoc! { "blockedUsers": ["ann"] }, None),
        ("all%", rawdoc! { "userId": "ann" }, None),
    ];
    for (collection, document, expected) in cases {
        let text = rules_for(&[shape(collection, &[document])]);
        let query = in_force(&text).into_iter().find_map(|line| line.strip_prefix("query: SELECT _id AS id, "));
        assert_eq!(query, expected, "{text}");
    }
}

#[test]
fn references_lead_to_a_tenant_or_a_parent_and_are_written_only_under_its_condition() {
    rules_for(&tenants());
    let proposal = Proposal::new(&tenants());
    let my_orgs = r#"(SELECT "orgId" FROM memberships WHERE "userId" = auth.user_id())"#;
    let in_my_org = format!(r#""orgId" IN {my_orgs}"#);
    let in_my_project = format!(r#""projectId" IN (SELECT _id FROM projects WHERE {in_my_org})"#);
    let in_my_task = format!(r#""taskId" IN (SELECT _id FROM tasks WHERE {in_my_project})"#);
    let mine = r#""userId" = auth.user_id()"#.to_owned();
    for (collection, readers, writers) in [
        ("memberships", &mine, None),
        ("organizations", &format!("_id IN {my_orgs}"), None),
        ("projects", &in_my_org, Some(in_my_org.clone())),
        ("tasks", &in_my_project, Some(format!("{in_my_org} AND {in_my_project}"))),
        ("comments", &in_my_task, Some(format!(r#""authorId" = auth.user_id() AND {in_my_task}"#))),
        ("notes", &mine, Some(format!("{mine} AND {in_my_org}"))),
    ] {
        let finding = proposal.find(collection).unwrap();
        assert_eq!(finding.readers.as_ref(), Ok(readers), "{collection}");
        assert_eq!(finding.writes.as_ref().ok().map(|rule| rule.condition.clone()), writers, "{collection}");
    }
    assert_eq!(proposal.find("notes").unwrap().writes.as_ref().unwrap().columns, ["orgId", "text"]);
}

#[test]
fn a_group_is_read_by_its_members_and_by_nobody_in_doubt() {
    let shapes = [
        ("banned_members", rawdoc! { "_id": "b", "userId": "ann", "teamId": "t" }),
        ("board_members", rawdoc! { "_id": "m", "userId": "ann", "boardId": "b", "teamId": "t" }),
        ("boards", rawdoc! { "_id": "b", "owner": "bob", "name": "n" }),
        ("cards", rawdoc! { "_id": "c", "boardId": "b", "title": "t" }),
        ("eggs", rawdoc! { "_id": "e", "henId": "h" }),
        ("hens", rawdoc! { "_id": "h", "eggId": "e" }),
        ("payrolls", rawdoc! { "_id": "p", "teamId": "t" }),
        ("posts", rawdoc! { "_id": "p", "owner": "bob", "text": "t" }),
        ("reports", rawdoc! { "_id": "r", "postId": "p", "createdBy": "ann" }),
        ("tags", rawdoc! { "_id": "t", "postId": 1 }),
    ]
    .map(|(collection, document)| shape(collection, &[document]));
    rules_for(&shapes);
    let proposal = Proposal::new(&shapes);
    let readers = |collection| proposal.find(collection).unwrap().readers.clone().ok();
    let boards =
        r#"owner = auth.user_id() OR _id IN (SELECT "boardId" FROM board_members WHERE "userId" = auth.user_id())"#;
    assert_eq!(readers("boards").unwrap(), boards);
    assert_eq!(readers("cards").unwrap(), format!(r#""boardId" IN (SELECT _id FROM boards WHERE {boards})"#));
    assert_eq!(readers("reports").unwrap(), r#""createdBy" = auth.user_id()"#);
    assert_eq!(["payrolls", "eggs", "tags"].map(readers), [None, None, None]);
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
fn a_parent_cannot_be_deleted_since_its_id_would_give_its_children_away() {
    let list = rawdoc! { "_id": "l", "owner": "ann", "name": "n" };
    let todo = rawdoc! { "_id": "t", "listId": "l", "title": "t" };
    let text = rules_for(&[shape("lists", &[list]), shape("todos", &[todo])]);
    let deletes: Vec<_> = in_force(&text).into_iter().filter(|line| line.starts_with("delete:")).collect();
    assert!(matches!(deletes[..], [of_todos] if of_todos.contains("listId")), "{text}");
    assert!(text.contains("# No delete"), "{text}");
}

#[test]
fn the_file_says_why_it_proposes_no_write_rule() {
    let id = ObjectId::new();
    for (collection, documents, cause) in [
        ("notes", vec![rawdoc! { "_id": "a", "owner": "ann" }, rawdoc! { "_id": id }], "`_id`s are of mixed types"),
        ("notes", vec![rawdoc! { "_id": { "day": 1 }, "owner": "ann" }], "a device cannot make"),
        (
            "notes",
            vec![rawdoc! { "_id": "a", "owner": "ann", "text": "t" }, rawdoc! { "owner": id }],
            "`owner` are of mixed",
        ),
        ("orders", vec![rawdoc! { "_id": "a", "owner": "ann", "status": "due" }], "a user's to set"),
        ("bans", vec![rawdoc! { "_id": "b", "userId": "ann", "reason": "spam" }], "a server keeps"),
        ("chats", vec![rawdoc! { "_id": "c", "members": ["ann"], "topic": "t" }], "no owner"),
        ("products", vec![rawdoc! { "_id": "p", "name": "Lamp" }], "nobody"),
        ("sessions", vec![rawdoc! { "_id": "s", "userId": "ann", "device": "d" }], "credentials"),
        ("users", vec![rawdoc! { "_id": "ann", "name": "Ann" }], "account"),
    ] {
        let text = rules_for(&[shape(collection, &documents)]);
        let reason = text.lines().find(|line| line.contains("No rule is proposed"));
        assert!(reason.is_some_and(|line| line.contains(cause)) && !in_force(&text).contains(&"writes:"), "{text}");
    }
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
