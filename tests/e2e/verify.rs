//! `sakia verify`: faults that are planted in storage, and a busy service that has none.

use std::cell::Cell;

use bson::{DateTime, doc};
use sakia_testkit::*;
use serde_json::{Value, json};

const LEDGER: [&str; 3] = ["packs", "ledger", "index_packs"];
const BUCKETS: [&str; 2] = ["segments", "lookups"];
const COMMENTS: &str = "  comments:
    auto_subscribe: true
    query: SELECT _id AS id, todo FROM comments WHERE todo IN (SELECT _id FROM todos WHERE owner = auth.user_id())
";

/// The exit code, and the result.
async fn verify(app: &App, arguments: &[&str]) -> (i32, Value) {
    let outcome = app.command(&[&["verify", "--json"], arguments].concat()).await;
    (outcome.code.unwrap(), serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{}", outcome.output())))
}

async fn assert_sound(app: &App) -> Value {
    let (code, result) = verify(app, &[]).await;
    assert_eq!((code, &result["differences"]), (0, &json!([])));
    result
}

/// Each difference as its layer, its fault and its row, in order.
fn named(result: &Value) -> Vec<String> {
    let name = |one: &Value| {
        let row = one["row"].as_str().or(one["document"].as_str()).unwrap_or("-");
        format!("{} {} {}", one["layer"], one["fault"], &row[..row.len().min(12)]).replace('"', "")
    };
    let mut names: Vec<String> = result["differences"].as_array().unwrap().iter().map(name).collect();
    names.sort();
    names
}

/// Finds the differences, and then again while it repairs them.
async fn assert_finds_and_repairs(app: &App, expected: &[&str]) {
    let (code, result) = verify(app, &[]).await;
    assert_eq!((code, named(&result)), (1, expected.iter().map(|name| name.to_string()).collect()));
    let (code, result) = verify(app, &["--repair"]).await;
    assert_eq!((code, &result["unrepaired"]), (0, &json!(0)), "{result:#}");
    assert_sound(app).await;
}

/// An `_id` of which storage keeps only a hash.
fn long(name: &str) -> String {
    format!("{name:-<60}")
}

/// Replicates some documents and then changes to them, and puts these tables back to how they were before the changes.
async fn lose_changes(app: &App, tables: &[&str]) -> Service {
    let todo = |id: &str| doc! { "_id": id, "owner": "ann", "title": "old", "n": 0 };
    app.insert("todos", todos("ann", 0..50)).await;
    app.insert("todos", ["stale", "moved", "deleted", &long("long-stale"), &long("long-gone")].map(todo)).await;
    app.insert("members", [doc! { "_id": 1, "user_id": "ann", "list_id": "home" }]).await;
    app.insert("items", ["home", "work"].map(|list| doc! { "_id": list, "list_id": list, "title": "", "n": 0 })).await;
    let service = app.start().await;
    let ann = app.client("ann");
    ann.caught_up().await;
    for table in tables {
        app.execute(&format!("CREATE TABLE old_{table} AS TABLE sakia.{table}")).await;
    }
    app.insert("todos", [todo("missing")]).await;
    app.set("todos", doc! { "_id": { "$in": ["stale", long("long-stale")] } }, doc! { "title": "new" }).await;
    app.set("todos", doc! { "_id": "moved" }, doc! { "owner": "bob" }).await;
    app.delete("todos", doc! { "_id": { "$in": ["deleted", long("long-gone")] } }).await;
    app.set("members", doc! {}, doc! { "list_id": "work" }).await;
    ann.caught_up().await;
    drop(ann);
    service.stop().await;
    for table in tables {
        app.execute(&format!("DELETE FROM sakia.{table}; INSERT INTO sakia.{table} TABLE old_{table}")).await;
    }
    app.start().await
}

async fn assert_all_is_right(app: &App, ann: &Client) {
    app.todos_mirrored(ann).await;
    app.mirrored(ann, "items", doc! { "list_id": "work" }).await;
    app.todos_mirrored(&app.client("bob")).await;
}

const LOST_BY_THE_LEDGER: [&str; 9] = [
    "ledger extra [home]",
    "ledger extra deleted",
    "ledger extra long-gone---",
    "ledger extra moved",
    "ledger missing [work]",
    "ledger missing missing",
    "ledger missing moved",
    "ledger stale long-stale--",
    "ledger stale stale",
];

/// Also run on a sharded cluster.
pub async fn finds_and_repairs_lost_changes(app: &App) {
    lose_changes(app, &[&LEDGER[..], &BUCKETS].concat()).await;
    let ann = app.client("ann");
    ann.synced().await;
    let earlier = ann.op_count();
    assert_finds_and_repairs(app, &LOST_BY_THE_LEDGER).await;
    assert_all_is_right(app, &ann).await;
    assert_eq!(ann.op_count() - earlier, 7, "six todos differ, and one item is newly granted");
}

#[tokio::test]
async fn changes_that_were_lost_are_found_and_devices_download_only_those() {
    finds_and_repairs_lost_changes(&App::new().await).await;
}

#[tokio::test]
async fn buckets_that_differ_from_a_right_ledger_are_repaired_and_every_signal_tells() {
    let app = App::new().await;
    let service = lose_changes(&app, &BUCKETS).await;
    let ann = app.client("ann");
    ann.synced().await;
    let earlier = ann.op_count();
    assert!(app.command(&["status"]).await.stdout.contains("Verified     never"));
    assert_eq!(service.metric("sakia_verification_age_seconds").await, -1.0);

    let outcome = app.command(&["verify"]).await;
    assert_eq!(outcome.code, Some(1));
    assert!(
        outcome.stdout.contains("missing from the buckets: stream todos, row todos missing, document todos missing")
    );
    assert!(app.command(&["status"]).await.stdout.contains("Verified     11 differences ("));
    assert_eq!(service.metric("sakia_verification_differences").await, 11.0);
    let console = app.get("/console/api/health", ADMIN_TOKEN).await;
    assert_eq!(console.json["data"]["verification"]["verdict"], "11 differences", "{}", console.text);

    let expected = [
        "buckets extra [home]",
        "buckets extra deleted",
        "buckets extra long-gone---",
        "buckets extra moved",
        "buckets missing [work]",
        "buckets missing long-stale--",
        "buckets missing missing",
        "buckets missing moved",
        "buckets missing stale",
        "buckets stale long-stale--",
        "buckets stale stale",
    ];
    assert_finds_and_repairs(&app, &expected).await;
    assert_all_is_right(&app, &ann).await;
    let is_row = |op: &&Value| op["op"] != "MOVE";
    assert_eq!(ann.replica().ops().skip(earlier).filter(is_row).count(), 7);
    assert_eq!(service.metric("sakia_verification_differences").await, 0.0);
    assert_eq!(app.number("SELECT count(*) FROM sakia.verification_notes").await, 0);
}

#[tokio::test]
async fn a_ledger_that_has_lost_what_the_buckets_have_is_repaired() {
    let app = App::new().await;
    lose_changes(&app, &LEDGER).await;
    let ann = app.client("ann");
    let (code, result) = verify(&app, &[]).await;
    assert_eq!(code, 1);
    assert!(LOST_BY_THE_LEDGER.iter().all(|name| named(&result).contains(&name.to_string())), "{result:#}");
    assert_eq!(verify(&app, &["--repair"]).await.0, 0);
    assert_sound(&app).await;
    app.command(&["compact"]).await.success();
    assert_all_is_right(&app, &ann).await;
    assert_all_is_right(&app, &app.client("ann")).await;
}

#[tokio::test]
async fn children_follow_a_parent_that_is_repaired() {
    let mut app = App::new().await;
    app.rules += COMMENTS;
    app.insert(
        "comments",
        ["moved", "missing", "stale"].map(|todo| doc! { "_id": format!("on {todo}"), "todo": todo }),
    )
    .await;
    lose_changes(&app, &[&LEDGER[..], &BUCKETS].concat()).await;
    let ann = app.client("ann");
    app.mirrored(&ann, "comments", doc! { "todo": { "$ne": "missing" } }).await;
    assert_eq!(verify(&app, &["--repair"]).await.0, 0);
    app.mirrored(&ann, "comments", doc! { "todo": { "$ne": "moved" } }).await;
    assert_sound(&app).await;

    // Judged by that index, each child would be in the wrong bucket.
    app.stop().await;
    app.execute("DELETE FROM sakia.index_packs; INSERT INTO sakia.index_packs TABLE old_index_packs").await;
    app.start().await;
    let (_, result) = verify(&app, &["--repair"]).await;
    assert_eq!(named(&result), ["buckets unlinked missing", "buckets unlinked moved"]);
    assert_sound(&app).await;
}

#[tokio::test]
async fn segments_and_lookups_that_are_damaged_under_a_running_service_are_repaired() {
    let app = App::new().await;
    app.insert("members", [doc! { "_id": 1, "user_id": "ann", "list_id": "work" }]).await;
    app.insert("items", ["home", "work"].map(|list| doc! { "_id": list, "list_id": list, "title": "", "n": 0 })).await;
    app.start().await;
    let healing = || ClientOptions { heals: true, ..ClientOptions::default() };
    let [ann, bob, cal] = ["ann", "bob", "cal"].map(|user| app.client_with(user, healing()));
    ann.caught_up().await;
    let mut segments = Vec::new();
    for (user, n) in ["ann", "bob", "cal"].into_iter().flat_map(|user| (0..3).map(move |n| (user, n))) {
        app.insert("todos", todos(user, n..n + 1)).await;
        ann.caught_up().await;
        segments.push(app.number("SELECT max(last_op) FROM sakia.segments").await);
    }
    // Ann's bucket gets a gap, Bob's a segment that cannot be read, and Cal's loses its end.
    app.execute(&format!("DELETE FROM sakia.segments WHERE last_op IN ({}, {})", segments[0], segments[8])).await;
    app.execute(&format!("UPDATE sakia.segments SET body = body || '\\x00' WHERE last_op = {}", segments[3])).await;
    app.execute("UPDATE sakia.lookups SET value = '[\"home\"]'").await;

    let expected = [
        "buckets damaged -",
        "buckets damaged -",
        "buckets missing ann-0",
        "buckets missing ann-1",
        "buckets missing bob-0",
        "buckets missing cal-2",
        "buckets stale [work]",
    ];
    assert_finds_and_repairs(&app, &expected).await;
    for client in [&ann, &bob, &cal] {
        app.insert("todos", todos(&client.user, 3..4)).await;
        app.todos_mirrored(client).await;
        app.todos_mirrored(&app.client(&client.user)).await;
    }
    assert_all_is_right(&app, &app.client("ann")).await;
    app.delete("members", doc! {}).await;
    ann.shows("items", []).await;
}

#[tokio::test]
async fn it_pauses_without_a_leader_or_on_a_signal_and_resumes_after_a_crash() {
    let app = App::new().await;
    app.insert("todos", todos("ann", 0..500)).await;
    app.start().await;
    app.client("ann").synced().await;
    app.stop().await;
    let outcome = app.command(&["verify"]).await;
    assert_eq!(outcome.code, Some(2));
    assert!(outcome.stderr.contains("paused, because no process replicates"), "{}", outcome.stderr);

    let service = app.start().await;
    let slow = app.launch(&["verify", "--rate", "1"], Launch::default());
    let has_notes = async || app.number("SELECT count(*) FROM sakia.verification_notes").await > 0;
    app.until("the ledger has been read", has_notes).await;
    let refused = app.command(&["verify", "--repair"]).await;
    assert!(refused.code == Some(2) && refused.stderr.contains("--restart"), "{}", refused.stderr);
    slow.signal(Signal::INT);
    assert!(slow.ended().await.stderr.contains("paused, because it was interrupted"));
    assert_eq!(app.number("SELECT count(*) FROM sakia.verifications WHERE is_paused").await, 1);
    service.stop().await;

    let crashing = app.launch(&["start", "-r", "sync"], Launch::crash_at("verify.saved"));
    app.until_logged(&crashing, "now replicates").await;
    let resumed = app.launch(&["verify", "--json"], Launch::default());
    assert_eq!(crashing.ended().await.code, None);
    app.start().await;
    let outcome = resumed.ended().await.success();
    assert!(outcome.stderr.contains("Resuming"));
    let result: Value = serde_json::from_str(&outcome.stdout).unwrap();
    assert_eq!([&result["documents"], &result["rows"], &result["found"]], [500, 500, 0]);
    assert_eq!(app.number("SELECT max(id) FROM sakia.verifications").await, 1, "it never started over");
}

/// Also run on a sharded cluster.
pub async fn finds_nothing_in_a_busy_service(app: &mut App) {
    const RECENT: &str = "  recent:
    auto_subscribe: true
    query: SELECT _id AS id, n FROM todos AS recent WHERE at > datetime('now', '-1 seconds')
  latest:
    auto_subscribe: true
    query: SELECT _id AS id, owner FROM todos AS latest ORDER BY at DESC LIMIT 3 BY owner
";
    let compaction = json!({ "delay_seconds": 0.05, "erase_within_seconds": 0.1 });
    app.configure(json!({ "sync_config": null, "storage": { "compaction": compaction } }));
    let app = &*app;
    let deploy = async |round: usize| {
        let edited = RULES.replace("owner, title, n", ["owner, title, n", "owner, n"][round % 2]);
        let content = format!("{edited}{RECENT}{}", [COMMENTS, "", COMMENTS][round % 3]);
        assert_eq!(app.post("/api/sync-rules/v1/deploy", ADMIN_TOKEN, json!({ "content": content })).await.status, 200);
    };
    let id = |n: i32| if n % 5 == 0 { long(&n.to_string()) } else { n.to_string() };
    let todo = |n: i32| doc! { "_id": id(n), "owner": format!("user {}", n % 7), "n": n, "at": DateTime::now() };
    app.insert("todos", (0..300).map(todo)).await;
    app.insert("comments", (0..300).map(|n| doc! { "_id": n, "todo": id(n) })).await;
    app.insert("members", (0..10).map(|n| doc! { "_id": n, "user_id": "ann", "list_id": n })).await;
    app.start().await;
    deploy(0).await;

    let is_done = Cell::new(false);
    let writing = async {
        for n in (0..).take_while(|_| !is_done.get()) {
            let changes = doc! { "owner": format!("user {}", n % 11), "at": DateTime::now() };
            app.set("todos", doc! { "n": { "$mod": [37, n % 37] } }, changes).await;
            app.set("members", doc! { "_id": n % 10 }, doc! { "list_id": n }).await;
            app.delete("todos", doc! { "_id": id(n * 7 % 300) }).await;
            app.insert("todos", [todo(n * 7 % 300)]).await;
        }
    };
    let verifying = async {
        for round in 1..=3 {
            // The rate leaves time for writes between the phases.
            let verification = verify(app, &["--rate", "1500"]);
            let ((code, result), ()) = tokio::join!(verification, deploy(round));
            assert_eq!((code, &result["differences"]), (0, &json!([])));
            assert!(result["documents"].as_u64().unwrap() > 250);
        }
        is_done.set(true);
    };
    tokio::join!(writing, verifying);
}

#[tokio::test]
async fn writes_compaction_time_windows_and_deployments_raise_no_false_alarm() {
    finds_nothing_in_a_busy_service(&mut App::new().await).await;
}

#[tokio::test]
async fn a_fault_is_found_on_any_page_of_a_large_ledger() {
    let app = App::new().await;
    let owned = |n: i32| doc! { "_id": n, "owner": format!("user {}", n % 9000), "n": n };
    app.insert("todos", (0..36_000).map(owned)).await;
    app.insert("members", (0..10_000).map(|n| doc! { "_id": long(&n.to_string()), "user_id": "bob", "list_id": n }))
        .await;
    app.start().await;
    app.client("ann").synced().await;
    let result = assert_sound(&app).await;
    assert_eq!([&result["documents"], &result["rows"]], [46_000, 46_000]);

    app.execute(
        "DELETE FROM sakia.segments WHERE bucket = (SELECT bucket FROM sakia.segments ORDER BY 1 DESC LIMIT 1)",
    )
    .await;
    app.execute("DELETE FROM sakia.lookups WHERE value = '[9999]'").await;
    let (_, result) = verify(&app, &["--repair"]).await;
    assert_eq!([&result["found"], &result["repaired"]], [5, 5], "{result:#}");
}
