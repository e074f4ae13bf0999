use bson::{Binary, DateTime, doc, spec::BinarySubtype};
use futures_util::TryStreamExt;
use sakia_testkit::*;
use serde_json::{Value, json};

use super::support::*;

#[tokio::test]
async fn write_rules_are_planned_deployed_and_rolled_back_with_no_scan() {
    let mut app = App::new().await;
    app.configure(json!({ "sync_config": null }));
    app.insert("todos", todos("ann", 0..3)).await;
    let service = app.start().await;
    let status =
        async || app.post("/api/data", &token("ann"), json!({ "transactions": [{ "crud": [] }] })).await.status;
    app.write("reads.yaml", WRITES.split_once("writes:").unwrap().0);
    app.write("writes.yaml", WRITES.replace("delete: owner = auth.user_id()", "delete: true"));
    app.command(&["rules", "deploy", "reads.yaml"]).await.success();
    app.until("no uploads are taken", async || status().await == 404).await;
    let read = service.documents_read().await;

    let plan = app.command(&["rules", "plan", "writes.yaml"]).await.success().stdout;
    assert!(plan.contains("`todos.delete` lets any user delete rows that she cannot read"), "{plan}");
    assert!(plan.contains("cards: new"), "{plan}");
    app.command(&["rules", "deploy", "writes.yaml"]).await.success();
    app.until("uploads are taken", async || status().await == 200).await;
    app.command(&["rules", "rollback"]).await.success();
    app.until("no uploads are taken", async || status().await == 404).await;
    assert_eq!(service.documents_read().await, read);
}

#[tokio::test]
async fn uploads_have_a_login_of_their_own_whose_missing_rights_are_named() {
    let mut app = App::on(private_mongo(MongoOptions { auth: true, ..mongo_options() }), shared_postgres()).await;
    for (user, role) in [("reader", "read"), ("writer", "readWrite")] {
        app.mongo_admin(doc! { "createUser": user, "pwd": "hunter2", "roles": [{ "role": role, "db": &app.name }] })
            .await;
    }
    app.configure_source(json!({ "username": "reader", "password": "hunter2" }));
    let service = start(&mut app, WRITES).await;
    let missing = format!("insert, remove, update on {}.todos", app.name);
    app.until_logged(&service, &missing).await;
    let outcome = app.command(&["test-connection"]).await;
    assert!(outcome.code == Some(1) && outcome.stdout.contains(&missing), "{outcome:?}");
    let crud = [put("todos", "t", json!({}))];
    assert_eq!(upload(&app, "ann", &crud).await, "retryable_error");
    app.stop().await;

    app.configure(json!({ "uploads": { "username": "writer", "password": "hunter2" } }));
    app.command(&["test-connection"]).await.success();
    start(&mut app, WRITES).await;
    assert_eq!(upload(&app, "ann", &crud).await, "success");
    for name in ["_sakia_receipts", "_sakia_rejections"] {
        let indexes: Vec<_> = app.collection(name).list_indexes().await.unwrap().try_collect().await.unwrap();
        assert!(indexes.iter().any(|index| index.options.as_ref().unwrap().expire_after.is_some()), "{name}");
    }
}

#[tokio::test]
async fn refusals_are_shown_by_rule_and_a_preview_changes_nothing() {
    let mut app = App::new().await;
    app.insert("seats", [doc! { "list": "a", "person": "ann" }]).await;
    let service = start(&mut app, WRITES).await;
    for id in ["one", "two", "two"] {
        assert_eq!(upload(&app, "bob", &[put("cards", id, json!({ "list": "a" }))]).await, "UNAUTHORIZED");
    }
    assert_eq!(service.metric(r#"sakia_upload_refusals_total{rule="cards.insert"}"#).await, 2.0);
    let status: Value = serde_json::from_str(&app.command(&["status", "--json"]).await.stdout).unwrap();
    let first = &status["upload_refusals"]["rules"][0];
    assert_eq!((&first["rule"], &first["count"]), (&json!("cards.insert"), &json!(2)));
    assert!(app.command(&["status"]).await.stdout.contains("cards.insert"));

    let write = put("cards", "new", json!({ "list": "a" })).to_string();
    for (user, code, words) in [("ann", 0, "insert"), ("bob", 1, "UNAUTHORIZED")] {
        let claims = json!({ "sub": user }).to_string();
        let outcome = app.command(&["rules", "preview", "sync.yaml", "--claims", &claims, "--upload", &write]).await;
        assert!(outcome.code == Some(code) && outcome.stdout.contains(words), "{outcome:?}");
    }
    assert_eq!((app.find("cards", doc! {}).await.len(), app.find("_sakia_rejections", doc! {}).await.len()), (0, 2));
}

#[tokio::test]
async fn a_device_keeps_only_its_newest_receipts() {
    let mut app = App::new().await;
    start(&mut app, WRITES).await;
    assert_eq!(upload(&app, "ann", &[put("todos", "first", json!({}))]).await, "success");
    let first = app.find("_sakia_receipts", doc! {}).await.remove(0);
    let earlier = |age: i64| {
        let bytes = [&first.get_binary_generic("_id").unwrap()[..24], &age.to_be_bytes()].concat();
        let at = DateTime::from_millis(first.get_datetime("at").unwrap().timestamp_millis() - age);
        doc! { "_id": Binary { subtype: BinarySubtype::Generic, bytes }, "at": at }
    };
    app.insert("_sakia_receipts", (1..10_100).map(earlier)).await;
    app.stop().await;

    start(&mut app, WRITES).await;
    assert_eq!(upload(&app, "ann", &[put("todos", "second", json!({}))]).await, "success");
    let kept = app.find("_sakia_receipts", doc! {}).await;
    assert!(kept.len() == 10_001 && kept.contains(&first), "{}", kept.len());
}
