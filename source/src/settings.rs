//! Where MongoDB is, and how to reach it safely.

use std::time::Duration;

use bson::doc;
use ipnet::IpNet;
use mongodb::Client;
use mongodb::options::{ClientOptions, ConnectionString, HostInfo, ServerAddress};

/// Short, so that a server that is down is reported and tried again soon. The URI can set another.
const SERVER_SELECTION_TIMEOUT: Duration = Duration::from_secs(5);

/// sakia reads the primary at majority, under deadlines of its own. URIs are often shared with an application
/// that sets these.
const OVERRULED_OPTIONS: [&str; 6] =
    ["socketTimeoutMS", "timeoutMS", "readPreference", "readPreferenceTags", "maxStalenessSeconds", "readConcernLevel"];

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
    connection: ConnectionString,
    /// The database of collections that the rules name without one.
    pub database: String,
    /// Overrides the URI's.
    pub username: Option<String>,
    /// Overrides the URI's.
    pub password: Option<String>,
    pub post_images: PostImages,
    pub reject_ip_ranges: Vec<IpNet>,
    /// The name of this connection in the admin API.
    pub id: String,
    pub tag: String,
}

impl Settings {
    /// Reads a `mongodb://` or `mongodb+srv://` URI. Also returns the names of its options that have no effect.
    pub fn from_uri(uri: &str) -> Result<(Self, Vec<&'static str>), String> {
        let (server, query) = uri.split_once('?').unwrap_or((uri, ""));
        // An unescaped `?` in the password would otherwise make its first half a host name.
        if query.contains('@') && !server.contains('@') && !query.to_ascii_lowercase().contains("authmechanism=") {
            return Err("is not a MongoDB URI: percent-encode any of / ? # @ : in the user name and password".into());
        }
        let (mut kept, mut unread) = (Vec::new(), Vec::new());
        for option in query.split('&').filter(|option| !option.is_empty()) {
            let name = option.split('=').next().unwrap_or_default();
            match OVERRULED_OPTIONS.iter().find(|overruled| overruled.eq_ignore_ascii_case(name)) {
                Some(overruled) => unread.push(*overruled),
                None => kept.push(option),
            }
        }
        let uri = if kept.is_empty() { server.to_owned() } else { format!("{server}?{}", kept.join("&")) };
        let connection = ConnectionString::parse(uri).map_err(|error| {
            format!(
                "is not a MongoDB URI that sakia can use ({}): write mongodb://USER:PASSWORD@HOST:PORT/DATABASE",
                error.kind
            )
        })?;
        let settings = Self {
            database: connection.default_database.clone().unwrap_or_default(),
            connection,
            username: None,
            password: None,
            post_images: PostImages::default(),
            reject_ip_ranges: Vec::new(),
            id: "default".into(),
            tag: "default".into(),
        };
        Ok((settings, unread))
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
        let mut connection = self.connection.clone();
        if self.username.is_some() || self.password.is_some() {
            let credential = connection.credential.get_or_insert_default();
            credential.username = self.username.clone().or(credential.username.take());
            credential.password = self.password.clone().or(credential.password.take());
        }
        let mut options = ClientOptions::parse(connection).await.map_err(|error| error.kind.to_string())?;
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
