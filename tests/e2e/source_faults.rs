//! The same source, on a bad day: replication resumes where it was, without a snapshot.

use bson::{Document, doc};
use sakia_testkit::*;
use serde_json::json;

const SNAPSHOT: i32 = 1000;

async fn synced(app: &App) -> (Service, Client) {
    app.insert("todos", todos("ann", 0..SNAPSHOT)).await;
    let service = app.start().await;
    let ann = app.client("ann");
    app.todos_mirrored(&ann).await;
    (service, ann)
}

/// Checks a run of inserts: each arrived once, and nothing was scanned again.
async fn assert_resumed(app: &App, service: &Service, ann: &Client) {
    app.todos_mirrored(ann).await;
    assert_eq!(ann.op_count(), ann.synced().await.count("todos"));
    assert!(service.documents_read().await < 2 * SNAPSHOT as usize, "it took another snapshot");
}

#[tokio::test]
async fn errors_on_a_busy_stream_never_set_the_position_back() {
    let app = App::on(private_mongo(mongo_options()), shared_postgres()).await;
    let (service, ann) = synced(&app).await;
    let admin = app.db.client().database("admin");
    let cursor = async || {
        let is_stream = doc! { "cursor.originatingCommand.pipeline.0.$changeStream": { "$exists": true } };
        let pipeline = [doc! { "$currentOp": { "idleCursors": true } }, doc! { "$match": is_stream }];
        let found: Option<Document> =
            futures_util::TryStreamExt::try_next(&mut admin.aggregate(pipeline).await.unwrap()).await.unwrap();
        found?.get_document("cursor").ok()?.get_i64("cursorId").ok()
    };

    let (mut next, mut lsn) = (SNAPSHOT, String::new());
    for round in 0..4 {
        let victim = app.until("a stream is open", &cursor).await;
        if round % 2 == 0 {
            let data = doc! { "errorCode": 6, "closeConnection": false };
            app.mongo_admin(
                doc! { "configureFailPoint": "failGetMoreAfterCursorCheckout", "mode": { "times": 1 }, "data": data },
            )
            .await;
        } else {
            app.db.run_command(doc! { "killCursors": "$cmd.aggregate", "cursors": [victim] }).await.unwrap();
        }
        app.until("another stream is open", async || {
            app.insert("todos", todos("ann", next..next + 1)).await;
            next += 1;
            let diagnostics = app.diagnostics().await;
            let now = diagnostics["active_sync_rules"]["connections"][0]["last_lsn"].as_str().unwrap();
            // A bare time sorts before the tokens of that time, so only times are compared.
            assert!(now[..16] >= *lsn, "the LSN fell from {lsn} to {now}");
            lsn = now[..16].into();
            cursor().await.is_some_and(|id| id != victim)
        })
        .await;
    }
    assert_resumed(&app, &service, &ann).await;
}

#[tokio::test]
async fn a_half_open_connection_is_reported_and_replaced() {
    let mut app = App::new().await;
    let proxy = Proxy::to(&app.mongo.members()[0].address()).await;
    app.configure_source(json!({ "uri": app.mongo.direct_url(&proxy.address, &app.name) }));
    let (service, ann) = synced(&app).await;

    proxy.freeze();
    app.insert("todos", todos("ann", SNAPSHOT..SNAPSHOT + 1)).await;
    let errors = "SELECT count(report ->> 'error') FROM sakia.state";
    app.until("the silence is reported", async || app.number(errors).await == 1).await;
    proxy.reopen();
    assert_resumed(&app, &service, &ann).await;
}

#[tokio::test]
async fn elections_among_three_members_need_no_snapshot() {
    let options = MongoOptions { members: 3, durable: true, ..mongo_options() };
    let app = App::on(private_mongo(options), shared_postgres()).await;
    let (service, ann) = synced(&app).await;
    // An insert that an election interrupts may or may not have happened, so it is repeated as an upsert.
    let write = async |n: i32| {
        let todo = todos("ann", n..n + 1).remove(0);
        let upsert = async || {
            Ok(app.collection("todos").replace_one(doc! { "_id": format!("ann-{n}") }, &todo).upsert(true).await?)
        };
        app.until::<anyhow::Result<_>>("a write succeeds", upsert).await;
        assert_eq!(ann.caught_up().await.count("todos"), n as usize + 1);
    };
    write(SNAPSHOT).await;

    let first = app.mongo.primary().await.unwrap();
    app.until("the primary steps down", async || app.mongo.command(first, doc! { "replSetStepDown": 15 }).await).await;
    write(SNAPSHOT + 1).await;
    app.mongo.primary().await.unwrap().kill().await;
    write(SNAPSHOT + 2).await;
    assert_resumed(&app, &service, &ann).await;
}

#[tokio::test]
async fn a_long_backlog_of_unsynced_writes_is_crossed() {
    let app = App::new().await;
    let (_, ann) = synced(&app).await;
    app.stop().await;
    for round in 0..3 {
        app.insert("unsynced", (0..3000).map(|_| doc! {})).await;
        app.insert("todos", todos("ann", SNAPSHOT + round..SNAPSHOT + round + 1)).await;
    }
    let service = app.start().await;
    app.todos_mirrored(&ann).await;
    assert_eq!(service.documents_read().await, 3);
}

#[tokio::test]
async fn a_transaction_of_several_batches_arrives_whole_despite_crashes_inside_it() {
    let app = App::new().await;
    let (_, ann) = synced(&app).await;
    app.stop().await;
    app.start_as("api", Launch::default()).await;

    // 32 MB against a batch budget of 8 MiB. Most of it is bob's, which spares the client the parsing.
    let title = "x".repeat(16_000);
    let documents =
        (0..2000).map(|n| doc! { "_id": n, "owner": if n % 10 == 0 { "ann" } else { "bob" }, "title": &title });
    app.transaction(async |session| {
        app.collection("todos").insert_many(documents.clone()).session(session).await.map(drop)
    })
    .await;
    for _ in 0..2 {
        app.crash_at("commit.unclosed", async {}).await;
        assert_eq!(app.client("ann").synced().await.count("todos"), 1000, "the stored part is not served");
    }
    app.start_as("sync", Launch::default()).await;
    app.todos_mirrored(&ann).await;
    assert!(ann.checkpoints().iter().all(|checkpoint| [1000, 1200].contains(&checkpoint.count("todos"))));
    assert_eq!(ann.op_count(), 1200);
}
