//! A checkpoint is the source at one moment, with or without post-images, for a user who can only read.

use bson::{Document, doc};
use mongodb::Database;
use sakia_testkit::*;
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

fn balances() -> [Document; 3] {
    ["a", "b", "c"].map(|id| doc! { "_id": id, "owner": "ann", "n": 100 })
}

async fn transfer(app: &App, from: &str, to: &str) {
    let todos = app.collection("todos");
    app.transaction(async |session| {
        todos.update_one(doc! { "_id": from }, doc! { "$inc": { "n": -10 } }).session(&mut *session).await?;
        todos.update_one(doc! { "_id": to }, doc! { "$inc": { "n": 10 } }).session(session).await.map(drop)
    })
    .await;
}

/// More than a stream's first batches hold, so that the writes before and after it are stored apart.
async fn filler(app: &App) {
    app.insert("todos", (0..1500).map(|_| doc! { "owner": "nobody" })).await;
}

/// Piles up two transfers, and an edit on each side of a revocation, while no replicator runs. `then` runs before one
/// starts again.
async fn assert_exact_behind_a_backlog(app: &App, then: impl Future<Output = ()>) {
    app.insert("todos", balances()).await;
    app.insert("items", [doc! { "_id": "plan", "list_id": "team", "title": "first" }]).await;
    app.insert("members", [doc! { "user_id": "ann", "list_id": "team" }]).await;
    let replicator = app.start_as("sync", Launch::default()).await;
    app.start_as("api", Launch::default()).await;
    let ann = app.client("ann");
    ann.caught_up().await;
    replicator.stop().await;

    transfer(app, "a", "b").await;
    app.set("items", doc! {}, doc! { "title": "second" }).await;
    filler(app).await;
    transfer(app, "b", "c").await;
    app.delete("members", doc! {}).await;
    app.set("items", doc! {}, doc! { "title": "after she left" }).await;
    then.await;
    app.start_as("sync", Launch::default()).await;
    app.todos_mirrored(&ann).await;
    assert_eq!(ann.caught_up().await.count("items"), 0);

    for checkpoint in ann.checkpoints() {
        assert_eq!(checkpoint.rows("todos").iter().map(|row| row["n"].as_i64().unwrap()).sum::<i64>(), 300);
    }
    assert!(!ann.replica().ops().any(|op| op.to_string().contains("after she left")));
}

#[tokio::test]
async fn with_no_option_set_and_a_read_only_user_no_checkpoint_is_torn_and_nothing_leaks() {
    let mut app = App::on(private_mongo(MongoOptions { auth: true, ..mongo_options() }), shared_postgres()).await;
    let reader = doc! { "createUser": "reader", "pwd": "secret", "roles": [{ "role": "read", "db": &app.name }] };
    app.mongo_admin(reader).await;
    let uri = format!("mongodb://reader:secret@{}/{}?authSource=admin", app.mongo.members()[0].address(), app.name);
    app.configure_source(json!({ "uri": uri }));
    assert_exact_behind_a_backlog(&app, async {}).await;
}

#[tokio::test]
async fn that_holds_when_the_post_images_have_expired() {
    let mut options = mongo_options();
    options.arguments.push("--setParameter=expiredChangeStreamPreImageRemovalJobSleepSecs=1".into());
    let mut app = App::on(private_mongo(options), shared_postgres()).await;
    app.configure_source(json!({ "post_images": "auto_configure" }));
    let expire = async {
        let images = app.db.client().database("config").collection::<Document>("system.preimages");
        assert!(images.count_documents(doc! {}).await.unwrap() > 0);
        let setting = doc! { "changeStreamOptions": { "preAndPostImages": { "expireAfterSeconds": 1 } } };
        app.mongo_admin(doc! { "setClusterParameter": setting }).await;
        app.until("they are gone", async || images.count_documents(doc! {}).await.unwrap() == 0).await;
    };
    assert_exact_behind_a_backlog(&app, expire).await;
}

#[tokio::test]
async fn a_scan_that_finds_nothing_is_ahead_of_the_stream_too() {
    let app = App::on(private_mongo(mongo_options()), shared_postgres()).await;
    app.insert("todos", todos("ann", 0..1)).await;
    app.insert("notices", [doc! { "_id": "todos", "n": 1 }]).await;
    app.start().await;
    let ann = app.client("ann");
    ann.synced().await;

    // The scan that follows the replacement is held up until a transaction has emptied the collection. That
    // transaction's events are held up longer, by the read of its update.
    let slow = doc! { "failCommands": ["find"], "appName": "sakia", "blockConnection": true, "blockTimeMS": 1000 };
    app.mongo_admin(doc! { "configureFailPoint": "failCommand", "mode": "alwaysOn", "data": slow }).await;
    app.insert("staging", todos("ann", 1..2)).await;
    app.collection("staging").aggregate([doc! { "$out": "todos" }]).await.unwrap();
    let scans = async || app.number("SELECT count(reconcile) FROM sakia.collections").await;
    app.until("the scan begins", async || scans().await == 1).await;
    app.transaction(async |session| {
        app.collection("todos").delete_many(doc! {}).session(&mut *session).await?;
        app.collection("notices").update_one(doc! {}, doc! { "$set": { "n": 0 } }).session(session).await.map(drop)
    })
    .await;
    app.mirrored(&ann, "notices", doc! {}).await;
    for checkpoint in ann.checkpoints() {
        assert_eq!(checkpoint.rows("notices")[0]["n"], checkpoint.count("todos"));
    }
}

