//! The main job: documents reach clients, whole and once.

use bson::spec::BinarySubtype;
use bson::{Binary, Bson, DateTime, Document, JavaScriptCodeWithScope, Timestamp, doc};
use sakia_testkit::*;
use serde_json::{Value, json};

#[tokio::test]
async fn a_snapshot_and_then_every_kind_of_change_arrive() {
    let app = App::new().await;
    app.insert("todos", [todos("ann", 0..2500), todos("bob", 0..3)].concat()).await;
    app.insert("notices", [doc! { "_id": 1, "title": "hello" }]).await;
    app.start().await;
    let (ann, bob) =
        (app.client("ann"), app.client_with("bob", ClientOptions { transport: Transport::Bson, ..Default::default() }));
    for client in [&ann, &bob] {
        app.todos_mirrored(client).await;
        app.mirrored(client, "notices", doc! {}).await;
        assert_eq!(client.checkpoints().len(), 1, "the first checkpoint holds the whole snapshot");
    }

    app.insert("todos", todos("ann", 2500..2501)).await;
    app.set("todos", doc! { "_id": "ann-0" }, doc! { "title": "updated" }).await;
    app.collection("todos").replace_one(doc! { "_id": "ann-1" }, doc! { "owner": "ann", "n": -1 }).await.unwrap();
    app.set("todos", doc! { "_id": "ann-2" }, doc! { "owner": "bob" }).await;
    app.delete("todos", doc! { "_id": "ann-3" }).await;
    app.todos_mirrored(&ann).await;
    app.todos_mirrored(&bob).await;
    assert_eq!((ann.op_count(), bob.op_count()), (2501 + 5, 4 + 1));

    app.set("todos", doc! {}, doc! { "unsynced": true }).await;
    ann.caught_up().await;
    assert_eq!(ann.op_count(), 2501 + 5, "a change to no synced column yields no op");
}

#[tokio::test]
async fn no_checkpoint_holds_part_of_a_transaction() {
    let app = App::new().await;
    app.insert("todos", [doc! { "_id": "purse", "owner": "ann", "n": 0 }]).await;
    app.insert("notices", [doc! { "_id": "till", "n": 0 }]).await;
    app.start().await;
    let ann = app.client("ann");
    ann.synced().await;

    for round in 1..=40 {
        app.transaction(async |session| {
            app.collection("todos").update_one(doc! {}, doc! { "$inc": { "n": 1 } }).session(&mut *session).await?;
            app.collection("items")
                .insert_many((0..round * 5).map(|_| doc! { "list_id": 1 }))
                .session(&mut *session)
                .await?;
            app.collection("notices").update_one(doc! {}, doc! { "$inc": { "n": -1 } }).session(session).await.map(drop)
        })
        .await;
        if round % 10 == 0 {
            app.todos_mirrored(&ann).await;
        }
    }
    for checkpoint in ann.checkpoints() {
        let balance = |table| checkpoint.rows(table)[0]["n"].as_i64().unwrap();
        assert_eq!(balance("todos") + balance("notices"), 0);
    }
}

#[tokio::test]
async fn collections_are_created_dropped_renamed_and_replaced() {
    tokio::join!(reshape_collections(Value::Null), reshape_collections(json!("auto_configure")));
}

