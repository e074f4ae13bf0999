//! What a request's subscriptions, priorities and positions select.

use bson::doc;
use sakia_testkit::*;
use serde_json::{Value, json};

const MORE_STREAMS: &str = "  list_cards:
    query: >
      SELECT _id AS id FROM cards WHERE list_id = subscription.parameter('id')
      AND list_id IN (SELECT list_id FROM members WHERE user_id = auth.user_id())
  urgent:
    priority: 1
    query: SELECT _id AS id FROM alerts
";

fn subscribed(app: &App, include_defaults: bool, subscriptions: &[(&str, Value)]) -> Client {
    let listed = |(stream, parameters): &(&str, Value)| json!({ "stream": stream, "parameters": parameters, "override_priority": null });
    let subscriptions: Value = subscriptions.iter().map(listed).collect();
    let body = json!({ "streams": { "include_defaults": include_defaults, "subscriptions": subscriptions } });
    app.client_with("ann", ClientOptions { body, ..ClientOptions::default() })
}

#[tokio::test]
async fn subscriptions_select_streams_within_the_user_s_access_and_urgent_ones_complete_first() {
    let mut app = App::new().await;
    app.rules += MORE_STREAMS;
    app.insert("notices", [doc! { "title": "Welcome" }]).await;
    app.insert("alerts", [doc! { "_id": "alert" }]).await;
    app.insert("todos", todos("ann", 0..1500)).await;
    app.insert("cards", ["open", "closed"].map(|id| doc! { "_id": id, "list_id": id })).await;
    app.insert(
        "members",
        [doc! { "user_id": "ann", "list_id": "open" }, doc! { "user_id": "bob", "list_id": "closed" }],
    )
    .await;
    app.start().await;

    let choosy = subscribed(&app, false, &[("no_such_stream", Value::Null), ("todos", Value::Null)]);
    app.todos_mirrored(&choosy).await;
    assert_eq!(choosy.synced().await.count("notices"), 0);
    let checkpoint = choosy.replica().lines.iter().find_map(|line| line.get("checkpoint").cloned()).unwrap();
    assert_eq!(checkpoint["streams"], json!([{ "name": "todos", "is_default": true, "errors": [] }]));
    assert_eq!(checkpoint["buckets"][0]["subscriptions"], json!([{ "sub": 1 }]));

    let curious = subscribed(&app, true, &["closed", "open"].map(|id| ("list_cards", json!({ "id": id }))));
    curious.shows("cards", [json!({ "id": "open" })]).await;
    assert!(curious.replica().ops().all(|op| op["object_id"] != "closed"));

    let hurried = subscribed(&app, true, &[("urgent", Value::Null)]);
    app.todos_mirrored(&hurried).await;
    let replica = hurried.replica();
    let partial = &replica.partials[0];
    assert_eq!((partial.priority, partial.rows("alerts")), (Some(1), vec![json!({ "id": "alert" })]));
    assert!(replica.lines[..partial.line].iter().all(|line| line["data"]["data"][0]["object_type"] != "todos"));
}

#[tokio::test]
async fn a_user_never_receives_the_rows_of_another_even_by_naming_their_buckets() {
    let app = App::new().await;
    let private = |id: &str| [doc! { "_id": id, "owner": "eve", "title": "private" }];
    app.insert("todos", private("private-1")).await;
    app.start().await;
    let names = app.client("eve").synced().await.bucket_names();
    let buckets: Value = names.iter().map(|name| json!({ "name": name, "after": "0" })).collect();
    let body = json!({ "buckets": buckets, "parameters": { "user_id": "eve" } });
    let others = ["Eve", "eve ", "fay"]
        .map(|user| app.client_with(user, ClientOptions { body: body.clone(), ..Default::default() }));
    futures_util::future::join_all(others.iter().map(Client::synced)).await;

    app.insert("todos", private("private-2")).await;
    for other in &others {
        app.insert("todos", todos(&other.user, 0..1)).await;
        app.todos_mirrored(other).await;
        assert!(!json!(other.replica().lines).to_string().contains("private"), "{:?}", other.user);
    }
}

#[tokio::test]
async fn a_device_that_was_offline_is_sent_only_what_changed() {
    let app = App::new().await;
    app.insert("todos", todos("ann", 0..20)).await;
    app.start().await;
    let mut ann = app.client("ann");
    app.todos_mirrored(&ann).await;
    ann.disconnect().await;
    app.insert("todos", todos("ann", 20..23)).await;
    app.set("todos", doc! { "n": 1 }, doc! { "title": "edited" }).await;
    app.set("todos", doc! { "n": 2 }, doc! { "owner": "bob" }).await;
    app.delete("todos", doc! { "n": { "$in": [3, 21] } }).await;
    ann.connect();
    app.todos_mirrored(&ann).await;
    assert_eq!(ann.replica().ops().filter(|op| op["object_id"] == "ann-10").count(), 1);
}

#[tokio::test]
async fn bucket_definitions_give_the_older_form_of_dates_and_an_id_may_be_zero_or_empty() {
    let mut app = App::new().await;
    app.rules = "bucket_definitions: { all: { data: ['SELECT _id AS id, at FROM notices'] } }".into();
    let at = bson::DateTime::parse_rfc3339_str("2024-02-29T01:02:03.456Z").unwrap();
    app.insert("notices", [doc! { "_id": 0, "at": at }]).await;
    app.start().await;
    let ann = app.client("ann");
    ann.synced().await;
    app.insert("notices", [doc! { "_id": "", "at": at }]).await;
    ann.shows("notices", ["0", ""].map(|id| json!({ "id": id, "at": "2024-02-29 01:02:03.456Z" }))).await;
}

#[tokio::test]
async fn a_stream_that_selects_no_id_loses_no_row() {
    let mut app = App::new().await;
    app.rules = RULES.replace("_id AS id, owner", "owner");
    app.insert("todos", todos("ann", 0..3)).await;
    app.start().await;
    app.todos_mirrored(&app.client("ann")).await;
}
