//! Scans: unpublished until whole, resumable, and right under concurrent writes.

use bson::{Bson, DateTime, Document, doc};
use mongodb::options::WriteConcern;
use sakia_testkit::*;
use serde_json::json;

/// Makes documents large enough that a few thousand take MongoDB several replies, without making their rows large. A
/// scan cannot leave out a field with a dot in its name.
fn padded(mut documents: Vec<Document>) -> Vec<Document> {
    for document in &mut documents {
        document.insert("pad.ding", "x".repeat(8000));
    }
    documents
}

#[tokio::test]
async fn clients_get_503_with_progress_until_the_first_snapshot_is_whole() {
    let app = App::new().await;
    app.insert("todos", padded(todos("ann", 0..4000))).await;
    app.crash_at("scan.page:3", async {}).await;

    // A table lock holds the next process where the first one crashed.
    let mut blocker = app.storage().await;
    sqlx::raw_sql("BEGIN; LOCK sakia.segments IN SHARE MODE").execute(&mut blocker).await.unwrap();
    let service = app.start().await;
    app.until("a refusal tells the progress", async || {
        let refusal = app.post("/sync/stream", &token("ann"), json!({})).await;
        assert_eq!((refusal.status, &refusal.json["error"]["code"]), (503, &json!("PSYNC_S2302")), "{}", refusal.text);
        refusal.text.contains("of about 4000 documents")
    })
    .await;

    let ann = app.client("ann");
    drop(blocker);
    ann.shows("todos", rows_of(todos("ann", 0..4000))).await;
    assert_eq!(ann.checkpoints()[0].count("todos"), 4000);
    assert!(service.documents_read().await < 4000, "the scan goes on from where it was");
}

#[tokio::test]
async fn an_interrupted_scan_yields_every_row_once_whatever_the_ids() {
    let mut app = App::new().await;
    app.rules = "bucket_definitions:\n  all:\n    data:\n      - SELECT n AS id FROM \"things_%\"\n".into();
    let clustered = doc! { "key": { "_id": 1 }, "unique": true };
    app.db.run_command(doc! { "create": "things_clustered", "clusteredIndex": clustered }).await.unwrap();
    let collation = doc! { "locale": "en", "strength": 2, "numericOrdering": true };
    app.db.run_command(doc! { "create": "things_collated", "collation": collation }).await.unwrap();
    let id = |n: i32| match (n, n % 7) {
        (0, _) => Bson::MinKey,
        (1, _) => Bson::MaxKey,
        (2, _) => Bson::Null,
        (3, _) => f64::NAN.into(),
        (_, 0) => n.into(),
        (_, 1) => (f64::from(n) + 0.5).into(),
        (_, 2) => format!("a{n}").into(),
        (_, 3) => format!("A{n}").into(),
        (_, 4) => bson::oid::ObjectId::new().into(),
        (_, 5) => DateTime::from_millis(n.into()).into(),
        _ => doc! { "part": n }.into(),
    };
    let tables = ["things_clustered", "things_collated", "things_plain"];
    for table in tables {
        app.insert(table, padded((0..1500).map(|n| doc! { "_id": id(n), "n": n }).collect())).await;
    }

    // Each run gets a little further, until one has no page left to crash on.
    let ann = app.client("ann");
    let mut crashes = 0;
    loop {
        let service = app.launch(&["start"], Launch::crash_at("scan.page:3"));
        app.until("it crashes or serves", async || service.exit().is_some() || !ann.checkpoints().is_empty()).await;
        if service.exit().is_none() {
            break;
        }
        crashes += 1;
        assert!(crashes < 50, "the scans make no progress");
    }
    assert!(crashes >= 3, "each collection is interrupted");
    assert_eq!(tables.map(|table| ann.checkpoints()[0].rows(table).len()), [1500; 3]);
    assert_eq!(ann.op_count(), 4500);
}

