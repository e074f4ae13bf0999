//! Refused work is found again, and applied once the rules are mended.

use bson::doc;
use sakia_testkit::*;
use serde_json::{Value, json};

use super::support::*;

fn rules(columns: &str) -> String {
    format!(
        "config: {{ edition: 3 }}
streams:
  own: {{ auto_subscribe: true, query: 'SELECT _id AS id, * FROM todos WHERE owner = auth.user_id()' }}
writes:
  todos:
    columns: {{ title: string, {columns} }}
    set: {{ owner: auth.user_id() }}
    stamp: {{ team: \"ifnull(auth.parameter('team'), 'none')\" }}
    insert: true
    update: owner = auth.user_id()
"
    )
}

async fn run(app: &App, arguments: &[&str]) -> String {
    let outcome = app.command(arguments).await;
    assert_eq!(outcome.code, Some(0), "{outcome:?}");
    outcome.stdout
}

async fn kept(app: &App, filter: &[&str]) -> Vec<String> {
    let list: Value =
        serde_json::from_str(&run(app, &[&["uploads", "list", "--json"], filter].concat()).await).unwrap();
    list["kept"].as_array().unwrap().iter().map(|work| work["crud"][0]["id"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn kept_work_is_listed_traced_and_replayed_once_in_order_but_not_over_later_edits() {
    let mut app = App::new().await;
    let todo = |id, owner| doc! { "_id": id, "owner": owner, "title": "a", "body": "a", "n": 10 };
    app.insert("todos", [todo("twice", "ann"), todo("redone", "ann"), todo("bobs", "bob")]).await;
    start(&mut app, &rules("")).await;
    let ann = token_with("ann", &json!({ "team": "red" }));
    let edit = |id, data| patch("todos", id, data, Value::Null);
    let count = numbered(1, &[patch("todos", "twice", json!({ "n": 9, "text": "b" }), json!({ "n": 10 }))]);
    for transaction in [
        count.clone(),
        numbered(2, &[edit("twice", json!({ "text": "c" }))]),
        numbered(3, &[put("todos", "new", json!({ "text": "b" }))]),
        // This one is only dropped, since its document was refused.
        numbered(4, &[edit("new", json!({ "title": "b" }))]),
        numbered(5, &[edit("redone", json!({ "title": "b", "text": "b" }))]),
        numbered(6, &[edit("redone", json!({ "title": "her second try" }))]),
    ] {
        result_of(&app, &ann, transaction, Value::Null).await;
    }
    assert_eq!(upload(&app, "bob", &[edit("bobs", json!({ "text": "b" }))]).await, "UNAUTHORIZED");
    run(&app, &["devices", "revoke", "bob"]).await;

    assert_eq!(kept(&app, &["--user", "ann", "--table", "todos"]).await, ["redone", "new", "new", "twice", "twice"]);
    assert_eq!(kept(&app, &["--rule", "todos.missing", "--since", "1h"]).await, ["new"]);
    assert!(run(&app, &["trace", "todos", "twice", "--user", "ann"]).await.contains("because of `todos.columns`"));
    let absent = app.command(&["trace", "todos", "new"]).await;
    assert!(absent.stderr.contains("An edit by \"ann\""), "{absent:?}");
    assert!(run(&app, &["uploads", "replay", "--yes"]).await.contains("would be applied: 0; refused again: 5"));

    app.stop().await;
    let mended = rules("n: counter, body: { type: string, was: [text] }");
    start(&mut app, &mended).await;
    app.until("the rules are active", async || app.command(&["rules", "show"]).await.stdout.contains("was:")).await;
    assert_eq!(app.command(&["uploads", "replay"]).await.code, Some(1), "nobody has said yes");
    assert_eq!(kept(&app, &[]).await.len(), 6);

    let said = run(&app, &["uploads", "replay", "--yes"]).await;
    assert!(said.contains("`title` of \"redone\" in todos has changed") && said.contains("revoked"), "{said}");
    assert_eq!(kept(&app, &[]).await, ["bobs", "redone"]);
    // The device never got its answer, and asks again with other claims.
    assert_eq!(result_of(&app, &token("ann"), count, Value::Null).await["status"], "success");
    for expected in [
        doc! { "_id": "twice", "body": "c", "n": 9, "team": "red" },
        doc! { "_id": "new", "body": "b", "title": "b", "owner": "ann" },
        doc! { "_id": "redone", "title": "her second try", "body": "a" },
    ] {
        assert_eq!(app.find("todos", expected.clone()).await.len(), 1, "{expected}: {said}");
    }

    run(&app, &["uploads", "replay", "--yes", "--force"]).await;
    assert_eq!((kept(&app, &[]).await.len(), app.find("todos", doc! { "body": "b" }).await.len()), (0, 3));
}

#[tokio::test]
async fn a_validator_s_description_reaches_the_app() {
    let mut app = App::new().await;
    let title = doc! { "maxLength": 3, "description": "A title has three letters" };
    let validator = doc! { "$jsonSchema": { "properties": { "title": title, "extra": { "maxProperties": 0 } } } };
    app.db.run_command(doc! { "create": "todos", "validator": validator }).await.unwrap();
    start(&mut app, WRITES).await;
    let write = put("todos", "t", json!({ "title": "long", "extra": { "description": "a value" } }));
    let result = result_of(&app, &token("ann"), numbered(1, &[write]), Value::Null).await;
    assert!(result["message"].as_str().unwrap().ends_with("the document: A title has three letters"), "{result}");
}
