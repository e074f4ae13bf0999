//! `with-databases COMMAND...` runs a command with private servers in `MONGO_URL` and `POSTGRES_URL`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use sakia_sandbox::{Mongo, MongoOptions, Postgres, PostgresOptions};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    let program = arguments.next().context("usage: with-databases COMMAND [ARGUMENT...]")?;
    let (mongo, postgres) = tokio::try_join!(
        Mongo::launch(MongoOptions { durable: false, ..Default::default() }),
        Postgres::launch(PostgresOptions { durable: false, ..Default::default() }),
    )?;
    let mut command = tokio::process::Command::new(&program);
    command.args(arguments).env("MONGO_URL", mongo.url("admin")).env("POSTGRES_URL", postgres.url("postgres"));
    let exit = command.status().await.with_context(|| format!("cannot run {}", program.display()))?;
    Ok(ExitCode::from(exit.code().unwrap_or(1) as u8))
}
