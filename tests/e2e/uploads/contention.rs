//! A busy document, a large upload or a large collection costs other uploads nothing.

use std::cell::Cell;

use bson::doc;
use futures_util::future::join_all;
use mongodb::IndexModel;
use sakia_testkit::*;
use serde_json::{Value, json};

use super::support::*;

const RULES: &str = "config: { edition: 3 }
streams:
  all: { auto_subscribe: true, query: 'SELECT _id AS id, * FROM counters' }
writes:
  counters: { columns: { n: counter }, update: true }
  strict: { columns: { n: counter }, update: true }
  tracks: { columns: { points: json }, insert: true }
";

fn add_one(table: &str, id: &str) -> [Value; 1] {
    [patch(table, id, json!({ "n": 1 }), json!({ "n": 0 }))]
}

/// Sends a transaction again for as long as a connector would.
async fn deliver(app: &App, user: &str, crud: &[Value]) {
    app.until("it is applied", async || upload(app, user, crud).await == "success").await;
}

async fn deliver_from_each(app: &App, users: std::ops::Range<usize>, crud: &[Value]) {
    join_all(users.map(async |user| deliver(app, &user.to_string(), crud).await)).await;
}

async fn aborts(app: &App) -> i64 {
    let status = app.mongo_admin(doc! { "serverStatus": 1 }).await;
    status.get_document("transactions").unwrap().get_i64("totalAborted").unwrap()
}

#[tokio::test]
async fn uploads_to_one_document_take_turns_and_those_that_wait_keep_nobody_out() {
    let mut app = App::on(private_mongo(mongo_options()), shared_postgres()).await;
    app.insert("counters", [doc! { "_id": "hot", "n": 0 }]).await;
    start(&mut app, RULES).await;
    let crud = add_one("counters", "hot");
    deliver_from_each(&app, 0..100, &crud).await;
    assert_eq!(aborts(&app).await, 0);

    let mut back_end = app.db.client().start_session().await.unwrap();
    back_end.start_transaction().await.unwrap();
    app.collection("counters").update_one(doc! {}, doc! { "$inc": { "n": 1 } }).session(&mut back_end).await.unwrap();
    let bystander = async {
        app.until("many have met the lock", async || aborts(&app).await > 100).await;
        assert_eq!(upload(&app, "bea", &[put("tracks", "unrelated", json!({}))]).await, "success");
        back_end.commit_transaction().await.unwrap();
    };
    tokio::join!(deliver_from_each(&app, 100..200, &crud), bystander);
    assert_eq!(app.find("counters", doc! {}).await, [doc! { "_id": "hot", "n": 201 }]);
}

#[tokio::test]
async fn an_upload_gets_through_to_a_document_that_a_back_end_keeps_updating() {
    let mut app = App::on(private_mongo(mongo_options()), shared_postgres()).await;
    let schema = doc! { "additionalProperties": false, "properties": { "_id": {}, "n": {}, "views": {} } };
    app.db.create_collection("strict").validator(doc! { "$jsonSchema": schema }).await.unwrap();
    start(&mut app, RULES).await;
    let reader = app.client("bea");
    // Each attempt is slow between its first command and its write, as it is far from MongoDB.
    fail(&app, 10_000, doc! { "failCommands": ["aggregate"], "blockConnection": true, "blockTimeMS": 300 }).await;
    for table in ["strict", "counters"] {
        app.insert(table, [doc! { "_id": "hot", "n": 0, "views": 0 }]).await;
        let (is_applied, crud) = (Cell::new(false), add_one(table, "hot"));
        let back_end = async {
            let mut views = 0;
            while !is_applied.get() {
                app.collection(table).update_one(doc! {}, doc! { "$inc": { "views": 1 } }).await.unwrap();
                views += 1;
            }
            views
        };
        let device = async {
            deliver(&app, "ann", &crud).await;
            is_applied.set(true);
        };
        let (views, ()) = tokio::join!(back_end, device);
        let expected = doc! { "_id": "hot", "n": 1, "views": views };
        assert_eq!(app.find(table, doc! {}).await[0].to_string(), expected.to_string(), "the fields keep their order");
    }
    reader.caught_up().await;
    assert!(reader.replica().ops().all(|op| !op.to_string().contains("_sakia_lock")));
}

