//! A write checkpoint is acknowledged with the writes made before it: never earlier, and without writing to MongoDB.

use bson::doc;
use mongodb::options::WriteConcern;
use sakia_testkit::*;
use serde_json::json;

#[tokio::test]
async fn all_three_routes_work_on_an_idle_source_with_a_read_only_user() {
    // Without the periodic no-op, nothing but the service itself can move things on.
    let mut options = MongoOptions { auth: true, ..mongo_options() };
    options.arguments.push("--setParameter=writePeriodicNoops=false".into());
    let mut app = App::on(private_mongo(options), shared_postgres()).await;
    app.mongo_admin(doc! { "createUser": "reader", "pwd": "secret", "roles": [{ "role": "read", "db": &app.name }] })
        .await;
    app.configure_source(json!({ "username": "reader", "password": "secret", "post_images": "off" }));
    app.insert("todos", todos("ann", 0..1)).await;
    app.start().await;
    let (ann, other_device) = (app.client("ann"), app.client("ann"));
    ann.synced().await;

    let first = ann.write_checkpoint().await;
    ann.acknowledged(first).await;
    app.insert("unsynced", [doc! {}]).await;
    let second = ann.write_checkpoint().await;
    assert!(second > first);
    ann.acknowledged(second).await;

    app.insert("todos", todos("ann", 1..2)).await;
    let request = async |id: i64| {
        let body = json!({ "client_id": ann.id, "checkpoint_request_id": id.to_string() });
        app.post("/sync/checkpoint-request", &ann.token(), body).await.json["data"]["checkpoint_request_id"].take()
    };
    let third = second + 10;
    assert_eq!(request(third).await, third.to_string());
    assert_eq!(request(1).await, third.to_string(), "the number never goes back");
    assert_eq!(ann.acknowledged(third).await.count("todos"), 2);

    app.insert("todos", todos("ann", 2..3)).await;
    let reply = app.get("/write-checkpoint.json", &ann.token()).await;
    let op_id: i64 = reply.json["data"]["checkpoint"].as_str().expect(&reply.text).parse().unwrap();
    app.todos_mirrored(&other_device).await;
    assert!(other_device.synced().await.op_id <= op_id);
    assert!(other_device.checkpoints().iter().all(|checkpoint| checkpoint.write_checkpoint.is_none()));
}

#[tokio::test]
async fn one_is_not_acknowledged_before_a_write_that_awaits_its_majority() {
    let app = App::on(private_mongo(mongo_options()), shared_postgres()).await;
    app.insert("todos", todos("ann", 0..1)).await;
    app.start().await;
    let ann = app.client("ann");
    ann.caught_up().await;

    app.mongo_admin(doc! { "configureFailPoint": "disableSnapshotting", "mode": "alwaysOn" }).await;
    app.collection("todos").insert_many(todos("ann", 1..2)).write_concern(WriteConcern::nodes(1)).await.unwrap();
    let number = ann.write_checkpoint().await;
    // Each poll of the change stream is a chance to acknowledge too early.
    app.until_polled().await;
    app.mongo_admin(doc! { "configureFailPoint": "disableSnapshotting", "mode": "off" }).await;
    app.insert("unsynced", [doc! {}]).await;
    assert_eq!(ann.acknowledged(number).await.count("todos"), 2);
}

#[tokio::test]
async fn one_that_is_requested_with_no_leader_waits_for_the_backlog() {
    let app = App::new().await;
    app.insert("todos", todos("ann", 0..1)).await;
    let leader = app.start_as("sync", Launch::default()).await;
    app.start_as("api", Launch::default()).await;
    let ann = app.client("ann");
    ann.synced().await;

    leader.stop().await;
    for first in (1..5001).step_by(250) {
        app.insert("todos", todos("ann", first..first + 250)).await;
    }
    let number = ann.write_checkpoint().await;
    app.start_as("sync", Launch::default()).await;
    assert_eq!(ann.acknowledged(number).await.count("todos"), 5001);
}

