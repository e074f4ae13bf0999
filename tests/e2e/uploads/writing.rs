use bson::doc;
use mongodb::{IndexModel, options::IndexOptions};
use sakia_testkit::*;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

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
    let body =
        json!({ "client_id": "phone", "transactions": cruds.map(|crud| json!({ "transaction_id": 1, "crud": crud })) });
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
async fn a_cleared_field_is_null_unless_an_index_or_the_validator_needs_it_gone() {
    let mut app = App::new().await;
    let text = doc! { "bsonType": "string" };
    let schema = doc! { "required": ["needed"], "properties": { "typed": &text, "needed": &text } };
    let queried = doc! { "$or": [{ "queried": { "$type": "string" } }, { "queried": { "$exists": false } }] };
    app.db.create_collection("todos").validator(doc! { "$and": [{ "$jsonSchema": schema }, queried] }).await.unwrap();
    let sparse = IndexOptions::builder().unique(true).sparse(true).build();
    app.collection("todos")
        .create_index(IndexModel::builder().keys(doc! { "tag": 1 }).options(sparse).build())
        .await
        .unwrap();
    let row = |id| doc! { "_id": id, "owner": "ann", "title": id, "tag": id, "typed": id, "queried": id, "needed": id };
    app.insert("todos", ["a", "b", "c"].map(row)).await;
    let columns = "title: string, tag: string, typed: string, queried: string, needed: string,";
    start(&mut app, &WRITES.replacen("title: string,", columns, 1)).await;

    let clear =
        |id| patch("todos", id, json!({ "title": null, "tag": null, "typed": null, "queried": null }), Value::Null);
    assert_eq!(upload(&app, "ann", &[clear("a"), clear("b")]).await, "success");
    let cleared = |id| doc! { "_id": id, "owner": "ann", "title": null, "needed": id };
    assert_eq!(app.find("todos", doc! { "title": null }).await, ["a", "b"].map(cleared));

    // The user's own NULL is refused where the field must stay. One in a saved row is left out.
    let nulls = json!({ "title": null, "needed": null });
    let refused = upload(&app, "ann", &[patch("todos", "c", nulls.clone(), Value::Null)]).await;
    assert_eq!(
        [refused, upload(&app, "ann", &[put("todos", "c", nulls)]).await],
        ["DOCUMENT_VALIDATION_FAILURE", "success"]
    );
    assert_eq!(app.find("todos", doc! { "_id": "c", "title": null, "needed": "c" }).await.len(), 1);
}

#[tokio::test]
async fn a_body_that_ends_after_a_revocation_or_names_another_user_writes_nothing() {
    let mut app = App::new().await;
    start(&mut app, WRITES).await;
    let body = json!({ "user_id": "ann", "transactions": [{ "crud": [put("todos", "t", json!({}))] }] });
    assert_eq!(app.post("/api/data", &token("bob"), body.clone()).await.status, 401);

    let (body, old_token) = (body.to_string(), token("ann"));
    let mut socket = TcpStream::connect(app.url.trim_start_matches("http://")).await.unwrap();
    let head = format!(
        "POST /api/data HTTP/1.1\r\nhost: sakia\r\nauthorization: Bearer {old_token}\r\ncontent-length: {}\r\n\
         expect: 100-continue\r\nconnection: close\r\n\r\n",
        body.len()
    );
    socket.write_all(head.as_bytes()).await.unwrap();
    // The service asks for the body once it has accepted the token.
    let mut go_on = [0; 25];
    socket.read_exact(&mut go_on).await.unwrap();
    assert!(go_on.starts_with(b"HTTP/1.1 100"));
    app.command(&["devices", "revoke", "ann"]).await.success();
    let is_revoked = async || app.post("/api/data", &old_token, json!({})).await.status == 401;
    app.until("the service has heard", is_revoked).await;
    socket.write_all(body.as_bytes()).await.unwrap();
    let mut reply = String::new();
    socket.read_to_string(&mut reply).await.unwrap();
    assert!(reply.starts_with("HTTP/1.1 401") && reply.contains("revoked"), "{reply}");
    assert_eq!([app.find("todos", doc! {}).await, app.find("_sakia_rejections", doc! {}).await], [[], []]);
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
