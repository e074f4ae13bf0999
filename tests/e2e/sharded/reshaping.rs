//! The cluster changes how it lays a collection out, and devices notice nothing.

use bson::{Bson, Document, doc};
use sakia_testkit::*;

use super::support::*;

async fn reshard(app: &Sharded, field: &str, middle: impl Into<Bson>) {
    let middle = middle.into();
    let chunk = |shard, min: Bson, max: Bson| -> Document {
        doc! { "recipientShardId": Cluster::shard_name(shard), "min": { field: min }, "max": { field: max } }
    };
    // MongoDB would sample for the bounds, which takes far more documents.
    let chunks = [chunk(1, Bson::MinKey, middle.clone()), chunk(0, middle, Bson::MaxKey)];
    let command =
        doc! { "reshardCollection": app.namespace(), "key": { field: 1 }, "_presetReshardedChunks": &chunks[..] };
    // Left alone, it waits up to 30 s between its looks at whether the copy is done.
    let commit = doc! { "commitReshardCollection": app.namespace() };
    tokio::join!(app.mongo_admin(command), app.until("it commits", async || app.cluster.command(commit.clone()).await));
}

#[tokio::test]
async fn sharding_refining_and_resharding_are_followed_and_no_checkpoint_lacks_a_row() {
    let app = Sharded::plain().await;
    app.insert("todos", todos("ann", -20..20)).await;
    let (_, ann) = app.follow().await;
    let is_followed = async |title| {
        app.retitle(doc! {}, title).await;
        app.todos_mirrored(&ann).await;
        assert_always_has(&ann, 40);
    };
    app.shard_todos().await;
    is_followed("sharded").await;

    let key = doc! { "n": 1, "owner": 1 };
    app.db
        .run_command(doc! { "createIndexes": "todos", "indexes": [{ "key": &key, "name": "refined" }] })
        .await
        .unwrap();
    app.mongo_admin(doc! { "refineCollectionShardKey": app.namespace(), "key": key }).await;
    is_followed("refined").await;

    reshard(&app, "_id", "ann-1").await;
    is_followed("resharded").await;

    // The updates name a collection that no longer exists when they are read.
    app.stop().await;
    app.retitle(doc! { "n": { "$mod": [2, 0] } }, "in the backlog").await;
    app.set("todos", doc! { "n": { "$mod": [3, 0] } }, doc! { "title": "in its transaction" }).await;
    reshard(&app, "n", 5).await;
    app.start().await;
    app.todos_mirrored(&ann).await;
    is_followed("resharded while away").await;
}

#[tokio::test]
async fn a_new_shard_is_followed() {
    let app = Sharded::new().await;
    app.insert("todos", todos("ann", -5..5)).await;
    let (service, ann) = app.follow().await;
    let shard = app.cluster.add_shard().await.unwrap();
    app.move_chunk(doc! { "n": 0 }, shard).await;
    app.set("todos", doc! {}, doc! { "title": "on the old and the new" }).await;
    app.todos_mirrored(&ann).await;
    assert_always_has(&ann, 10);
    assert!(!service.log().contains("fresh snapshot"), "{}", service.log());
}
