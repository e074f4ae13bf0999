use bson::{Document, doc};
use sakia_testkit::*;
use serde_json::{Value, json};

pub const WRITES: &str = "config: { edition: 3 }
with:
  mine: SELECT list FROM seats WHERE person = auth.user_id()
streams:
  own:
    auto_subscribe: true
    queries:
      - SELECT _id AS id, * FROM todos WHERE owner = auth.user_id()
      - SELECT _id AS id, * FROM cards WHERE list IN mine
writes:
  todos:
    columns: { title: string, n: counter, extra: json }
    set: { owner: auth.user_id() }
    insert: true
    update: owner = auth.user_id()
    delete: owner = auth.user_id()
  cards:
    columns: { list: string, title: string }
    insert: list IN mine
    update: list IN mine
";

pub fn put(table: &str, id: &str, data: Value) -> Value {
    json!({ "op": "PUT", "table": table, "id": id, "op_data": data })
}

pub fn patch(table: &str, id: &str, data: Value, previous: Value) -> Value {
    json!({ "op": "PATCH", "table": table, "id": id, "op_data": data, "previous_values": previous })
}

/// `success`, the code of a refusal, or another status.
pub fn verdicts(reply: &Reply) -> Vec<String> {
    let results = reply.json["results"].as_array().unwrap_or_else(|| panic!("{reply:?}"));
    let verdict = |result: &Value| {
        result["failed_operation"]["error_code"].as_str().or(result["status"].as_str()).unwrap().to_owned()
    };
    results.iter().map(verdict).collect()
}

/// The result of the one transaction of a request from a phone. `more` holds further members of the request.
pub async fn result_of(app: &App, token: &str, transaction: Value, more: Value) -> Value {
    let mut body = json!({ "client_id": "phone", "transactions": [transaction] });
    body.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    let reply = app.post("/api/data", token, body).await;
    assert_eq!(reply.status, 200, "{reply:?}");
    reply.json["results"][0].clone()
}

pub fn numbered(id: i64, crud: &[Value]) -> Value {
    json!({ "transaction_id": id, "crud": crud })
}

/// One transaction from the phone of `user`. An equal one is a repeat.
pub async fn upload(app: &App, user: &str, crud: &[Value]) -> String {
    let body = json!({ "client_id": "phone", "transactions": [{ "transaction_id": 1, "crud": crud }] });
    verdicts(&app.post("/api/data", &token(user), body).await).remove(0)
}

/// Makes commands of uploads fail. Returns how many have failed before.
pub async fn fail(app: &App, times: i32, mut data: Document) -> i64 {
    data.insert("appName", "sakia uploads");
    let reply =
        app.mongo_admin(doc! { "configureFailPoint": "failCommand", "mode": { "times": times }, "data": data }).await;
    reply.get_i64("count").unwrap_or_else(|_| reply.get_i32("count").unwrap().into())
}

pub async fn until_failed(app: &App, times: i64) {
    app.mongo_admin(doc! { "waitForFailPoint": "failCommand", "timesEntered": times, "maxTimeMS": 60_000 }).await;
}

pub async fn start(app: &mut App, rules: &str) -> Service {
    app.rules = rules.into();
    let service = app.start().await;
    let nothing = json!({ "transactions": [{ "crud": [] }] });
    app.until("uploads are taken", async || {
        app.post("/api/data", &token("nobody"), nothing.clone()).await.status == 200
    })
    .await;
    service
}
