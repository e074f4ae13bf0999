//! No checkpoint holds a part of a transaction.

use bson::doc;
use sakia_testkit::*;

use super::support::*;

/// Retitles -1 and 1 in one transaction, whose commit waits on shard 1 until the service says that it waits too.
async fn commit_late(app: &Sharded, title: &str, meanwhile: impl Future<Output = ()>) {
    app.fail_point(1, "hangBeforeCommitingTxn", "alwaysOn").await;
    let release = async {
        let first_part = doc! { "n": -1, "title": title };
        app.until("shard 0 has committed", async || !app.find("todos", first_part.clone()).await.is_empty()).await;
        meanwhile.await;
        let cause = async || app.get("/probes/replication", "").await.json["hold"]["cause"].take();
        app.until("the wait is named", async || cause().await == "transaction").await;
        app.fail_point(1, "hangBeforeCommitingTxn", "off").await;
    };
    tokio::join!(app.set("todos", doc! { "n": { "$in": [-1, 1] } }, doc! { "title": title }), release);
}

#[tokio::test]
async fn no_checkpoint_holds_one_shard_s_part_of_a_commit_that_is_late_on_the_other() {
    let app = Sharded::new().await;
    app.insert("todos", todos("ann", -1..2)).await;
    app.start_as("api", Launch::default()).await;
    app.start_as("sync", Launch::default()).await;
    let ann = app.client("ann");
    app.todos_mirrored(&ann).await;
    commit_late(&app, "first", app.retitle(doc! { "n": 0 }, "later, and alone")).await;
    app.todos_mirrored(&ann).await;

    // The read for a plain update meets the transaction that writes the same document, before any of its events.
    app.stop().await;
    app.start_as("api", Launch::default()).await;
    app.retitle(doc! { "n": 1 }, "plain").await;
    commit_late(&app, "second", async { drop(app.start_as("sync", Launch::default()).await) }).await;
    app.todos_mirrored(&ann).await;

    for rows in ann.checkpoints().iter().map(|checkpoint| checkpoint.rows("todos")) {
        let count = |title: &str| rows.iter().filter(|row| row["title"] == title).count();
        assert!(count("second") != 1 && (count("first") != 1 || count("plain") == 1), "{rows:?}");
        assert!(count("later, and alone") == 0 || count("todo -1") == 0, "{rows:?}");
    }
}

#[tokio::test]
async fn no_checkpoint_holds_part_of_a_transaction_behind_a_large_backlog() {
    let app = Sharded::new().await;
    app.insert("todos", todos("ann", -1..2)).await;
    app.start_as("api", Launch::default()).await;
    let replicator = app.start_as("sync", Launch::default()).await;
    let ann = app.client("ann");
    app.todos_mirrored(&ann).await;
    replicator.stop().await;

    let padding = "x".repeat(20_000);
    for round in 0..20 {
        let mut others = todos("bob", round * 30..(round + 1) * 30);
        others.iter_mut().for_each(|todo| drop(todo.insert("padding", &padding)));
        app.insert("todos", others).await;
        app.set("todos", doc! { "owner": "ann" }, doc! { "title": format!("round {round}") }).await;
    }
    app.start_as("sync", Launch::default()).await;
    app.todos_mirrored(&ann).await;
    assert_eq!(app.client("bob").caught_up().await.count("todos"), 600);

    for rows in ann.checkpoints().iter().map(|checkpoint| checkpoint.rows("todos")) {
        let is_first = rows.iter().all(|row| row["title"].as_str().unwrap().starts_with("todo"));
        assert!(is_first || rows.iter().all(|row| row["title"] == rows[0]["title"]), "{rows:?}");
    }
}
