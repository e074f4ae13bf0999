//! The sharded cluster that all seeds share, and what only it can do.

use bson::doc;
use mongodb::Database;
use mongodb::error::ErrorKind;
use sakia_testkit::{Cluster, cluster_options, private_cluster};
use tokio::sync::OnceCell;

use super::documents::Key;

/// Long enough for several checkpoints.
const COMMIT_DELAY_MS: i32 = 500;
/// A shard is busy with another move or with its orphans, or the collection is being replaced.
const DECLINED: [i32; 8] = [24, 46, 50, 96, 117, 262, 11_601, 13_388];

pub async fn shared() -> &'static Cluster {
    static CLUSTER: OnceCell<Cluster> = OnceCell::const_new();
    CLUSTER.get_or_init(|| private_cluster(cluster_options())).await
}

/// By the hash of `_id`, so that nearly every transaction spans both shards.
pub async fn spread(db: &Database, collection: &str) {
    shared().await.spread(&format!("{}.{collection}", db.name()), "_id").await.unwrap();
}

/// It may hit another seed's transaction, which serves as well.
pub async fn delay_next_commit(shard: usize) {
    let shard = &shared().await.shards()[shard];
    let delay = doc! {
        "failCommands": ["commitTransaction"],
        "failInternalCommands": true,
        "blockConnection": true,
        "blockTimeMS": COMMIT_DELAY_MS,
    };
    let arm = doc! { "configureFailPoint": "failCommand", "mode": { "times": 1 }, "data": delay };
    shard.command(&shard.members()[0], arm).await.unwrap();
}

pub async fn move_chunk(db: Database, key: Key, shard: usize) {
    let namespace = format!("{}.{}", db.name(), key.0);
    let command = doc! { "moveChunk": namespace, "find": { "_id": key.1 }, "to": Cluster::shard_name(shard) };
    if let Err(error) = db.client().database("admin").run_command(command).await {
        assert!(matches!(&*error.kind, ErrorKind::Command(failure) if DECLINED.contains(&failure.code)), "{error}");
    }
}
