//! When the source is not the one that the stored position belongs to, a fresh snapshot follows by itself.

use bson::{Timestamp, doc};
use mongodb::options::WriteConcern;
use sakia_testkit::*;
use serde_json::json;

/// An app that has synced a snapshot and then an event, so that it holds an event's token.
async fn following(app: &App) -> (Service, Client) {
    app.insert("todos", todos("ann", 0..99)).await;
    let service = app.start().await;
    let ann = app.client("ann");
    app.todos_mirrored(&ann).await;
    app.insert("todos", todos("ann", 99..100)).await;
    app.todos_mirrored(&ann).await;
    (service, ann)
}

/// Moves the stored position on to a high-water mark, which any database accepts.
async fn move_to_a_mark(app: &App, client: &Client) {
    app.insert("unsynced", [doc! {}]).await;
    client.caught_up().await;
}

#[tokio::test]
async fn another_database_is_noticed_after_an_event_and_after_a_mark() {
    let mut app = App::new().await;
    // The targets are filled first and then stay idle, so no event of theirs can give the switch away.
    let targets = [app.new_source(), app.new_source()];
    targets[0].collection("todos").insert_many(todos("ann", 10..105)).await.unwrap();
    targets[1].collection("todos").insert_many(todos("ann", 20..110)).await.unwrap();
    let (_, ann) = following(&app).await;

    for (round, target) in targets.into_iter().enumerate() {
        if round == 1 {
            move_to_a_mark(&app, &ann).await;
        }
        app.stop().await;
        app.use_source(target);
        let ops = ann.op_count();
        let service = app.start().await;
        app.todos_mirrored(&ann).await;
        assert_eq!(ann.op_count() - ops, 15, "only what differs is downloaded");
        app.until_logged(&service, "fresh snapshot").await;
    }

    app.stop().await;
    app.use_source(app.new_source());
    app.start().await;
    ann.shows("todos", []).await;
}

#[tokio::test]
async fn a_position_and_a_write_checkpoint_from_a_later_clock_do_not_block_another_replica_set() {
    let mut app = App::on(private_mongo(mongo_options()), shared_postgres()).await;
    let mut session = app.db.client().start_session().await.unwrap();
    let tomorrow = Timestamp { time: (bson::DateTime::now().timestamp_millis() / 1000) as u32 + 86_400, increment: 1 };
    let unsigned = bson::Binary { subtype: bson::spec::BinarySubtype::Generic, bytes: vec![0; 20] };
    let time = doc! { "clusterTime": tomorrow, "signature": { "hash": unsigned, "keyId": 0_i64 } };
    session.advance_cluster_time(&bson::deserialize_from_document(time).unwrap());
    app.collection("unsynced").insert_one(doc! {}).session(&mut session).await.unwrap();
    assert!(session.operation_time().unwrap() >= tomorrow);
    let (_, ann) = following(&app).await;

    // The head is stamped on the write checkpoint, but the stream never gets there.
    app.mongo_admin(doc! { "configureFailPoint": "disableSnapshotting", "mode": "alwaysOn" }).await;
    app.collection("unsynced").insert_one(doc! {}).write_concern(WriteConcern::nodes(1)).await.unwrap();
    let number = ann.write_checkpoint().await;
    app.until_polled().await;
    app.stop().await;

    app.mongo = shared_mongo().await;
    app.use_source(mongodb::Client::with_uri_str(app.mongo.url("")).await.unwrap().database(&app.name));
    app.insert("todos", todos("ann", 50..60)).await;
    app.start().await;
    assert_eq!(ann.acknowledged(number).await.count("todos"), 10);
    app.insert("todos", todos("ann", 60..61)).await;
    assert_eq!(ann.caught_up().await.count("todos"), 11);
}

#[tokio::test]
async fn a_source_restored_from_an_older_copy_is_noticed_while_running() {
    let app = App::on(private_mongo(mongo_options()), shared_postgres()).await;
    let (service, ann) = following(&app).await;
    let server = &app.mongo.members()[0];
    app.mongo.stop().await;
    let backup = server.backup().unwrap();
    app.mongo.start().await.unwrap();

    app.insert("todos", todos("ann", 100..105)).await;
    app.delete("todos", doc! { "n": 0 }).await;
    app.todos_mirrored(&ann).await;
    assert!(service.documents_read().await < 150, "a plain restart needs no snapshot");
    move_to_a_mark(&app, &ann).await;

    app.mongo.stop().await;
    server.restore(&backup).unwrap();
    app.mongo.start().await.unwrap();
    ann.shows("todos", rows_of(todos("ann", 0..100))).await;
    app.until_logged(&service, "fresh snapshot").await;
}

#[tokio::test]
async fn a_restore_is_noticed_even_if_no_change_was_streamed_since_the_snapshot() {
    let app = App::on(private_mongo(mongo_options()), shared_postgres()).await;
    app.insert("todos", todos("ann", 0..10)).await;
    let server = &app.mongo.members()[0];
    app.mongo.stop().await;
    let backup = server.backup().unwrap();
    app.mongo.start().await.unwrap();
    app.insert("todos", todos("ann", 10..20)).await;
    app.start().await;
    let ann = app.client("ann");
    app.todos_mirrored(&ann).await;

    app.mongo.stop().await;
    server.restore(&backup).unwrap();
    app.mongo.start().await.unwrap();
    ann.shows("todos", rows_of(todos("ann", 0..10))).await;
}

