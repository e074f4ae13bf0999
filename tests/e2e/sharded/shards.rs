//! Shards come and go. That cannot be undone, so each test has a cluster of its own.

use bson::doc;
use sakia_testkit::*;

use super::support::*;
use crate::source_commands::assert_followed;

struct Changing {
    app: App,
    cluster: Cluster,
}

impl Changing {
    /// The to-dos from `ann-5` on lie in a chunk of their own.
    async fn move_upper_chunk(&self, shard: usize) {
        let (namespace, to) = (format!("{}.todos", self.app.name), Cluster::shard_name(shard));
        let command = doc! { "moveChunk": namespace, "find": { "_id": "z" }, "to": to, "_waitForDelete": true };
        self.app.mongo_admin(command).await;
    }

    /// Changes documents on the shard, drains it and removes it.
    async fn write_and_remove(&self, shard: usize, deleted: &str) {
        let todos = self.app.collection("todos");
        todos
            .update_one(doc! { "_id": "ann-5" }, doc! { "$set": { "title": format!("on shard {shard}") } })
            .await
            .unwrap();
        todos.delete_one(doc! { "_id": deleted }).await.unwrap();
        self.move_upper_chunk(0).await;
        let remove = doc! { "removeShard": Cluster::shard_name(shard) };
        let is_removed = async || self.app.mongo_admin(remove.clone()).await.get_str("state").unwrap() == "completed";
        self.app.until("the shard is removed", is_removed).await;
    }
}

#[tokio::test]
async fn a_shard_that_is_removed_takes_no_change_with_it_and_slows_no_later_one() {
    let mut options = cluster_options();
    // An open stream waits for one no-op of the removed shard.
    options.sets.arguments.push("--setParameter=periodicNoopIntervalSecs=1".into());
    options.sets.arguments.retain(|argument| !argument.contains("minSnapshotHistoryWindowInSeconds"));
    let cluster = private_cluster(options).await;
    let app = App::on(async { cluster.routers() }, shared_postgres()).await;
    let changing = Changing { app, cluster };
    let Changing { app, cluster } = &changing;
    let namespace = format!("{}.todos", app.name);
    app.mongo_admin(doc! { "enableSharding": &app.name, "primaryShard": Cluster::shard_name(0) }).await;
    app.mongo_admin(doc! { "shardCollection": &namespace, "key": { "_id": 1 } }).await;
    app.mongo_admin(doc! { "split": &namespace, "middle": { "_id": "ann-5" } }).await;
    changing.move_upper_chunk(1).await;
    app.insert("todos", todos("ann", 0..10)).await;
    let service = app.start().await;
    let ann = app.client("ann");
    app.todos_mirrored(&ann).await;

    // The last event, by which a restart knows the source, leaves with the shard too.
    changing.write_and_remove(1, "ann-9").await;
    ann.caught_up().await;
    app.todos_mirrored(&ann).await;
    let removed = cluster.shards().remove(1);
    removed.members()[0].process().unwrap().signal(Signal::STOP);
    ann.caught_up().await;
    assert!(!service.log().contains("did not answer"), "the stream waited for the removed shard:\n{}", service.log());
    removed.kill().await;
    app.stop().await;
    // Nor does a shard that is added meanwhile cost a snapshot.
    cluster.add_shard().await.unwrap();
    let restarted = app.start().await;
    assert_followed(app, &ann, "the removal").await;
    for service in [service, restarted] {
        assert!(!service.log().contains("fresh snapshot"), "{}", service.log());
    }

    // Afterwards the cluster has the very shards that it had before.
    app.stop().await;
    let visitor = cluster.add_shard().await.unwrap();
    changing.move_upper_chunk(visitor).await;
    changing.write_and_remove(visitor, "ann-8").await;
    let ops = ann.op_count();
    let service = app.start().await;
    app.todos_mirrored(&ann).await;
    assert_eq!(ann.op_count() - ops, 2, "only what differs is downloaded");
    assert_eq!(service.log().matches("fresh snapshot").count(), 1, "{}", service.log());
}

#[tokio::test]
async fn a_config_shard_is_followed_as_it_comes_and_goes_and_its_no_ops_cause_no_fence() {
    // MongoDB 8.0 has this on, and 6.0 has no config shards.
    let feature = "--setParameter=featureFlagTransitionToCatalogShard=true".to_owned();
    let mut options = ClusterOptions { shards: 1, router_arguments: vec![feature.clone()], ..cluster_options() };
    options.sets.arguments.push(feature);
    let cluster = private_cluster(options).await;
    let app = App::on(async { cluster.routers() }, shared_postgres()).await;
    app.insert("todos", todos("ann", 0..3)).await;
    let service = app.start().await;
    let ann = app.client("ann");
    app.todos_mirrored(&ann).await;

    app.mongo_admin(doc! { "transitionFromDedicatedConfigServer": 1 }).await;
    app.mongo_admin(doc! { "movePrimary": &app.name, "to": "config" }).await;
    assert_followed(&app, &ann, "the move").await;
    let shard = cluster.shards().remove(0);
    until_left_alone(&app, &shard, async || {}).await;
    // Only a fence can now bring the other shard past a write.
    shard.command(&shard.members()[0], doc! { "setParameter": 1, "writePeriodicNoops": false }).await.unwrap();
    app.collection("todos").update_many(doc! {}, doc! { "$set": { "title": "on the config shard" } }).await.unwrap();
    app.todos_mirrored(&ann).await;
    assert!(!service.log().contains("fresh snapshot"), "{}", service.log());

    app.mongo_admin(doc! { "movePrimary": &app.name, "to": Cluster::shard_name(0) }).await;
    let leave = doc! { "transitionToDedicatedConfigServer": 1 };
    app.until("it is no shard", async || app.mongo_admin(leave.clone()).await.get_str("state").unwrap() == "completed")
        .await;
    assert_followed(&app, &ann, "the transition").await;
    assert_always_has(&ann, 3);
}
