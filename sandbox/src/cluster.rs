//! A private sharded cluster: a config server, shards and `mongos` routers. Its balancer is off.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use bson::{Document, doc};
use futures_util::future::try_join_all;

use crate::mongo::{Mongo, MongoOptions, Role};
use crate::secret::secret;

#[derive(Clone)]
pub struct ClusterOptions {
    pub shards: usize,
    pub routers: usize,
    /// For the config server and each shard.
    pub sets: MongoOptions,
    /// More arguments for `mongos`.
    pub router_arguments: Vec<String>,
}

impl ClusterOptions {
    /// Two shards and one router.
    pub fn smallest(sets: MongoOptions) -> Self {
        Self { shards: 2, routers: 1, sets, router_arguments: vec![] }
    }
}

pub struct Cluster {
    routers: Arc<Mongo>,
    config: Mongo,
    shards: Mutex<Vec<Arc<Mongo>>>,
    sets: MongoOptions,
    key: String,
}

impl Cluster {
    /// Starts a new, empty cluster and waits until it takes writes.
    pub async fn launch(options: ClusterOptions) -> Result<Self> {
        let ClusterOptions { shards, routers, sets, router_arguments } = options;
        let key = secret()?;
        let front = async {
            let config = Mongo::launch_as(Role::Config, sets.clone(), &key).await?;
            let options = MongoOptions { members: routers, arguments: router_arguments, ..sets.clone() };
            let routers = Mongo::launch_as(Role::Router { config: config.seed_list() }, options, &key).await?;
            anyhow::Ok((config, routers))
        };
        let shard = |index| Mongo::launch_as(Role::Shard { name: Self::shard_name(index) }, sets.clone(), &key);
        let ((config, routers), shards) = tokio::try_join!(front, try_join_all((0..shards).map(shard)))?;
        let cluster = Self { routers: Arc::new(routers), config, shards: Mutex::default(), sets, key };
        cluster.command(doc! { "balancerStop": 1 }).await?;
        for shard in shards {
            cluster.join(shard).await?;
        }
        Ok(cluster)
    }

    /// What commands such as `moveChunk` call a shard.
    pub fn shard_name(index: usize) -> String {
        format!("shard{index}")
    }

    /// What a client connects to. Its members are the `mongos` processes.
    pub fn routers(&self) -> Arc<Mongo> {
        self.routers.clone()
    }

    pub fn config(&self) -> &Mongo {
        &self.config
    }

    pub fn shards(&self) -> Vec<Arc<Mongo>> {
        self.slot().clone()
    }

    /// Returns the new shard's index.
    pub async fn add_shard(&self) -> Result<usize> {
        let index = self.slot().len();
        let role = Role::Shard { name: Self::shard_name(index) };
        self.join(Mongo::launch_as(role, self.sets.clone(), &self.key).await?).await?;
        Ok(index)
    }

    /// Runs a command in the `admin` database, through a router.
    pub async fn command(&self, command: Document) -> Result<Document> {
        self.routers.command(self.routers.primary().await?, command).await
    }

    /// Spreads an empty collection over all shards, by the hash of `field`.
    pub async fn spread(&self, namespace: &str, field: &str) -> Result<()> {
        let shard = doc! { "shardCollection": namespace, "key": { field: "hashed" } };
        self.command(shard).await.map(drop).with_context(|| format!("cannot shard {namespace}"))
    }

    async fn join(&self, shard: Mongo) -> Result<()> {
        self.command(doc! { "addShard": shard.seed_list() }).await?;
        self.slot().push(Arc::new(shard));
        Ok(())
    }

    fn slot(&self) -> MutexGuard<'_, Vec<Arc<Mongo>>> {
        self.shards.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
