//! Rows that follow their parent, and limits, at sizes and with ids that the seeded test does not reach.

use bson::oid::ObjectId;
use bson::{Bson, Document, doc};
use sakia_testkit::*;
use serde_json::{Value, json};

const TREE: &str = "
config: { edition: 3 }
with:
  my_lists: SELECT _id FROM lists WHERE site IN (SELECT site FROM seats WHERE person = auth.user_id()) AND NOT archived
streams:
  work:
    auto_subscribe: true
    queries:
      - SELECT _id AS id FROM comments WHERE item IN (SELECT _id FROM items WHERE list IN my_lists)
      - SELECT _id AS id FROM posts WHERE list IN my_lists ORDER BY at DESC LIMIT 3 BY list
";

async fn tree() -> App {
    let mut app = App::new().await;
    app.rules = TREE.into();
    app.insert("seats", [doc! { "person": "ann", "site": "north" }, doc! { "person": "bob", "site": "south" }]).await;
    app
}

fn list(id: impl Into<Bson>, site: &str) -> Document {
    doc! { "_id": id.into(), "site": site }
}

fn ids(ids: impl IntoIterator<Item = impl ToString>) -> Vec<Value> {
    ids.into_iter().map(|id| json!({ "id": id.to_string() })).collect()
}

async fn deploy(app: &App, rules: &str) {
    app.write("next.yaml", rules);
    app.command(&["rules", "deploy", "next.yaml"]).await.success();
}

#[tokio::test]
async fn a_large_subtree_moves_in_one_checkpoint_across_kills_and_leaves_nothing_behind() {
    const ITEMS: i32 = 1200;
    let app = tree().await;
    // Item 0 has most comments, and item 1 does not exist yet.
    let comment = |n: i32| doc! { "_id": n, "item": if n % 3 == 0 { n / 3 % ITEMS } else { 0 } };
    app.insert("comments", (0..6000).map(comment)).await;
    app.insert("items", (0..ITEMS).filter(|n| *n != 1).map(|n| doc! { "_id": n, "list": "a" })).await;
    app.insert("lists", [list("a", "north")]).await;
    app.start().await;
    let (ann, bob) = (app.client("ann"), app.client("bob"));
    assert_eq!(ann.synced().await.count("comments"), 5998);
    let read = app.number("SELECT (report ->> 'documents')::bigint FROM sakia.state").await;
    assert!(read <= 6000 + i64::from(ITEMS) + 2, "the snapshot read {read} documents, so some of them twice");

    // A backlog gives the index a run, whatever size the scan's pages had.
    app.stop().await;
    app.insert("comments", (6000..9000).map(comment)).await;
    app.insert("items", [doc! { "_id": 1, "list": "a" }]).await;
    app.start().await;
    ann.shows("comments", ids(0..9000)).await;
    let in_runs = r"SELECT count(*) FROM sakia.index_packs WHERE substr(bound, 10, 4) <> '\x00000000'";
    assert!(app.number(in_runs).await > 0);

    app.stop().await;
    app.crash_at("refile.step:2", app.set("lists", doc! {}, doc! { "site": "south" })).await;
    app.crash_at("refile.step:2", async {}).await;
    assert!(app.number("SELECT count(*) FROM sakia.stale").await > 0, "the kills leave the move half done");
    let held = "SELECT count(*) FROM sakia.state WHERE report -> 'held' ->> 'cause' = 'moving'";
    assert_eq!(app.number(held).await, 1);
    app.start().await;
    bob.shows("comments", ids(0..9000)).await;
    ann.shows("comments", []).await;
    assert!(bob.checkpoints().iter().all(|checkpoint| [0, 9000].contains(&checkpoint.count("comments"))));
    assert_eq!(bob.op_count(), 9000);

    // Its comments are orphans now, which a parent that comes back finds again.
    app.delete("items", doc! { "_id": 2 }).await;
    assert_eq!(bob.caught_up().await.count("comments"), 8997);
    app.insert("items", [doc! { "_id": 2, "list": "a" }]).await;
    assert_eq!(bob.caught_up().await.count("comments"), 9000);

    app.db.drop().await.unwrap();
    let left = "SELECT (SELECT count(*) FROM sakia.index_packs) + (SELECT count(*) FROM sakia.stale)";
    app.until("the index is empty", async || app.number(left).await == 0).await;
}