#[tokio::test]
async fn one_that_is_stored_after_replication_has_passed_it_still_arrives() {
    let app = App::new().await;
    app.insert("todos", todos("ann", 0..1)).await;
    app.start().await;
    let ann = app.client("ann");
    ann.synced().await;

    // A trigger holds the new record back for as long as this connection holds a lock.
    let mut storage = app.storage().await;
    let delay = "
        CREATE FUNCTION delay() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NULL; END';
        CREATE TRIGGER delay AFTER INSERT ON sakia.write_checkpoints FOR EACH ROW EXECUTE FUNCTION delay();
        SELECT pg_advisory_lock(7)";
    sqlx::raw_sql(delay).execute(&mut storage).await.unwrap();
    let (number, ()) = tokio::join!(ann.write_checkpoint(), async {
        let waiting = "SELECT FROM pg_locks WHERE locktype = 'advisory' AND objid = 7 AND NOT granted";
        app.until("the record is held", async || sqlx::query(waiting).fetch_optional(&mut storage).await.unwrap())
            .await;
        app.insert("todos", todos("ann", 1..2)).await;
        app.todos_mirrored(&ann).await;
        drop(storage);
    });
    ann.acknowledged(number).await;
}

#[tokio::test]
async fn one_belongs_to_its_user_and_device_and_outlives_a_restart() {
    let app = App::new().await;
    app.start().await;
    let mut ann = app.client("ann");
    let same_id = ClientOptions { body: json!({ "client_id": ann.id }), ..ClientOptions::default() };
    let other_user = app.client_with("bea", same_id);
    other_user.synced().await;
    let mut previous = 0;
    for round in 0..4 {
        app.insert("todos", todos("ann", round * 150..(round + 1) * 150)).await;
        let number = ann.write_checkpoint().await;
        assert!(number > previous);
        assert_eq!(ann.acknowledged(number).await.count("todos"), (round as usize + 1) * 150);
        previous = number;
    }
    app.insert("todos", todos("bea", 0..1)).await;
    app.todos_mirrored(&other_user).await;
    assert!(other_user.checkpoints().iter().all(|checkpoint| checkpoint.write_checkpoint.is_none()));

    ann.disconnect().await;
    let before = ann.write_checkpoint().await;
    app.stop().await;
    app.start().await;
    ann.connect();
    ann.acknowledged(before).await;
    assert!(ann.write_checkpoint().await > before);

    app.insert("todos", todos("ann", 600..900)).await;
    let reply = app.get("/write-checkpoint.json", &ann.token()).await;
    let op_id: i64 = reply.json["data"]["checkpoint"].as_str().expect(&reply.text).parse().unwrap();
    let reached = async || ann.checkpoints().into_iter().find(|checkpoint| checkpoint.op_id >= op_id);
    assert_eq!(app.until("that checkpoint arrives", reached).await.count("todos"), 900);
}

#[tokio::test]
async fn a_number_that_the_device_chooses_keeps_all_its_64_bits() {
    let app = App::new().await;
    app.start().await;
    let ann = app.client("ann");
    ann.synced().await;
    let ask = async |id: serde_json::Value| {
        app.post("/sync/checkpoint-request", &ann.token(), json!({ "client_id": ann.id, "checkpoint_request_id": id }))
            .await
    };
    let large = "9007199254740993";
    for (id, granted) in [(json!("41"), "41"), (json!("41"), "41"), (json!(7), "41"), (json!(large), large)] {
        assert_eq!(ask(id).await.json["data"]["checkpoint_request_id"], granted);
    }
    assert_eq!(ann.acknowledged(42).await.write_checkpoint, large.parse().ok());
    for id in [json!("0"), json!("-1"), json!("9223372036854775808"), json!("seven"), json!(null)] {
        assert_eq!(ask(id.clone()).await.status, 400, "{id}");
    }
}
