//! Atlas's free and Flex tiers, played by a relay before a real MongoDB.

use bson::{Document, doc};
use sakia_testkit::*;
use serde_json::json;

use crate::uploads::support::{WRITES, patch, put, start, upload};

const QUOTA: &str = "you are over your space quota, using 513 MB of 512 MB";

/// Those tiers have one code for a missing right, a full quota and too deep a document.
fn refuse_as_atlas(reply: &mut Document) {
    let statement = reply.get_array("writeErrors").ok().and_then(|errors| errors[0].as_document());
    let error = statement.unwrap_or(reply);
    let message = match error.get_i32("code") {
        Ok(13) => {
            let command = error.get_str("errmsg").unwrap().split("{ ").nth(1).unwrap().split(':').next().unwrap();
            format!("user is not allowed to do action [{command}] on [here]")
        }
        Ok(15) => "a message that sakia does not know".into(),
        Ok(8000) => QUOTA.into(),
        _ => return,
    };
    *reply = doc! { "ok": 0, "errmsg": message, "code": 8000, "codeName": "AtlasError" };
}

/// An app whose user has no role yet.
async fn on_a_shared_tier() -> (App, Relay) {
    let mut options = MongoOptions { auth: true, ..mongo_options() };
    // MongoDB keeps 20 of these levels for itself.
    options.arguments.push("--setParameter=maxBSONDepth=70".into());
    let mut app = App::on(private_mongo(options), shared_postgres()).await;
    app.mongo_admin(doc! { "createUser": "app", "pwd": "secret", "roles": [] }).await;
    let atlas = Relay::to(app.mongo.members()[0].address(), refuse_as_atlas).await;
    let uri = format!("mongodb://app:secret@{}/{}?authSource=admin&directConnection=true", atlas.address, app.name);
    app.configure_source(json!({ "uri": uri }));
    (app, atlas)
}

async fn grant(app: &App, role: &str) {
    app.mongo_admin(doc! { "grantRolesToUser": "app", "roles": [{ "role": role, "db": &app.name }] }).await;
}

#[tokio::test]
async fn a_right_that_a_shared_tier_finds_missing_is_named_with_a_cure_that_works_there() {
    let (mut app, _atlas) = on_a_shared_tier().await;
    app.insert("todos", todos("ann", 0..3)).await;
    app.configure_source(json!({ "post_images": "auto_configure" }));

    let service = app.start().await;
    app.until_logged(&service, "[listCollections] on [here]). Grant the role read on the source database").await;
    assert!(service.log().contains("On Atlas, roles are under Database Access"), "{}", service.log());

    grant(&app, "read").await;
    app.todos_mirrored(&app.client("ann")).await;
    app.until_logged(&service, "todos (user is not allowed to do action [collMod] on [here])").await;
    let report = app.command(&["test-connection"]).await.stdout;
    assert!(report.contains("grant the user the role read on local"), "{report}");
}

#[tokio::test]
async fn an_upload_waits_for_a_right_or_a_quota_and_one_that_nests_too_deeply_blocks_no_queue() {
    let (mut app, _atlas) = on_a_shared_tier().await;
    grant(&app, "read").await;
    let service = start(&mut app, WRITES).await;
    let plain = [put("todos", "plain", json!({ "title": "plain" }))];
    assert_eq!(upload(&app, "ann", &plain).await, "retryable_error");
    app.until_logged(&service, "lacks a right that uploads need").await;

    grant(&app, "readWrite").await;
    let full = doc! { "failCommands": ["insert"], "errorCode": 8000, "namespace": format!("{}.todos", app.name) };
    app.mongo_admin(doc! { "configureFailPoint": "failCommand", "mode": "alwaysOn", "data": full }).await;
    app.until("the quota is named", async || {
        assert_eq!(upload(&app, "ann", &plain).await, "retryable_error");
        service.log().contains(QUOTA)
    })
    .await;
    app.mongo_admin(doc! { "configureFailPoint": "failCommand", "mode": "off" }).await;
    assert_eq!(upload(&app, "ann", &plain).await, "success");

    let deep = json!({ "extra": (0..55).fold(json!("core"), |inner, _| json!({ "in": inner })) });
    let inserts = [put("todos", "shallow", json!({})), put("todos", "deep", deep.clone())];
    assert_eq!(upload(&app, "ann", &inserts).await, "INVALID_DATA");
    assert_eq!(upload(&app, "ann", &[patch("todos", "plain", deep, json!({}))]).await, "INVALID_DATA");
    let kept = app.find("_sakia_rejections", doc! { "crud": { "$regex": "core" } }).await;
    assert_eq!(kept.len(), 2);
    assert_eq!(upload(&app, "ann", &[put("todos", "next", json!({}))]).await, "success");
}
