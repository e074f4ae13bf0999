//! What a sharded cluster on Atlas has that others seldom do.

use bson::doc;
use sakia_testkit::*;
use serde_json::json;

use super::support::*;
use crate::uploads::support::{put, start, upload};

#[tokio::test]
async fn a_cluster_behind_a_load_balancer_is_scanned_followed_and_written() {
    let mut app = Sharded::new().await;
    // The scan takes several batches, which must all come from the router that has its cursor.
    app.insert("todos", todos("bea", -10_000..10_000)).await;
    app.insert("todos", todos("ann", -5..5)).await;
    let balancer = Proxy::balancing(app.mongo.balancer_addresses()).await;
    let uri = format!("mongodb://{}/{}?loadBalanced=true&maxIdleTimeMS=1", balancer.address, app.name);
    app.configure_source(json!({ "uri": uri }));
    let writes = "writes:\n  todos: { columns: { n: int }, set: { owner: auth.user_id() }, insert: true }\n";
    let service = start(&mut app, &format!("{RULES}{writes}")).await;
    let ann = app.client("ann");
    app.todos_mirrored(&ann).await;

    for title in ["one", "two", "three"] {
        app.set("todos", doc! { "owner": "ann" }, doc! { "title": title }).await;
        assert!(ann.caught_up().await.rows("todos").iter().all(|row| row["title"] == title));
    }
    let crud = [put("todos", "a", json!({ "n": -1 })), put("todos", "b", json!({ "n": 1 }))];
    assert_eq!(upload(&app, "ann", &crud).await, "success");
    assert_eq!(ann.caught_up().await.count("todos"), 12);
    assert!(!service.log().contains("MongoDB"), "{}", service.log());

    balancer.cut();
    app.retitle(doc! { "owner": "ann" }, "after a cut").await;
    app.todos_mirrored(&ann).await;
    assert!(!service.log().contains("fresh snapshot"), "{}", service.log());

    let report = app.command(&["test-connection"]).await.success().stdout;
    assert!(report.contains("ok       Oplog: it reaches back to the start of every shard"), "{report}");
}
