//! The rules' clock, when MongoDB's has been wrong.

use bson::{DateTime, Timestamp, doc};
use sakia_testkit::*;
use serde_json::json;

const RULES: &str = "config: { edition: 3 }
streams:
  items:
    auto_subscribe: true
    query: >
      SELECT _id AS id FROM items WHERE list_id IN
      (SELECT list_id FROM members WHERE user_id = auth.user_id() AND since <= datetime('now') AND until > datetime('now'))
";

/// Leaves behind what one write does while a member's clock is an hour ahead.
async fn push_the_cluster_time_ahead(app: &App) {
    let mut session = app.db.client().start_session().await.unwrap();
    app.collection("other").insert_one(doc! {}).session(&mut session).await.unwrap();
    let mut ahead = bson::serialize_to_document(session.cluster_time().unwrap()).unwrap();
    let time = ahead.get_timestamp("clusterTime").unwrap().time + 3600;
    ahead.insert("clusterTime", Timestamp { time, increment: 1 });
    session.advance_cluster_time(&bson::deserialize_from_document(ahead).unwrap());
    app.collection("other").insert_one(doc! {}).session(&mut session).await.unwrap();
    assert_eq!(session.operation_time().unwrap().time, time);
}

async fn grant(app: &App, list: &str, since: i64, until: i64) {
    let in_seconds = |seconds: i64| DateTime::from_millis(DateTime::now().timestamp_millis() + seconds * 1000);
    app.insert("items", [doc! { "_id": list, "list_id": list }]).await;
    let member = doc! { "user_id": "ann", "list_id": list, "since": in_seconds(since), "until": in_seconds(until) };
    app.insert("members", [member]).await;
}

#[tokio::test]
async fn a_cluster_time_that_is_an_hour_ahead_starts_and_ends_no_grant_early() {
    let mut app = App::on(private_mongo(mongo_options()), shared_postgres()).await;
    app.rules = RULES.into();
    grant(&app, "stored", -300, 1800).await;
    grant(&app, "stored for later", 1800, 7200).await;
    app.start().await;
    let ann = app.client("ann");
    ann.synced().await;

    push_the_cluster_time_ahead(&app).await;
    grant(&app, "streamed", -300, 1800).await;
    grant(&app, "streamed for later", 1800, 7200).await;
    // The real time still passes these edges.
    grant(&app, "starting", 2, 1800).await;
    grant(&app, "ending", -300, 2).await;
    let expected = ["starting", "stored", "streamed"].map(|id| json!({ "id": id }));
    ann.shows("items", expected.clone()).await;

    // A new process scans with the same clock.
    app.stop().await;
    app.execute("UPDATE sakia.state SET lsn = NULL").await;
    let service = app.start().await;
    same_rows(&ann.caught_up().await.rows("items"), &expected).unwrap();
    assert!(service.log().contains("scanning"), "{}", service.log());
    assert!(!ann.replica().ops().any(|op| op.to_string().contains("for later")));
    let has_stored = |checkpoint: &Checkpoint| checkpoint.rows("items").contains(&json!({ "id": "stored" }));
    assert!(ann.checkpoints().iter().all(has_stored));
}
