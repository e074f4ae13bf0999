use bson::doc;
use mongodb::{IndexModel, options::IndexOptions};
use sakia_testkit::*;
use serde_json::{Value, json};

use super::support::*;

#[tokio::test]
async fn a_refusal_ends_its_request_and_keeps_the_work_where_a_stream_reads_it() {
    let mut app = App::new().await;
    let rejections =
        "      - SELECT _id AS id, error_code, crud FROM _sakia_rejections WHERE user_id = auth.user_id()\nwrites:";
    start(&mut app, &WRITES.replace("writes:", rejections)).await;
    let refused =
        json!([put("todos", "b", json!({ "title": "rides along" })), put("cards", "c", json!({ "list": "theirs" }))]);
    let cruds = [json!([put("todos", "a", json!({}))]), refused.clone(), json!([put("todos", "d", json!({}))])];
    let body = json!({ "client_id": "phone", "transactions": cruds.map(|crud| json!({ "crud": crud })) });
    let reply = app.post("/api/data", &token("ann"), body.clone()).await;
    assert_eq!(verdicts(&reply), ["success", "UNAUTHORIZED", "not_attempted"]);
    assert_eq!(reply.json["results"][1]["failed_operation"]["operation_index"], 1);

    // A repeat gets the first answer, even though the right has come since.
    app.insert("seats", [doc! { "list": "theirs", "person": "ann" }]).await;
    assert_eq!(app.post("/api/data", &token("ann"), body).await.json, reply.json);
    assert_eq!(app.find("todos", doc! {}).await, [doc! { "_id": "a", "owner": "ann" }]);
    let kept = app.find("_sakia_rejections", doc! { "user_id": "ann", "client_id": "phone" }).await;
    let row =
        json!({ "id": kept[0].get_str("_id").unwrap(), "error_code": "UNAUTHORIZED", "crud": refused.to_string() });
    app.client("ann").shows("_sakia_rejections", vec![row]).await;
}

#[tokio::test]
async fn what_mongodb_refuses_is_a_refusal_that_repeats_no_stored_value() {
    let mut app = App::new().await;
    app.db.create_collection("todos").validator(doc! { "n": { "$not": { "$lt": 0 } } }).await.unwrap();
    let unique = IndexModel::builder().keys(doc! { "title": 1 }).options(IndexOptions::builder().unique(true).build());
    app.collection("todos").create_index(unique.build()).await.unwrap();
    app.insert("todos", [doc! { "_id": "bobs", "title": "taken", "owner": "bob" }]).await;
    start(&mut app, WRITES).await;
    let first = put("todos", "a", json!({ "title": "free" }));
    for (data, code) in
        [(json!({ "title": "taken" }), "UNIQUE_VIOLATION"), (json!({ "n": -1 }), "DOCUMENT_VALIDATION_FAILURE")]
    {
        let body = json!({ "transactions": [{ "crud": [first, put("todos", "b", data)] }] });
        let reply = app.post("/api/data", &token("ann"), body).await;
        assert_eq!(verdicts(&reply), [code]);
        assert!(reply.json["results"][0]["failed_operation"]["operation_index"] == 1 && !reply.text.contains("bob"));
    }
    assert_eq!(app.find("todos", doc! {}).await.len(), 1);
}

#[tokio::test]
async fn text_that_looks_like_an_operator_stays_data() {
    let mut app = App::new().await;
    app.insert("seats", [doc! { "list": "a", "person": "bob" }]).await;
    start(&mut app, WRITES).await;
    let extra = json!({ "$inc": { "n": 1 }, "a.b": { "$oid": "x" } }).to_string();
    assert_eq!(upload(&app, "ann", &[put("todos", "$ne", json!({}))]).await, "success");
    assert_eq!(
        upload(&app, "ann", &[patch("todos", "$ne", json!({ "title": "$owner", "extra": extra }), Value::Null)]).await,
        "success"
    );
    let expected = doc! { "_id": "$ne", "owner": "ann", "title": "$owner", "extra": { "$inc": { "n": 1 }, "a.b": { "$oid": "x" } } };
    // Raw, since the driver's documents take `$oid` for Extended JSON.
    let stored = app.db.collection::<bson::RawDocumentBuf>("todos").find_one(doc! {}).await.unwrap().unwrap();
    assert_eq!(bson::Document::try_from(stored).unwrap(), expected);
    assert_eq!(upload(&app, r#"{"$ne":null}"#, &[put("cards", "c", json!({ "list": "a" }))]).await, "UNAUTHORIZED");
    assert_eq!(upload(&app, "ann", &[put("todos", "t", json!({ "title": { "$ref": "" } }))]).await, "INVALID_DATA");
    assert_eq!(upload(&app, "ann", &[put("todos", "t", json!({ "extra": { "a\0b": 1 } }))]).await, "INVALID_DATA");
    assert_eq!(app.find("_sakia_rejections", doc! {}).await.len(), 3);
}

#[tokio::test]
async fn a_transaction_that_can_never_fit_is_refused_and_a_large_one_is_applied() {
    let mut app = App::new().await;
    start(&mut app, WRITES).await;
    let huge = [put("todos", "huge", json!({ "title": "x".repeat(20 << 20) }))];
    assert_eq!(upload(&app, "ann", &huge).await, "INVALID_DATA");
    assert!(app.find("_sakia_rejections", doc! {}).await[0].get_str("crud").unwrap().contains("huge"));

    app.insert("seats", (0..2000).map(|list| doc! { "list": list.to_string(), "person": "ann" })).await;
    let many: Vec<_> = (0..2000).map(|n| put("cards", &n.to_string(), json!({ "list": n.to_string() }))).collect();
    assert_eq!(upload(&app, "ann", &many).await, "success");
    assert_eq!(app.find("cards", doc! {}).await.len(), 2000);
    assert_eq!(app.post("/api/data", &token("ann"), json!({ "transactions": [] })).await.status, 400);
    assert!(app.post("/api/data", "", json!({})).await.json["message"].is_string());
}
