//! History stays small by itself, and no client is the worse for it.

use bson::doc;
use sakia_testkit::*;
use serde_json::json;

async fn app_with(delay_seconds: f64, erase_within_seconds: f64) -> App {
    let mut app = App::new().await;
    let compaction = json!({ "delay_seconds": delay_seconds, "erase_within_seconds": erase_within_seconds });
    app.configure(json!({ "storage": { "compaction": compaction } }));
    app
}

/// How many PUTs and REMOVEs are stored, once a new device's rows are found right.
async fn stored_ops(app: &App) -> i64 {
    app.todos_mirrored(&app.client("ann")).await;
    app.number("SELECT sum(puts + removes) FROM sakia.segments").await
}

async fn until_stored_ops_are_at_most(app: &App, bound: i64) {
    app.until("about one op per row is stored", async || {
        let ops = stored_ops(app).await;
        anyhow::ensure!(ops <= bound, "there are {ops} ops");
        Ok(())
    })
    .await;
}

/// Whether a new device is sent `text`.
async fn is_sent(app: &App, text: &str) -> bool {
    let device = app.client("ann");
    device.synced().await;
    device.replica().lines.iter().any(|line| line.to_string().contains(text))
}

#[tokio::test]
async fn a_busy_bucket_shrinks_by_itself_and_devices_at_every_position_converge() {
    let app = app_with(0.2, 3600.0).await;
    app.insert("todos", todos("ann", 0..200)).await;
    app.start().await;
    let online = app.client("ann");
    let mut offline = vec![];
    for round in 0..10 {
        let mut device = app.client("ann");
        device.caught_up().await;
        device.disconnect().await;
        offline.push(device);
        app.set("todos", doc! { "n": { "$gt": round } }, doc! { "title": format!("round {round}") }).await;
        app.delete("todos", doc! { "n": 100 + round }).await;
    }

    until_stored_ops_are_at_most(&app, 260).await;
    for mut device in offline {
        device.connect();
        app.todos_mirrored(&device).await;
    }
    app.todos_mirrored(&online).await;
    assert_eq!(online.connections().opened, 1);
}

#[tokio::test]
async fn one_old_row_does_not_keep_a_queue_s_history_alive() {
    let app = app_with(0.2, 3600.0).await;
    app.insert("todos", todos("ann", 0..1)).await;
    app.start().await;
    let (online, mut offline) = (app.client("ann"), app.client("ann"));
    for first in (1..2001).step_by(400) {
        app.insert("todos", todos("ann", first..first + 400)).await;
        online.caught_up().await;
        if first == 1 {
            app.todos_mirrored(&offline).await;
            offline.disconnect().await;
        }
        app.delete("todos", doc! { "n": { "$gt": 0, "$lt": first + 395 } }).await;
    }

    until_stored_ops_are_at_most(&app, 12).await;
    offline.connect();
    app.todos_mirrored(&offline).await;
    app.todos_mirrored(&online).await;
}

#[tokio::test]
async fn a_deleted_row_is_erased_even_from_a_large_quiet_bucket() {
    let app = app_with(0.2, 1.0).await;
    app.insert("todos", todos("ann", 0..500)).await;
    app.set("todos", doc! { "n": 250 }, doc! { "title": "personal data" }).await;
    app.start().await;
    assert!(is_sent(&app, "personal data").await);
    let stored_puts = async || app.number("SELECT sum(puts) FROM sakia.segments").await;

    // The delete is the last write, and the restart forgets whatever only memory knew of it.
    app.delete("todos", doc! { "n": 250 }).await;
    app.todos_mirrored(&app.client("ann")).await;
    app.kill().await;
    app.start().await;
    app.until("the row has left storage", async || stored_puts().await == 499).await;
    assert!(!is_sent(&app, "personal data").await);
}

