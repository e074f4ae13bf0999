//! An edit costs a device only the rows that differ, and a time window moves by itself.

use bson::{DateTime, doc};
use sakia_testkit::*;
use serde_json::json;

fn streams(queries: &[&str]) -> String {
    let stream = |(index, query)| format!("  stream{index}:\n    auto_subscribe: true\n    query: {query}\n");
    format!("config:\n  edition: 3\nstreams:\n{}", queries.iter().enumerate().map(stream).collect::<String>())
}

fn mine(columns: &str, filter: &str) -> String {
    streams(&[&format!("SELECT _id AS id, {columns} FROM todos WHERE owner = auth.user_id() {filter}")])
}

async fn deploy(app: &App, rules: &str, flags: &[&str]) {
    let file = app.write("next.yaml", rules);
    app.command(&[&["rules", "deploy", file.to_str().unwrap()], flags].concat()).await.success();
}

/// Ann has synced 100 todos under `rules`, which the CLI deployed. Also returns the replicator.
async fn synced(rules: &str) -> (App, Service, Client) {
    let mut app = App::new().await;
    app.configure(json!({ "sync_config": null }));
    app.insert("todos", todos("ann", 0..100)).await;
    app.command(&["migrate", "up"]).await.success();
    deploy(&app, rules, &["--no-wait"]).await;
    let replicator = app.start_as("sync", Launch::default()).await;
    app.start_as("api", Launch::default()).await;
    let ann = app.client("ann");
    ann.synced().await;
    (app, replicator, ann)
}

/// How many PUTs and REMOVEs the client has had in all.
fn received(client: &Client) -> [usize; 2] {
    ["PUT", "REMOVE"].map(|kind| client.replica().ops().filter(|op| op["op"] == kind).count())
}

#[tokio::test]
async fn an_edit_and_its_undoing_send_only_the_rows_that_differ() {
    let (app, _, ann) = synced(&mine("owner, title, n", "")).await;
    deploy(&app, &mine("n, title, owner", "AND n >= 3"), &[]).await;
    assert_eq!(ann.caught_up().await.count("todos"), 97);
    assert_eq!(received(&ann), [100, 3]);

    app.command(&["rules", "rollback"]).await.success();
    app.todos_mirrored(&ann).await;
    assert_eq!(received(&ann), [103, 3]);

    app.set("todos", doc! { "n": 50 }, doc! { "notes": "new" }).await;
    deploy(&app, &mine("notes, owner, title, n", ""), &[]).await;
    app.todos_mirrored(&ann).await;
    assert_eq!(received(&ann), [104, 3]);
}

#[tokio::test]
async fn an_edit_takes_effect_in_one_checkpoint_despite_crashes_and_writes() {
    let (app, replicator, ann) = synced(&mine("title, n", "")).await;
    // So that the comparison and the switch each take several steps.
    app.insert("todos", todos("bea", 0..8000)).await;
    ann.caught_up().await;
    replicator.stop().await;
    deploy(&app, &mine("n", ""), &["--no-wait"]).await;
    let points = ["deploy.adopted", "scan.page", "deploy.before_switch", "deploy.switching", "deploy.after_switch"];
    for (n, point) in (100..).zip(points) {
        app.insert("todos", todos("ann", n..n + 1)).await;
        app.crash_at(point, async {}).await;
        // A process that starts now still finds the views of the rules that it has to serve.
        let api = app.start_another("api").await;
        let rows =
            app.client_with("ann", ClientOptions { url: Some(api.url.clone()), ..Default::default() }).synced().await;
        assert_eq!(rows.rows("todos")[0].get("title").is_some(), point != "deploy.after_switch", "{point}");
        api.stop().await;
    }
    app.start_as("sync", Launch::default()).await;
    assert_eq!(ann.caught_up().await.count("todos"), 105);
    for rows in ann.checkpoints().iter().map(|checkpoint| checkpoint.rows("todos")) {
        assert!([0, rows.len()].contains(&rows.iter().filter(|row| row.get("title").is_some()).count()));
    }
    let newcomer = app.client("ann");
    newcomer.synced().await;
    assert!(!newcomer.replica().ops().any(|op| op.to_string().contains("title")), "a dropped column was sent");
}

#[tokio::test]
async fn a_cancelled_edit_leaves_nothing_behind() {
    let (app, replicator, ann) = synced(&mine("owner, title, n", "")).await;
    replicator.stop().await;
    app.insert("todos", todos("bea", 0..8000)).await;
    deploy(&app, &mine("n", ""), &["--no-wait"]).await;
    app.crash_at("scan.page", async {}).await;
    let staged = "SELECT count(*) FROM sakia.staged";
    assert!(app.number(staged).await > 0);
    app.command(&["rules", "cancel"]).await.success();

    app.start_as("sync", Launch::default()).await;
    ann.caught_up().await;
    app.todos_mirrored(&ann).await;
    assert_eq!(received(&ann), [100, 0]);
    assert_eq!(app.number(staged).await, 0);
}

