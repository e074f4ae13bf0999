//! The id of a deleted parent gives nobody else its children.

use bson::{doc, oid::ObjectId};
use sakia_testkit::*;
use serde_json::json;

use super::support::*;

const RULES: &str = "config: { edition: 3 }
with:
  mine: SELECT _id FROM lists WHERE owner = auth.user_id()
streams:
  own:
    auto_subscribe: true
    query: SELECT _id AS id, * FROM todos WHERE list IN mine
writes:
  lists:
    id: objectId
    columns: { name: string }
    set: { owner: auth.user_id() }
    insert: true
    delete: owner = auth.user_id()
  todos:
    columns: { list: objectId }
    set: { author: auth.user_id() }
    insert: true
";

#[tokio::test]
async fn only_whoever_deleted_a_parent_can_bring_it_back_to_its_children() {
    let mut app = App::new().await;
    let [deleted, removed, late] = [(); 3].map(|()| ObjectId::new());
    app.insert("lists", [doc! { "_id": deleted, "owner": "ann" }]).await;
    app.insert("todos", [deleted, removed].map(|list| doc! { "list": list, "author": "bea" })).await;
    let service = start(&mut app, RULES).await;
    let list = |id: ObjectId| put("lists", &id.to_hex(), json!({ "name": "new" }));

    let delete = json!({ "op": "DELETE", "table": "lists", "id": deleted.to_hex() });
    assert_eq!(upload(&app, "ann", &[delete]).await, "success");
    assert_eq!(upload(&app, "eve", &[list(deleted)]).await, "UNAUTHORIZED");
    // A back end has deleted this one.
    assert_eq!(upload(&app, "ann", &[list(removed)]).await, "UNAUTHORIZED");
    assert_eq!(app.collection("lists").count_documents(doc! {}).await.unwrap(), 0);
    assert_eq!(upload(&app, "ann", &[list(deleted)]).await, "success");

    assert_eq!(upload(&app, "eve", &[put("todos", "first", json!({ "list": late.to_hex() }))]).await, "success");
    assert_eq!(upload(&app, "ann", &[list(late)]).await, "UNAUTHORIZED");
    assert_eq!(upload(&app, "eve", &[list(late)]).await, "success");

    let advice = r#"getCollection("todos").createIndex({ "list": 1 })"#;
    app.until("the log names the index", async || service.log().contains(advice)).await;
}