#[tokio::test]
async fn a_dropped_database_converges_whether_running_or_stopped() {
    let app = App::new().await;
    let (service, ann) = following(&app).await;
    app.db.drop().await.unwrap();
    ann.shows("todos", []).await;
    app.insert("todos", todos("ann", 5..10)).await;
    app.todos_mirrored(&ann).await;
    ann.caught_up().await;
    assert!(service.log().matches("fresh snapshot").count() <= 2, "it does not loop on the invalidation");

    app.stop().await;
    app.db.drop().await.unwrap();
    app.insert("todos", todos("ann", 8..12)).await;
    app.start().await;
    app.todos_mirrored(&ann).await;
    app.set("todos", doc! {}, doc! { "title": "still live" }).await;
    app.todos_mirrored(&ann).await;
}

/// Writes elsewhere until the oplog holds nothing from before the call. `between` runs after each write.
pub async fn roll_oplog(app: &App, set: &Mongo, between: impl AsyncFn()) {
    let oplog = mongodb::Client::with_uri_str(set.url(""))
        .await
        .unwrap()
        .database("local")
        .collection::<bson::Document>("oplog.rs");
    let end = async |direction: i32| {
        let entry = oplog.find_one(doc! {}).sort(doc! { "$natural": direction }).projection(doc! { "ts": 1 }).await;
        entry.ok()??.get_timestamp("ts").ok()
    };
    let elsewhere = app.new_source().collection("filler");
    elsewhere.insert_one(doc! {}).await.unwrap();
    let newest = end(-1).await.unwrap();
    app.until("the oplog has rolled over", async || {
        elsewhere.insert_one(doc! { "filler": noise(100_000) }).await.unwrap();
        between().await;
        end(1).await > Some(newest)
    })
    .await;
}

#[tokio::test]
async fn a_rolled_oplog_costs_a_snapshot_only_if_the_service_was_away() {
    let mut options = mongo_options();
    options.arguments.extend(["--oplogSize=1".into(), "--syncdelay=1".into()]);
    let app = App::on(private_mongo(options), shared_postgres()).await;
    let (_, ann) = following(&app).await;

    // Nothing that is synced changes, yet the stored position keeps up.
    let lsn = async || app.diagnostics().await["active_sync_rules"]["connections"][0]["last_lsn"].take();
    roll_oplog(&app, &app.mongo, async || drop(ann.caught_up().await)).await;
    let before = lsn().await;
    app.insert("unsynced", [doc! {}]).await;
    app.until("an idle position is saved unasked", async || lsn().await != before).await;
    app.stop().await;
    let service = app.start().await;
    ann.caught_up().await;
    assert_eq!(service.documents_read().await, 0);

    app.stop().await;
    app.delete("todos", doc! { "n": { "$lt": 3 } }).await;
    app.set("todos", doc! { "n": 50 }, doc! { "title": "changed unseen" }).await;
    roll_oplog(&app, &app.mongo, async || {}).await;
    let ops = ann.op_count();
    let service = app.start().await;
    app.todos_mirrored(&ann).await;
    assert_eq!(ann.op_count() - ops, 4, "only what differs is downloaded");
    assert_eq!(service.log().matches("fresh snapshot").count(), 1, "the dead token is tried once");
}

#[tokio::test]
async fn a_changed_filter_does_not_make_the_source_look_foreign() {
    let mut app = App::new().await;
    app.insert("notices", [doc! { "_id": "first" }]).await;
    app.insert("extras", [doc! { "_id": "extra" }]).await;
    let (_, ann) = following(&app).await;
    app.insert("notices", [doc! { "_id": "the last event" }]).await;
    app.mirrored(&ann, "notices", doc! {}).await;

    // The new rules leave out the collection of the stored token's event.
    app.stop().await;
    app.rules = app.rules.replace("FROM notices", "FROM extras");
    let service = app.start().await;
    app.mirrored(&ann, "extras", doc! {}).await;
    assert!(service.documents_read().await < 100);
    app.stop().await;
    app.configure_source(json!({ "post_images": "off" }));
    app.insert("todos", todos("ann", 100..101)).await;
    let service = app.start().await;
    app.todos_mirrored(&ann).await;
    assert_eq!(service.documents_read().await, 1);
}

#[tokio::test]
async fn a_crash_during_the_sweep_publishes_no_half_swept_checkpoint() {
    let mut app = App::new().await;
    let (_, ann) = following(&app).await;
    app.stop().await;
    app.use_source(app.new_source());
    app.insert("todos", todos("ann", 90..120)).await;
    app.start_as("api", Launch::default()).await;
    app.crash_at("sweep.step", async {}).await;
    app.start_as("sync", Launch::default()).await;
    app.todos_mirrored(&ann).await;
    assert!(ann.checkpoints().iter().all(|checkpoint| [99, 100, 30].contains(&checkpoint.count("todos"))));
}
