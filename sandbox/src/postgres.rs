use std::path::PathBuf;

use anyhow::Result;
use sqlx::{Connection, PgConnection};

use crate::process::User;
use crate::server::Endings;
use crate::{Certificates, Server, Signal, install, secret};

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
        let program = install::POSTGRES.locate(User::unprivileged()).await?.join("postgres");
        let postgres = Self::new(program, options, secret()?)?;
        let server = &postgres.server;
        server.write("password", &postgres.password)?;
        let arguments = ["-D", "data", "-U", "postgres", "--pwfile=password", "-A", "password", "-E", "UTF8", "-N"];
        server.run_tool("initdb", &arguments).await?;
        // The plain password method, since SCRAM costs an unoptimized client a tenth of a second per connection.
        let kind = if postgres.options.tls.is_some() { "hostssl" } else { "host" };
        server.write("data/pg_hba.conf", &format!("{kind} all,replication all 127.0.0.1/32 password\n"))?;
        postgres.start().await?;
        Ok(postgres)
    }

    /// Starts a streaming replica of this server. `SELECT pg_promote()` makes it take writes.
    pub async fn launch_replica(&self) -> Result<Self> {
        let replica = Self::new(self.program.clone(), self.options.clone(), self.password.clone())?;
        let arguments = ["-D", "data", "-d", &self.url("postgres"), "-R", "--checkpoint=fast", "--no-sync"];
        replica.server.run_tool("pg_basebackup", &arguments).await?;
        replica.start().await?;
        Ok(replica)
    }

    fn new(program: PathBuf, options: PostgresOptions, password: String) -> Result<Self> {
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
        let server = Server::new(program.clone(), arguments, User::unprivileged(), endings)?;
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
