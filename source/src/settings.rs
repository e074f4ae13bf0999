//! Where MongoDB is, and how to reach it safely.

use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use mongodb::options::{ClientOptions, ConnectionString, HostInfo, ServerAddress, Socks5Proxy};
use sakia_net::{DialError, resolve};
use tokio::sync::OnceCell;

use crate::firewall::Firewall;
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
    /// Started for the first client, if there are ranges.
    firewall: Arc<OnceCell<Socks5Proxy>>,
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
            firewall: Arc::default(),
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
            options.socks5_proxy = Some(self.firewall(&options).await?.clone());
        }
        Ok(options)
    }

    async fn firewall(&self, options: &ClientOptions) -> Result<&Socks5Proxy, String> {
        if options.socks5_proxy.is_some() {
            return Err("reject_ip_ranges cannot be applied behind the uri's proxyHost: remove one of them".into());
        }
        // The firewall would refuse these too, but the driver would tell of that only after a wait, and vaguely.
        for seed in &options.hosts {
            let ServerAddress::Tcp { host, .. } = seed else {
                return Err("reject_ip_ranges cannot be applied to a Unix socket".into());
            };
            if let Err(forbidden @ DialError::Rejected(..)) = resolve(host, 0, &self.reject_ip_ranges).await {
                return Err(forbidden.to_string());
            }
        }
        let started = self.firewall.get_or_try_init(|| Firewall::start(&self.reject_ip_ranges)).await;
        started.map_err(|error| format!("cannot listen on loopback, which reject_ip_ranges needs: {error}"))
    }
}
