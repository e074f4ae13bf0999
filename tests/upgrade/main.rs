//! Upgrades from each release, with its real binary. `tests/upgrade/run` provides those.

mod receipts;

use std::collections::BTreeSet;
use std::path::PathBuf;

use bson::{Decimal128, doc};
use sakia_testkit::{App, Client, ClientOptions, Endpoint, Launch, RULES, Service, todos};
use serde_json::{Value, json};

const FIRST: &str = "268c3f1";
const SECOND: &str = "9a2f708";

/// The first release takes `isPrivate` for `isprivate`, and gives every label that lacks an id the same one.
const FLAWED_STREAMS: &str = "  memos:
    auto_subscribe: true
    query: SELECT _id AS id, n FROM memos WHERE isPrivate != true
  labels:
    auto_subscribe: true
    query: SELECT id, n FROM labels
";

fn release(commit: &str) -> Launch {
    let folder = std::env::var_os("SAKIA_RELEASES").expect("run this through tests/upgrade/run");
    Launch { binary: Some(PathBuf::from(folder).join(format!("sakia-{commit}"))), ..Launch::default() }
}

async fn fill(app: &App) {
    app.insert("todos", todos("ann", 0..300)).await;
    app.insert("notices", [doc! { "_id": "hello", "title": "Hello", "n": 1 }]).await;
    app.insert("members", [doc! { "user_id": "ann", "list_id": "home" }]).await;
    app.insert("items", (0..50).map(|n| doc! { "_id": format!("item-{n}"), "list_id": "home", "n": n })).await;
}

async fn mirrored(app: &App, client: &Client) {
    app.todos_mirrored(client).await;
    app.mirrored(client, "notices", doc! {}).await;
    app.mirrored(client, "items", doc! { "list_id": "home" }).await;
}

/// The ops that the client received after its first `earlier`, each as `OP TABLE/ID`.
fn ops_after(client: &Client, earlier: usize) -> Vec<String> {
    let text = |op: &Value, key: &str| op[key].as_str().unwrap_or_default().to_owned();
    let describe = |op| format!("{} {}/{}", text(op, "op"), text(op, "object_type"), text(op, "object_id"));
    let mut ops: Vec<String> = client.replica().ops().skip(earlier).map(describe).collect();
    ops.sort();
    ops
}

#[tokio::test]
async fn a_store_of_each_release_resumes_with_no_snapshot_and_no_download() {
    for history in [&[FIRST][..], &[SECOND], &[FIRST, SECOND]] {
        let app = App::new().await;
        fill(&app).await;
        let mut ann = app.client("ann");
        // The store gets compacted history, recent history and a write checkpoint from each release that writes it.
        for commit in history {
            app.start_as("unified", release(commit)).await;
            ann.caught_up().await;
            app.set("todos", doc! { "n": { "$lt": 100 } }, doc! { "title": format!("compacted by {commit}") }).await;
            mirrored(&app, &ann).await;
            app.launch(&["compact"], release(commit)).ended().await.success();
            app.set("items", doc! { "n": 1 }, doc! { "title": format!("replaced under {commit}") }).await;
            ann.caught_up().await;
            app.stop().await;
        }
        ann.disconnect().await;

        let earlier = ann.op_count();
        app.insert("todos", todos("ann", 300..301)).await;
        app.delete("todos", doc! { "_id": "ann-0" }).await;
        let service = app.start().await;
        ann.connect();
        ann.caught_up().await;
        assert_eq!(ops_after(&ann, earlier), ["PUT todos/ann-300", "REMOVE todos/ann-0"], "{history:?}");
        assert!(!service.log().contains("fresh snapshot"), "{history:?}: {}", service.log());
        mirrored(&app, &app.client("ann")).await;

        app.delete("members", doc! {}).await;
        ann.shows("items", Vec::<Value>::new()).await;
        app.command(&["status"]).await.success();
    }
}

