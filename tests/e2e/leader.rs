//! One writer at a time, and a quick successor.

use std::time::{Duration, Instant};

use bson::doc;
use sakia_testkit::*;

/// Puts the leader out of action with `signal` in the midst of writes, and returns how long its successor took.
async fn take_over(signal: Signal) -> Duration {
    let app = App::new().await;
    app.insert("todos", todos("ann", 0..20)).await;
    app.set("todos", doc! {}, doc! { "n": 0 }).await;
    let leader = app.start_as("sync", Launch::default()).await;
    app.start_as("api", Launch::default()).await;
    let ann = app.client("ann");
    ann.synced().await;
    let standby = app.start_another("unified").await;
    let increment = async || app.collection("todos").update_many(doc! {}, doc! { "$inc": { "n": 1 } }).await.unwrap();
    increment().await;
    ann.caught_up().await;
    assert_eq!(standby.documents_read().await, 0);
    assert_eq!(Endpoint::at(&standby.url).probe("startup").await.unwrap(), 200);

    increment().await;
    leader.must_live(signal != Signal::KILL);
    leader.signal(signal);
    let start = Instant::now();
    increment().await;
    app.todos_mirrored(&ann).await;
    let elapsed = start.elapsed();

    // A frozen leader wakes holding changes that are stale by now.
    let (ops, woken_log) = (ann.op_count(), leader.log().len());
    leader.signal(Signal::CONT);
    if signal == Signal::STOP {
        app.until("the old leader finds out", async || leader.log().len() > woken_log).await;
    }
    increment().await;
    ann.caught_up().await;
    app.todos_mirrored(&ann).await;
    assert_eq!(ann.op_count(), ops + 20, "the old leader committed something");
    let totals = ann
        .checkpoints()
        .into_iter()
        .map(|done| done.rows("todos").iter().map(|row| row["n"].as_i64().unwrap()).sum::<i64>());
    assert!(totals.is_sorted(), "a checkpoint went back in time");
    elapsed
}

/// A busy machine can spoil one measurement, so the best of three counts.
async fn assert_replaced_within(seconds: u64, signal: Signal) {
    let mut times = vec![];
    while times.last().is_none_or(|time| *time > Duration::from_secs(seconds)) {
        assert!(times.len() < 3, "taking over took {times:?}");
        times.push(take_over(signal).await);
    }
}

#[tokio::test]
async fn a_killed_leader_is_replaced_within_5_seconds() {
    assert_replaced_within(5, Signal::KILL).await;
}

#[tokio::test]
async fn a_frozen_leader_is_replaced_within_15_seconds_and_commits_nothing_when_it_wakes() {
    assert_replaced_within(15, Signal::STOP).await;
}

#[tokio::test]
async fn a_leader_frozen_inside_its_transaction_does_not_lock_out_its_successor() {
    let app = App::new().await;
    app.insert("todos", todos("ann", 0..1)).await;
    let leader = app.start_as("sync", Launch::default()).await;
    app.start_as("api", Launch::default()).await;
    let ann = app.client("ann");
    ann.synced().await;

    // A table lock stops the leader after it has locked the lease, at the write of its segments.
    let (mut blocker, mut observer) = (app.storage().await, app.storage().await);
    sqlx::raw_sql("BEGIN; LOCK sakia.segments IN SHARE MODE").execute(&mut blocker).await.unwrap();
    app.set("todos", doc! {}, doc! { "title": "stale" }).await;
    let waiting = "SELECT FROM pg_locks WHERE relation = 'sakia.segments'::regclass AND NOT granted";
    app.until("the leader waits", async || sqlx::query(waiting).fetch_optional(&mut observer).await.unwrap()).await;
    leader.signal(Signal::STOP);
    drop(blocker);

    app.set("todos", doc! {}, doc! { "title": "fresh" }).await;
    app.start_as("sync", Launch::default()).await;
    app.todos_mirrored(&ann).await;
    let woken_log = leader.log().len();
    leader.signal(Signal::CONT);
    app.until("the old leader finds out", async || leader.log().len() > woken_log).await;
    assert_eq!(ann.caught_up().await.rows("todos")[0]["title"], "fresh");
}

#[tokio::test]
async fn a_leader_that_keeps_its_lock_still_commits_only_on_the_state_that_it_left() {
    let app = App::new().await;
    app.insert("todos", todos("ann", 0..1)).await;
    let service = app.start().await;
    let ann = app.client("ann");
    for (round, column) in (1..).zip(["lease", "commit"]) {
        app.todos_mirrored(&ann).await;
        // As another writer would leave it.
        app.execute(&format!("UPDATE sakia.state SET {column} = {column} + 1")).await;
        app.insert("todos", todos("ann", round..round + 1)).await;
        app.todos_mirrored(&ann).await;
        assert_eq!(service.log().matches("this process now replicates").count(), round as usize + 1);
    }
    assert_eq!(ann.op_count(), 3);
}

#[tokio::test]
async fn a_panic_in_a_task_ends_the_process_with_its_own_message() {
    let app = App::new().await;
    let service = app.launch(&["start"], Launch::default().env("SAKIA_PANIC_AT", "commit.before"));
    let ended = service.ended().await;
    assert_eq!(ended.code, Some(101), "{}", ended.output());
    assert!(ended.stdout.contains("stops because of a bug") && ended.stdout.contains("panicking at commit.before"));
    assert!(!ended.output().contains("the lease"), "{}", ended.output());
}

#[tokio::test]
async fn a_failed_read_of_compaction_does_not_end_the_term() {
    let mut app = App::new().await;
    app.configure(serde_json::json!({ "storage": { "compaction": { "delay_seconds": 0.1 } } }));
    let service = app.start().await;
    let ann = app.client("ann");
    ann.synced().await;
    let lease = app.number("SELECT lease FROM sakia.state").await;
    // Only the read that looks for retired views names this column while the rules stay the same.
    app.execute("ALTER TABLE sakia.views RENAME collections TO hidden").await;
    app.until_logged(&service, "compaction is interrupted").await;
    app.insert("todos", todos("ann", 0..3)).await;
    app.todos_mirrored(&ann).await;
    app.execute("ALTER TABLE sakia.views RENAME hidden TO collections").await;
    app.until_logged(&service, "compaction has resumed").await;
    assert_eq!(app.number("SELECT lease FROM sakia.state").await, lease);
}
