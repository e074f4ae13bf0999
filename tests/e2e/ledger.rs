//! The ledger's packs, at sizes that take a walk through them several pages.

use bson::doc;
use sakia_testkit::*;

const COPY_STREAM: &str = "  copies:
    auto_subscribe: true
    query: SELECT _id AS id, n FROM todos AS copies WHERE n = auth.parameter('n')
";

async fn pack_bytes(app: &App) -> i64 {
    app.number("SELECT coalesce(sum(length(body)), 0)::bigint FROM sakia.packs").await
}

#[tokio::test]
async fn a_sweep_and_a_retired_view_reach_every_pack() {
    let mut app = App::new().await;
    app.rules = format!("{RULES}{COPY_STREAM}");
    let owned = |n: i32| doc! { "_id": n, "owner": if n % 100 == 0 { "ann" } else { "bob" }, "n": n };
    app.insert("todos", (0..25_000).map(owned)).await;
    app.start().await;
    let ann = app.client("ann");
    app.todos_mirrored(&ann).await;
    assert!(app.number("SELECT count(*) FROM sakia.packs").await > 1000, "they are more than one page");
    assert_eq!(app.number("SELECT count(*) FROM sakia.ledger").await, 0);

    app.stop().await;
    let copy = app.new_source();
    copy.collection("todos").insert_many((0..25_000).filter(|n| n % 300 != 0).map(owned)).await.unwrap();
    app.use_source(copy);
    let earlier = ann.op_count();
    app.crash_at("sweep.step", async {}).await;
    app.start().await;
    app.todos_mirrored(&ann).await;
    assert_eq!(ann.op_count() - earlier, 84, "each deleted row is removed, and nothing else is sent");

    let with_both = pack_bytes(&app).await;
    let views = app.number("SELECT count(*) FROM sakia.views").await;
    app.stop().await;
    app.rules = RULES.into();
    app.start().await;
    app.until("the view is deleted", async || app.number("SELECT count(*) FROM sakia.views").await < views).await;
    assert!(pack_bytes(&app).await < with_both * 6 / 10);
    app.delete("todos", doc! { "owner": "ann" }).await;
    ann.shows("todos", []).await;

    app.collection("todos").drop().await.unwrap();
    app.until("no pack is left", async || pack_bytes(&app).await == 0).await;
}
