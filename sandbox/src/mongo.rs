//! A private MongoDB: one server, or a replica set.

use std::time::Duration;

use anyhow::{Result, ensure};
use bson::{Document, doc};
use mongodb::Client;
use mongodb::options::ClientOptions;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};

use crate::certificates::Certificates;
use crate::install;
use crate::secret::secret;
use crate::server::{Endings, Place, Server};
use crate::user::User;

const SET_NAME: &str = "sandbox";

#[derive(Clone)]
pub struct MongoOptions {
    /// The size of the replica set. Zero gives one standalone server.
    pub members: usize,
    /// Off, a majority write does not wait for the disk, and a killed server may lose it.
    pub durable: bool,
    /// Demands a login. The URLs carry that of a `root` user.
    pub auth: bool,
    /// Demands TLS. The URLs name the authority's file.
    pub tls: Option<Certificates>,
    /// More arguments for `mongod`.
    pub arguments: Vec<String>,
}

impl Default for MongoOptions {
    fn default() -> Self {
        Self { members: 1, durable: true, auth: false, tls: None, arguments: vec![] }
    }
}

/// A private MongoDB deployment.
pub struct Mongo {
    members: Vec<Server>,
    options: MongoOptions,
    password: Option<String>,
}

impl Mongo {
    /// Starts a new, empty deployment and waits until it takes writes.
    pub async fn launch(options: MongoOptions) -> Result<Self> {
        let program = install::MONGO.locate(User::Current).await?.join("mongod");
        // Each collection and index holds a file open, and the usual soft limit is 1024 or less.
        let files = getrlimit(Resource::Nofile);
        let wanted = files.maximum.unwrap_or(u64::MAX).min(64_000);
        if files.current.is_some_and(|current| current < wanted) {
            let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..files });
        }

        let password = secret()?;
        let mut members = vec![];
        for _ in 0..options.members.max(1) {
            let endings = Endings { orderly: Signal::TERM, abrupt: "KILL" };
            let member =
                Server::new(program.clone(), arguments(&options), User::Current, endings, Place::temporary()?)?;
            std::fs::create_dir(member.data())?;
            member.write("keyfile", &password)?;
            if let Some(tls) = &options.tls {
                member.write("authority.pem", &tls.authority)?;
                member.write("server.pem", &format!("{}{}", tls.server_certificate, tls.server_key))?;
            }
            members.push(member);
        }
        let mut mongo = Self { members, options, password: None };
        mongo.start_members().await?;
        if mongo.options.members > 0 {
            mongo.initiate().await?;
        }
        let primary = mongo.primary().await?;
        if mongo.options.auth {
            mongo.command(primary, doc! { "createUser": "root", "pwd": &password, "roles": ["root"] }).await?;
            mongo.password = Some(password);
        }
        Ok(mongo)
    }

    /// A URL with full rights whose default database is `database`. It always has a query.
    pub fn url(&self, database: &str) -> String {
        let hosts: Vec<String> = self.members.iter().map(Server::address).collect();
        let topology = match self.options.members {
            0 => "directConnection=true".to_owned(),
            _ => format!("replicaSet={SET_NAME}"),
        };
        self.url_of(&hosts.join(","), database, &topology)
    }

    /// Like [`Self::url`], for the one server at `address`, which may be a proxy.
    pub fn direct_url(&self, address: &str, database: &str) -> String {
        self.url_of(address, database, "directConnection=true")
    }

    pub fn members(&self) -> &[Server] {
        &self.members
    }

    /// Waits until a member takes writes, and returns it.
    pub async fn primary(&self) -> Result<&Server> {
        let running: Vec<&Server> = self.members.iter().filter(|member| member.process().is_some()).collect();
        ensure!(!running.is_empty(), "every member is stopped");
        let find = || async {
            for &member in &running {
                let hello = self.command(member, doc! { "hello": 1 }).await;
                if hello.is_ok_and(|hello| hello.get_bool("isWritablePrimary").unwrap_or(false)) {
                    return Ok(member);
                }
            }
            anyhow::bail!("no member is primary")
        };
        running[0].until("elect a primary", find).await
    }

    /// Starts the members that do not run, and waits until the deployment takes writes.
    pub async fn start(&self) -> Result<()> {
        self.start_members().await?;
        self.primary().await.map(drop)
    }

    pub async fn stop(&self) {
        futures_util::future::join_all(self.members.iter().map(Server::stop)).await;
    }

    pub async fn kill(&self) {
        futures_util::future::join_all(self.members.iter().map(Server::kill)).await;
    }

    /// Runs a command in the `admin` database of one member.
    pub async fn command(&self, member: &Server, command: Document) -> Result<Document> {
        let mut options = ClientOptions::parse(self.direct_url(&member.address(), "admin")).await?;
        options.server_selection_timeout = Some(Duration::from_secs(20));
        let client = Client::with_options(options)?;
        let reply = client.database("admin").run_command(command).await;
        client.shutdown().immediate(true).await;
        Ok(reply?)
    }

    async fn start_members(&self) -> Result<()> {
        futures_util::future::try_join_all(self.members.iter().map(Server::start)).await.map(drop)
    }

    async fn initiate(&self) -> Result<()> {
        let members: Vec<Document> =
            (0..).zip(&self.members).map(|(id, member)| doc! { "_id": id, "host": member.address() }).collect();
        let config = doc! {
            "_id": SET_NAME,
            "members": members,
            "writeConcernMajorityJournalDefault": self.options.durable,
            // With the defaults, every election among several members would take over ten seconds.
            "settings": { "electionTimeoutMillis": 4000, "heartbeatIntervalMillis": 500 },
        };
        self.command(&self.members[0], doc! { "replSetInitiate": config }).await.map(drop)
    }

    fn url_of(&self, hosts: &str, database: &str, topology: &str) -> String {
        let mut login = String::new();
        let mut query = topology.to_owned();
        if let Some(password) = &self.password {
            login = format!("root:{password}@");
            query += "&authSource=admin";
        }
        if self.options.tls.is_some() {
            query += &format!("&tls=true&tlsCAFile={}", self.members[0].path("authority.pem").display());
        }
        format!("mongodb://{login}{hosts}/{database}?{query}")
    }
}

fn arguments(options: &MongoOptions) -> Vec<String> {
    let mut arguments = vec!["--dbpath=data", "--bind_ip=127.0.0.1", "--nounixsocket", "--quiet"];
    arguments.push("--setParameter=diagnosticDataCollectionEnabled=false");
    // A member would wait 15 seconds for its clients before it shuts down.
    arguments.push("--setParameter=shutdownTimeoutMillisForSignaledShutdown=100");
    if options.members > 0 {
        arguments.extend(["--replSet", SET_NAME]);
    }
    if options.auth {
        arguments.push(if options.members > 0 { "--keyFile=keyfile" } else { "--auth" });
    }
    if options.tls.is_some() {
        arguments.extend(["--tlsMode=requireTLS", "--tlsCertificateKeyFile=server.pem", "--tlsCAFile=authority.pem"]);
        arguments.push("--tlsAllowConnectionsWithoutCertificates");
    }
    if !options.durable {
        // Small journal files make a server quick to start and to copy.
        arguments.push("--wiredTigerEngineConfigString=log=(file_max=16MB),checkpoint_sync=false");
    }
    arguments.into_iter().map(String::from).chain(options.arguments.iter().cloned()).collect()
}