#[tokio::test]
async fn writes_during_a_snapshot_are_neither_lost_nor_torn() {
    let app = App::new().await;
    let zeroed = |n| doc! { "_id": n, "owner": "ann", "n": 0 };
    app.insert("todos", padded((0..4000).map(zeroed).collect())).await;
    let ann = app.client("ann");
    app.launch(&["start"], Launch::default()).must_live(true);

    // Each transaction keeps the sum and the count, and touches keys on both sides of the scan.
    let todos = app.collection("todos");
    let mut round = 0;
    app.until("a few checkpoints have completed", async || {
        for _ in 0..10 {
            let (low, high, doomed) = (round * 7 % 1000, 3000 + round * 13 % 1000, 1000 + round * 997 % 2000);
            app.transaction(async |session| {
                todos.update_one(doc! { "_id": low }, doc! { "$inc": { "n": 1 } }).session(&mut *session).await?;
                todos.update_one(doc! { "_id": high }, doc! { "$inc": { "n": -1 } }).session(&mut *session).await?;
                if todos.delete_one(doc! { "_id": doomed }).session(&mut *session).await?.deleted_count == 1 {
                    todos
                        .insert_one(zeroed(if round % 2 == 0 { -doomed } else { 4000 + doomed }))
                        .session(session)
                        .await?;
                }
                Ok(())
            })
            .await;
            round += 1;
        }
        ann.checkpoints().len() >= 3
    })
    .await;

    let mut expected = app.find("todos", doc! {}).await;
    expected.iter_mut().for_each(|document| drop(document.remove("pad.ding")));
    ann.shows("todos", rows_of(expected)).await;
    for rows in ann.checkpoints().iter().map(|checkpoint| checkpoint.rows("todos")) {
        assert_eq!((rows.len(), rows.iter().map(|row| row["n"].as_i64().unwrap()).sum::<i64>()), (4000, 0));
    }
}

#[tokio::test]
async fn a_write_that_is_not_yet_majority_committed_at_the_start_is_not_missed() {
    let mut app = App::on(private_mongo(mongo_options()), shared_postgres()).await;
    // `collMod` would wait for the majority, and hide the window.
    app.configure_source(json!({ "post_images": "off" }));
    app.insert("todos", todos("ann", 0..1)).await;
    app.mongo_admin(doc! { "configureFailPoint": "disableSnapshotting", "mode": "alwaysOn" }).await;
    app.collection("todos").insert_many(todos("ann", 1..2)).write_concern(WriteConcern::nodes(1)).await.unwrap();

    app.start().await;
    app.until("the service reads from MongoDB", async || {
        let status = app.mongo_admin(doc! { "serverStatus": 1 }).await;
        let stages = status.get_document("metrics")?.get_document("aggStageCounters")?;
        anyhow::ensure!(stages.get_i64("$changeStream")? > 0);
        Ok(())
    })
    .await;
    app.mongo_admin(doc! { "configureFailPoint": "disableSnapshotting", "mode": "off" }).await;
    app.insert("unsynced", [doc! {}]).await;
    app.todos_mirrored(&app.client("ann")).await;
}

#[tokio::test]
async fn writes_on_both_sides_of_a_scan_that_was_killed_are_not_lost() {
    let app = App::new().await;
    app.insert("todos", padded(todos("ann", 0..4000))).await;
    app.crash_at("scan.page:3", async {}).await;
    let every_100th = |offset: i32| doc! { "n": { "$mod": [100, offset] } };
    app.set("todos", every_100th(1), doc! { "title": "edited" }).await;
    app.set("todos", every_100th(2), doc! { "owner": "bob" }).await;
    app.delete("todos", every_100th(3)).await;
    app.insert("todos", [doc! { "_id": "aaa", "owner": "ann" }]).await;
    app.start().await;
    for user in ["ann", "bob"] {
        let mut expected = app.find("todos", doc! { "owner": user }).await;
        expected.iter_mut().for_each(|todo| drop(todo.remove("pad.ding")));
        same_rows(&app.client(user).synced().await.rows("todos"), &rows_of(expected)).unwrap();
    }
}

#[tokio::test]
async fn a_scan_leaves_out_large_fields_that_the_rules_ignore_and_none_that_a_guard_may_mean() {
    let mut app = App::new().await;
    let query = r#"SELECT _id AS id, "$sortKey" AS key FROM todos WHERE owner = auth.user_id() AND deleted IS NULL"#;
    app.rules = format!("config: {{edition: 3}}\nstreams:\n  s:\n    auto_subscribe: true\n    query: {query}\n");
    let large = "x".repeat(2000);
    let todo = |n: i32| doc! { "_id": n, "owner": "ann", "photo": &large, "$sortKey": n, "deleted": Bson::Null };
    let misspelt = |n: i32| doc! { "_id": n, "owner": "ann", "photo": &large, "Deleted": &large };
    app.insert("todos", (0..1000).map(|n| if n % 10 == 0 { todo(n) } else { misspelt(n) })).await;
    app.db.run_command(doc! { "profile": 2 }).await.unwrap();
    app.start().await;

    let expected = Vec::from_iter((0..1000).step_by(10).map(|n| json!({ "id": n.to_string(), "key": n })));
    app.client("ann").shows("todos", expected).await;
    let lean = app.find("system.profile", doc! { "command.find": "todos", "command.projection": { "photo": 0 } }).await;
    assert_eq!(lean.len(), 1);
}