#[tokio::test]
async fn an_old_store_opens_whole_and_devices_download_only_what_a_fix_changes() {
    let mut app = App::new().await;
    app.rules = format!("{RULES}{FLAWED_STREAMS}");
    fill(&app).await;
    app.insert("memos", (0..20).map(|n| doc! { "_id": format!("memo-{n}"), "n": n, "isPrivate": n == 0 })).await;
    app.insert("labels", (0..20).map(|n| doc! { "_id": n, "id": format!("label-{n}"), "n": n })).await;
    app.insert("labels", [doc! { "_id": "bare-1", "n": 21 }, doc! { "_id": "bare-2", "n": 22 }]).await;
    app.start_as("unified", release(FIRST)).await;
    let ann = app.client("ann");
    ann.synced().await;

    // The store gets compacted history, recent history, a write checkpoint, and a device that is behind.
    app.set("todos", doc! { "n": { "$lt": 100 } }, doc! { "title": "compacted" }).await;
    mirrored(&app, &ann).await;
    app.launch(&["compact"], release(FIRST)).ended().await.success();
    let mut behind = app.client("ann");
    mirrored(&app, &behind).await;
    behind.disconnect().await;
    app.set("todos", doc! { "_id": "ann-0" }, doc! { "title": "replaced" }).await;
    mirrored(&app, &ann).await;
    app.delete("todos", doc! { "_id": "ann-0" }).await;
    let before = ann.caught_up().await;
    assert_eq!(before.rows("memos").len(), 20, "the private memo has leaked");
    assert_eq!(before.rows("labels").len(), 21, "two labels have collapsed into one");
    app.stop().await;

    // The file that the old release took is refused, but the rules in the store are served until they are replaced.
    let refusal = app.command(&["start"]).await;
    assert!(refusal.code != Some(0) && refusal.output().contains("sakia rules fix"), "{refusal:?}");
    app.configure(json!({ "sync_config": null }));
    let earlier = ann.op_count();
    app.insert("todos", todos("ann", 300..301)).await;
    app.start().await;
    app.until("each label has an id", async || ann.rows("labels").len() == 22).await;
    let after = ann.caught_up().await;
    assert!(after.write_checkpoint > before.write_checkpoint);
    assert_eq!(after.bucket_names(), before.bucket_names());
    let expected = ["PUT labels/bare-1", "PUT labels/bare-2", "PUT todos/ann-300"];
    let removed = ["REMOVE labels/", "REMOVE labels/", "REMOVE memos/memo-0"];
    assert_eq!(ops_after(&ann, earlier), [expected, removed].concat());
    let status = app.command(&["status"]).await.success().stdout;
    assert!(status.contains("memos memo-0") && status.contains("`isPrivate` has capitals"), "{status}");

    let earlier = ann.op_count();
    app.write("fixed.yaml", &app.rules);
    app.command(&["rules", "fix", "fixed.yaml"]).await.success();
    app.command(&["rules", "deploy", "fixed.yaml"]).await.success();
    ann.caught_up().await;
    assert_eq!(ops_after(&ann, earlier), [""; 0], "the private memo was withheld already");

    let earlier = behind.op_count();
    behind.connect();
    behind.caught_up().await;
    let puts: Vec<String> = ops_after(&behind, earlier).into_iter().filter(|op| op.starts_with("PUT")).collect();
    assert_eq!(puts, expected);

    let newcomer = app.client("ann");
    for client in [&ann, &behind, &newcomer] {
        mirrored(&app, client).await;
        client.shows("memos", ann.rows("memos")).await;
        client.shows("labels", ann.rows("labels")).await;
    }
    let ops = ops_after(&newcomer, 0);
    assert!(!ops.iter().any(|op| op == "PUT todos/ann-0" || op == "PUT memos/memo-0"), "a deleted row was served");
}

/// The second release compares a decimal as text, takes `'true'` for false, and lets a client choose any row.
const LENIENT_STREAMS: &str = "  offers:
    auto_subscribe: true
    query: SELECT _id AS id FROM offers WHERE price > 100 AND shop IN (SELECT _id FROM shops WHERE NOT closed)
  any:
    query: SELECT _id AS id FROM offers AS chosen WHERE _id = subscription.parameter('id')
";

#[tokio::test]
async fn rows_and_grants_that_stricter_comparisons_withhold_are_counted_and_then_removed() {
    let mut app = App::new().await;
    app.rules = format!("{RULES}{LENIENT_STREAMS}");
    let offer = |id, price: &str, shop| doc! { "_id": id, "price": price.parse::<Decimal128>().unwrap(), "shop": shop };
    app.insert("offers", [offer("cheap", "5.00", 1), offer("dear", "500.00", 1), offer("gone", "500.00", 2)]).await;
    app.insert("shops", [doc! { "_id": 1, "closed": false }, doc! { "_id": 2, "closed": "true" }]).await;
    app.start_as("unified", release(SECOND)).await;
    let ann = app.client("ann");
    assert_eq!(ann.synced().await.rows("offers").len(), 3);

    app.write("stored.yaml", &app.rules);
    let check = app.command(&["rules", "check", "stored.yaml"]).await.stdout;
    let findings = ["`offers` is withheld, namely cheap", "`shops` is withheld, namely 2", "any client can choose"];
    assert!(findings.iter().all(|finding| check.contains(finding)), "{check}");

    app.stop().await;
    app.configure(json!({ "sync_config": null }));
    app.start().await;
    ann.shows("offers", [json!({ "id": "dear" })]).await;
    let status = app.command(&["status"]).await.success().stdout;
    assert!(status.contains("shops 2") && status.contains("any client can choose"), "{status}");
}

