//! `with-databases [--sharded] COMMAND...` runs a command with private servers in `MONGO_URL` and `POSTGRES_URL`.
//!
//! A sharded cluster's two shards are in `SHARD_URLS`, with a space between them.

use std::process::ExitCode;

use anyhow::{Context, Result};
use sakia_sandbox::{AnyMongo, MongoOptions, Postgres, PostgresOptions, Topology};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    let mut arguments = std::env::args_os().skip(1).peekable();
    let topology = arguments.next_if(|first| first == "--sharded").map_or(Topology::ReplicaSet, |_| Topology::Sharded);
    let program = arguments.next().context("usage: with-databases [--sharded] COMMAND [ARGUMENT...]")?;
    let (mongo, postgres) = tokio::try_join!(
        AnyMongo::launch(topology, MongoOptions { durable: false, ..Default::default() }),
        Postgres::launch(PostgresOptions { durable: false, ..Default::default() }),
    )?;
    let mut command = tokio::process::Command::new(&program);
    command.args(arguments).env("MONGO_URL", mongo.url("admin")).env("POSTGRES_URL", postgres.url("postgres"));
    if let AnyMongo::Sharded(cluster) = &mongo {
        let urls: Vec<String> = cluster.shards().iter().map(|shard| shard.url("admin")).collect();
        command.env("SHARD_URLS", urls.join(" "));
    }
    let exit = command.status().await.with_context(|| format!("cannot run {}", program.display()))?;
    Ok(ExitCode::from(exit.code().unwrap_or(1) as u8))
}