#[tokio::test]
async fn a_staged_document_may_be_deleted_or_come_back_with_another_type_of_id() {
    let (app, replicator, ann) = synced(&mine("owner, title, n", "")).await;
    let todo = |id: bson::Bson| doc! { "_id": id, "owner": "ann", "title": "numbered", "n": -1 };
    // Numbers come first in a scan.
    app.insert("todos", [todo(1.into()), todo(2.into())].into_iter().chain(todos("bea", 0..8000))).await;
    ann.caught_up().await;
    replicator.stop().await;
    deploy(&app, &mine("n", ""), &["--no-wait"]).await;
    app.crash_at("scan.page", async {}).await;

    app.delete("todos", doc! { "n": -1 }).await;
    app.insert("todos", [todo(1_i64.into())]).await;
    app.start_as("sync", Launch::default()).await;
    app.until("the edit is active", async || ann.rows("todos").iter().all(|row| row.get("title").is_none())).await;
    assert_eq!(ann.caught_up().await.count("todos"), 101);
}

async fn plan(app: &App, rules: &str) -> String {
    let file = app.write("next.yaml", rules);
    app.command(&["rules", "plan", file.to_str().unwrap()]).await.success().stdout
}

#[tokio::test]
async fn an_edit_that_is_too_large_for_one_switch_is_built_out_of_sight_as_plan_says() {
    let (app, replicator, ann) = synced(&mine("title, n", "")).await;
    // Large documents cost a switch more, so fewer of them pass its budget.
    let padding = "x".repeat(100_000);
    app.insert("todos", (0..1000).map(|n| doc! { "owner": "bea", "n": n, "title": "t", "padding": &padding })).await;
    ann.caught_up().await;
    let told = plan(&app, &mine("n", "")).await;
    assert!(told.contains("devices download todos again") && told.contains("built anew, out of sight"), "{told}");
    deploy(&app, &mine("n", ""), &[]).await;
    assert!(replicator.log().contains("built anew"));
    assert!(ann.caught_up().await.rows("todos").iter().all(|row| row.get("title").is_none()));
}

#[tokio::test]
async fn a_first_window_leaves_the_switch_nothing_to_do_and_due_rows_are_read_in_steps() {
    let (app, _, ann) = synced(&mine("n", "")).await;
    app.insert("todos", todos("ann", 100..3000)).await;
    app.set("todos", doc! {}, doc! { "due": in_seconds(3600) }).await;
    assert_eq!(ann.caught_up().await.count("todos"), 3000);
    let windowed = mine("n", "AND due > datetime('now')");
    let told = plan(&app, &windowed).await;
    assert!(told.contains("none in the sample") && !told.contains("The switch"), "{told}");
    deploy(&app, &windowed, &[]).await;
    ann.caught_up().await;
    assert_eq!(received(&ann), [3000, 0]);
    assert_eq!(app.number("SELECT count(*) FROM sakia.ledger WHERE due IS NOT NULL").await, 3000);

    // Being due too early changes nothing, so this makes all rows due at once without a wait.
    app.stop().await;
    app.execute("UPDATE sakia.ledger SET due = 1").await;
    app.start().await;
    let are_all_read = async || app.number("SELECT count(*) FROM sakia.ledger WHERE due = 1").await == 0;
    app.until("every due row has been read again", are_all_read).await;
    ann.caught_up().await;
    assert_eq!(received(&ann), [3000, 0]);
}

#[tokio::test]
async fn an_edit_may_add_and_remove_a_collection() {
    let rules = |collections: &[&str]| {
        let query = |name: &&str| format!("      - SELECT _id AS id, n FROM {name} WHERE owner = auth.user_id()\n");
        let queries: String = collections.iter().map(query).collect();
        format!("config:\n  edition: 3\nstreams:\n  mine:\n    auto_subscribe: true\n    queries:\n{queries}")
    };
    let (app, _, ann) = synced(&rules(&["todos"])).await;
    app.insert("notes", todos("ann", 0..5)).await;
    assert!(plan(&app, &rules(&["todos", "notes"])).await.contains("The switch writes about 5 documents"));
    deploy(&app, &rules(&["todos", "notes"]), &[]).await;
    assert_eq!(ann.caught_up().await.count("notes"), 5);
    deploy(&app, &rules(&["todos"]), &[]).await;
    assert_eq!(ann.caught_up().await.count("notes"), 0);
    assert_eq!(received(&ann), [105, 5]);
}

