//! Work that is not applied is reported, and kept on the server or left to the device.

use bson::doc;
use futures_util::future::join_all;
use sakia_testkit::*;
use serde_json::{Value, json};

use super::support::*;

#[tokio::test]
async fn an_edit_that_finds_no_document_is_reported_and_kept_while_the_rest_is_applied() {
    let mut app = App::new().await;
    app.insert("todos", [doc! { "_id": "here", "owner": "ann" }]).await;
    start(&mut app, WRITES).await;
    let ann = token_with("ann", &json!({ "team": "red" }));
    let edit = |id| patch("todos", id, json!({ "title": "An hour of writing" }), Value::Null);
    let delete = |id| json!({ "op": "DELETE", "table": "todos", "id": id });
    let transaction = numbered(7, &[edit("here"), edit("gone"), delete("gone")]);
    let result = result_of(&app, &ann, transaction.clone(), Value::Null).await;
    let dropped = result["dropped"].as_array().unwrap();
    assert_eq!((&result["status"], dropped.len(), result.get("kept")), (&json!("success"), 1, None));
    assert_eq!((&dropped[0]["operation_index"], &dropped[0]["error_code"]), (&json!(1), &json!("NOT_FOUND")));
    assert_eq!(result_of(&app, &ann, transaction, Value::Null).await, result);
    assert_eq!(app.find("todos", doc! { "title": "An hour of writing" }).await.len(), 1);

    let [kept] = &app.find("_sakia_rejections", doc! {}).await[..] else { panic!("one rejection is expected") };
    assert_eq!(kept.get("crud").unwrap().clone().into_relaxed_extjson(), json!([edit("gone")]));
    assert_eq!((kept.get_str("error_code").unwrap(), kept.get_i64("transaction_id").unwrap()), ("NOT_FOUND", 7));
    assert_eq!(serde_json::from_str::<Value>(kept.get_str("claims").unwrap()).unwrap()["team"], "red");

    // Under `*`, this document's row has the id 1001. No write to it is taken for done.
    app.insert("todos", [doc! { "_id": "legacy", "id": 1001, "owner": "ann" }]).await;
    let mut save = edit("1001");
    (save["op"], save["previous_values"]) = (json!("PUT"), json!({ "title": null }));
    let insert = |id| put("todos", id, json!({ "title": "New" }));
    let crud = [edit("1001"), save, insert("1001"), delete("1001"), delete("legacy"), delete("gone"), insert("new")];
    let result = result_of(&app, &ann, numbered(8, &crud), Value::Null).await;
    let dropped = Vec::from_iter(result["dropped"].as_array().unwrap().iter().map(|one| &one["operation_index"]));
    assert_eq!((json!(dropped), app.find("todos", doc! {}).await.len()), (json!([0, 1, 2, 3, 4]), 3));
}

#[tokio::test]
async fn a_user_s_rejections_are_bounded_in_bytes_and_the_device_is_told_what_is_not_kept() {
    let mut app = App::new().await;
    start(&mut app, WRITES).await;
    let is_kept = async |user: &str, id: i64, bytes: usize| {
        let transaction = numbered(id, &[put("cards", "c", json!({ "title": "x".repeat(bytes) }))]);
        let mut result = Value::Null;
        let is_refused = async || {
            result = result_of(&app, &token(user), transaction.clone(), Value::Null).await;
            result["status"] == "fatal_error"
        };
        app.until("it is refused", is_refused).await;
        result["kept"] != false
    };
    let earlier = |id: &str, bytes: usize| doc! { "_id": id, "user_id": "ann", "crud": "x".repeat(bytes) };
    app.insert("_sakia_rejections", [earlier("first", 15 << 20)]).await;
    let at_once = join_all((0..4).map(|id| is_kept("ann", id, 400 << 10))).await;
    assert_eq!(at_once.iter().filter(|is_kept| **is_kept).count(), 2);
    assert_eq!(app.find("_sakia_rejections", doc! { "is_whole": true }).await.len(), 2);
    assert_eq!(join_all((0..4).map(|id| is_kept("ann", id, 400 << 10))).await, at_once, "a repeat is told the same");
    assert!(is_kept("ann", 4, 100).await && is_kept("bob", 0, 400 << 10).await);

    app.insert("_sakia_rejections", [earlier("second", 5 << 20)]).await;
    assert!(!is_kept("ann", 5, 100).await);
    assert_eq!(app.find("_sakia_rejections", doc! { "transaction_id": 5 }).await, []);
    assert!(!is_kept("bob", 1, 9 << 20).await, "past the limit of a transaction");
}
