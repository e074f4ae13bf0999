//! The admin routes, in the shapes that existing tools read.

use bson::{Binary, DateTime, doc, spec::BinarySubtype};
use sakia_testkit::*;
use serde_json::{Value, json};

async fn admin(app: &App, route: &str, body: Value) -> Reply {
    app.post(&format!("/api/{route}"), ADMIN_TOKEN, body).await
}

#[track_caller]
fn assert_refusal(reply: &Reply, status: u16, code: &str) {
    assert_eq!((reply.status, reply.json["error"]["code"].as_str()), (status, Some(code)), "{reply:?}");
}

#[tokio::test]
async fn the_source_and_rules_are_described_to_admins_only() {
    let app = App::new().await;
    let uuid = Binary { subtype: BinarySubtype::Uuid, bytes: vec![7; 16] };
    app.insert(
        "todos",
        [doc! { "_id": "a", "n": 1, "at": DateTime::now() }, doc! { "_id": "b", "n": 0.5, "key": uuid }],
    )
    .await;
    app.start().await;
    app.client("ann").synced().await;

    let admin_routes =
        ["diagnostics", "schema", "validate", "reprocess", "execute-sql"].map(|name| format!("admin/v1/{name}"));
    let rule_routes = ["deploy", "validate", "reprocess"].map(|name| format!("sync-rules/v1/{name}"));
    for token in ["", "wrong", &format!("{ADMIN_TOKEN}x"), &ADMIN_TOKEN[..ADMIN_TOKEN.len() - 1], &token("ann")] {
        for route in admin_routes.iter().chain(&rule_routes) {
            assert_refusal(&app.post(&format!("/api/{route}"), token, json!({})).await, 401, "PSYNC_S2101");
        }
        assert_refusal(&app.get("/api/sync-rules/v1/current", token).await, 401, "PSYNC_S2101");
    }

    let schema = &admin(&app, "admin/v1/schema", json!({})).await.json["data"];
    assert_eq!(schema["defaultSchema"], app.name);
    let own =
        schema["connections"][0]["schemas"].as_array().unwrap().iter().find(|one| one["name"] == app.name).unwrap();
    let columns = own["tables"][0]["columns"].as_array().unwrap();
    let columns: Vec<Value> = columns.iter().map(|one| json!([one["name"], one["sqlite_type"], one["type"]])).collect();
    assert_eq!(
        json!(columns),
        json!([["_id", 2, "String"], ["at", 2, "Date"], ["key", 2, "UUID"], ["n", 12, "Double | Integer"]])
    );

    let valid = &admin(&app, "admin/v1/validate", json!({ "sync_rules": RULES })).await.json["data"];
    assert_eq!(valid["connections"][0]["slot_name"], "");
    assert!(valid["errors"].to_string().contains("notices matches no collection"), "{valid}");
    assert!(valid["errors"].to_string().contains("`owner`"), "{valid}");
    let broken = format!("# 😀\n{}", RULES.replace("FROM todos", "FROM todos WHERE nope(n)  --"));
    let invalid = &admin(&app, "admin/v1/validate", json!({ "sync_rules": broken })).await.json["data"];
    assert_eq!((&invalid["connections"], &invalid["errors"][0]["level"]), (&json!([]), &json!("fatal")));
    assert_eq!(
        invalid["errors"][0]["location"]["start_offset"],
        broken[..broken.find("nope").unwrap()].encode_utf16().count()
    );
    assert_refusal(&admin(&app, "admin/v1/validate", json!({ "sync_rules": 1 })).await, 400, "PSYNC_S2001");

    let info = admin(&app, "sync-rules/v1/validate", json!({ "content": RULES })).await.json;
    assert_eq!(info["bucket_definitions"], json!(["stream notices", "stream todos", "stream items"]));
    assert_eq!(admin(&app, "sync-rules/v1/validate", json!({ "content": broken })).await.json["valid"], false);
    assert_eq!(admin(&app, "admin/v1/execute-sql", json!({ "sql": {} })).await.json["data"]["success"], false);
    assert_refusal(&admin(&app, "sync-rules/v1/deploy", json!({ "content": RULES })).await, 422, "PSYNC_S4105");
}

#[tokio::test]
async fn rules_are_deployed_and_rebuilt_over_http() {
    let mut app = App::new().await;
    app.configure(json!({ "sync_config": null }));
    app.insert("todos", todos("ann", 0..3)).await;
    app.command(&["migrate", "up"]).await.success();
    app.start_as("api", Launch::default()).await;
    assert_refusal(&app.get("/api/sync-rules/v1/current", ADMIN_TOKEN).await, 422, "PSYNC_S4104");
    assert_refusal(&admin(&app, "admin/v1/reprocess", json!({})).await, 422, "PSYNC_S4104");
    assert_refusal(&admin(&app, "sync-rules/v1/deploy", json!({ "content": "streams: [" })).await, 422, "PSYNC_R0001");

    let request = http().post(format!("{}/api/sync-rules/v1/deploy", app.url)).bearer_auth(ADMIN_TOKEN);
    let deployed = Reply::to(request.header("content-type", "application/yaml").body(RULES)).await.unwrap();
    let slot_name = &deployed.json["data"]["slot_name"];
    assert_refusal(&admin(&app, "sync-rules/v1/reprocess", json!({})).await, 409, "PSYNC_S4106");
    let diagnostics = &admin(&app, "admin/v1/diagnostics", json!({})).await.json["data"];
    let connection = &diagnostics["deploying_sync_rules"]["connections"][0];
    assert_eq!((&connection["slot_name"], &connection["initial_replication_done"]), (slot_name, &json!(false)));

    app.start_as("sync", Launch::default()).await;
    let client = app.client("ann");
    let before = client.synced().await.bucket_names();
    let current = &app.get("/api/sync-rules/v1/current", ADMIN_TOKEN).await.json["data"];
    assert_eq!(
        (&current["current"]["slot_name"], &current["current"]["content"], &current["next"]),
        (slot_name, &json!(RULES), &Value::Null)
    );

    let rebuilt = admin(&app, "admin/v1/reprocess", json!({})).await.json;
    assert_ne!(&rebuilt["data"]["connections"][0]["slot_name"], slot_name);
    app.until("all buckets are new", async || {
        client.synced().await.bucket_names().iter().all(|name| !before.contains(name))
    })
    .await;
    app.todos_mirrored(&client).await;
}
