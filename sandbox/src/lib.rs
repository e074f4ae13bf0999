//! Private MongoDB and Postgres servers for `sakia demo`, `sakia dev` and the tests.
//!
//! Servers listen on loopback only. They are gone once their owner is dropped or the owning process ends, however it
//! ends. So is their data, unless it lies in a [`Claim`].
//!
//! No type here holds a connection, so a server can be shared between Tokio runtimes.

mod cache;
mod certificates;
mod cluster;
mod folder;
mod install;
mod mongo;
mod port;
mod postgres;
mod process;
mod sample;
mod secret;
mod server;
mod topology;
mod user;
mod watcher;

pub use cache::Claim;
pub use certificates::Certificates;
pub use cluster::{Cluster, ClusterOptions};
pub use folder::Folder;
pub use install::{GIT, NGINX, OPENSSL, Package};
pub use mongo::{Mongo, MongoOptions};
pub use port::Port;
pub use postgres::{Postgres, PostgresOptions};
pub use process::Process;
pub use rustix::process::Signal;
pub use sample::Sample;
pub use server::{Backup, Server};
pub use topology::{AnyMongo, Topology};
