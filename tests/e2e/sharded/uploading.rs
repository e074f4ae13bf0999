//! A device knows a row by its id alone, and nothing of shard keys.

use bson::doc;
use serde_json::{Value, json};

use super::support::*;
use crate::uploads::support::{WRITES, patch, put, start, upload};

#[tokio::test]
async fn uploads_write_across_shards_and_change_shard_keys() {
    let mut app = Sharded::new().await;
    start(&mut app, &WRITES.replace("n: counter", "n: int")).await;
    let change = |id, data| patch("todos", id, data, Value::Null);
    let first = [put("todos", "a", json!({ "n": -1 })), put("todos", "b", json!({ "n": 1 }))];
    let transactions = [
        first.to_vec(),
        vec![change("a", json!({ "title": "in place" })), change("b", json!({ "title": "in place" }))],
        // To the other shard, within a shard, and two at once.
        vec![change("a", json!({ "n": 2 }))],
        vec![change("a", json!({ "n": 3 }))],
        vec![
            change("a", json!({ "n": -3 })),
            put("todos", "b", json!({ "n": -4 })),
            change("a", json!({ "title": "moved" })),
        ],
        vec![put("todos", "c", json!({ "n": 5 })), json!({ "op": "DELETE", "table": "todos", "id": "b" })],
        // A repeat, which has its receipt.
        first.to_vec(),
    ];
    for crud in transactions {
        assert_eq!(upload(&app, "ann", &crud).await, "success", "{crud:?}");
    }
    assert_eq!(upload(&app, "bob", &[change("a", json!({ "n": 9 }))]).await, "UNAUTHORIZED");
    let expected =
        [json!({ "id": "a", "owner": "ann", "n": -3, "title": "moved" }), json!({ "id": "c", "owner": "ann", "n": 5 })];
    sakia_testkit::same_rows(&sakia_testkit::rows_of(app.find("todos", doc! {}).await), &expected).unwrap();
    assert_eq!(app.client("ann").caught_up().await.count("todos"), 2);
}