#[tokio::test]
async fn a_device_that_downloads_during_compaction_completes_no_checkpoint_with_a_row_missing() {
    let mut app = app_with(3600.0, 3600.0).await;
    app.rules = app.rules.replace("notices:\n", "notices:\n    priority: 1\n");
    // The notices go first. They fill every buffer on the way, so the todos are read only after the compaction.
    let title = "x".repeat(40_000);
    app.insert("notices", (0..1000).map(|n| doc! { "_id": n, "title": &title })).await;
    app.insert("todos", todos("ann", 0..50)).await;
    app.start().await;
    let slow = app
        .client_with("ann", ClientOptions { pause_after: Some(2), transport: Transport::Bson, ..Default::default() });
    app.until("the download has begun", async || slow.op_count() > 0).await;

    app.set("todos", doc! { "n": { "$gte": 10 } }, doc! { "title": "rewritten" }).await;
    app.get("/write-checkpoint.json", &token("ann")).await;
    app.command(&["compact"]).await.success();
    slow.resume();
    app.todos_mirrored(&slow).await;
    assert!(slow.checkpoints().iter().all(|checkpoint| checkpoint.count("todos") == 50));
    assert_eq!(slow.replica().ops().filter(|op| op["op"] == "PUT").count(), 1050, "the stale todos were read in time");
}

#[tokio::test]
async fn the_command_compacts_everything_with_and_without_a_leader() {
    let app = app_with(3600.0, 3600.0).await;
    app.insert("todos", todos("ann", 0..100)).await;
    let leader = app.start_as("sync", Launch::default()).await;
    app.start_as("api", Launch::default()).await;
    let ann = app.client("ann");
    let rewrite = async |title: &str| {
        ann.synced().await;
        app.set("todos", doc! {}, doc! { "title": title }).await;
        app.todos_mirrored(&ann).await;
        assert!(stored_ops(&app).await >= 200);
    };

    rewrite("first").await;
    app.command(&["compact", "--buckets", "1#todos|0[\"ann\"]", "--parameter-indexes"]).await.success();
    assert!(stored_ops(&app).await <= 101);

    rewrite("second").await;
    leader.stop().await;
    let crashed = app.launch(&["compact"], Launch::crash_at("compact.step")).ended().await;
    assert_eq!(crashed.code, None);
    app.command(&["compact"]).await.success();
    assert!(stored_ops(&app).await <= 101);

    app.start_as("sync", Launch::default()).await;
    rewrite("third").await;
}

#[tokio::test]
async fn no_table_grows_under_a_steady_load() {
    let app = app_with(0.1, 0.5).await;
    app.insert("todos", todos("ann", 0..20)).await;
    app.start().await;
    let ann = app.client("ann");
    ann.synced().await;
    let body = json!({ "client_id": "abandoned", "checkpoint_request_id": "5" });
    assert_eq!(app.post("/sync/checkpoint-request", &ann.token(), body).await.status, 200);
    app.execute("UPDATE sakia.write_checkpoints SET expires_at = now() WHERE expires_at IS NOT NULL").await;

    for round in 0..60 {
        app.set("todos", doc! {}, doc! { "n": round }).await;
        app.delete("members", doc! {}).await;
        app.insert("members", [doc! { "user_id": "ann", "list_id": round % 3 }]).await;
        app.delete("items", doc! {}).await;
        app.insert("items", [doc! { "list_id": round % 3 }]).await;
        app.todos_mirrored(&ann).await;
    }
    ann.caught_up().await;

    // Counts every table, so that a new one cannot grow unnoticed. One row per round would be too many.
    let tables = "SELECT tablename::text FROM pg_tables WHERE schemaname = 'sakia'";
    for table in sqlx::query_scalar::<_, String>(tables).fetch_all(&mut app.storage().await).await.unwrap() {
        let rows = format!("SELECT count(*) FROM sakia.{table}");
        app.until(&format!("{table} is small"), async || app.number(&rows).await < 30).await;
    }
    app.until("old records are gone", async || {
        app.number("SELECT count(*) FROM sakia.lookups").await == 1
            && app.number("SELECT count(*) FROM sakia.write_checkpoints WHERE number = 5").await == 0
    })
    .await;
}

