//! Checkpoints keep coming under strain, and where they must wait, every signal says why.

use std::time::Instant;

use bson::doc;
use sakia_testkit::*;
use serde_json::Value;

async fn status(app: &App) -> Value {
    serde_json::from_str(&app.command(&["status", "--json"]).await.stdout).unwrap()
}

#[tokio::test]
async fn a_leader_whose_commit_takes_long_stays_leader_and_the_wait_is_named() {
    let app = App::new().await;
    app.insert("todos", todos("ann", 0..1)).await;
    let leader = app.start().await;
    let ann = app.client("ann");
    ann.synced().await;
    let standby = app.start_as("sync", Launch::default()).await;
    app.until_logged(&standby, "stands by").await;

    let mut blocker = app.storage().await;
    sqlx::raw_sql("BEGIN; LOCK sakia.segments IN SHARE MODE").execute(&mut blocker).await.unwrap();
    app.insert("todos", todos("ann", 1..2)).await;
    // Longer than the silence that ends a term.
    let probe = app
        .until("the commit has waited long", async || {
            let probe = app.get("/probes/replication", "").await.json;
            (probe["hold"]["age_seconds"].as_u64() > Some(12)).then_some(probe)
        })
        .await;
    assert!(probe["hold"]["cause"] == "storage" && probe["lag_seconds"].as_u64() > Some(12), "{probe}");
    drop(blocker);
    app.todos_mirrored(&ann).await;
    assert_eq!([leader, standby].map(|one| one.log().matches("now replicates").count()), [1, 0]);
}