#[tokio::test]
async fn the_later_stream_in_the_file_wins_a_row_whichever_was_built_first() {
    let brief = "SELECT _id AS id, n FROM todos WHERE owner = auth.user_id()";
    let full = "SELECT _id AS id, n, title FROM todos";
    let (app, _, ann) = synced(&streams(&[brief])).await;
    for (queries, has_title) in [([full, brief], false), ([brief, full], true), ([full, brief], false)] {
        let told = plan(&app, &streams(&queries)).await;
        assert!(
            told.contains("About 100 documents must be scanned") && told.contains("The switch writes about 100"),
            "{told}"
        );
        deploy(&app, &streams(&queries), &[]).await;
        let rows = ann.caught_up().await.rows("todos");
        assert!(rows.len() == 100 && rows.iter().all(|row| row.get("title").is_some() == has_title), "{queries:?}");
    }
}

#[tokio::test]
async fn a_straggler_brings_old_rules_back_only_once_no_process_has_the_newer_ones() {
    let mut app = App::new().await;
    let leaky = RULES.replace(" WHERE owner = auth.user_id()", "");
    app.rules = leaky.clone();
    app.insert("todos", [todos("ann", 0..1), todos("bea", 0..1)].concat()).await;
    let first = app.start_as("sync", Launch::default()).await;
    app.start_as("api", Launch::default()).await;
    let ann = app.client("ann");
    assert_eq!(ann.synced().await.count("todos"), 2);
    app.rules = RULES.into();
    let mended = app.start_as("sync", Launch::default()).await;
    app.todos_mirrored(&ann).await;

    first.stop().await;
    app.until_logged(&mended, "now replicates").await;
    app.rules = leaky;
    let straggler = app.start_as("sync", Launch::default()).await;
    app.until_logged(&straggler, "stands by").await;
    assert!(straggler.log().contains("another process has newer sync rules"));
    assert_eq!(app.number("SELECT count(*) FROM sakia.deployments").await, 2);
    app.insert("todos", todos("bea", 1..2)).await;
    ann.caught_up().await;
    assert!(ann.replica().ops().all(|op| op["object_id"] != "bea-1"));
    mended.stop().await;
    app.mirrored(&ann, "todos", doc! {}).await;
}

fn in_seconds(seconds: i64) -> DateTime {
    DateTime::from_millis(DateTime::now().timestamp_millis() + seconds * 1000)
}

#[tokio::test]
async fn rows_enter_and_leave_a_window_and_a_grant_ends_with_no_write_even_to_an_idle_oplog() {
    let mut options = mongo_options();
    options.arguments.push("--setParameter=writePeriodicNoops=false".into());
    let mut app = App::on(private_mongo(options), shared_postgres()).await;
    app.rules = streams(&[
        "SELECT _id AS id FROM todos WHERE due BETWEEN datetime('now', '-1 hour') AND datetime('now', '+1 hour')",
        "SELECT _id AS id FROM items WHERE list_id IN \
         (SELECT list_id FROM members WHERE user_id = auth.user_id() AND unixepoch(until) > unixepoch('now'))",
    ]);
    app.insert("items", [doc! { "_id": "plan", "list_id": "team" }]).await;
    app.start().await;
    let ann = app.client("ann");
    ann.synced().await;
    let shows =
        async |ids: &[&str]| ann.shows("todos", ids.iter().map(|id| json!({ "id": id })).collect::<Vec<_>>()).await;

    let dues = [("gone", -7200), ("leaving", -3600 + 3), ("inside", 0), ("entering", 3600 + 3), ("far", 7200)];
    app.insert("todos", dues.map(|(id, seconds)| doc! { "_id": id, "due": in_seconds(seconds) })).await;
    app.insert("members", [doc! { "user_id": "ann", "list_id": "team", "until": in_seconds(3) }]).await;
    shows(&["inside", "entering"]).await;
    app.until("the grant has ended", async || ann.caught_up().await.count("items") == 0).await;

    // This edge passes while nothing runs.
    let edge = in_seconds(2);
    app.set("todos", doc! { "_id": "far" }, doc! { "due": in_seconds(3600 + 2) }).await;
    ann.caught_up().await;
    app.stop().await;
    app.until("it is past", async || DateTime::now() > edge).await;
    let service = app.start().await;
    shows(&["inside", "entering", "far"]).await;
    let ops_of = |id: &str| ann.replica().ops().filter(|op| op["object_id"] == id).count();
    assert_eq!(["gone", "inside", "entering", "far"].map(ops_of), [0, 1, 1, 1]);
    assert!(!service.log().contains("scanning"));
}
