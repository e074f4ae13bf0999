//! A private Postgres.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use rustix::process::Signal;
use sqlx::{Connection, PgConnection};

use crate::cache::Claim;
use crate::certificates::Certificates;
use crate::folder::Folder;
use crate::install;
use crate::port::Port;
use crate::secret::secret;
use crate::server::{Endings, Place, Server};
use crate::user::User;

#[derive(Clone)]
pub struct PostgresOptions {
    /// Off, nothing waits for the disk. A killed server still loses nothing; a crashed machine would.
    pub durable: bool,
    /// Demands TLS. A client certificate is checked if one is given.
    pub tls: Option<Certificates>,
    /// More arguments for `postgres`, such as `--max_connections=500`.
    pub arguments: Vec<String>,
}

impl Default for PostgresOptions {
    fn default() -> Self {
        Self { durable: true, tls: None, arguments: vec![] }
    }
}

/// A private Postgres server with the superuser `postgres`.
pub struct Postgres {
    server: Server,
    program: PathBuf,
    options: PostgresOptions,
    password: String,
}

impl Postgres {
    /// Starts a new, empty server and waits until it takes queries.
    pub async fn launch(options: PostgresOptions) -> Result<Self> {
        let postgres = Self::new(program().await?, options, secret()?, Place::temporary()?)?;
        postgres.initialize().await?;
        postgres.start().await?;
        Ok(postgres)
    }

    /// Starts the server whose data lies in `claim`. The first time it is empty, and `password`, or else a random
    /// one, becomes the superuser's for good.
    pub async fn open(claim: &Claim, port: Port, password: Option<&str>) -> Result<Self> {
        let password = match fs::read_to_string(claim.path().join("password")) {
            Ok(kept) if claim.path().join("data").exists() => kept,
            _ => password.map_or_else(secret, |given| Ok(given.to_owned()))?,
        };
        // Or the log would grow with every run.
        fs::write(claim.path().join("log.err"), "")?;
        let place = Place { port, folder: Folder::lasting(claim.path())? };
        let postgres = Self::new(program().await?, PostgresOptions::default(), password, place)?;
        if !postgres.server.data().exists() {
            postgres.initialize().await?;
        }
        postgres.start().await?;
        Ok(postgres)
    }

    /// The data folder appears only once it is whole.
    async fn initialize(&self) -> Result<()> {
        let server = &self.server;
        let draft = server.path("draft");
        if draft.exists() {
            fs::remove_dir_all(&draft)?;
        }
        server.write("password", &self.password)?;
        let arguments = ["-D", "draft", "-U", "postgres", "--pwfile=password", "-A", "password", "-E", "UTF8", "-N"];
        server.run_tool("initdb", &arguments).await?;
        // The plain password method, since SCRAM costs an unoptimized client a tenth of a second per connection.
        let kind = if self.options.tls.is_some() { "hostssl" } else { "host" };
        server.write("draft/pg_hba.conf", &format!("{kind} all,replication all 127.0.0.1/32 password\n"))?;
        Ok(fs::rename(draft, server.data())?)
    }

    /// Starts a streaming replica of this server. `SELECT pg_promote()` makes it take writes.
    pub async fn launch_replica(&self) -> Result<Self> {
        let replica =
            Self::new(self.program.clone(), self.options.clone(), self.password.clone(), Place::temporary()?)?;
        let arguments = ["-D", "data", "-d", &self.url("postgres"), "-R", "--checkpoint=fast", "--no-sync"];
        replica.server.run_tool("pg_basebackup", &arguments).await?;
        replica.start().await?;
        Ok(replica)
    }

    fn new(program: PathBuf, options: PostgresOptions, password: String, place: Place) -> Result<Self> {
        let mut arguments = vec!["-D", "data", "--listen_addresses=127.0.0.1", "--unix_socket_directories="];
        if !options.durable {
            arguments.extend(["--fsync=off", "--full_page_writes=off"]);
        }
        if options.tls.is_some() {
            arguments.extend(["--ssl=on", "--ssl_ca_file=../authority.pem"]);
            arguments.extend(["--ssl_cert_file=../server.pem", "--ssl_key_file=../server.key"]);
        }
        let arguments = arguments.into_iter().map(String::from).chain(options.arguments.iter().cloned()).collect();
        // QUIT is a crash too, but unlike KILL it frees shared memory and ends the back ends.
        let endings = Endings { orderly: Signal::INT, abrupt: "QUIT" };
        let server = Server::new(program.clone(), arguments, User::unprivileged(), endings, place)?;
        if let Some(tls) = &options.tls {
            server.write("authority.pem", &tls.authority)?;
            server.write("server.pem", &tls.server_certificate)?;
            server.write("server.key", &tls.server_key)?;
        }
        Ok(Self { server, program, options, password })
    }

    /// The superuser's URL for `database`, without a query. The database `postgres` exists from the start.
    pub fn url(&self, database: &str) -> String {
        self.url_at(&self.server.address(), database)
    }

    /// Like [`Self::url`], through a proxy at `address`.
    pub fn url_at(&self, address: &str, database: &str) -> String {
        format!("postgresql://postgres:{}@{address}/{database}", self.password)
    }

    pub fn server(&self) -> &Server {
        &self.server
    }

    pub async fn connect(&self, database: &str) -> Result<PgConnection> {
        let mode = if self.options.tls.is_some() { "require" } else { "disable" };
        Ok(PgConnection::connect(&format!("{}?sslmode={mode}", self.url(database))).await?)
    }

    /// Starts the server unless it runs, and waits until it takes queries.
    pub async fn start(&self) -> Result<()> {
        self.server.start().await?;
        Ok(self.server.until("accept a connection", || self.connect("postgres")).await?.close().await?)
    }

    pub async fn stop(&self) {
        self.server.stop().await;
    }

    pub async fn kill(&self) {
        self.server.kill().await;
    }
}

async fn program() -> Result<PathBuf> {
    Ok(install::POSTGRES.locate(User::unprivileged()).await?.join("postgres"))
}
