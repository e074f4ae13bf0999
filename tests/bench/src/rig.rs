//! What one run of a case works with: a source database, a storage database, a config and the server.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bson::doc;
use futures_util::future::try_join_all;
use mongodb::Database;
use sakia_testkit::{
    ADMIN_TOKEN, AUDIENCE, Endpoint, Meter, Port, Proxy, Reply, Service, Topology, Transport, http, shared_key,
};
use serde_json::json;
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tokio::sync::mpsc;

use crate::figures::{Figures, MB, ms};
use crate::server::{Server, launch};
use crate::usage::Usage;
use crate::workload::{Documents, OWN_TASKS, Task};

/// Servers on which the benchmark may create and drop databases.
pub struct Databases {
    pub mongo_url: String,
    pub postgres_url: String,
    /// A streaming replica of that Postgres, for the server to read from.
    pub replica_url: Option<String>,
    pub topology: Topology,
}

pub struct Rig<'a> {
    pub endpoint: Endpoint,
    /// The database that the server replicates from its next start on.
    pub source: Database,
    pub tasks: Documents,
    /// The entries under `streams:` from the server's next start on.
    pub streams: String,
    /// The config's `uploads` section from then on.
    pub uploads: Option<serde_json::Value>,
    /// The config's `api.parameters` from then on. At first they are too high to matter.
    pub limits: serde_json::Value,
    /// How the server reaches the databases from then on.
    pub server_mongo_url: String,
    server_postgres_url: String,
    name: String,
    command: &'a str,
    databases: &'a Databases,
    /// In another database than the storage, so that it is not counted as the server's load.
    postgres: PgConnection,
    port: Port,
    server: Option<Server>,
    crashes: mpsc::Sender<String>,
}

impl<'a> Rig<'a> {
    pub async fn open(command: &'a str, databases: &'a Databases, crashes: mpsc::Sender<String>) -> Result<Self> {
        let name = format!("bench_{:08x}", rand::random::<u32>());
        let mut postgres = PgConnection::connect(&databases.postgres_url).await.context("connecting to Postgres")?;
        let source = mongodb::Client::with_uri_str(&databases.mongo_url).await?.database(&name);
        let tasks = create_collection(&source, "tasks").await.context("connecting to MongoDB")?;
        if databases.topology == Topology::Sharded {
            let shard = doc! { "shardCollection": tasks.namespace().to_string(), "key": { "_id": "hashed" } };
            source.client().database("admin").run_command(shard).await.context("sharding the tasks")?;
        }
        sqlx::raw_sql(AssertSqlSafe(format!("CREATE DATABASE {name}"))).execute(&mut postgres).await?;
        let port = Port::reserve()?;
        Ok(Self {
            endpoint: Endpoint::at(&format!("http://127.0.0.1:{}", port.number())),
            source,
            tasks,
            streams: OWN_TASKS.into(),
            uploads: None,
            limits: json!({
                "max_concurrent_connections": 1_000_000,
                "max_buckets_per_connection": 1_000_000,
                "max_parameter_query_results": 1_000_000,
            }),
            server_mongo_url: databases.mongo_url.clone(),
            server_postgres_url: databases.postgres_url.clone(),
            name,
            command,
            databases,
            postgres,
            port,
            server: None,
            crashes,
        })
    }

    pub async fn close(mut self) -> Result<()> {
        self.stop().await;
        self.source.client().database(&self.name).drop().await?;
        self.spare_source().drop().await?;
        let drop = format!("DROP DATABASE {} WITH (FORCE)", self.name);
        sqlx::raw_sql(AssertSqlSafe(drop)).execute(&mut self.postgres).await?;
        Ok(())
    }

    /// On a cluster, has the shards and the config server log a no-op. An idle one holds change events back for 10 s.
    pub async fn nudge(&self) -> Result<()> {
        if self.databases.topology == Topology::Sharded {
            let note = doc! { "appendOplogNote": 1, "data": { "by": "benchmark" } };
            let client = self.source.client();
            client.database("admin").run_command(note).await?;
            // The note reaches only the shards.
            let read = doc! { "find": "version", "readConcern": { "level": "linearizable" } };
            client.database("config").run_command(read).await?;
        }
        Ok(())
    }

    /// The wait of a bare change stream at which it delivers soonest.
    pub fn stream_wait(&self) -> Duration {
        match self.databases.topology {
            Topology::ReplicaSet => Duration::from_secs(1),
            Topology::Sharded => Duration::from_millis(4),
        }
    }

