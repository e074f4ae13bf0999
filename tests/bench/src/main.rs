//! A black-box benchmark: it knows a server only by its command line, its config file and the sync protocol.

mod bare;
mod cases;
mod crowd;
mod figures;
mod rig;
mod server;
mod usage;
mod workload;

use std::num::NonZeroUsize;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Parser, ValueEnum};
use rustix::process::{Resource, getrlimit, setrlimit};
use sakia_testkit::{AnyMongo, MongoOptions, Postgres, PostgresOptions, Topology};
use tokio::sync::mpsc;

use cases::{Case, Size};
use figures::Figures;
use rig::{Databases, Rig};

/// Measures sakia, or any server that takes the same config. Prints one JSON line for each case.
#[derive(Parser)]
struct Options {
    /// The cases to run [default: all]
    cases: Vec<Case>,
    /// Multiplies the rows, changes and clients of each case. Repeat it to compare sizes: `--size 1 --size 10`
    #[arg(long, default_value = "1", value_name = "FACTOR")]
    size: Vec<Size>,
    /// Runs each case this many times, and reports the median of each figure
    #[arg(long, default_value = "1")]
    runs: NonZeroUsize,
    /// A shell command, to which `start -r unified -c FILE` is appended [default: the sakia beside this program]
    #[arg(long, value_name = "COMMAND")]
    server: Option<String>,
    /// Goes through `mongos`, with the tasks sharded by the hash of `_id`. A private cluster has two shards
    #[arg(long)]
    sharded: bool,
    /// Gives the private Postgres a streaming replica, and names it in `storage.read_replica`
    #[arg(long, conflicts_with = "postgres_url")]
    read_replica: bool,
    /// Makes this process a part of the clients of the `devices` case
    #[arg(long, hide = true, num_args = 4.., value_name = "NUMBER")]
    crowd: Option<Vec<usize>>,
    /// A MongoDB to use instead of a private one
    #[arg(long, env = "MONGO_URL", hide_env_values = true, requires = "postgres_url", value_name = "URL")]
    mongo_url: Option<String>,
    /// A Postgres superuser to use instead of a private server
    #[arg(long, env = "POSTGRES_URL", hide_env_values = true, requires = "mongo_url", value_name = "URL")]
    postgres_url: Option<String>,
    /// Makes this process the floor of the `shared` cases
    #[arg(long, hide = true, value_name = "CLIENTS")]
    bare_server: Option<NonZeroUsize>,
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let options = Options::parse();
    if let Some(numbers) = options.crowd {
        return crowd::run(&numbers).await.map(|()| ExitCode::SUCCESS);
    }
    if let Some(clients) = options.bare_server {
        return bare::serve(clients.get()).map(|()| ExitCode::SUCCESS);
    }
    let server = options.server.map_or_else(sakia_beside_us, Ok)?;
    let cases = if options.cases.is_empty() { Case::value_variants() } else { &options.cases };

    // Each client is a socket here and another in the server, which inherits the limit.
    let mut open_files = getrlimit(Resource::Nofile);
    open_files.current = open_files.maximum;
    setrlimit(Resource::Nofile, open_files)?;

    let topology = if options.sharded { Topology::Sharded } else { Topology::ReplicaSet };
    let (mongo, postgres, replica);
    let databases = if let (Some(mongo_url), Some(postgres_url)) = (options.mongo_url, options.postgres_url) {
        Databases { mongo_url, postgres_url, replica_url: None, topology }
    } else {
        (mongo, postgres) = tokio::try_join!(
            AnyMongo::launch(topology, MongoOptions { durable: true, ..Default::default() }),
            Postgres::launch(PostgresOptions { durable: true, ..Default::default() }),
        )?;
        replica = if options.read_replica { Some(postgres.launch_replica().await?) } else { None };
        let replica_url = replica.as_ref().map(|replica| replica.url("postgres"));
        Databases { mongo_url: mongo.url("admin"), postgres_url: postgres.url("postgres"), replica_url, topology }
    };

    let mut exit = ExitCode::SUCCESS;
    for &case in cases {
        for &size in &options.size {
            match measure(case, size, options.runs, &server, &databases).await {
                Ok(figures) => println!("{}", figures.line(&case.name(), size.factor())),
                Err(error) if error.is::<Interrupted>() => return Ok(ExitCode::from(130)),
                Err(error) => {
                    eprintln!("{} failed at size {}: {error:#}", case.name(), size.factor());
                    exit = ExitCode::FAILURE;
                }
            }
        }
    }
    Ok(exit)
}

#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
struct Interrupted;

/// Each run gets databases of its own, which are dropped however it ends.
async fn measure(case: Case, size: Size, runs: NonZeroUsize, server: &str, databases: &Databases) -> Result<Figures> {
    let mut results = Vec::new();
    for _ in 0..runs.get() {
        let (crashes, mut crashed) = mpsc::channel(1);
        let mut rig = Rig::open(server, databases, crashes).await?;
        let result = tokio::select! {
            biased;
            _ = tokio::signal::ctrl_c() => Err(Interrupted.into()),
            Some(report) = crashed.recv() => Err(anyhow!(report)),
            figures = case.run(&mut rig, size) => figures,
        };
        let closed = rig.close().await;
        results.push(result?);
        closed?;
    }
    Ok(Figures::median(&results))
}

fn sakia_beside_us() -> Result<String> {
    let path = std::env::current_exe()?.with_file_name("sakia");
    ensure!(path.exists(), "{} is missing: use tests/bench/run, which builds it, or give --server", path.display());
    let path = path.to_str().context("the path of sakia is not UTF-8")?;
    Ok(format!("'{}'", path.replace('\'', r"'\''")))
}
