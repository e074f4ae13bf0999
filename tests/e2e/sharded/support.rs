//! One cluster for all of these tests. They take turns, since fail points, elections and idleness concern all of it.

use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

use bson::{Document, doc};
use sakia_testkit::*;
use tokio::sync::{Mutex, MutexGuard, OnceCell};

/// An app whose database has its home on shard 0.
pub struct Sharded {
    app: App,
    pub cluster: &'static Cluster,
    _turn: MutexGuard<'static, ()>,
}

impl Sharded {
    /// With no sharded collection yet.
    pub async fn plain() -> Self {
        static CLUSTER: OnceCell<Cluster> = OnceCell::const_new();
        static TURN: Mutex<()> = Mutex::const_new(());
        let turn = TURN.lock().await;
        let cluster = CLUSTER.get_or_init(|| private_cluster(ClusterOptions { routers: 2, ..cluster_options() })).await;
        let app = App::on(async { cluster.routers() }, shared_postgres()).await;
        app.mongo_admin(doc! { "enableSharding": &app.name, "primaryShard": Cluster::shard_name(0) }).await;
        let sharded = Self { app, cluster, _turn: turn };
        // A test that failed may have left it on.
        sharded.fail_point(1, "hangBeforeCommitingTxn", "off").await;
        sharded
    }

    pub async fn new() -> Self {
        let sharded = Self::plain().await;
        sharded.shard_todos().await;
        sharded
    }

    /// By `n`: negative values lie on shard 0, and the rest on shard 1.
    pub async fn shard_todos(&self) {
        self.db
            .run_command(doc! { "createIndexes": "todos", "indexes": [{ "key": { "n": 1 }, "name": "n_1" }] })
            .await
            .unwrap();
        self.mongo_admin(doc! { "shardCollection": self.namespace(), "key": { "n": 1 } }).await;
        // After a `movePrimary`, the router may still take the collection for an unsharded one.
        self.mongo_admin(doc! { "flushRouterConfig": 1 }).await;
        self.mongo_admin(doc! { "split": self.namespace(), "middle": { "n": 0 } }).await;
        self.move_chunk(doc! { "n": 0 }, 1).await;
    }

    pub fn namespace(&self) -> String {
        format!("{}.todos", self.db.name())
    }

    pub async fn move_chunk(&self, key: Document, shard: usize) {
        self.mongo_admin(doc! { "moveChunk": self.namespace(), "find": key, "to": Cluster::shard_name(shard) }).await;
    }

    pub async fn on_shard(&self, shard: usize, command: Document) -> Document {
        let shard = &self.cluster.shards()[shard];
        shard.command(&shard.members()[0], command).await.unwrap()
    }

    pub async fn fail_point(&self, shard: usize, name: &str, mode: &str) {
        self.on_shard(shard, doc! { "configureFailPoint": name, "mode": mode }).await;
    }

    /// Starts the service, and a client that has all of ann's to-dos.
    pub async fn follow(&self) -> (Service, Client) {
        let service = self.start().await;
        let ann = self.client("ann");
        self.todos_mirrored(&ann).await;
        (service, ann)
    }

    /// Outside a transaction.
    pub async fn retitle(&self, filter: Document, title: &str) {
        self.collection("todos").update_many(filter, doc! { "$set": { "title": title } }).await.unwrap();
    }
}

impl Deref for Sharded {
    type Target = App;
    fn deref(&self) -> &App {
        &self.app
    }
}

impl DerefMut for Sharded {
    fn deref_mut(&mut self) -> &mut App {
        &mut self.app
    }
}

#[track_caller]
pub fn assert_always_has(client: &Client, count: usize) {
    let counts: Vec<usize> = client.checkpoints().iter().map(|checkpoint| checkpoint.count("todos")).collect();
    assert!(counts.iter().all(|seen| *seen == count), "not always {count} rows: {counts:?}");
}

/// Waits until a shard logs nothing for three seconds, during which the config server logs a no-op each second.
pub async fn until_left_alone(app: &App, shard: &Mongo, meanwhile: impl AsyncFn()) {
    let last_write =
        async || shard.command(&shard.members()[0], doc! { "hello": 1 }).await.unwrap().remove("lastWrite");
    let mut seen = last_write().await;
    let mut seen_since = Instant::now();
    app.until("no fence runs", async || {
        meanwhile().await;
        let write = last_write().await;
        if write != seen {
            seen = write;
            seen_since = Instant::now();
        }
        seen_since.elapsed() > Duration::from_secs(3)
    })
    .await;
}
