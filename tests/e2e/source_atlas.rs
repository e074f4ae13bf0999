//! Atlas's free and Flex tiers, played by a relay before a real MongoDB.

use bson::{Document, doc};
use sakia_testkit::*;
use serde_json::json;

/// Those tiers report a missing right under a code of their own.
fn refuse_as_atlas(reply: &mut Document) {
    if reply.get_i32("code").is_ok_and(|code| code == 13) {
        let command = reply.get_str("errmsg").unwrap().split("{ ").nth(1).unwrap().split(':').next().unwrap();
        let message = format!("user is not allowed to do action [{command}] on [here]");
        *reply = doc! { "ok": 0, "errmsg": message, "code": 8000, "codeName": "AtlasError" };
    }
}

#[tokio::test]
async fn a_right_that_a_shared_tier_finds_missing_is_named_with_a_cure_that_works_there() {
    let mut app = App::on(private_mongo(MongoOptions { auth: true, ..mongo_options() }), shared_postgres()).await;
    app.insert("todos", todos("ann", 0..3)).await;
    app.mongo_admin(doc! { "createUser": "app", "pwd": "secret", "roles": [] }).await;
    let atlas = Relay::to(app.mongo.members()[0].address(), refuse_as_atlas).await;
    let uri = format!("mongodb://app:secret@{}/{}?authSource=admin&directConnection=true", atlas.address, app.name);
    app.configure_source(json!({ "uri": uri, "post_images": "auto_configure" }));

    let service = app.start().await;
    app.until_logged(&service, "[listCollections] on [here]). Grant the role read on the source database").await;
    assert!(service.log().contains("On Atlas, roles are under Database Access"), "{}", service.log());

    app.mongo_admin(doc! { "grantRolesToUser": "app", "roles": [{ "role": "read", "db": &app.name }] }).await;
    app.todos_mirrored(&app.client("ann")).await;
    app.until_logged(&service, "todos (user is not allowed to do action [collMod] on [here])").await;
    let report = app.command(&["test-connection"]).await.stdout;
    assert!(report.contains("grant the user the role read on local"), "{report}");
}