#[tokio::test]
async fn any_id_can_be_a_parent_or_a_child_and_ids_that_read_alike_are_both_parents() {
    let app = tree().await;
    let (object_id, long) = (ObjectId::new(), "long ".repeat(1000));
    let keys: Vec<Bson> = vec![
        object_id.into(),
        bson::Uuid::new().into(),
        long.clone().into(),
        "\0\",".into(),
        (-7).into(),
        7.5.into(),
        doc! { "part": 1 }.into(),
    ];
    app.start().await;
    let (ann, bob) = (app.client("ann"), app.client("bob"));
    app.insert("comments", keys.iter().map(|key| doc! { "_id": key, "item": key })).await;
    app.insert("posts", keys.iter().map(|key| doc! { "_id": key, "list": key })).await;
    app.insert("items", keys.iter().map(|key| doc! { "_id": key, "list": key })).await;
    ann.caught_up().await;
    app.insert("lists", keys.iter().map(|key| list(key, "north"))).await;
    let counts = async |client: &Client| {
        let checkpoint = client.caught_up().await;
        [checkpoint.count("comments"), checkpoint.count("posts")]
    };
    assert_eq!(counts(&ann).await, [7, 7]);

    app.insert("lists", [list(object_id.to_hex(), "south")]).await;
    assert_eq!([counts(&ann).await, counts(&bob).await], [[7, 7], [1, 1]]);
    app.set("lists", doc! { "site": "north" }, doc! { "site": long }).await;
    assert_eq!([counts(&ann).await, counts(&bob).await], [[0, 0], [1, 1]]);
    let status = app.command(&["status"]).await.stdout;
    assert!(status.contains("its children would inherit more than 1024 bytes"), "{status}");
}

#[tokio::test]
async fn a_limit_costs_devices_only_what_enters_and_leaves_and_is_edited_in_place() {
    let mut app = tree().await;
    let posts = |numbers: std::ops::Range<i32>| numbers.map(|n| doc! { "_id": n, "list": "a", "at": n });
    app.insert("lists", [list("a", "north")]).await;
    app.insert("posts", posts(0..2000)).await;
    app.start().await;
    let ann = app.client("ann");
    ann.shows("posts", ids(1997..2000)).await;
    app.stop().await;
    app.configure(json!({ "sync_config": null }));
    app.start().await;
    let cost = async |expected: Vec<Value>| {
        let earlier = ann.op_count();
        ann.shows("posts", expected).await;
        ann.op_count() - earlier
    };
    let buckets = ann.caught_up().await.bucket_names();
    assert_eq!(ann.op_count(), 3);

    let backlog = app.transaction(async |session| {
        app.collection("posts").insert_many(posts(2000..4000)).session(session).await.map(drop)
    });
    assert_eq!(tokio::join!(cost(ids(3997..4000)), backlog).0, 6);
    // More enter than one step reads.
    let (wider, narrower) = (TREE.replace("LIMIT 3", "LIMIT 3000"), TREE.replace("LIMIT 3", "LIMIT 2"));
    assert_eq!(tokio::join!(cost(ids(1000..4000)), deploy(&app, &wider)).0, 2997);
    assert_eq!(tokio::join!(cost(ids(3998..4000)), deploy(&app, &narrower)).0, 2998);
    let unlimited = narrower.replace(" ORDER BY at DESC LIMIT 2 BY list", "");
    assert_eq!(ann.caught_up().await.bucket_names(), buckets);
    deploy(&app, &unlimited).await;
    ann.shows("posts", ids(0..4000)).await;
    deploy(&app, &narrower).await;
    ann.shows("posts", ids(3998..4000)).await;
}

#[tokio::test]
async fn a_limit_that_is_raised_for_too_many_rows_is_built_anew_beside_clients() {
    let mut app = tree().await;
    app.insert("lists", [list(0, "north")]).await;
    app.insert("posts", (0..41_000).map(|n| doc! { "_id": n, "list": n % 400, "at": n })).await;
    app.start().await;
    let ann = app.client("ann");
    let buckets = ann.synced().await.bucket_names();
    app.stop().await;
    app.configure(json!({ "sync_config": null }));
    app.start().await;

    deploy(&app, &TREE.replace("LIMIT 3", "LIMIT 200")).await;
    ann.shows("posts", ids((0..41_000).step_by(400))).await;
    assert_ne!(ann.caught_up().await.bucket_names(), buckets);
}

#[tokio::test]
async fn steady_inserts_under_a_limit_starve_no_checkpoint_where_mongodb_keeps_no_history() {
    let mut app = App::on(private_mongo(mongo_keeping_no_snapshots()), shared_postgres()).await;
    app.rules = TREE.into();
    let post = |n: i32| doc! { "_id": n, "list": n % 100, "at": n };
    app.insert("seats", [doc! { "person": "ann", "site": "north" }]).await;
    app.insert("lists", (0..100).map(|n| list(n, "north"))).await;
    app.insert("posts", (0..300).map(post)).await;
    app.start().await;
    let ann = app.client("ann");
    ann.synced().await;
    app.db.run_command(doc! { "profile": 2 }).await.unwrap();

    let mut inserted = 300;
    let insert = async {
        loop {
            app.insert("posts", [post(inserted)]).await;
            inserted += 1;
        }
    };
    let watch = async {
        for _ in 0..20 {
            assert_eq!(ann.caught_up().await.count("posts"), 300);
        }
    };
    tokio::select! { () = insert => {}, () = watch => {} }
    assert_eq!(app.find("system.profile", doc! { "command.find": "posts" }).await, [], "no post was read again");
}

