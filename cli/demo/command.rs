//! What the demo shows, from its start to its end.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use sakia_sandbox::Topology;
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use super::client::DemoClient;
use super::processes::{AUDIENCE, Demo, KEY_ID};
use crate::output::{note, print};

/// Bounds a hang on a loaded machine. The round trip itself takes a fraction of a second.
const PATIENCE: Duration = Duration::from_secs(60);
const WRITE_INTERVAL: Duration = Duration::from_millis(400);

#[derive(clap::Args)]
pub struct Args {
    /// Exit once a write to MongoDB has reached a client
    #[arg(long, conflicts_with = "command")]
    once: bool,
    /// Make MongoDB a cluster of two shards, with the to-dos spread over both
    #[arg(long)]
    sharded: bool,
    /// Run this beside the demo, and end with it. It gets SAKIA_URL and MONGO_URL, and for making tokens JWT_AUDIENCE,
    /// JWT_KEY_ID and JWT_KEY (HS256, in base64url)
    #[arg(last = true)]
    command: Vec<OsString>,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode> {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        // Outside the race below, so that the command gets to end while its databases are still there.
        let mut demo = None;
        let mut command = None;
        let exit = tokio::select! {
            biased;
            _ = interrupt.recv() => None,
            _ = terminate.recv() => None,
            exit = self.demonstrate(&mut demo, &mut command) => Some(exit),
        };
        if let Some(command) = command {
            end(command).await;
        }
        match exit {
            None if self.once => bail!("interrupted before the write arrived"),
            None => Ok(ExitCode::SUCCESS),
            Some(exit) => exit,
        }
    }

    async fn demonstrate(&self, demo: &mut Option<Demo>, command: &mut Option<Child>) -> Result<ExitCode> {
        let topology = if self.sharded { Topology::Sharded } else { Topology::ReplicaSet };
        let source = if self.sharded { "MongoDB cluster of two shards" } else { "MongoDB" };
        print(format!("Starting a private {source} and Postgres, and sakia between them..."));
        let demo = &*demo.insert(Demo::start(topology).await?);
        let token = demo.token("ann").await?;
        let round_trip = async { timeout(PATIENCE, show_round_trip(demo, &token)).await.context("timed out")? };
        demo.while_running(round_trip).await?;
        if self.once {
            return Ok(ExitCode::SUCCESS);
        }

        print(directions(demo, &token));
        let command_ends = async {
            let Some((program, arguments)) = self.command.split_first() else { return std::future::pending().await };
            let child = Command::new(program)
                .args(arguments)
                .env("SAKIA_URL", &demo.url)
                .env("MONGO_URL", demo.mongo_url())
                .env("JWT_AUDIENCE", AUDIENCE)
                .env("JWT_KEY_ID", KEY_ID)
                .env("JWT_KEY", &demo.key)
                .kill_on_drop(true)
                .spawn()
                .with_context(|| format!("cannot run {}", program.display()))?;
            Ok(ExitCode::from(command.insert(child).wait().await?.code().unwrap_or(1) as u8))
        };
        tokio::select! {
            exit = command_ends => exit,
            failure = demo.while_running(keep_writing(demo)) => failure,
        }
    }
}

async fn show_round_trip(demo: &Demo, token: &str) -> Result<()> {
    let mut client = DemoClient::connect(&demo.url, token).await?;
    let rows = client.checkpoint().await?;
    print(format!("\nA client signed in as ann, and got the {} rows that the sync rules give her.", rows.len()));

    let sent_at = Instant::now();
    let document = demo.sample.add_grocery("Marshmallows").await?;
    let id = document.get_str("_id")?;
    let row = loop {
        if let Some(row) = client.checkpoint().await?.into_iter().find(|row| row.id == id) {
            break row;
        }
    };
    let delay_ms = sent_at.elapsed().as_millis();
    print(format!("\nWritten to MongoDB:\n  {document}\nAt the client {delay_ms} ms later:\n  {}", row.data));
    Ok(())
}

async fn keep_writing(demo: &Demo) -> Result<ExitCode> {
    let mut step = 0;
    let mut was_failing = false;
    loop {
        sleep(WRITE_INTERVAL).await;
        // After a laptop has slept, the driver's deadlines have passed. That must not end the demo and delete its data.
        let failure = demo.sample.stir(step).await.err();
        if let Some(error) = failure.as_ref().filter(|_| !was_failing) {
            note(format!("warning: a sample write failed, and the next will be tried: {error:#}"));
        }
        was_failing = failure.is_some();
        step += 1;
    }
}

fn directions(demo: &Demo, token: &str) -> String {
    let Demo { url, admin_token, .. } = demo;
    let mongo = demo.mongo_url();
    let postgres = demo.postgres_url();
    let config = demo.path("config.yaml");
    let rules = demo.path("sync.yaml");
    let log = demo.path("service.out");
    format!(
        "
Console       {url}/console
Admin token   {admin_token}
Sync URL      {url}
Token of ann  {token}
MongoDB       {mongo}
Postgres      {postgres}
Config        {config}
Sync rules    {rules}
Log           {log}

A few writes a second keep flowing. To watch those that ann gets, and to make a token for bob:
  curl -N -X POST {url}/sync/stream -H 'Authorization: Token {token}'
  sakia token --sub bob -c {config}

Ctrl-C stops everything and deletes the data.
"
    )
}

async fn end(mut command: Child) {
    if let Some(pid) = command.id().and_then(|id| Pid::from_raw(id as i32)) {
        let _ = kill_process(pid, Signal::TERM);
    }
    if timeout(Duration::from_secs(5), command.wait()).await.is_err() {
        let _ = command.kill().await;
    }
}