#[tokio::test]
async fn the_ledger_moves_into_packs_across_kills_with_no_download() {
    let mut app = App::new().await;
    app.insert("todos", todos("ann", 0..3000)).await;
    app.start_as("unified", release(FIRST)).await;
    let ann = app.client("ann");
    app.todos_mirrored(&ann).await;
    app.stop().await;

    // A fresh snapshot writes every ledger row.
    let copy = app.new_source();
    copy.collection("todos").insert_many(todos("ann", 1..3000)).await.unwrap();
    app.use_source(copy);
    let earlier = ann.op_count();
    let loose = async || app.number("SELECT count(*) FROM sakia.ledger").await;
    while loose().await == 3000 {
        app.crash_at("scan.page", async {}).await;
    }
    assert!(loose().await > 1, "the kill leaves rows in both forms");
    app.crash_at("commit.after", async {}).await;
    app.start().await;
    app.todos_mirrored(&ann).await;
    assert_eq!(loose().await, 0);

    app.set("todos", doc! { "_id": "ann-1" }, doc! { "title": "packed" }).await;
    app.todos_mirrored(&ann).await;
    assert_eq!(ops_after(&ann, earlier), ["PUT todos/ann-1", "REMOVE todos/ann-0"]);
}

const TREE_STREAM: &str = "  comments:
    auto_subscribe: true
    query: >-
      SELECT _id AS id, item FROM comments WHERE item IN
      (SELECT _id FROM items WHERE list_id IN (SELECT list_id FROM members WHERE user_id = auth.user_id()))
";

fn comment(n: i32) -> bson::Document {
    doc! { "_id": format!("comment-{n}"), "item": format!("item-{n}") }
}

/// Each of its 50 items is a bucket under the plan of earlier releases.
async fn tree() -> App {
    let mut app = App::new().await;
    app.rules = format!("{RULES}{TREE_STREAM}");
    fill(&app).await;
    app.insert("comments", (0..49).map(comment)).await;
    app
}

/// `buckets` and `ops` are what the client had under the old plan.
async fn comments_share_a_bucket(app: &App, client: &Client, buckets: usize, ops: usize) {
    // A process that has stopped counts as running for half a minute.
    app.execute("UPDATE sakia.serving_processes SET seen_at = seen_at - interval '1 minute'").await;
    let latest = || client.checkpoints().last().map(|latest| latest.bucket_names().len());
    app.until("the comments share a bucket", async || latest() == Some(buckets - 49)).await;
    app.mirrored(client, "comments", doc! {}).await;
    assert!(client.checkpoints().iter().all(|checkpoint| checkpoint.count("comments") >= 49));
    assert!(ops_after(client, ops).iter().all(|op| op.starts_with("PUT comments/")), "only they are downloaded");
}

#[tokio::test]
async fn stored_rules_serve_their_old_plan_until_children_follow_their_parent() {
    for commit in [FIRST, SECOND] {
        let app = tree().await;
        app.start_as("unified", release(commit)).await;
        let ann = app.client("ann");
        let buckets = ann.caught_up().await.bucket_names().len();
        app.stop().await;

        let ops = ann.op_count();
        app.insert("comments", [comment(49)]).await;
        app.crash_at("deploy.before_switch", async {}).await;
        app.start_as("api", Launch::default()).await;
        assert_eq!(app.client("ann").synced().await.bucket_names().len(), buckets, "{commit}");
        app.start_another("sync").await;
        comments_share_a_bucket(&app, &ann, buckets, ops).await;
    }
}

#[tokio::test]
async fn children_follow_their_parent_only_once_the_old_api_processes_are_gone() {
    let app = tree().await;
    let old_leader = app.start_as("sync", release(SECOND)).await;
    let old_api = app.start_as("api", release(SECOND)).await;
    let mut ann = client_of(&app, &old_api);
    let buckets = ann.caught_up().await.bucket_names().len();
    app.until("it has a record", async || app.number("SELECT count(*) FROM sakia.serving_processes").await > 0).await;
    old_leader.stop().await;

    let ops = ann.op_count();
    let new_leader = app.start_as("sync", Launch::default()).await;
    app.until_logged(&new_leader, "the sync rules are built").await;
    app.insert("comments", [comment(49)]).await;
    let checkpoint = ann.caught_up().await;
    assert_eq!((checkpoint.count("comments"), checkpoint.bucket_names().len()), (50, buckets));

    ann.disconnect().await;
    ann.url = app.start_another("api").await.url.clone();
    ann.connect();
    old_api.stop().await;
    comments_share_a_bucket(&app, &ann, buckets, ops).await;
}