#[tokio::test]
async fn large_uploads_and_large_documents_take_bounded_memory_and_small_uploads_pass_them() {
    let mut app = App::on(private_mongo(mongo_options()), shared_postgres()).await;
    let padding = "x".repeat(8 << 20);
    for id in 0..24 {
        app.insert("strict", [doc! { "_id": id.to_string(), "n": 0, "padding": &padding }]).await;
    }
    let service = start(&mut app, RULES).await;
    let before = service.peak_resident_bytes();
    join_all((0..24).map(|id| id.to_string()).map(async |id| deliver(&app, &id, &add_one("strict", &id)).await)).await;
    assert_eq!(app.collection("strict").count_documents(doc! { "n": 1 }).await.unwrap(), 24);

    // Parsed all at once, the four would take 280 MB. The first stays open while MongoDB holds its commit.
    let points = json!({ "points": vec![7; 20_000] });
    let tracks = |user| (0..30).map(|row| put("tracks", &format!("{user}-{row}"), points.clone())).collect::<Vec<_>>();
    let block = doc! { "failCommands": ["commitTransaction"], "blockConnection": true, "blockTimeMS": 2000 };
    let blocked = fail(&app, 1, block).await;
    let large = join_all(["a", "b", "c", "d"].map(async |user| deliver(&app, user, &tracks(user)).await));
    let small = async {
        until_failed(&app, blocked + 1).await;
        assert_eq!(upload(&app, "bea", &[put("tracks", "small", json!({}))]).await, "success");
    };
    tokio::join!(large, small);
    let is_whole = doc! { "points": { "$size": 20_000 } };
    assert_eq!(app.collection("tracks").count_documents(is_whole).await.unwrap(), 120);
    let grown = (service.peak_resident_bytes() - before) >> 20;
    assert!(grown < 200, "{grown} MB");
}

#[tokio::test]
async fn the_bodies_of_one_user_give_way_to_others() {
    let mut app = App::new().await;
    app.configure(json!({ "api": { "parameters": { "max_client_memory_mb": 16 } } }));
    let service = start(&mut app, RULES).await;
    let head = format!("POST /api/data HTTP/1.1\r\nhost: sakia\r\nauthorization: Bearer {}\r\n", token("ann"));
    let unfinished = format!("{head}content-length: 9000000\r\n\r\n[\"{}", "x".repeat(3 << 20));
    let mut sockets = Vec::new();
    for _ in 0..8 {
        let mut socket = tokio::net::TcpStream::connect(app.url.trim_start_matches("http://")).await.unwrap();
        // Those past the limit are closed.
        _ = tokio::io::AsyncWriteExt::write_all(&mut socket, unfinished.as_bytes()).await;
        sockets.push(socket);
    }
    let held = async || service.metric("sakia_client_memory_bytes").await as usize >> 20;
    app.until("Ann holds much of the memory", async || (6..=16).contains(&held().await)).await;
    let points = json!({ "points": ["x".repeat(1 << 20)] });
    assert_eq!(upload(&app, "bea", &[put("tracks", "t", points)]).await, "success");
}

#[tokio::test]
async fn a_subquery_reads_a_collection_of_any_size_and_its_missing_index_is_named() {
    let mut app = App::new().await;
    let user = |n: i32| doc! { "_id": n, "email": format!("User{n}"), "team": "red" };
    app.collection("users").insert_many((0..100_001).map(user)).await.unwrap();
    let rules = "config: { edition: 3 }
streams: {}
writes:
  scanned: { insert: 'auth.user_id() IN (SELECT lower(email) FROM users)' }
  cast: { insert: 'auth.user_id() IN (SELECT CAST(_id AS TEXT) FROM users)' }
  plain: { insert: 'auth.user_id() IN (SELECT email FROM users)' }
";
    let service = start(&mut app, rules).await;
    deliver(&app, "user100000", &[put("scanned", "a", json!({}))]).await;
    assert_eq!(upload(&app, "7", &[put("cast", "a", json!({}))]).await, "success");
    assert_eq!(upload(&app, "07", &[put("cast", "b", json!({}))]).await, "UNAUTHORIZED");

    let cure = r#"getCollection("users").createIndex({ "email": 1 })"#;
    app.until_logged(&service, "no index serves a write rule's subquery on `users`").await;
    for is_missing in [true, false] {
        for command in ["plan", "check"] {
            let printed = app.command(&["rules", command, "sync.yaml"]).await.success().output();
            assert_eq!(printed.contains(cure), is_missing, "{printed}");
        }
        let keys = doc! { "email": 1 };
        app.collection("users").create_index(IndexModel::builder().keys(keys).build()).await.unwrap();
    }
}
