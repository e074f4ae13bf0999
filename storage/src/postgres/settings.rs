//! Where Postgres is, and how to reach it safely.

use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use url::Url;

/// How the server proves who it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SslMode {
    Disable,
    VerifyCa,
    VerifyFull,
}

/// It holds secrets, so it has no `Debug`: print [`Settings::address`].
#[derive(Clone)]
pub struct Settings {
    pub host: String,
    pub port: u16,
    pub database: String,
    pub username: String,
    pub password: String,
    pub ssl_mode: SslMode,
    /// PEM text.
    pub ca_certificate: Option<String>,
    /// A certificate and its private key, as PEM text.
    pub client_identity: Option<(String, String)>,
    /// The name that the server's certificate must carry, if it is not `host`.
    pub tls_servername: Option<String>,
    pub reject_ip_ranges: Vec<IpNet>,
    pub pool_size: u32,
    pub connect_timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            host: String::new(),
            port: 5432,
            database: String::new(),
            username: String::new(),
            password: String::new(),
            ssl_mode: SslMode::VerifyFull,
            ca_certificate: None,
            client_identity: None,
            tls_servername: None,
            reject_ip_ranges: Vec::new(),
            pool_size: 8,
            connect_timeout: Duration::from_secs(10),
        }
    }
}

impl Settings {
    /// Reads a `postgresql://` URI. Also returns the options of its query that have no effect.
    pub fn from_uri(uri: &str) -> Result<(Self, Vec<(String, String)>), String> {
        const FORM: &str = "write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, \
                            and percent-encode any of / ? # @ in the password";
        let url = Url::parse(uri).map_err(|error| format!("is not a URI ({error}): {FORM}"))?;
        // An unescaped delimiter moves a part of the password into what would be printed as the address.
        let is_cut_short = url[url::Position::BeforePath..].contains('@') && url.username().is_empty();
        if !matches!(url.scheme(), "postgresql" | "postgres") || is_cut_short {
            return Err(format!("is not a Postgres URI: {FORM}"));
        }
        let decode = |part: &str| percent_decode_str(part).decode_utf8().map_or_else(|_| part.to_owned(), String::from);
        let defaults = Self::default();
        let mut settings = Self {
            host: decode(url.host_str().unwrap_or_default().trim_matches(['[', ']'])),
            port: url.port().unwrap_or(defaults.port),
            database: decode(url.path().trim_start_matches('/')),
            username: decode(url.username()),
            password: decode(url.password().unwrap_or_default()),
            ..defaults
        };
        let mut unread = Vec::new();
        for (name, value) in url.query_pairs().into_owned() {
            if name != "connect_timeout" {
                unread.push((name, value));
                continue;
            }
            let seconds: u32 = value.parse().map_err(|_| "has a connect_timeout that is not a number of seconds")?;
            if seconds > 0 {
                settings.connect_timeout = Duration::from_secs(seconds.into());
            }
        }
        Ok((settings, unread))
    }

    /// The server and database, without secrets.
    pub fn address(&self) -> String {
        let host = if self.host.contains(':') { format!("[{}]", self.host) } else { self.host.clone() };
        format!("postgresql://{host}:{}/{}", self.port, self.database)
    }

    /// Whether [`Settings::connect_options`] fixes the IP address, and so must be asked again to follow DNS.
    pub fn pins_address(&self) -> bool {
        self.tls_servername.is_some() || !self.reject_ip_ranges.is_empty()
    }

    pub async fn connect_options(&self) -> Result<PgConnectOptions, String> {
        let mut options = PgConnectOptions::new_without_pgpass()
            .host(self.tls_servername.as_ref().unwrap_or(&self.host))
            .port(self.port)
            .database(&self.database)
            .username(&self.username)
            .password(&self.password)
            .application_name("sakia")
            .disable_statement_logging()
            .ssl_mode(match self.ssl_mode {
                SslMode::Disable => PgSslMode::Disable,
                SslMode::VerifyCa => PgSslMode::VerifyCa,
                SslMode::VerifyFull => PgSslMode::VerifyFull,
            });
        if let Some(certificate) = &self.ca_certificate {
            options = options.ssl_root_cert_from_pem(certificate.clone().into_bytes());
        }
        if let Some((certificate, key)) = &self.client_identity {
            options = options.ssl_client_cert_from_pem(certificate).ssl_client_key_from_pem(key);
        }
        if self.pins_address() {
            options = options.hostaddr(self.resolve().await?);
        }
        Ok(options)
    }

    /// The address that is checked is the one that is dialled, so a second DNS answer cannot slip past the ranges.
    async fn resolve(&self) -> Result<IpAddr, String> {
        let host = &self.host;
        let found = tokio::net::lookup_host((host.as_str(), self.port)).await;
        let found = found.map_err(|error| format!("cannot resolve {host}: {error}"))?;
        let addresses: Vec<IpAddr> = found.map(|address| address.ip().to_canonical()).collect();
        if let Some(ip) = addresses.iter().find(|ip| self.reject_ip_ranges.iter().any(|range| range.contains(*ip))) {
            return Err(format!("{host} has the address {ip}, which storage.reject_ip_ranges forbids"));
        }
        // Only one address can be tried, and containers often lack a route for IPv6.
        addresses.into_iter().min_by_key(IpAddr::is_ipv6).ok_or_else(|| format!("{host} has no address"))
    }
}
