//! A condition holds for a row exactly when a stream with that condition would sync it.

use std::collections::BTreeSet;

use bson::spec::BinarySubtype;
use bson::{Binary, Bson, DateTime, Decimal128, Timestamp, Uuid, bson, doc, oid::ObjectId};
use mongodb::IndexModel;
use mongodb::options::{Collation, CollationStrength};
use sakia_testkit::*;
use serde_json::{Value, json};

use super::support::*;

const CONDITIONS: [&str; 4] = [
    "v IN (SELECT plain FROM grants WHERE person = auth.user_id())",
    "v IN (SELECT deep ->> 'v' FROM grants WHERE person = auth.user_id())",
    "v IN (SELECT e.value FROM grants, json_each(grants.many) e WHERE grants.person = auth.user_id())",
    "CAST(v AS TEXT) IN (SELECT CAST(plain AS TEXT) FROM grants WHERE person = auth.user_id())",
];

async fn create_caseless(app: &App, name: &str) {
    let caseless = Collation::builder().locale("en").strength(CollationStrength::Secondary).build();
    app.db.create_collection(name).collation(caseless).await.unwrap();
}

#[tokio::test]
async fn conditions_match_as_streams_do_whatever_the_types_and_collation() {
    let id = ObjectId::new();
    let uuid = Uuid::new();
    // What a grant holds, and a row's value that reads the same or nearly so.
    let pairs: Vec<(Bson, Bson)> = vec![
        (id.into(), id.to_hex().into()),
        (uuid.into(), uuid.to_string().into()),
        (DateTime::from_millis(1).into(), bson!("1970-01-01T00:00:00.001Z")),
        ("2.50".parse::<Decimal128>().unwrap().into(), bson!("2.50")),
        ("8".parse::<Decimal128>().unwrap().into(), bson!(8)),
        (bson!(true), bson!(1)),
        (bson!(7.25), bson!("7.25")),
        (bson!(9), bson!(9)),
        (Binary { subtype: BinarySubtype::Md5, bytes: "blob".into() }.into(), bson!("blob")),
        (bson!(3.0), bson!(3_i64)),
        (bson!(4), bson!("4")),
        (bson!(5.5), bson!(5.5)),
        (Timestamp { time: 0, increment: 6 }.into(), bson!(6)),
        (bson!("Case"), bson!("case")),
        (bson!(["inside"]), bson!("inside")),
        (bson!(["whole"]), bson!(r#"["whole"]"#)),
        (bson!({ "a": 1 }), bson!({ "a": 1 })),
        (Bson::Null, Bson::Null),
    ];
    let mut app = App::new().await;
    create_caseless(&app, "grants").await;
    let mut rows = vec![bson!("in text"), bson!("in object"), bson!("capitals")];
    let mut grants = vec![
        doc! { "person": "ann", "deep": r#"{"v":"in text"}"#, "many": r#"["in text"]"# },
        doc! { "person": "ann", "many": { "key": "in object" } },
        doc! { "person": "ANN", "plain": "capitals", "deep": { "v": "capitals" }, "many": ["capitals"] },
    ];
    for (granted, row) in pairs {
        grants.push(doc! { "person": "ann", "plain": &granted, "deep": { "v": &granted }, "many": [&granted] });
        rows.push(row);
    }
    app.insert("grants", grants).await;
    app.insert("rows", rows.iter().enumerate().map(|(id, v)| doc! { "_id": id.to_string(), "v": v })).await;

    let mut streams = String::from("config: { edition: 3 }\nstreams:\n");
    let mut writes = String::from("writes:\n");
    for (n, condition) in CONDITIONS.iter().enumerate() {
        streams += &format!(
            "  s{n}:\n    auto_subscribe: true\n    query: SELECT _id AS id FROM rows AS t{n} WHERE {condition}\n"
        );
        writes += &format!("  t{n}:\n    collection: rows\n    columns: {{ seen: bool }}\n    update: {condition}\n");
    }
    start(&mut app, &(streams + &writes)).await;
    let client = app.client("ann");
    for table in ["t0", "t1", "t2", "t3"] {
        let mut allowed = BTreeSet::new();
        for id in (0..rows.len()).map(|id| id.to_string()) {
            if upload(&app, "ann", &[patch(table, &id, json!({ "seen": null }), Value::Null)]).await == "success" {
                allowed.insert(id);
            }
        }
        assert!((10..rows.len() - if table == "t3" { 3 } else { 4 }).contains(&allowed.len()), "{table}: {allowed:?}");
        client.shows(table, allowed.into_iter().map(|id| json!({ "id": id })).collect::<Vec<_>>()).await;
    }
}

#[tokio::test]
async fn every_read_of_an_upload_is_served_by_an_index() {
    let mut app = App::new().await;
    let grant = |n: i32| doc! { "person": "ann", "plain": n.to_string(), "deep": { "v": n.to_string() }, "many": [n.to_string()] };
    app.insert("grants", (0..200).map(grant)).await;
    app.insert("rows", (0..200).map(|n| doc! { "_id": n.to_string(), "v": n.to_string() })).await;
    for path in ["plain", "deep.v", "many"] {
        app.collection("grants").create_index(IndexModel::builder().keys(doc! { path: 1 }).build()).await.unwrap();
    }
    let table = |(n, condition)| {
        format!("  t{n}:\n    collection: rows\n    columns: {{ seen: bool }}\n    update: {condition}\n")
    };
    let tables: String = CONDITIONS.iter().enumerate().map(table).collect();
    start(&mut app, &format!("config: {{ edition: 3 }}\nstreams: {{}}\nwrites:\n{tables}")).await;
    app.db.run_command(doc! { "profile": 2 }).await.unwrap();
    let crud = ["t0", "t1", "t2", "t3"].map(|table| patch(table, "7", json!({ "seen": null }), Value::Null));
    assert_eq!(upload(&app, "ann", &crud).await, "success");

    let reads =
        doc! { "appName": "sakia uploads", "$or": [{ "command.find": "grants" }, { "command.aggregate": "rows" }] };
    let finds = app.find("system.profile", reads).await;
    let examined: Vec<_> = finds.iter().map(|find| find.get_i32("docsExamined").unwrap()).collect();
    assert!(examined.len() == 5 && examined.iter().all(|count| *count <= 2), "{examined:?}");
}

#[tokio::test]
async fn an_id_is_one_row_whatever_its_type_and_never_another_that_collates_alike() {
    let mut app = App::new().await;
    create_caseless(&app, "todos").await;
    let [own, theirs] = [ObjectId::new(), ObjectId::new()];
    let stored = [
        doc! { "_id": own, "owner": "ann" },
        doc! { "_id": theirs, "owner": "bob" },
        doc! { "_id": "low", "owner": "ann" },
    ];
    app.insert("todos", stored).await;
    start(&mut app, WRITES).await;
    let title = || json!({ "title": "new" });
    assert_eq!(upload(&app, "ann", &[put("todos", &own.to_hex(), title())]).await, "success");
    assert_eq!(upload(&app, "ann", &[put("todos", &theirs.to_hex(), title())]).await, "UNAUTHORIZED");
    assert_eq!(upload(&app, "ann", &[patch("todos", "LOW", title(), Value::Null)]).await, "success");
    assert_eq!(upload(&app, "ann", &[put("todos", "LOW", title())]).await, "UNIQUE_VIOLATION");
    assert_eq!(app.find("todos", doc! { "title": "new" }).await, [doc! { "_id": own, "owner": "ann", "title": "new" }]);
}