/// Writes to every kind of stream, and waits until each client has that and a write checkpoint.
async fn keeps_syncing(app: &App, clients: &[&Client], title: &str) {
    app.set("todos", doc! { "_id": "ann-1" }, doc! { "title": title }).await;
    app.set("items", doc! { "_id": "item-1" }, doc! { "title": title }).await;
    for client in clients {
        client.caught_up().await;
        mirrored(app, client).await;
    }
}

fn client_of(app: &App, service: &Service) -> Client {
    app.client_with("ann", ClientOptions { url: Some(service.url.clone()), ..ClientOptions::default() })
}

#[tokio::test]
async fn a_rolling_upgrade_replaces_the_replicators_and_then_the_api_processes() {
    let app = App::new().await;
    fill(&app).await;
    let old_leader = app.start_as("sync", release(SECOND)).await;
    let old_api = app.start_as("api", release(SECOND)).await;
    let mut ann = client_of(&app, &old_api);
    mirrored(&app, &ann).await;
    let old_standby = app.start_as("sync", release(SECOND)).await;
    app.until_logged(&old_standby, "stands by").await;
    let earlier = ann.op_count();

    let new_leader = app.start_as("sync", Launch::default()).await;
    app.until_logged(&new_leader, "now replicates").await;
    keeps_syncing(&app, &[&ann], "new replicator").await;
    // A release that reads the rules differently checks the stored rows, which ends like any deployment, with a switch.
    let unfinished = "SELECT count(*) FROM sakia.deployments WHERE state IN ('requested', 'building', 'switching')";
    app.until("no deployment is under way", async || app.number(unfinished).await == 0).await;
    ann.caught_up().await;
    let switches = app.number("SELECT count(*) - 1 FROM sakia.deployments").await as usize;
    let connections = ann.connections();
    assert_eq!((connections.opened, connections.ended), (1 + switches, switches), "only a switch has ended a stream");

    // Even with no leader, the old replicators cannot take the lease.
    new_leader.stop().await;
    for old in [&old_leader, &old_standby] {
        app.until_logged(old, "does not exist").await;
    }
    app.start_as("sync", Launch::default()).await;
    keeps_syncing(&app, &[&ann], "beside old replicators").await;
    old_leader.stop().await;
    old_standby.stop().await;

    let new_api = app.start_another("api").await;
    let newcomers = [client_of(&app, &old_api), client_of(&app, &new_api)];
    keeps_syncing(&app, &[&ann, &newcomers[0], &newcomers[1]], "both API processes").await;
    for (service, title) in [(&new_api, "moved on"), (&old_api, "moved back"), (&new_api, "moved for good")] {
        ann.disconnect().await;
        ann.url.clone_from(&service.url);
        ann.connect();
        keeps_syncing(&app, &[&ann], title).await;
    }
    old_api.stop().await;
    keeps_syncing(&app, &[&ann, &newcomers[1]], "all new").await;

    let sent: BTreeSet<String> = ops_after(&ann, earlier).into_iter().collect();
    assert_eq!(Vec::from_iter(sent), ["PUT items/item-1", "PUT todos/ann-1"], "nothing else was sent again");
    let endpoint = Endpoint::at(&new_api.url);
    app.until("the probe passes", async || endpoint.probe("replication").await.unwrap() == 200).await;
}

#[tokio::test]
async fn the_first_release_is_locked_out_and_its_shared_devices_wait_for_nothing() {
    let app = App::new().await;
    fill(&app).await;
    let old = app.start_as("unified", release(FIRST)).await;
    app.client("ann").synced().await;
    // Two users have uploaded from one tablet, which now waits for the higher of their numbers.
    let upload_as = async |user: &str| {
        let mut device = app.client(user);
        device.id = "tablet".into();
        device.write_checkpoint().await
    };
    let target = upload_as("ann").await.max(upload_as("bea").await);

    app.command(&["migrate", "up"]).await.success();
    let commit = app.number("SELECT commit FROM sakia.state").await;
    app.until_logged(&old, "does not exist").await;
    old.stop().await;
    assert_eq!(app.number("SELECT commit FROM sakia.state").await, commit);

    app.start().await;
    let on_tablet = ClientOptions { body: json!({ "client_id": "tablet" }), ..ClientOptions::default() };
    app.client_with("ann", on_tablet).acknowledged(target).await;
}
