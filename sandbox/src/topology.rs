//! For programs that run on either kind of MongoDB, as their `--sharded` flag says.

use anyhow::Result;

use crate::cluster::{Cluster, ClusterOptions};
use crate::mongo::{Mongo, MongoOptions};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topology {
    ReplicaSet,
    Sharded,
}

pub enum AnyMongo {
    ReplicaSet(Box<Mongo>),
    Sharded(Box<Cluster>),
}

impl AnyMongo {
    pub async fn launch(topology: Topology, options: MongoOptions) -> Result<Self> {
        Ok(match topology {
            Topology::ReplicaSet => Self::ReplicaSet(Box::new(Mongo::launch(options).await?)),
            Topology::Sharded => Self::Sharded(Box::new(Cluster::launch(ClusterOptions::smallest(options)).await?)),
        })
    }

    /// See [`Mongo::url`].
    pub fn url(&self, database: &str) -> String {
        match self {
            Self::ReplicaSet(mongo) => mongo.url(database),
            Self::Sharded(cluster) => cluster.routers().url(database),
        }
    }
}
