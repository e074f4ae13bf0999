//! The rows of write checkpoints are bounded, and no device is left waiting for a number that will never come.

use sakia_testkit::*;
use serde_json::json;

async fn started() -> App {
    let app = App::new().await;
    app.insert("todos", [todos("ann", 0..1), todos("bea", 0..1)].concat()).await;
    app.start().await;
    app
}

/// Signs `user` in on the one device, and uploads.
async fn upload_as(app: &App, user: &str) -> i64 {
    let mut device = sign_in(app, user);
    device.id = "tablet".into();
    device.synced().await;
    let number = device.write_checkpoint().await;
    device.acknowledged(number).await;
    number
}

fn sign_in(app: &App, user: &str) -> Client {
    app.client_with(user, ClientOptions { body: json!({ "client_id": "tablet" }), ..Default::default() })
}

#[tokio::test]
async fn a_shared_device_passes_the_last_user_s_number_without_an_upload() {
    let app = started().await;
    upload_as(&app, "ann").await;
    let target = upload_as(&app, "bea").await;
    let released = sign_in(&app, "ann").acknowledged(target).await;
    assert_eq!(sign_in(&app, "ann").synced().await.write_checkpoint, released.write_checkpoint, "once is enough");
}

#[tokio::test]
async fn a_record_expires_and_its_device_is_released_when_it_returns() {
    let app = started().await;
    let target = upload_as(&app, "ann").await;
    app.execute("UPDATE sakia.write_checkpoints SET expires_at = expires_at - interval '31 days'").await;
    app.command(&["compact"]).await.success();
    assert_eq!(app.number("SELECT count(*) FROM sakia.write_checkpoints").await, 0);

    assert_eq!(app.client("bea").synced().await.write_checkpoint, None);
    assert_eq!(app.number("SELECT count(*) FROM sakia.write_checkpoints").await, 0, "other users need no record");
    sign_in(&app, "ann").acknowledged(target).await;
}

#[tokio::test]
async fn a_user_s_records_are_bounded_and_the_least_recently_used_goes_first() {
    let app = started().await;
    let target = upload_as(&app, "ann").await;
    app.execute(
        "INSERT INTO sakia.write_checkpoints (key, number, reached, owner, used_at, is_allocated, expires_at)
         SELECT int4send(n), 1, 1, owner, clock_timestamp(), true, expires_at
         FROM sakia.write_checkpoints, generate_series(1, 9999) n",
    )
    .await;
    let ask =
        async |user: &str, id: &str| app.get(&format!("/write-checkpoint2.json?client_id={id}"), &token(user)).await;
    let refused = ask("ann", "new").await;
    assert!(refused.status == 429 && refused.text.contains("limit of 10000"), "{}", refused.text);
    assert_eq!(ask("bea", "new").await.status, 200);

    app.execute("UPDATE sakia.write_checkpoints SET used_at = used_at - interval '2 minutes'").await;
    for id in ["new", "newer", "new"] {
        assert_eq!(ask("ann", id).await.status, 200);
    }
    assert_eq!(app.number("SELECT count(*) FROM sakia.write_checkpoints").await, 10_001);
    assert_eq!(app.number(&format!("SELECT count(*) FROM sakia.write_checkpoints WHERE number = {target}")).await, 0);
    sign_in(&app, "ann").acknowledged(target).await;
}
