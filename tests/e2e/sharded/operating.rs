//! Outages, moves, rights and idleness.

use bson::doc;
use sakia_testkit::*;
use serde_json::json;

use super::support::*;
use crate::source_identity::roll_oplog;

#[tokio::test]
async fn losing_a_mongos_or_a_primary_costs_no_snapshot() {
    let mut app = Sharded::new().await;
    app.insert("todos", todos("ann", -100..100)).await;
    let routers = app.mongo.members();
    let proxies = [Proxy::to(&routers[0].address()).await, Proxy::to(&routers[1].address()).await];
    let uri = format!("mongodb://{},{}/{}", proxies[0].address, proxies[1].address, app.name);
    app.configure_source(json!({ "uri": uri }));
    let (service, ann) = app.follow().await;
    let is_followed = async |title| {
        app.retitle(doc! { "n": { "$in": [-1, 1] } }, title).await;
        app.todos_mirrored(&ann).await;
    };
    // One of the two has the stream.
    for (proxy, title) in proxies.iter().zip(["without the first", "without the second"]) {
        proxy.refuse();
        proxy.cut();
        is_followed(title).await;
        proxy.reopen();
    }

    let shard = app.cluster.shards().remove(1);
    for (set, title) in [(&*shard, "a shard has elected"), (app.cluster.config(), "the config server has elected")] {
        let step_down = doc! { "replSetStepDown": 1, "secondaryCatchUpPeriodSecs": 0, "force": true };
        set.command(&set.members()[0], step_down).await.unwrap();
        set.primary().await.unwrap();
        is_followed(title).await;
    }
    assert!(service.documents_read().await < 300, "{}", service.log());
}

#[tokio::test]
async fn a_move_onto_a_cluster_and_to_another_database_sends_only_what_differs() {
    let mut app = Sharded::new().await;
    let sharded = app.db.clone();
    let other = app.new_source();
    app.insert("todos", todos("ann", -45..55)).await;
    other.collection("todos").insert_many(todos("ann", -40..60)).await.unwrap();

    app.mongo = shared_mongo().await;
    let on_a_set = mongodb::Client::with_uri_str(app.mongo.url("")).await.unwrap().database(&app.name);
    app.use_source(on_a_set);
    app.insert("todos", todos("ann", -50..50)).await;
    let (_, ann) = app.follow().await;

    app.mongo = app.cluster.routers();
    for target in [sharded, other] {
        app.stop().await;
        app.use_source(target);
        let ops = ann.op_count();
        let service = app.start().await;
        app.todos_mirrored(&ann).await;
        assert_eq!(ann.op_count() - ops, 10, "only what differs is downloaded");
        app.until_logged(&service, "fresh snapshot").await;
    }
}

#[tokio::test]
async fn another_cluster_gets_a_fresh_snapshot_once_its_user_has_the_role_that_was_named() {
    let mut app = Sharded::new().await;
    app.insert("todos", todos("ann", -10..10)).await;
    let (_, ann) = app.follow().await;
    app.stop().await;

    let options = cluster_options();
    let mut sets = MongoOptions { auth: true, ..options.sets };
    sets.arguments.extend(["--oplogSize=1".into(), "--syncdelay=1".into()]);
    let guarded = private_cluster(ClusterOptions { shards: 1, sets, ..options }).await;
    app.mongo = guarded.routers();
    app.db = mongodb::Client::with_uri_str(app.mongo.url("")).await.unwrap().database(&app.name);
    app.insert("todos", todos("ann", -9..11)).await;
    app.mongo_admin(doc! { "createUser": "reader", "pwd": "secret", "roles": [{ "role": "read", "db": &app.name }] })
        .await;
    let uri = format!("mongodb://reader:secret@{}/{}?authSource=admin", app.mongo.members()[0].address(), app.name);
    app.configure_source(json!({ "uri": uri }));
    let refusal = app.command(&["test-connection"]).await;
    assert!(refusal.code != Some(0) && refusal.output().contains("clusterMonitor"), "{}", refusal.output());
    assert!(refusal.output().contains("On Atlas, add it under Database Access"), "{}", refusal.output());

    app.mongo_admin(doc! { "grantRolesToUser": "reader", "roles": ["clusterMonitor"] }).await;
    let ops = ann.op_count();
    let service = app.start().await;
    app.todos_mirrored(&ann).await;
    assert_eq!(ann.op_count() - ops, 2, "only what differs is downloaded");
    app.until_logged(&service, "fresh snapshot").await;
    app.retitle(doc! { "n": 0 }, "with two roles").await;
    assert!(ann.caught_up().await.rows("todos").iter().any(|row| row["title"] == "with two roles"));
    until_left_alone(&app, &guarded.shards()[0], async || {}).await;

    // Those two roles also show the oplog's window, which a router hides.
    app.stop().await;
    roll_oplog(&app, &guarded.shards()[0], async || {}).await;
    let report = app.command(&["test-connection"]).await.success().stdout;
    assert!(report.contains("warning  Oplog: ") && report.contains("minimum oplog window"), "{report}");
}

#[tokio::test]
async fn a_cluster_is_left_alone_while_nothing_synced_is_written() {
    let app = Sharded::new().await;
    let (_, ann) = app.follow().await;
    app.insert("todos", todos("ann", -1..1)).await;
    app.todos_mirrored(&ann).await;
    let shards = app.cluster.shards();
    let elsewhere = app.collection("unsynced");
    until_left_alone(&app, &shards[1], async || drop(elsewhere.insert_one(doc! {}).await.unwrap())).await;
    app.insert("todos", todos("ann", 1..2)).await;
    app.todos_mirrored(&ann).await;
}

#[tokio::test]
async fn the_search_for_the_last_event_leaves_no_cursor_on_a_shard() {
    let app = Sharded::new().await;
    app.insert("todos", todos("ann", -100..100)).await;
    app.follow().await;
    app.until_only_the_stream_is_open().await;
}

#[tokio::test]
async fn a_scan_that_has_no_witness_yet_is_trusted_until_the_config_server_restarts() {
    let app = Sharded::new().await;
    app.insert("todos", todos("ann", -10..10)).await;
    let (_, ann) = app.follow().await;
    app.until_only_the_stream_is_open().await;

    let config = app.cluster.config();
    let statistics = doc! { "aggregate": "version", "pipeline": [{ "$indexStats": {} }], "cursor": {} };
    let reply = app.db.client().database("config").run_command(statistics).await.unwrap();
    let index = reply.get_document("cursor").unwrap().get_array("firstBatch").unwrap()[0].as_document().unwrap();
    let since = index.get_document("accesses").unwrap().get_datetime("since").unwrap().timestamp_millis();
    let process = [&[0; 4][..], &since.to_be_bytes()].concat();
    let unproven = format!("UPDATE sakia.state SET identity = identity || '{}'", json!({ "scanned_on": process }));

    for is_restarted in [false, true] {
        app.stop().await;
        app.execute(&unproven).await;
        if is_restarted {
            // As a restore would.
            config.stop().await;
            config.start().await.unwrap();
        }
        let service = app.start().await;
        ann.caught_up().await;
        assert_eq!(service.documents_read().await, if is_restarted { 20 } else { 0 }, "{}", service.log());
    }
}
