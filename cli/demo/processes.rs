//! The demo's databases, its config, and `sakia start` as a process of its own, just as an operator would run it.

use std::fs;
use std::process::Command;

use anyhow::{Result, anyhow, ensure};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use sakia_sandbox::{AnyMongo, Folder, MongoOptions, Port, Postgres, PostgresOptions, Process, Sample, Topology};

pub const AUDIENCE: &str = "sakia-demo";
pub const KEY_ID: &str = "demo";
const RULES: &str = include_str!("sync.yaml");
const MONGO_DATABASE: &str = "todo";

/// Fields are dropped in order, so the service ends before its databases.
pub struct Demo {
    service: Process,
    pub url: String,
    /// Signs client tokens.
    pub key: String,
    pub admin_token: String,
    pub sample: Sample,
    mongo: AnyMongo,
    postgres: Postgres,
    folder: Folder,
    _port: Port,
}

impl Demo {
    pub async fn start(topology: Topology) -> Result<Self> {
        let (mongo, postgres) = tokio::try_join!(
            AnyMongo::launch(topology, MongoOptions { durable: false, ..Default::default() }),
            Postgres::launch(PostgresOptions { durable: false, ..Default::default() }),
        )?;
        if let AnyMongo::Sharded(cluster) = &mongo {
            cluster.spread(&format!("{MONGO_DATABASE}.todos"), "list_id").await?;
        }
        let source = mongo.url(MONGO_DATABASE);
        let storage = postgres.url("postgres");
        let sample = Sample::load(&source).await?;

        let folder = Folder::new()?;
        let port = Port::reserve()?;
        let key = URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>());
        let admin_token = format!("admin-{}", hex::encode(rand::random::<[u8; 12]>()));
        let number = port.number();
        let config = format!(
            "\
host: 127.0.0.1
port: {number}
replication:
  connections:
    - type: mongodb
      uri: {source}
storage:
  type: postgresql
  uri: {storage}
  sslmode: disable
client_auth:
  audience: [{AUDIENCE}]
  jwks:
    keys:
      - {{ kty: oct, alg: HS256, kid: {KEY_ID}, k: '{key}' }}
api:
  tokens: [{admin_token}]
"
        );
        fs::write(folder.path().join("config.yaml"), config)?;
        fs::write(folder.path().join("sync.yaml"), RULES)?;
        // The config names no rules, which leaves `sakia rules deploy` free to change them.
        let service =
            folder.spawn(sakia(&folder)?.args(["start", "--sync-base64", &STANDARD.encode(RULES)]), "service")?;
        let url = format!("http://127.0.0.1:{number}");
        Ok(Self { service, url, key, admin_token, sample, mongo, postgres, folder, _port: port })
    }

    pub fn mongo_url(&self) -> String {
        self.mongo.url(MONGO_DATABASE)
    }

    pub fn postgres_url(&self) -> String {
        self.postgres.url("postgres")
    }

    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    pub async fn token(&self, user: &str) -> Result<String> {
        let output =
            tokio::process::Command::from(sakia(&self.folder)?).args(["token", "--sub", user]).output().await?;
        ensure!(output.status.success(), "cannot make a token: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?.trim().into())
    }

    /// Does `work` unless the service ends first. A failure carries the end of the service's log.
    pub async fn while_running<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let result = tokio::select! {
            result = work => result,
            exit = self.service.wait() => Err(anyhow!("the service ended ({exit})")),
        };
        result.map_err(|error| anyhow!("{error:#}\nThe service's log ends:\n{}", self.service.log_tail(20)))
    }
}

/// This program, with the demo's config. Variables that are meant for a real deployment must not reach it.
fn sakia(folder: &Folder) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.env_clear().arg("-c").arg(folder.path().join("config.yaml"));
    Ok(command)
}