#[tokio::test]
async fn the_tools_name_the_ancestor_or_the_limit_that_keeps_a_row_away_and_count_buckets() {
    let app = tree().await;
    let open = ObjectId::new();
    app.insert("lists", [list(open, "south"), doc! { "_id": "old", "site": "north", "archived": true }]).await;
    app.insert("items", [doc! { "_id": 1, "list": open }, doc! { "_id": 2, "list": "old" }]).await;
    app.insert("comments", (1..4).map(|n| doc! { "_id": n, "item": n })).await;
    app.insert("posts", (0..4).map(|n| doc! { "_id": n, "list": open, "at": n })).await;
    app.start().await;
    app.client("ann").synced().await;
    for (collection, id, user, expected) in [
        ("comments", "1", "bob", "The device gets this document"),
        ("comments", "1", "ann", r#"`seats` has no document with `person` = "ann" and `site` = "south""#),
        ("comments", "1", "ann", &format!("follows `1` of `items`, which follows `\"{open}\"` of `lists`")),
        ("comments", "2", "ann", r#"its ancestor `"old"` of `lists` is left out: `NOT (archived)` does not hold"#),
        ("comments", "3", "ann", "its ancestor `3` of `items` does not exist"),
        ("items", "1", "ann", r#"Its children are filed under `["south"]`"#),
        ("posts", "0", "bob", "`LIMIT 3` leaves it out"),
    ] {
        let said = app.command(&["trace", collection, id, "--user", user]).await.success().stdout;
        assert!(said.contains(expected) && !said.contains("has changed since"), "{expected}:\n{said}");
    }

    // A list that names its members is a bucket.
    app.insert("lists", (0..40).map(|n| doc! { "_id": n, "members": ["cleo", format!("guest {}", n % 20)] })).await;
    let shared = "SELECT _id AS id FROM items WHERE list IN (SELECT _id FROM lists WHERE auth.user_id() IN members)";
    app.write("next.yaml", format!("{TREE}      - {shared}\n"));
    for command in ["plan", "check"] {
        let said = app.command(&["rules", command, "next.yaml"]).await.success().stdout;
        for expected in [
            "A typical user has 2 buckets",
            r#"the largest, `sub` = "cleo", has 40"#,
            "`items` does not follow `lists`, since an array in the parent would multiply the rows",
        ] {
            assert!(said.contains(expected), "{expected}:\n{said}");
        }
    }
}

#[tokio::test]
async fn writes_that_meet_the_uncommitted_pages_of_a_load_are_stored_with_them() {
    let mut app = App::on(private_mongo(mongo_options()), shared_postgres()).await;
    let replies =
        "      - SELECT _id AS id FROM replies WHERE item IN (SELECT _id FROM items WHERE list IN my_lists)\n";
    app.rules = format!("{TREE}{replies}");
    app.insert("seats", [doc! { "person": "ann", "site": "north" }, doc! { "person": "bob", "site": "north" }]).await;
    app.insert("lists", [list("a", "north"), list("b", "south")]).await;
    app.insert("items", [doc! { "_id": 1, "list": "a" }, doc! { "_id": 2, "list": "b" }]).await;
    app.insert("comments", (0..300).map(|n| doc! { "_id": n, "item": 1 })).await;
    app.insert("replies", [doc! { "_id": 0, "item": 1 }]).await;

    // The scan of the replies keeps the load open, while that of the comments runs beside it.
    let namespace = format!("{}.replies", app.name);
    let slow = doc! { "failCommands": ["find"], "namespace": namespace, "blockConnection": true, "blockTimeMS": 1500 };
    app.mongo_admin(doc! { "configureFailPoint": "failCommand", "mode": "alwaysOn", "data": slow }).await;
    let service = app.launch(&["start"], Launch::default());
    app.until("it listens", async || service.metrics().await.is_ok()).await;
    app.until("the comments are read", async || service.documents_read().await >= 306).await;
    app.delete("comments", doc! { "_id": 0 }).await;
    app.set("comments", doc! { "_id": 1 }, doc! { "item": 2 }).await;
    app.set("seats", doc! { "person": "bob" }, doc! { "site": "south" }).await;
    app.mongo_admin(doc! { "configureFailPoint": "failCommand", "mode": "off" }).await;

    let (ann, bob) = (app.client("ann"), app.client("bob"));
    ann.shows("comments", ids(2..300)).await;
    bob.shows("comments", ids([1])).await;
    app.set("items", doc! { "_id": 1 }, doc! { "list": "b" }).await;
    bob.shows("comments", ids(1..300)).await;
    ann.shows("comments", []).await;
    app.command(&["verify"]).await.success();
}