/// A device that stops reading in the middle of its first download, and that download's checkpoint, once it is reported.
async fn paused_download(app: &App) -> (Client, i64) {
    let checkpoint = app.number("SELECT checkpoint_op FROM sakia.state").await;
    let device = app.client_with("ann", ClientOptions { pause_after: Some(2), ..ClientOptions::default() });
    let reports = format!("SELECT count(*) FROM sakia.downloads WHERE checkpoint_op = {checkpoint}");
    app.until("the download is reported", async || app.number(&reports).await > 0).await;
    (device, checkpoint)
}

/// Ann's rows fill every buffer on the way to a device. Bea, who has none of them, is connected.
async fn serve_large_rows(app: &App) -> Client {
    let title = "x".repeat(40_000);
    app.insert("todos", (0..500).map(|n| doc! { "_id": n, "owner": "ann", "title": &title, "n": 0 })).await;
    app.start().await;
    let bea = app.client("bea");
    bea.synced().await;
    bea
}

#[tokio::test]
async fn compaction_waits_for_a_slow_download_and_for_nothing_else() {
    let app = app_with(0.2, 3600.0).await;
    let bea = serve_large_rows(&app).await;
    let (slow, first) = paused_download(&app).await;
    app.set("todos", doc! { "_id": { "$gte": 490 } }, doc! { "n": 1 }).await;
    bea.caught_up().await;
    // This also takes the compactor several turns, any of which would have passed the download's checkpoint.
    let reports = "SELECT max(id) FROM sakia.downloads";
    let before = app.number(reports).await;
    app.until("it is reported twice more", async || app.number(reports).await > before + 1).await;
    assert_eq!(app.number("SELECT floor FROM sakia.state").await, first);

    slow.resume();
    slow.synced().await;
    assert_eq!(slow.checkpoints()[0].op_id, first, "it completes its own checkpoint");
    app.execute("DELETE FROM sakia.downloads").await;
    app.until("compaction goes on", async || app.number("SELECT floor FROM sakia.state").await > first).await;
    app.todos_mirrored(&slow).await;
}

#[tokio::test]
async fn a_slow_download_does_not_put_erasure_off() {
    let app = app_with(0.2, 4.0).await;
    serve_large_rows(&app).await;
    let (slow, _) = paused_download(&app).await;
    app.delete("todos", doc! { "_id": 499 }).await;
    app.until("the row is erased", async || app.number("SELECT sum(puts) FROM sakia.segments").await == 499).await;
    slow.resume();
    assert_eq!(slow.synced().await.rows("todos").len(), 499);
    assert_eq!(slow.connections().opened, 1);
}

#[tokio::test]
async fn the_space_of_one_large_row_s_old_versions_is_given_back_among_many_small_rows() {
    let app = app_with(0.2, 3600.0).await;
    app.insert("todos", todos("ann", 0..1000)).await;
    app.start().await;
    let bea = app.client("bea");
    bea.synced().await;
    let title = noise(1_000_000);
    for version in 0..60 {
        app.set("todos", doc! { "n": 0 }, doc! { "title": format!("{version} {title}") }).await;
        bea.caught_up().await;
    }
    // Up to 8 MiB of garbage may wait for its turn, and as much free space may stay.
    let size = "SELECT pg_total_relation_size('sakia.segments')";
    app.until("the space is given back", async || app.number(size).await < 16 << 20).await;
    app.todos_mirrored(&app.client("ann")).await;
}

#[tokio::test]
async fn after_the_command_a_new_device_is_not_sent_the_history_of_one_busy_row() {
    let app = App::new().await;
    app.insert("todos", todos("ann", 0..10)).await;
    app.start().await;
    let live = app.client("ann");
    for round in 0..100 {
        app.set("todos", doc! { "n": 9 }, doc! { "title": format!("round {round}") }).await;
        live.caught_up().await;
    }
    app.command(&["compact"]).await.success();
    let newcomer = app.client("ann");
    app.todos_mirrored(&newcomer).await;
    assert!(newcomer.op_count() <= 20, "{} ops for 10 rows", newcomer.op_count());
    assert!(!is_sent(&app, "round 98").await);
}
