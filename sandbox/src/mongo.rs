//! A private MongoDB: one server, a replica set, or the routers of a cluster.

use std::time::Duration;

use anyhow::{Result, ensure};
use bson::{Document, doc};
use mongodb::Client;
use mongodb::options::ClientOptions;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};

use crate::certificates::Certificates;
use crate::install;
use crate::port::Port;
use crate::secret::secret;
use crate::server::{Endings, Place, Server};
use crate::user::User;

/// What a group of servers is for.
pub(crate) enum Role {
    Whole,
    Config,
    Shard {
        name: String,
    },
    /// `config` is the config server's seed list.
    Router {
        config: String,
    },
}

impl Role {
    fn set_name(&self) -> &str {
        match self {
            Self::Whole | Self::Router { .. } => "sandbox",
            Self::Config => "config",
            Self::Shard { name } => name,
        }
    }

    fn is_router(&self) -> bool {
        matches!(self, Self::Router { .. })
    }
}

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
    /// Where each router takes the connections of a load balancer.
    balancer_ports: Vec<Port>,
    role: Role,
    options: MongoOptions,
    password: Option<String>,
}

impl Mongo {
    /// Starts a new, empty deployment and waits until it takes writes.
    pub async fn launch(options: MongoOptions) -> Result<Self> {
        Self::launch_as(Role::Whole, options, &secret()?).await
    }

    /// Under `auth`, `key` is both the members' shared key and the password of `root`.
    pub(crate) async fn launch_as(role: Role, options: MongoOptions, key: &str) -> Result<Self> {
        let program = if role.is_router() { install::MONGOS } else { install::MONGO }.program().await?;
        // Each collection and index holds a file open, and the usual soft limit is 1024 or less.
        let files = getrlimit(Resource::Nofile);
        let wanted = files.maximum.unwrap_or(u64::MAX).min(64_000);
        if files.current.is_some_and(|current| current < wanted) {
            let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..files });
        }

        let mut members = vec![];
        let mut balancer_ports = vec![];
        for _ in 0..options.members.max(1) {
            let endings = Endings { orderly: Signal::TERM, abrupt: "KILL" };
            let mut arguments = arguments(&role, &options);
            if role.is_router() {
                let port = Port::reserve()?;
                arguments.push(format!("--setParameter=loadBalancerPort={}", port.number()));
                balancer_ports.push(port);
            }
            let member = Server::new(program.clone(), arguments, User::Current, endings, Place::temporary()?)?;
            std::fs::create_dir(member.data())?;
            member.write("keyfile", key)?;
            if let Some(tls) = &options.tls {
                member.write("authority.pem", &tls.authority)?;
                member.write("server.pem", &format!("{}{}", tls.server_certificate, tls.server_key))?;
            }
            members.push(member);
        }
        let mut mongo = Self { members, balancer_ports, role, options, password: None };
        mongo.start_members().await?;
        if mongo.options.members > 0 && !mongo.role.is_router() {
            mongo.initiate().await?;
        }
        let primary = mongo.primary().await?;
        if mongo.options.auth {
            // A router has the users of its config server.
            if !mongo.role.is_router() {
                mongo.command(primary, doc! { "createUser": "root", "pwd": key, "roles": ["root"] }).await?;
            }
            mongo.password = Some(key.to_owned());
        }
        Ok(mongo)
    }

    /// A URL with full rights whose default database is `database`. It always has a query.
    pub fn url(&self, database: &str) -> String {
        let topology = match self.options.members {
            0 => "directConnection=true".to_owned(),
            _ if self.role.is_router() => "directConnection=false".to_owned(),
            _ => format!("replicaSet={}", self.role.set_name()),
        };
        self.url_of(&self.hosts(), database, &topology)
    }

    /// Like [`Self::url`], for the one server at `address`, which may be a proxy.
    pub fn direct_url(&self, address: &str, database: &str) -> String {
        self.url_of(address, database, "directConnection=true")
    }

    pub fn members(&self) -> &[Server] {
        &self.members
    }

    /// For routers: where a load balancer connects, with a header of the PROXY protocol.
    pub fn balancer_addresses(&self) -> Vec<String> {
        self.balancer_ports.iter().map(|port| format!("127.0.0.1:{}", port.number())).collect()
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

    /// How the other parts of a cluster name this replica set.
    pub(crate) fn seed_list(&self) -> String {
        format!("{}/{}", self.role.set_name(), self.hosts())
    }

    fn hosts(&self) -> String {
        self.members.iter().map(Server::address).collect::<Vec<_>>().join(",")
    }

    async fn start_members(&self) -> Result<()> {
        futures_util::future::try_join_all(self.members.iter().map(Server::start)).await.map(drop)
    }

    async fn initiate(&self) -> Result<()> {
        let members: Vec<Document> =
            (0..).zip(&self.members).map(|(id, member)| doc! { "_id": id, "host": member.address() }).collect();
        let is_config = matches!(self.role, Role::Config);
        let config = doc! {
            "_id": self.role.set_name(),
            "configsvr": is_config,
            "members": members,
            // A config server allows nothing else.
            "writeConcernMajorityJournalDefault": self.options.durable || is_config,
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

fn arguments(role: &Role, options: &MongoOptions) -> Vec<String> {
    let mut arguments = vec!["--bind_ip=127.0.0.1", "--nounixsocket", "--quiet"];
    arguments.push("--setParameter=diagnosticDataCollectionEnabled=false");
    match role {
        Role::Whole => {}
        Role::Config => arguments.push("--configsvr"),
        Role::Shard { .. } => arguments.push("--shardsvr"),
        Role::Router { config } => arguments.extend(["--configdb", config]),
    }
    // Either would wait 15 seconds for its clients before it shuts down.
    if role.is_router() {
        arguments.push("--setParameter=mongosShutdownTimeoutMillisForSignaledShutdown=100");
    } else {
        arguments.extend(["--dbpath=data", "--setParameter=shutdownTimeoutMillisForSignaledShutdown=100"]);
    }
    if options.members > 0 && !role.is_router() {
        arguments.extend(["--replSet", role.set_name()]);
    }
    if options.auth {
        arguments.push(if options.members > 0 { "--keyFile=keyfile" } else { "--auth" });
    }
    if options.tls.is_some() {
        arguments.extend(["--tlsMode=requireTLS", "--tlsCertificateKeyFile=server.pem", "--tlsCAFile=authority.pem"]);
        arguments.push("--tlsAllowConnectionsWithoutCertificates");
    }
    if !options.durable && !role.is_router() {
        // Small journal files make a server quick to start and to copy.
        arguments.push("--wiredTigerEngineConfigString=log=(file_max=16MB),checkpoint_sync=false");
    }
    arguments.into_iter().map(String::from).chain(options.arguments.iter().cloned()).collect()
}
