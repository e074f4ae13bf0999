//! The cluster changes how it lays a collection out, and devices notice nothing.

use bson::{Bson, Document, doc};
use sakia_testkit::*;

use super::support::*;
use crate::source_commands::{assert_followed, major_version, run_shared_commands};

async fn reshard(app: &Sharded, field: &str, middle: impl Into<Bson>) {
    let middle = middle.into();
    let chunk = |shard, min: Bson, max: Bson| -> Document {
        doc! { "recipientShardId": Cluster::shard_name(shard), "min": { field: min }, "max": { field: max } }
    };
    // MongoDB would sample for the bounds, which takes far more documents.
    let chunks = [chunk(1, Bson::MinKey, middle.clone()), chunk(0, middle, Bson::MaxKey)];
    let command =
        doc! { "reshardCollection": app.namespace(), "key": { field: 1 }, "_presetReshardedChunks": &chunks[..] };
    run_resharding(app, command).await;
}

async fn run_resharding(app: &Sharded, command: Document) {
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
async fn a_database_or_collection_that_moves_to_another_shard_loses_no_row() {
    let app = Sharded::plain().await;
    app.insert("todos", todos("ann", -20..20)).await;
    let (_, ann) = app.follow().await;
    let move_primary =
        async |shard| app.mongo_admin(doc! { "movePrimary": &app.name, "to": Cluster::shard_name(shard) }).await;

    let ops = ann.op_count();
    move_primary(1).await;
    ann.caught_up().await;
    assert_eq!(ann.op_count(), ops, "nothing is sent");
    assert_followed(&app, &ann, "movePrimary").await;

    app.stop().await;
    app.retitle(doc! { "n": { "$lt": 0 } }, "before the move").await;
    move_primary(0).await;
    app.retitle(doc! { "n": { "$gt": 10 } }, "after the move").await;
    app.start().await;
    assert_followed(&app, &ann, "movePrimary while away").await;

    app.shard_todos().await;
    app.move_chunk(doc! { "n": 0 }, 0).await;
    let bounds = [doc! { "n": Bson::MinKey }, doc! { "n": Bson::MaxKey }];
    app.mongo_admin(doc! { "mergeChunks": app.namespace(), "bounds": &bounds[..] }).await;
    let (min, to) = (&bounds[0], Cluster::shard_name(1));
    app.mongo_admin(doc! { "moveRange": app.namespace(), "min": min, "max": { "n": 7 }, "toShard": &to }).await;
    move_primary(1).await;
    assert_followed(&app, &ann, "movePrimary of a sharded collection").await;

    if major_version(&app).await >= 8 {
        for (name, shard) in [("unshardCollection", 1), ("moveCollection", 0)] {
            run_resharding(&app, doc! { name: app.namespace(), "toShard": Cluster::shard_name(shard) }).await;
            assert_followed(&app, &ann, name).await;
        }
    }
    assert_always_has(&ann, 40);
}

#[tokio::test]
async fn every_command_that_changes_a_collection_is_followed_on_a_cluster() {
    let app = Sharded::new().await;
    let other = app.new_source();
    app.mongo_admin(doc! { "enableSharding": other.name(), "primaryShard": Cluster::shard_name(0) }).await;
    app.insert("todos", todos("ann", -5..5)).await;
    let (_, ann) = app.follow().await;

    let spread = format!("{}.spread", app.name);
    app.cluster.spread(&spread, "_id").await.unwrap();
    app.insert("spread", todos("ann", 0..20)).await;
    app.mongo_admin(doc! { "renameCollection": spread, "to": app.namespace(), "dropTarget": true }).await;
    assert_followed(&app, &ann, "the rename of a sharded collection").await;
    app.collection("todos").drop().await.unwrap();
    assert_followed(&app, &ann, "the drop of a sharded collection").await;
    run_shared_commands(&app, &ann, &other).await;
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
