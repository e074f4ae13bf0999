//! What the end-to-end tests and the benchmark share. They drive the real binary against real databases and see what a user sees.
//!
//! A test opens an [`App`], writes to its MongoDB, starts the service and waits until a [`Client`] shows the result.
//! Helpers panic on failure, and a failing test prints the end of each process's log.
//! The benchmark reads the same transports through a [`Meter`], which times checkpoints and verifies nothing.

mod app;
mod client;
#[cfg(feature = "rust-sdk")]
mod device;
mod fixtures;
mod health;
mod http;
mod meter;
mod patience;
mod program;
mod protocol;
mod proxy;
mod relay;
mod replica;
mod servers;
mod service;
mod socket;
mod token;
mod wait;

pub use app::App;
pub use client::{Client, ClientOptions, Connections};
#[cfg(feature = "rust-sdk")]
pub use device::Device;
pub use fixtures::{RULES, noise, rows_of, todos};
pub use http::{Reply, http};
pub use meter::Meter;
pub use patience::PATIENCE;
pub use program::serve;
pub use protocol::{Endpoint, Lines, Transport};
pub use proxy::Proxy;
pub use relay::Relay;
pub use replica::{Checkpoint, Replica, same_rows};
pub use sakia_sandbox::{AnyMongo, Cluster, ClusterOptions, Topology};
pub use sakia_sandbox::{Certificates, Folder, Mongo, MongoOptions, Port, Postgres, PostgresOptions, Signal};
pub use servers::{cluster_options, mongo_keeping_no_snapshots, private_cluster};
pub use servers::{mongo_options, postgres_options, private_mongo, private_postgres, shared_mongo, shared_postgres};
pub use service::{Launch, Outcome, Service, binary, cpu_time};
pub use socket::{Received, Socket};
pub use token::{ADMIN_TOKEN, AUDIENCE, claims, shared_key, sign, token, token_with};
pub use wait::Condition;
