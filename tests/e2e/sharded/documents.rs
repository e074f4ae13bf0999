//! Each document is synced once, whichever shards hold it.

use bson::doc;
use sakia_testkit::*;

use super::support::*;

#[tokio::test]
async fn both_shards_are_synced_while_a_chunk_moves_and_its_orphans_never_are() {
    let app = Sharded::new().await;
    app.mongo_admin(doc! { "split": app.namespace(), "middle": { "n": -1000 } }).await;
    app.insert("todos", todos("ann", -2000..1000)).await;
    app.fail_point(0, "suspendRangeDeletion", "alwaysOn").await;
    let ((_, ann), ()) = tokio::join!(app.follow(), app.move_chunk(doc! { "n": -1 }, 1));
    assert_eq!(ann.op_count(), 3000);

    app.retitle(doc! { "n": { "$mod": [100, 0] } }, "edited").await;
    app.delete("todos", doc! { "n": { "$mod": [77, 0] } }).await;
    app.insert("todos", todos("ann", 1000..1001)).await;
    let acknowledged = ann.caught_up().await.rows("todos");
    same_rows(&acknowledged, &rows_of(app.find("todos", doc! {}).await)).unwrap();

    // The orphans are stale now. Neither a scan of them nor their removal may show.
    let shard = mongodb::Client::with_uri_str(app.cluster.shards()[0].url("")).await.unwrap();
    let stored = shard.database(&app.name).collection::<bson::Document>("todos");
    let orphans = async || stored.count_documents(doc! { "n": { "$gte": -1000 } }).await.unwrap();
    assert!(orphans().await > 900);
    let mut second = App::on(async { app.cluster.routers() }, shared_postgres()).await;
    second.use_source(app.db.clone());
    second.start().await;
    second.todos_mirrored(&second.client("ann")).await;
    let ops = ann.op_count();
    app.fail_point(0, "suspendRangeDeletion", "off").await;
    app.until("the orphans are gone", async || orphans().await == 0).await;
    ann.caught_up().await;
    assert_eq!(ann.op_count(), ops);
}

#[tokio::test]
async fn a_document_whose_shard_key_changes_never_leaves_the_device() {
    let app = Sharded::new().await;
    app.insert("todos", todos("ann", -1..0)).await;
    let (_, ann) = app.follow().await;
    for [from, to] in [[-1, 1], [1, -2], [-2, -3], [-3, 2]] {
        let (todos, change) = (app.collection("todos"), doc! { "$set": { "n": to } });
        app.transaction(async |session| {
            todos.update_one(doc! { "n": from }, change.clone()).session(session).await.map(drop)
        })
        .await;
        app.todos_mirrored(&ann).await;
    }
    assert_always_has(&ann, 1);
}

#[tokio::test]
async fn an_id_that_two_shards_hold_is_reported_until_one_document_goes() {
    let app = Sharded::new().await;
    let todo = |id: &str, n: i32| doc! { "_id": id, "owner": "ann", "n": n };
    app.insert("todos", [todo("scanned", -1), todo("scanned", 1), todo("streamed", -2)]).await;
    let service = app.start().await;
    let ann = app.client("ann");
    let skipped = async |count: f64| {
        app.until("the metric counts them", async || service.metric("sakia_skipped_documents").await == count).await;
    };
    ann.shows("todos", rows_of([todo("streamed", -2)])).await;
    skipped(1.0).await;

    app.insert("todos", [todo("streamed", 2)]).await;
    ann.shows("todos", []).await;
    skipped(2.0).await;
    let status = app.command(&["status"]).await.stdout;
    assert!(["scanned", "streamed", "several shards"].iter().all(|word| status.contains(word)), "{status}");
    // The rules would make a row of either document, so only the ledger knows that there is none.
    let trace = app.command(&["trace", "todos", "streamed", "--user", "ann"]).await.success().stdout;
    let summary = trace.lines().next().unwrap();
    assert!(summary.starts_with("No device gets this document") && summary.contains("several shards"), "{trace}");

    app.collection("todos").delete_many(doc! { "n": { "$in": [1, -2] } }).await.unwrap();
    ann.shows("todos", rows_of([todo("scanned", -1), todo("streamed", 2)])).await;
    skipped(0.0).await;
}

#[tokio::test]
async fn awkward_documents_pass_through_a_router() {
    let app = Sharded::new().await;
    crate::documents::syncs_or_reports_awkward_documents(&app).await;
}

#[tokio::test]
async fn fields_that_a_router_takes_for_its_own_are_synced_and_stop_no_scan() {
    let mut app = Sharded::new().await;
    app.rules += "  whole:\n    auto_subscribe: true\n    query: SELECT _id AS id, * FROM todos AS whole\n";
    let names = ["$sortKey", "$searchScore", "$textScore", "$randVal"];
    let documents = |prefix: &'static str| {
        names.iter().zip(-2..).map(move |(name, n)| doc! { "_id": format!("{prefix}{name}"), "n": n, *name: "mine" })
    };
    app.insert("todos", documents("scanned")).await;
    app.start().await;
    let ann = app.client("ann");
    ann.synced().await;
    app.insert("todos", documents("streamed")).await;

    let rows = ann.caught_up().await.rows("whole");
    for name in names {
        assert_eq!(rows.iter().filter(|row| row[name] == "mine").count(), 2, "{name}");
    }
}
