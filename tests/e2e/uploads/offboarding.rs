//! `sakia devices offboard`. The tests in `tests/sdk` hold what a real device makes of it.

use bson::doc;
use sakia_testkit::*;
use serde_json::{Value, json};

use super::support::*;

#[tokio::test]
async fn an_offboarded_user_gets_and_leaves_nothing_until_she_is_readmitted() {
    let mut app = App::new().await;
    app.insert("todos", todos("ann", 0..2)).await;
    start(&mut app, WRITES).await;
    let [ann, bob] = ["ann", "bob"].map(|user| app.client(user));
    for (user, client) in [("ann", &ann), ("bob", &bob)] {
        assert_eq!(upload(&app, user, &[put("todos", user, json!({}))]).await, "success");
        let large = json!({ "title": "x".repeat(20_000) });
        assert_eq!(upload(&app, user, &[put("cards", user, large)]).await, "UNAUTHORIZED");
        client.caught_up().await;
    }
    // Nothing but its receipt tells of this device.
    let tablet = json!({ "client_id": "tablet" });
    result_of(&app, &token("ann"), numbered(1, &[put("todos", "tablet", json!({}))]), tablet).await;
    let kept = async || {
        let in_mongo = async |name| app.find(name, doc! {}).await.len() as i64;
        [
            app.number("SELECT count(*) FROM sakia.devices").await,
            app.number("SELECT count(*) FROM sakia.write_checkpoints").await,
            in_mongo("_sakia_receipts").await,
            in_mongo("_sakia_rejections").await,
        ]
    };
    app.until("both are known", async || kept().await == [2, 2, 9, 2]).await;

    let earlier = token("ann");
    let printed = app.command(&["devices", "offboard", "ann", "--json"]).await.success().stdout;
    let erased = json!({ "devices": 1, "receipts": 5, "rejections": 1 });
    assert_eq!(serde_json::from_str::<Value>(&printed).unwrap()["erased"], erased);
    ann.shows("todos", Vec::<Value>::new()).await;
    app.command(&["devices", "revoke", "ann"]).await.success();
    app.stop().await;
    app.start().await;
    for token in [earlier.clone(), token("ann")] {
        let mut socket = Socket::syncing(&app, &token, 10).await;
        assert_eq!(socket.line().await["checkpoint"]["buckets"], json!([]));
        let result = result_of(&app, &token, numbered(2, &[put("todos", "late", json!({}))]), Value::Null).await;
        assert_eq!(result["failed_operation"]["error_code"], "OFFBOARDED");
        assert_eq!(app.get("/write-checkpoint2.json?client_id=new", &token).await.status, 200);
    }
    let _carl = app.client("carl");
    app.until("a later device is listed", async || kept().await[0] >= 2).await;
    assert_eq!((kept().await, app.find("todos", doc! { "_id": "late" }).await.len()), ([2, 1, 4, 1], 0));

    assert_eq!(app.command(&["devices", "readmit", "Ann"]).await.code, Some(1));
    app.command(&["devices", "readmit", "ann"]).await.success();
    app.until("earlier tokens are refused", async || app.get("/write-checkpoint2.json", &earlier).await.status == 401)
        .await;
    let again = app.client("ann");
    again.synced().await;
    assert_eq!(again.rows("todos").len(), 4);
}

#[tokio::test]
async fn an_upload_that_outlasts_an_offboarding_leaves_nothing() {
    let mut app = App::on(private_mongo(mongo_options()), shared_postgres()).await;
    start(&mut app, WRITES).await;
    let block = doc! { "failCommands": ["commitTransaction"], "blockConnection": true, "blockTimeMS": 8000 };
    let before = fail(&app, 1, block).await;
    let offboard = async {
        until_failed(&app, before + 1).await;
        app.command(&["devices", "offboard", "ann"]).await.success();
    };
    let crud = [put("cards", "c", json!({}))];
    assert_eq!(tokio::join!(upload(&app, "ann", &crud), offboard).0, "UNAUTHORIZED");
    assert_eq!([app.find("_sakia_receipts", doc! {}).await, app.find("_sakia_rejections", doc! {}).await], [[], []]);
}
