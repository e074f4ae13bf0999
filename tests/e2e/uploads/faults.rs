use bson::doc;
use futures_util::future::join_all;
use sakia_testkit::*;
use serde_json::{Value, json};

use super::support::*;

async fn count(app: &App) -> i32 {
    app.find("todos", doc! {}).await[0].get_i32("n").unwrap()
}

fn add_one(from: i32) -> [Value; 1] {
    [patch("todos", "t", json!({ "n": from + 1 }), json!({ "n": from }))]
}

async fn counter_app() -> App {
    let mut app = App::on(private_mongo(mongo_options()), shared_postgres()).await;
    app.insert("todos", [doc! { "_id": "t", "owner": "ann", "n": 0 }]).await;
    start(&mut app, WRITES).await;
    app
}

#[tokio::test]
async fn conflicts_repeats_and_unknown_commits_count_each_write_once() {
    let app = counter_app().await;
    let each_thrice = (0..24).map(|n| add_one(n % 8)).collect::<Vec<_>>();
    assert_eq!(join_all(each_thrice.iter().map(|crud| upload(&app, "ann", crud))).await, ["success"; 24]);
    assert_eq!(count(&app).await, 8);

    // MongoDB commits, but does not say that a majority has it.
    let unknown = doc! { "failCommands": ["commitTransaction"], "writeConcernError": { "code": 64, "errmsg": "late" } };
    fail(&app, 100, unknown.clone()).await;
    assert_eq!(upload(&app, "ann", &add_one(100)).await, "retryable_error");
    fail(&app, 1, unknown).await;
    assert_eq!([upload(&app, "ann", &add_one(100)).await, upload(&app, "ann", &add_one(101)).await], ["success"; 2]);
    fail(&app, 2, doc! { "failCommands": ["update"], "closeConnection": true }).await;
    assert_eq!(upload(&app, "ann", &add_one(102)).await, "success");
    assert_eq!(count(&app).await, 11);

    // A full disk is no refusal, and nor is a shard's passing error or one that sakia does not know.
    for code in [14_031, 117, 8] {
        fail(&app, 1, doc! { "failCommands": ["update"], "errorCode": code }).await;
        assert_eq!(upload(&app, "ann", &add_one(103)).await, "retryable_error", "{code}");
    }
    assert_eq!((count(&app).await, app.find("_sakia_rejections", doc! {}).await.len()), (11, 0));
}

#[tokio::test]
async fn a_document_that_changes_hands_during_a_write_is_judged_again() {
    let app = counter_app().await;
    let before = fail(&app, 1, doc! { "failCommands": ["update"], "blockConnection": true, "blockTimeMS": 3000 }).await;
    let take_away = async {
        until_failed(&app, before + 1).await;
        app.set("todos", doc! {}, doc! { "owner": "bob" }).await;
    };
    let crud = add_one(0);
    assert_eq!(tokio::join!(upload(&app, "ann", &crud), take_away).0, "UNAUTHORIZED");
    assert_eq!(count(&app).await, 0);
}

#[tokio::test]
async fn the_open_transaction_of_a_killed_process_does_not_block_its_repeat() {
    let mut app = counter_app().await;
    app.mongo_admin(doc! { "setParameter": 1, "transactionLifetimeLimitSeconds": 3600 }).await;
    let before = fail(&app, 1, doc! { "failCommands": ["update"], "blockConnection": true, "blockTimeMS": 1000 }).await;
    let body = json!({ "client_id": "phone", "transactions": [{ "transaction_id": 1, "crud": add_one(0) }] });
    let request = http().post(format!("{}/api/data", app.url)).bearer_auth(token("ann")).json(&body);
    let kill = async {
        until_failed(&app, before + 1).await;
        app.kill().await;
    };
    assert!(tokio::join!(Reply::to(request), kill).0.is_err());
    start(&mut app, WRITES).await;
    app.until("the repeat is applied", async || upload(&app, "ann", &add_one(0)).await == "success").await;
    assert_eq!(count(&app).await, 1);
}
