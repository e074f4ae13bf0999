//! What the second release stored in MongoDB about uploads. The first took none.

use bson::doc;
use sakia_testkit::{App, token};
use serde_json::{Value, json};

use super::{SECOND, release};

const RULES: &str = "config: { edition: 3 }
streams:
  own: { auto_subscribe: true, query: 'SELECT *, _id AS id FROM todos WHERE owner = auth.user_id()' }
writes:
  todos:
    columns: { title: string, n: counter }
    set: { owner: auth.user_id() }
    insert: true
    update: owner = auth.user_id()
";

async fn upload(app: &App, body: &Value) -> Value {
    let mut results = Value::Null;
    let is_answered = async || {
        results = app.post("/api/data", &token("ann"), body.clone()).await.json["results"].take();
        results.as_array().is_some_and(|all| all.iter().all(|result| result["status"] != "retryable_error"))
    };
    app.until("the upload is answered", is_answered).await;
    results
}

#[tokio::test]
async fn an_upload_from_before_the_upgrade_is_applied_once_and_its_refusal_still_counts() {
    let mut app = App::new().await;
    app.rules = RULES.into();
    let todo = |id, owner| doc! { "_id": id, "owner": owner, "n": 0 };
    app.insert("todos", [todo("hers", "ann"), todo("his", "bob")]).await;
    let add_one =
        |id| json!({ "op": "PATCH", "table": "todos", "id": id, "op_data": { "n": 1 }, "previous_values": { "n": 0 } });
    let insert = json!({ "op": "PUT", "table": "todos", "id": "brief", "op_data": { "title": "soon deleted" } });
    let transaction = |id: u8, operation| json!({ "transaction_id": id, "crud": [operation] });
    let mut body = json!({ "client_id": "phone", "transactions": [transaction(1, add_one("hers")), transaction(2, add_one("his"))] });
    let unnamed = json!({ "transactions": [transaction(1, insert)] });
    app.start_as("unified", release(SECOND)).await;
    let first = [upload(&app, &body).await, upload(&app, &unnamed).await];
    assert_eq!([&first[0][0]["status"], &first[0][1]["status"]], ["success", "fatal_error"]);
    app.stop().await;

    // Each of the three would now write something, if it were taken for new.
    app.delete("todos", doc! { "_id": "brief" }).await;
    app.set("todos", doc! { "_id": "his" }, doc! { "owner": "ann" }).await;
    let (stored, kept) = (app.find("todos", doc! {}).await, app.find("_sakia_rejections", doc! {}).await);
    app.start().await;
    assert_eq!([upload(&app, &body).await, upload(&app, &unnamed).await], first);
    // The app has got the new connector too.
    (body["user_id"], body["synced_at"]) = (json!("ann"), json!("1"));
    assert_eq!(upload(&app, &body).await, first[0]);
    assert_eq!((app.find("todos", doc! {}).await, app.find("_sakia_rejections", doc! {}).await), (stored, kept));
    assert!(app.command(&["status"]).await.stdout.contains("1 by todos.update"));
}