async fn reshape_collections(post_images: Value) {
    let mut app = App::new().await;
    app.configure_source(json!({ "post_images": post_images }));
    app.rules += "  logs:\n    auto_subscribe: true\n    query: SELECT _id AS id, n FROM \"log_%\" AS logs\n";
    app.start().await;
    let ann = app.client("ann");
    ann.synced().await;
    let rename = async |from: &str, to: &str| {
        let [from, to] = [from, to].map(|name| format!("{}.{name}", app.name));
        app.mongo_admin(doc! { "renameCollection": from, "to": to, "dropTarget": true }).await;
    };
    // An update also proves that post-images were turned on for the new collection.
    let mirrored_and_live = async |step: &str| {
        app.todos_mirrored(&ann).await;
        app.set("todos", doc! {}, doc! { "title": step }).await;
        app.todos_mirrored(&ann).await;
    };

    app.insert("todos", todos("ann", 0..5)).await;
    mirrored_and_live("created").await;
    app.collection("todos").drop().await.unwrap();
    ann.shows("todos", []).await;
    app.insert("todos", todos("ann", 3..8)).await;
    mirrored_and_live("created again").await;

    app.insert("staging", todos("ann", 6..12)).await;
    rename("staging", "todos").await;
    mirrored_and_live("renamed onto").await;
    rename("todos", "archive").await;
    ann.shows("todos", []).await;
    rename("archive", "todos").await;
    mirrored_and_live("renamed in").await;
    rename("todos", "archive").await;
    ann.shows("todos", []).await;
    app.collection("archive").aggregate([doc! { "$limit": 4 }, doc! { "$out": "todos" }]).await.unwrap();
    mirrored_and_live("written by $out").await;
    // MongoDB fails it if the service turns post-images on meanwhile.
    let (archive, replace) = (app.collection("archive"), [doc! { "$skip": 3 }, doc! { "$out": "todos" }]);
    app.until("$out has run", async || archive.aggregate(replace.clone()).await.is_ok()).await;
    mirrored_and_live("replaced by $out").await;

    app.insert("log_a", [doc! { "_id": "a", "n": 1 }]).await;
    app.insert("log_b", [doc! { "_id": "b", "n": 2 }]).await;
    ann.shows("logs", [json!({ "id": "a", "n": 1 }), json!({ "id": "b", "n": 2 })]).await;
    rename("log_a", "log_b").await;
    ann.shows("logs", [json!({ "id": "a", "n": 1 })]).await;
    app.delete("log_b", doc! {}).await;
    ann.shows("logs", []).await;
}

async fn has_post_images(app: &App, name: &str) -> bool {
    let filter = doc! { "name": name, "options.changeStreamPreAndPostImages.enabled": true };
    let reply = app.db.run_command(doc! { "listCollections": 1, "filter": filter }).await.unwrap();
    !reply.get_document("cursor").unwrap().get_array("firstBatch").unwrap().is_empty()
}

async fn set_post_images(app: &App, name: &str, enabled: bool) {
    app.db.run_command(doc! { "collMod": name, "changeStreamPreAndPostImages": { "enabled": enabled } }).await.unwrap();
}

#[tokio::test]
async fn by_default_the_source_is_left_alone() {
    tokio::join!(assert_left_alone(Value::Null), assert_left_alone(json!("off")));
}

async fn assert_left_alone(post_images: Value) {
    let mut app = App::new().await;
    app.configure_source(json!({ "post_images": post_images }));
    app.insert("todos", todos("ann", 0..3)).await;
    app.start().await;
    let ann = app.client("ann");
    app.todos_mirrored(&ann).await;

    // By the time these updates are read, their documents have moved on or are gone.
    app.stop().await;
    app.set("todos", doc! {}, doc! { "title": "first" }).await;
    app.set("todos", doc! { "_id": "ann-0" }, doc! { "owner": "bob" }).await;
    app.delete("todos", doc! { "_id": "ann-1" }).await;
    app.start().await;
    app.todos_mirrored(&ann).await;
    assert!(!has_post_images(&app, "todos").await);
    assert_eq!(app.db.list_collection_names().await.unwrap(), ["todos"]);
}

#[tokio::test]
async fn auto_configure_turns_post_images_on_for_synced_collections_only() {
    let mut app = App::new().await;
    app.configure_source(json!({ "post_images": "auto_configure" }));
    app.insert("todos", todos("ann", 0..1)).await;
    app.insert("unsynced", [doc! {}]).await;
    app.start().await;
    app.todos_mirrored(&app.client("ann")).await;
    assert!(has_post_images(&app, "todos").await);
    assert!(!has_post_images(&app, "unsynced").await);
}

#[tokio::test]
async fn read_only_works_before_and_after_post_images_are_turned_on() {
    let mut app = App::new().await;
    app.configure_source(json!({ "post_images": "read_only" }));
    app.insert("todos", todos("ann", 0..2)).await;
    app.start().await;
    let ann = app.client("ann");
    app.todos_mirrored(&ann).await;
    app.set("todos", doc! {}, doc! { "title": "without an image" }).await;
    app.todos_mirrored(&ann).await;
    assert!(!has_post_images(&app, "todos").await);

    set_post_images(&app, "todos", true).await;
    app.set("todos", doc! {}, doc! { "title": "with one" }).await;
    app.todos_mirrored(&ann).await;
}