    /// A second database, for a case that changes sources.
    pub fn spare_source(&self) -> Database {
        self.source.client().database(&format!("{}_spare", self.name))
    }

    /// Has the server reach MongoDB and Postgres through these two from its next start on.
    pub async fn relay_databases(&mut self) -> Result<[Proxy; 2]> {
        let (mongo, mut mongo_url) = relay(&self.databases.mongo_url, 27017).await?;
        // The driver would otherwise go to the addresses that the replica set gives.
        let is_kept = |name: &str| !["replicaSet", "directConnection"].contains(&name);
        let kept: Vec<_> = mongo_url.query_pairs().into_owned().filter(|(name, _)| is_kept(name)).collect();
        mongo_url.query_pairs_mut().clear().extend_pairs(kept).append_pair("directConnection", "true");
        let (postgres, postgres_url) = relay(&self.databases.postgres_url, 5432).await?;
        (self.server_mongo_url, self.server_postgres_url) = (mongo_url.into(), postgres_url.into());
        Ok([mongo, postgres])
    }

    pub fn server_storage_url(&self) -> Result<String> {
        self.storage_url_on(&self.server_postgres_url)
    }

    /// Starts the server, or starts it again, and returns the moment of its first answer.
    pub async fn start(&mut self) -> Result<Instant> {
        let mut config = self.config()?;
        if let Some(uploads) = &self.uploads {
            config["uploads"] = uploads.clone();
        }
        self.start_with(&config).await
    }

    /// The same with no rules in the config, so that the active ones stay and `deploy` may replace them.
    pub async fn start_with_stored_rules(&mut self) -> Result<Instant> {
        let mut config = self.config()?;
        config.as_object_mut().context("the config is no object")?.remove("sync_config");
        self.start_with(&config).await
    }

    async fn start_with(&mut self, config: &serde_json::Value) -> Result<Instant> {
        self.stop().await;
        self.server = Some(Server::start(self.command, "unified", config, self.crashes.clone()).await?);
        Ok(Instant::now())
    }

    /// Starts one more process, which the case owns.
    pub async fn start_role(&self, role: &str, port: &Port) -> Result<Server> {
        let mut config = self.config()?;
        config["port"] = port.number().into();
        config["healthcheck"] = json!({ "probes": { "use_http": true } });
        Server::start(self.command, role, &config, self.crashes.clone()).await
    }

    /// Runs `sakia verify`, which must find nothing.
    pub async fn verify(&self) -> Result<()> {
        let (command, _folder) = launch(&format!("{} verify", self.command), &self.config()?)?;
        ensure!(command.wait().await.success(), "the verification has failed:\n{}", command.log_tail(20));
        Ok(())
    }

    /// Hands `streams` to the running server.
    pub async fn deploy(&self) -> Result<()> {
        let request = http().post(format!("{}/api/sync-rules/v1/deploy", self.server()?.url));
        let reply = Reply::to(request.bearer_auth(ADMIN_TOKEN).json(&json!({ "content": self.rules() }))).await?;
        ensure!(reply.status == 200, "the rules were refused: {}", reply.text);
        Ok(())
    }

    /// Starts the server and waits until it serves checkpoints.
    pub async fn start_serving(&mut self) -> Result<()> {
        self.start().await?;
        self.connect("nobody").synced().await?;
        Ok(())
    }

    pub async fn stop(&mut self) {
        if let Some(server) = self.server.take() {
            server.stop().await;
        }
    }

    pub fn server(&self) -> Result<&Service> {
        Ok(&self.running()?.service)
    }

    /// Start-up time and peak memory of the server's current run.
    pub fn footprint(&self) -> Result<Figures> {
        let server = self.running()?;
        let memory_mb = server.service.peak_resident_bytes() as f64 / MB;
        Ok([("startup_ms", ms(server.startup)), ("memory_mb", memory_mb)].into())
    }

    fn running(&self) -> Result<&Server> {
        self.server.as_ref().context("the server is not running")
    }

    pub fn connect(&self, user: &str) -> Meter {
        Meter::connect(&self.endpoint, Transport::Json, user, Vec::new())
    }

    /// Inserts a task, and returns the milliseconds from sending the write until `client` has it in a checkpoint.
    pub async fn round_trip(&self, client: &Meter, owner: &str, mark: usize) -> Result<f64> {
        let task = Task::marked(owner, mark).document();
        let from = Instant::now();
        self.tasks.insert_one(task).await?;
        Ok(ms(client.sees(mark).await? - from))
    }

