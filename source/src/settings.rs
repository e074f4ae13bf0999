//! Where MongoDB is, and how to reach it safely.

use std::time::Duration;

use bson::doc;
use ipnet::IpNet;
use mongodb::Client;
use mongodb::options::{ClientOptions, ConnectionString, HostInfo, ServerAddress};

use crate::uri::{Login, Uri};

/// Short, so that a server that is down is reported and tried again soon. The URI can set another.
const SERVER_SELECTION_TIMEOUT: Duration = Duration::from_secs(5);

/// Where the document of an update event comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PostImages {
    /// It is looked up afterwards, so it may be a later version.
    #[default]
    Off,
    /// From the post-image, which sakia turns on for each collection.
    AutoConfigure,
    /// From the post-image, which the operator has turned on.
    ReadOnly,
}

/// It holds secrets, so it has no `Debug`: print [`Settings::address`].
#[derive(Clone)]
pub struct Settings {
    uri: Uri,
    connection: ConnectionString,
    /// The database of collections that the rules name without one.
    pub database: String,
    pub post_images: PostImages,
    pub reject_ip_ranges: Vec<IpNet>,
    /// The name of this connection in the admin API.
    pub id: String,
    pub tag: String,
}

impl Settings {
    /// Reads a `mongodb://` or `mongodb+srv://` URI. Also returns the names of its options that have no effect.
    pub fn from_uri(uri: &str, login: &Login) -> Result<(Self, Vec<&'static str>), String> {
        let (uri, unread) = Uri::split(uri)?;
        let uri = uri.with_login(login);
        let connection = uri.parse()?;
        let settings = Self {
            database: connection.default_database.clone().unwrap_or_default(),
            uri,
            connection,
            post_images: PostImages::default(),
            reject_ip_ranges: Vec::new(),
            id: "default".into(),
            tag: "default".into(),
        };
        Ok((settings, unread))
    }

    /// The same deployment, as another user.
    pub fn with_login(&self, login: &Login) -> Result<Self, String> {
        let uri = self.uri.with_login(login);
        Ok(Self { connection: uri.parse()?, uri, ..self.clone() })
    }

    /// The servers and database, without secrets.
    pub fn address(&self) -> String {
        let servers = match &self.connection.host_info {
            HostInfo::HostIdentifiers(hosts) => {
                format!("mongodb://{}", hosts.iter().map(ToString::to_string).collect::<Vec<_>>().join(","))
            }
            HostInfo::DnsRecord(name) => format!("mongodb+srv://{name}"),
            _ => "mongodb://".into(),
        };
        format!("{servers}/{}", self.database)
    }

    /// Uses the network only for `mongodb+srv://` and for `reject_ip_ranges`.
    pub async fn client_options(&self) -> Result<ClientOptions, String> {
        let parsed = ClientOptions::parse(self.connection.clone()).await;
        let mut options = parsed.map_err(|error| error.kind.to_string())?;
        options.app_name.get_or_insert_with(|| "sakia".into());
        options.server_selection_timeout.get_or_insert(SERVER_SELECTION_TIMEOUT);
        if !self.reject_ip_ranges.is_empty() {
            self.check_members(&options).await?;
        }
        Ok(options)
    }

    /// The driver dials every member that a server names, so ask the seeds for those names before it starts.
    async fn check_members(&self, options: &ClientOptions) -> Result<(), String> {
        for seed in &options.hosts {
            self.check_address(seed).await?;
        }
        if options.direct_connection == Some(true) {
            return Ok(());
        }
        let mut failure = String::new();
        for seed in &options.hosts {
            let mut direct = options.clone();
            (direct.hosts, direct.direct_connection) = (vec![seed.clone()], Some(true));
            let hello =
                async { Client::with_options(direct)?.database("admin").run_command(doc! { "hello": 1 }).await };
            match hello.await {
                Ok(reply) => {
                    let lists =
                        ["hosts", "passives", "arbiters"].into_iter().filter_map(|key| reply.get_array(key).ok());
                    let members: Vec<&str> = lists.flatten().filter_map(|member| member.as_str()).collect();
                    for member in members {
                        self.check_address(&ServerAddress::parse(member).map_err(|error| error.kind.to_string())?)
                            .await?;
                    }
                    return Ok(());
                }
                Err(error) => failure = error.kind.to_string(),
            }
        }
        Err(format!("cannot list the members to check them against reject_ip_ranges: {failure}"))
    }

    async fn check_address(&self, address: &ServerAddress) -> Result<(), String> {
        let ServerAddress::Tcp { host, .. } = address else {
            return Err("reject_ip_ranges cannot be applied to a Unix socket".into());
        };
        let found = tokio::net::lookup_host((host.as_str(), 0)).await;
        let found = found.map_err(|error| format!("cannot resolve {host}: {error}"))?;
        let mut addresses = found.map(|address| address.ip().to_canonical());
        match addresses.find(|ip| self.reject_ip_ranges.iter().any(|range| range.contains(ip))) {
            Some(ip) => Err(format!("{host} has the address {ip}, which reject_ip_ranges forbids")),
            None => Ok(()),
        }
    }
}
