//! A repeat is applied once, and a new write is never taken for one.

use bson::doc;
use sakia_testkit::*;
use serde_json::{Value, json};

use super::support::*;

fn count(from: i32, to: i32) -> [Value; 1] {
    [patch("todos", "t", json!({ "n": to }), json!({ "n": from }))]
}

#[tokio::test]
async fn equal_operations_are_new_after_a_restore_or_without_an_id_and_a_true_repeat_is_not() {
    let mut app = App::new().await;
    app.insert("todos", [doc! { "_id": "t", "owner": "ann", "n": 0 }]).await;
    start(&mut app, WRITES).await;
    let stored = async || app.find("todos", doc! {}).await.remove(0);
    let add_one = async |synced_at: Value| {
        let result = result_of(&app, &token("ann"), numbered(1, &count(0, 1)), json!({ "synced_at": synced_at })).await;
        assert_eq!(result["status"], "success");
        stored().await.get_i32("n").unwrap()
    };
    for (synced_at, expected) in [("monday", 1), ("monday", 1), ("friday", 2), ("friday", 2), ("monday", 2)] {
        assert_eq!(add_one(synced_at.into()).await, expected, "{synced_at}");
    }

    let send = async |cruds: &[[Value; 1]]| {
        let transactions: Vec<_> = cruds.iter().map(|crud| json!({ "crud": crud })).collect();
        let reply =
            app.post("/api/data", &token("ann"), json!({ "client_id": "phone", "transactions": transactions })).await;
        assert_eq!(verdicts(&reply), vec!["success"; cruds.len()]);
        stored().await
    };
    for title in ["on", "off", "on"] {
        assert_eq!(send(&[[put("todos", "t", json!({ "title": title }))]]).await.get_str("title").unwrap(), title);
    }
    let (up, down) = (count(2, 3), count(3, 2));
    let requests = [
        (vec![up.clone()], 3),
        (vec![up.clone()], 3),
        (vec![down.clone()], 2),
        (vec![up.clone(), down.clone(), up.clone()], 3),
        (vec![up.clone(), down, up, count(3, 4)], 4),
        (vec![count(3, 4)], 4),
    ];
    for (cruds, expected) in requests {
        assert_eq!(send(&cruds).await.get_i32("n").unwrap(), expected, "{cruds:?}");
    }
}

#[tokio::test]
async fn a_refusal_is_judged_again_under_a_token_with_other_claims() {
    let mut app = App::new().await;
    start(&mut app, &WRITES.replace("insert: true", "insert: auth.parameter('plan') = 'paid'")).await;
    let transaction = numbered(1, &[put("todos", "t", json!({}))]);
    let cases =
        [("free", "fatal_error", 1), ("trial", "fatal_error", 1), ("paid", "success", 0), ("free", "success", 0)];
    for (plan, status, rejections) in cases {
        let token = token_with("ann", &json!({ "plan": plan }));
        assert_eq!(result_of(&app, &token, transaction.clone(), Value::Null).await["status"], status, "{plan}");
        assert_eq!(app.find("_sakia_rejections", doc! {}).await.len(), rejections, "{plan}");
    }
    assert_eq!(app.find("todos", doc! {}).await.len(), 1);
}