    /// A rate means nothing if rows were left out.
    pub async fn check_holds_own_tasks(&self, client: &Meter) -> Result<()> {
        let expected = self.tasks.count_documents(doc! { "owner": &client.user }).await? as usize;
        ensure!(client.puts() >= expected, "{} got {} of {expected} rows", client.user, client.puts());
        Ok(())
    }

    /// The size of the storage's files.
    pub async fn stored_mb(&mut self) -> Result<f64> {
        let size = sqlx::query_scalar("SELECT pg_database_size($1::name) - pg_database_size('template1')");
        let bytes: i64 = size.bind(&self.name).fetch_one(&mut self.postgres).await?;
        Ok(bytes as f64 / MB)
    }

    /// The size of the storage's rows, without indexes and without the space that Postgres has yet to reuse.
    pub async fn live_mb(&self) -> Result<f64> {
        let mut storage = PgConnection::connect(&self.storage_url()?).await?;
        let tables = sqlx::query_scalar("SELECT relid::regclass::text FROM pg_stat_user_tables");
        let tables: Vec<String> = tables.fetch_all(&mut storage).await?;
        let mut bytes = 0;
        for table in tables {
            let size = format!("SELECT coalesce(sum(pg_column_size(t.*)), 0) FROM ONLY {table} t");
            bytes += sqlx::query_scalar::<_, i64>(AssertSqlSafe(size)).fetch_one(&mut storage).await?;
        }
        Ok(bytes as f64 / MB)
    }

    /// How many queries the server is running in Postgres right now, and how many connections it holds.
    pub async fn postgres_load(&mut self) -> Result<(i64, i64)> {
        let load = sqlx::query_as(
            "SELECT count(*) FILTER (WHERE state = 'active'), count(*) FROM pg_stat_activity
             WHERE datname = $1::name AND backend_type = 'client backend'",
        );
        Ok(load.bind(&self.name).fetch_one(&mut self.postgres).await?)
    }

    /// Of Postgres, and then of its replica if there is one.
    pub async fn usage(&self) -> Result<Vec<Usage>> {
        let urls = [&self.databases.postgres_url].into_iter().chain(&self.databases.replica_url);
        try_join_all(urls.map(|url| Usage::now(url, &self.name))).await
    }

    fn storage_url(&self) -> Result<String> {
        self.storage_url_on(&self.databases.postgres_url)
    }

    fn storage_url_on(&self, server_url: &str) -> Result<String> {
        let mut url = url::Url::parse(server_url)?;
        url.set_path(&self.name);
        Ok(url.into())
    }

    fn rules(&self) -> String {
        format!("config:\n  edition: 3\nstreams:{}\n", self.streams)
    }

    fn config(&self) -> Result<serde_json::Value> {
        let source = json!({
            "type": "mongodb",
            "uri": self.server_mongo_url,
            "database": self.source.name(),
        });
        let mut storage = json!({ "type": "postgresql", "uri": self.server_storage_url()?, "sslmode": "disable" });
        if let Some(url) = &self.databases.replica_url {
            storage["read_replica"] = json!({ "uri": self.storage_url_on(url)?, "sslmode": "disable" });
        }
        Ok(json!({
            "telemetry": { "disable_telemetry_sharing": true },
            "replication": { "connections": [source] },
            "storage": storage,
            "host": "127.0.0.1",
            "port": self.port.number(),
            "sync_config": { "content": self.rules() },
            "api": { "tokens": [ADMIN_TOKEN], "parameters": self.limits },
            "client_auth": { "audience": [AUDIENCE], "jwks": { "keys": [shared_key()] } },
            "system": { "logging": { "level": "warn" } },
        }))
    }
}

/// A proxy before the URL's one host, and the URL that leads through it.
async fn relay(url: &str, default_port: u16) -> Result<(Proxy, url::Url)> {
    let mut url = url::Url::parse(url).context("this case needs URLs with one host each")?;
    let host = url.host_str().context("a URL has no host")?;
    let proxy = Proxy::to(&format!("{host}:{}", url.port().unwrap_or(default_port))).await;
    let address: SocketAddr = proxy.address.parse()?;
    url.set_ip_host(address.ip()).and(url.set_port(Some(address.port()))).ok().context("a URL takes no address")?;
    Ok((proxy, url))
}

pub async fn create_collection(database: &Database, name: &str) -> Result<Documents> {
    database.create_collection(name).await?;
    Ok(database.collection(name))
}