#[tokio::test]
async fn a_missing_post_image_is_never_taken_for_a_delete() {
    let mut app = App::new().await;
    app.configure_source(json!({ "post_images": "auto_configure" }));
    app.insert("todos", todos("ann", 0..3)).await;
    app.start().await;
    let ann = app.client("ann");
    app.todos_mirrored(&ann).await;

    set_post_images(&app, "todos", false).await;
    app.set("todos", doc! {}, doc! { "title": "no image" }).await;
    app.todos_mirrored(&ann).await;
    assert!(ann.checkpoints().iter().all(|checkpoint| checkpoint.count("todos") == 3));
}

fn every_type() -> Vec<(&'static str, Bson, Value)> {
    let extended = |value: Value| Bson::try_from(value).unwrap();
    let binary = |subtype| Bson::Binary(Binary { subtype, bytes: (0..16).collect() });
    let oid = "0123456789abcdef01234567";
    let scoped = JavaScriptCodeWithScope { code: "x".into(), scope: doc! { "x": 1 } };
    vec![
        ("string", "é\"\n\0😀".into(), json!("é\"\n\0😀")),
        ("symbol", Bson::Symbol("s".into()), json!("s")),
        ("int32", i32::MIN.into(), json!(i32::MIN)),
        ("int64", i64::MAX.into(), json!(i64::MAX)),
        ("whole", 3.0.into(), json!(3)),
        ("real", 2.5.into(), json!(2.5)),
        ("nan", f64::NAN.into(), Value::Null),
        ("decimal", extended(json!({ "$numberDecimal": "19.90" })), json!("19.90")),
        ("boolean", true.into(), json!(1)),
        ("null", Bson::Null, Value::Null),
        ("undefined", Bson::Undefined, Value::Null),
        ("min", Bson::MinKey, Value::Null),
        ("max", Bson::MaxKey, Value::Null),
        ("oid", extended(json!({ "$oid": oid })), json!(oid)),
        ("uuid", binary(BinarySubtype::Uuid), json!("00010203-0405-0607-0809-0a0b0c0d0e0f")),
        ("blob", binary(BinarySubtype::Generic), Value::Null),
        ("date", DateTime::from_millis(1_741_503_903_040).into(), json!("2025-03-09T07:05:03.040Z")),
        ("timestamp", Timestamp { time: 1, increment: 2 }.into(), json!((1_i64 << 32) + 2)),
        ("document", doc! { "b": true, "a": [1, "x"] }.into(), json!(r#"{"b":1,"a":[1,"x"]}"#)),
        ("array", bson::bson!([1.5, null]), json!("[1.5,null]")),
        (
            "regex",
            extended(json!({ "$regularExpression": { "pattern": "^a", "options": "i" } })),
            json!(r#"{"pattern":"^a","options":"i"}"#),
        ),
        ("code", Bson::JavaScriptCode("x".into()), json!(r#"{"code":"x","scope":null}"#)),
        ("scoped", scoped.into(), json!(r#"{"code":"x","scope":{"x":1}}"#)),
        (
            "pointer",
            extended(json!({ "$dbPointer": { "$ref": "d.c", "$id": { "$oid": oid } } })),
            json!(format!(r#"{{"collection":"c","oid":"{oid}","db":"d","fields":{{}}}}"#)),
        ),
    ]
}

#[tokio::test]
async fn every_bson_type_reads_the_same_from_a_scan_an_insert_and_an_update() {
    let mut app = App::new().await;
    app.rules += "  values:\n    auto_subscribe: true\n    query: SELECT _id AS id, * FROM things\n";
    let fields: Document = every_type().into_iter().map(|(name, value, _)| (name.to_owned(), value)).collect();
    let document = |id: &str| [("_id".to_owned(), id.into())].into_iter().chain(fields.clone()).collect::<Document>();
    let row = |id: &str| {
        let columns = every_type().into_iter().map(|(name, _, value)| (name, value));
        columns.chain([("id", json!(id)), ("_id", json!(id))]).collect::<Value>()
    };
    app.insert("things", [document("scanned"), doc! { "_id": "updated" }]).await;
    app.start().await;
    let ann = app.client("ann");
    ann.synced().await;
    app.insert("things", [document("inserted")]).await;
    app.set("things", doc! { "_id": "updated" }, fields.clone()).await;
    ann.shows("things", ["scanned", "inserted", "updated"].map(row)).await;
}

#[tokio::test]
async fn a_restart_loses_nothing_and_repeats_nothing() {
    let app = App::new().await;
    app.insert("todos", todos("ann", 0..100)).await;
    let first = app.start().await;
    let ann = app.client("ann");
    app.todos_mirrored(&ann).await;
    assert!(first.documents_read().await >= 100);

    app.stop().await;
    app.insert("todos", todos("ann", 100..110)).await;
    let second = app.start().await;
    app.todos_mirrored(&ann).await;
    assert_eq!(second.documents_read().await, 10);

    app.insert("todos", todos("ann", 110..120)).await;
    app.kill().await;
    app.delete("todos", doc! { "n": { "$lt": 5 } }).await;
    app.start().await;
    app.todos_mirrored(&ann).await;
    assert_eq!(ann.op_count(), 125);
}

#[tokio::test]
async fn a_crash_on_either_side_of_a_commit_loses_nothing_and_repeats_nothing() {
    let app = App::new().await;
    app.insert("todos", todos("ann", 0..1)).await;
    app.start().await;
    let ann = app.client("ann");
    app.todos_mirrored(&ann).await;
    app.stop().await;

    let mut count = 1;
    for point in ["commit.before:2", "commit.after:2", "commit.before:4", "commit.after:4"] {
        let service = app.launch(&["start", "-r", "sync"], Launch::crash_at(point));
        app.until("it crashes", async || {
            app.insert("todos", todos("ann", count..count + 1)).await;
            count += 1;
            service.exit().is_some()
        })
        .await;
        assert_eq!(service.ended().await.code, None);
    }
    app.start().await;
    app.todos_mirrored(&ann).await;
    assert_eq!(ann.op_count(), count as usize);
}

#[cfg(feature = "rust-sdk")]
#[tokio::test]
async fn the_official_client_syncs_and_uploads() {
    let app = App::new().await;
    app.insert("todos", [todos("ann", 0..3), todos("bob", 0..1)].concat()).await;
    app.start().await;
    let device = Device::connect(&app, "ann").await;
    let shows = async |rows: Vec<Value>| {
        app.until("the device shows its todos", async || same_rows(&device.todos().await, &rows)).await
    };
    shows(rows_of(todos("ann", 0..3))).await;

    device.execute("INSERT INTO todos (id, owner, title, n) VALUES ('new', 'ann', 'written offline', 7)").await;
    device.execute("DELETE FROM todos WHERE id IN ('ann-1', 'ann-2')").await;
    // The device publishes the backend's version only once its write checkpoint is acknowledged.
    let stored = doc! { "_id": "new", "owner": "ann", "title": "WRITTEN OFFLINE", "n": 7 };
    shows(rows_of([todos("ann", 0..1), vec![stored]].concat())).await;
}

#[tokio::test]
async fn clients_move_freely_between_api_processes() {
    let app = App::new().await;
    app.insert("todos", todos("ann", 0..10)).await;
    app.start_as("sync", Launch::default()).await;
    let (first, second) = (app.start_as("api", Launch::default()).await, app.start_another("api").await);
    let mut mover = app.client("ann");
    let stayer = app.client_with("ann", ClientOptions { url: Some(second.url.clone()), ..Default::default() });
    app.todos_mirrored(&mover).await;

    // A write checkpoint that one process hands out is acknowledged through the other.
    app.insert("todos", todos("ann", 10..20)).await;
    let number = mover.write_checkpoint().await;
    first.kill().await;
    mover.url = second.url.clone();
    mover.disconnect().await;
    mover.connect();
    assert_eq!(mover.acknowledged(number).await.count("todos"), 20);
    app.todos_mirrored(&stayer).await;
    assert_eq!((mover.op_count(), stayer.op_count()), (20, 20));
}