/// A server that keeps no history for snapshot reads.
async fn forgetful() -> App {
    let app = App::on(private_mongo(mongo_options()), shared_postgres()).await;
    app.mongo_admin(doc! { "setParameter": 1, "minSnapshotHistoryWindowInSeconds": 0 }).await;
    app
}

#[tokio::test]
async fn that_holds_when_the_backlog_is_older_than_mongodb_s_history() {
    let app = forgetful().await;
    let forget = async {
        let now = app.mongo_admin(doc! { "hello": 1 }).await.get_timestamp("operationTime").unwrap();
        let read = doc! { "find": "todos", "readConcern": { "level": "snapshot", "atClusterTime": now } };
        app.until("the backlog cannot be read", async || {
            app.insert("unsynced", [doc! {}]).await;
            app.db.run_command(read.clone()).await.is_err()
        })
        .await;
    };
    assert_exact_behind_a_backlog(&app, forget).await;
}

/// Counts up in `a` and then in `b` as fast as it can, so that at any moment they are equal or `a` leads by one.
async fn count_for_ever(db: Database) {
    for id in ["a", "b"].into_iter().cycle() {
        db.collection::<Document>("todos").update_one(doc! { "_id": id }, doc! { "$inc": { "n": 1 } }).await.unwrap();
    }
}

async fn assert_exact_checkpoints_keep_coming(app: &App) {
    app.insert("todos", balances()).await;
    app.start().await;
    let ann = app.client("ann");
    ann.synced().await;
    let _writer = AbortOnDropHandle::new(tokio::spawn(count_for_ever(app.db.clone())));
    app.until("checkpoints keep coming", async || ann.checkpoints().len() > 30).await;
    ann.caught_up().await;
    for rows in ann.checkpoints().iter().map(|checkpoint| checkpoint.rows("todos")) {
        let count = |id: &str| rows.iter().find(|row| row["id"] == id).unwrap()["n"].as_i64().unwrap();
        assert!([0, 1].contains(&(count("a") - count("b"))), "{rows:?}");
    }
}

#[tokio::test]
async fn steady_updates_starve_no_checkpoint_where_mongodb_keeps_no_history() {
    assert_exact_checkpoints_keep_coming(&forgetful().await).await;
}

#[tokio::test]
async fn steady_updates_of_a_capped_collection_starve_no_checkpoint() {
    let app = App::new().await;
    app.db.run_command(doc! { "create": "todos", "capped": true, "size": 100_000 }).await.unwrap();
    assert_exact_checkpoints_keep_coming(&app).await;
}

#[tokio::test]
async fn updates_are_read_whatever_their_ids() {
    let mut app = App::new().await;
    app.rules = "bucket_definitions:\n  all:\n    data:\n      - SELECT n AS id, title FROM things\n".into();
    let ids = bson::bson!([null, 1.5, "a\0b", { "$minKey": 1 }, { "a": { "b": 1 } }, { "$ref": "a", "$id": 1 }, 7]);
    let ids = bson::Bson::try_from(ids.into_relaxed_extjson()).unwrap();
    app.insert("things", (0..).zip(ids.as_array().unwrap()).map(|(n, id)| doc! { "_id": id, "n": n })).await;
    app.start().await;
    let ann = app.client("ann");
    ann.synced().await;
    app.set("things", doc! {}, doc! { "title": "updated" }).await;
    let rows = ann.caught_up().await.rows("things");
    assert_eq!(rows.iter().filter(|row| row["title"] == "updated").count(), 7, "{rows:?}");
}

/// Names the database of every change event as Atlas Flex does after a resume.
fn prefix_as_flex(reply: &mut Document) {
    let batches = reply.get_document_mut("cursor").into_iter().flat_map(|cursor| cursor.iter_mut());
    for event in batches.filter_map(|(_, batch)| batch.as_array_mut()).flatten() {
        let fields = event.as_document_mut().into_iter().flat_map(|event| event.iter_mut());
        for (_, name) in fields.filter(|(field, _)| ["ns", "to"].contains(&field.as_str())) {
            let name = name.as_document_mut().unwrap();
            name.insert("db", format!("0123456789abcdef01234567_{}", name.get_str("db").unwrap()));
        }
    }
}

#[tokio::test]
async fn events_whose_database_has_a_tenant_s_prefix_are_not_lost() {
    for has_second_database in [false, true] {
        let mut app = App::new().await;
        if has_second_database {
            let other = app.new_source();
            app.rules += &format!("  other:\n    query: SELECT _id AS id FROM {}.things\n", other.name());
        }
        let flex = Relay::to(app.mongo.members()[0].address(), prefix_as_flex).await;
        app.configure_source(json!({ "uri": app.mongo.direct_url(&flex.address, &app.name) }));
        app.insert("todos", todos("ann", 0..3)).await;
        app.start().await;
        let ann = app.client("ann");
        ann.synced().await;

        app.insert("todos", todos("ann", 3..5)).await;
        app.set("todos", doc! { "n": 0 }, doc! { "title": "updated" }).await;
        app.delete("todos", doc! { "n": 1 }).await;
        app.todos_mirrored(&ann).await;
        app.insert("staging", todos("ann", 7..9)).await;
        app.collection("staging").aggregate([doc! { "$out": "todos" }]).await.unwrap();
        app.todos_mirrored(&ann).await;
    }
}