#[tokio::test]
async fn a_scan_that_holds_checkpoints_shows_alike_in_the_probe_the_metrics_and_the_commands() {
    let app = App::on(private_mongo(mongo_options()), shared_postgres()).await;
    app.insert("todos", todos("ann", 0..1)).await;
    let service = app.start().await;
    let ann = app.client("ann");
    ann.synced().await;

    app.insert("staging", (0..1000).map(|n| doc! { "n": n })).await;
    let slow = doc! { "failCommands": ["getMore"], "namespace": format!("{}.items", app.name), "blockConnection": true, "blockTimeMS": 35_000 };
    app.mongo_admin(doc! { "configureFailPoint": "failCommand", "mode": { "times": 1 }, "data": slow }).await;
    app.collection("staging").aggregate([doc! { "$out": "items" }]).await.unwrap();
    app.insert("todos", todos("ann", 1..2)).await;

    let probe = app
        .until("the probe fails", async || {
            let probe = app.get("/probes/replication", "").await;
            (probe.status != 200).then_some(probe.json)
        })
        .await;
    let (status, health) = tokio::join!(status(&app), app.command(&["health", "replication"]));
    for shown in [&probe, &status] {
        assert!(shown["hold"]["cause"] == "snapshot" && shown["lag_seconds"].as_u64() >= Some(30), "{shown}");
    }
    assert!(health.code == Some(1) && health.stderr.contains("is being scanned"), "{health:?}");
    assert!(service.metric(r#"sakia_checkpoint_held_seconds{cause="snapshot"}"#).await >= 30.0);
    assert_eq!(service.metric("sakia_replication_healthy").await, 0.0);
    assert_eq!(ann.rows("todos").len(), 1);

    app.todos_mirrored(&ann).await;
    app.until("the probe passes", async || app.get("/probes/replication", "").await.status == 200).await;
}

#[tokio::test]
async fn a_collection_that_is_seen_from_its_creation_is_not_scanned() {
    let mut app = App::new().await;
    app.rules += "  logs:\n    auto_subscribe: true\n    query: SELECT _id AS id, n FROM \"log_%\" AS logs\n";
    let create = async |n: i32| app.insert(&format!("log_{n}"), [doc! { "_id": n, "n": n }]).await;
    let first = app.start().await;
    let ann = app.client("ann");
    ann.synced().await;
    for n in 0..5 {
        create(n).await;
    }
    assert_eq!(ann.caught_up().await.count("logs"), 5);

    app.stop().await;
    create(5).await;
    app.collection("log_0").drop().await.unwrap();
    app.insert("log_0", [doc! { "_id": "again" }, doc! { "_id": "and again" }]).await;
    let second = app.start().await;
    app.until("all have arrived", async || ann.rows("logs").len() == 7).await;
    assert!(![first, second].iter().any(|service| service.log().contains("scanning")));

    app.collection("log_1").drop().await.unwrap();
    assert_eq!(ann.caught_up().await.count("logs"), 6);
    app.stop().await;
    app.start().await;
    ann.caught_up().await;
    assert_eq!(app.number("SELECT count(*) FROM sakia.collections").await, 5, "a dropped one is forgotten");
}

#[tokio::test]
async fn a_restart_of_mongodb_costs_no_snapshot_even_if_nothing_was_streamed() {
    let app = App::on(private_mongo(mongo_options()), shared_postgres()).await;
    app.insert("todos", todos("ann", 0..10)).await;
    app.new_source().collection("elsewhere").insert_one(doc! {}).await.unwrap();
    let service = app.start().await;
    let ann = app.client("ann");
    ann.synced().await;
    app.until_witnessed().await;

    app.mongo.stop().await;
    app.mongo.start().await.unwrap();
    app.insert("todos", todos("ann", 10..11)).await;
    app.todos_mirrored(&ann).await;
    assert_eq!(service.documents_read().await, 11);
}

#[tokio::test]
async fn write_checkpoints_and_the_search_for_the_last_event_leave_no_cursor_open() {
    let app = App::new().await;
    app.insert("todos", todos("ann", 0..10)).await;
    app.start().await;
    let ann = app.client("ann");
    for _ in 0..3 {
        app.insert("unsynced", [doc! {}]).await;
        ann.caught_up().await;
    }
    app.until_only_the_stream_is_open().await;
}

#[tokio::test]
async fn a_collection_that_becomes_a_view_is_reported_and_stops_nothing() {
    let app = App::new().await;
    app.insert("notices", [doc! { "_id": "old" }]).await;
    app.insert("drafts", [doc! { "_id": "old", "title": "seen through the view" }]).await;
    app.start().await;
    let ann = app.client("ann");
    ann.synced().await;
    app.stop().await;

    app.set("notices", doc! {}, doc! { "title": "updated" }).await;
    app.collection("notices").drop().await.unwrap();
    app.db.run_command(doc! { "create": "notices", "viewOn": "drafts", "pipeline": [] }).await.unwrap();
    app.insert("todos", todos("ann", 0..1)).await;
    app.start().await;
    app.todos_mirrored(&ann).await;
    assert_eq!(ann.caught_up().await.count("notices"), 0);
    assert!(!ann.replica().ops().any(|op| op.to_string().contains("seen through")));
    assert!(status(&app).await["warnings"][0].as_str().unwrap().contains("notices is a view"));
}

#[tokio::test]
async fn deleting_documents_with_many_readers_is_stored_in_parts_and_published_whole() {
    let mut app = App::new().await;
    app.rules +=
        "  files:\n    auto_subscribe: true\n    query: SELECT _id AS id FROM files WHERE auth.user_id() IN readers\n";
    let readers: Vec<String> = (0..1500).map(|n| format!("user-{n}")).collect();
    app.insert("files", (0..80).map(|n| doc! { "_id": n, "readers": &readers })).await;
    app.start().await;
    let reader = app.client("user-7");
    reader.synced().await;

    app.delete("files", doc! {}).await;
    reader.shows("files", []).await;
    assert!(reader.checkpoints().iter().all(|checkpoint| [80, 0].contains(&checkpoint.count("files"))));
    assert!(app.number("SELECT max(removes) FROM sakia.segments").await < 50, "one commit held all the deletes");
}

#[tokio::test]
async fn mongodb_is_asked_seldom_when_idle_and_at_a_bounded_rate_under_write_checkpoints() {
    let app = App::on(private_mongo(mongo_options()), shared_postgres()).await;
    app.insert("todos", todos("ann", 0..1)).await;
    app.start().await;
    app.client("ann").caught_up().await;
    app.until_witnessed().await;

    let total = async || {
        let status = app.mongo_admin(doc! { "serverStatus": 1 }).await;
        let commands = status.get_document("metrics").unwrap().get_document("commands").unwrap();
        let count = |name| commands.get_document(name).unwrap().get_i64("total").unwrap();
        ["getMore", "aggregate", "killCursors", "find", "listCollections", "hello"].map(count).iter().sum::<i64>()
    };
    let before = total().await;
    let started = Instant::now();
    let asked = async || (total().await - before) as f64;
    app.until("the stream was polled a few times", async || asked().await >= 8.0).await;
    // The drivers' own heartbeats are counted too.
    assert!(asked().await <= started.elapsed().as_secs_f64() + 3.0, "more than one a second");

    let devices: Vec<Client> = (0..10).map(|n| app.client(&format!("user-{n}"))).collect();
    futures_util::future::join_all(devices.iter().map(async |device| {
        for _ in 0..40 {
            app.insert("unsynced", [doc! {}]).await;
            device.caught_up().await;
        }
    }))
    .await;
    // A burst of 100 heads and then 20 a second, each with a peek of two operations.
    assert!(asked().await <= 3.0 * (100.0 + 21.0 * started.elapsed().as_secs_f64()));
}
