//! Where Postgres is, and how to reach it safely.

use std::time::Duration;

use ipnet::IpNet;

/// How the server proves who it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SslMode {
    Disable,
    /// The server proves nothing: the connection is encrypted, to whoever answers.
    NoVerify,
    VerifyCa,
    VerifyFull,
}

impl SslMode {
    /// For libpq the last three check no certificate. Providers put `require` in the URIs that they hand out, and
    /// pasting one must not turn the check off, so here they all mean the strictest mode.
    pub const NAMES: [(&str, Self); 7] = [
        ("verify-full", Self::VerifyFull),
        ("verify-ca", Self::VerifyCa),
        ("no-verify", Self::NoVerify),
        ("disable", Self::Disable),
        ("require", Self::VerifyFull),
        ("prefer", Self::VerifyFull),
        ("allow", Self::VerifyFull),
    ];
}

/// A certificate and its private key, as PEM text.
#[derive(Clone)]
pub struct ClientIdentity {
    pub certificate: String,
    pub private_key: String,
}

/// It holds secrets, so it has no `Debug`: print [`Settings::address`].
#[derive(Clone)]
pub struct Settings {
    /// A name, an IP address, or the folder of a Unix socket.
    pub host: String,
    pub port: u16,
    pub database: String,
    pub username: String,
    pub password: String,
    pub application_name: String,
    /// The server's command-line options for each session, as in `-c work_mem=8MB`.
    pub options: Option<String>,
    pub ssl_mode: SslMode,
    /// If this PEM text is given, no other authority is trusted.
    pub ca_certificate: Option<String>,
    pub client_identity: Option<ClientIdentity>,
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
            application_name: "sakia".into(),
            options: None,
            ssl_mode: SslMode::VerifyFull,
            ca_certificate: None,
            client_identity: None,
            tls_servername: None,
            reject_ip_ranges: Vec::new(),
            // A unified process holds up to 7 more, and 15 fit a small plan of 20.
            // With its own 7, a process then leaves a command room among the 15 sessions of a small pooler.
            pool_size: 5,
            connect_timeout: Duration::from_secs(10),
        }
    }
}

impl Settings {
    /// The server and database, without secrets.
    pub fn address(&self) -> String {
        let Self { host, port, database, .. } = self;
        if self.is_unix_socket() {
            format!("postgresql:///{database}?host={host}&port={port}")
        } else if host.contains(':') {
            format!("postgresql://[{host}]:{port}/{database}")
        } else {
            format!("postgresql://{host}:{port}/{database}")
        }
    }

    /// Postgres offers no TLS on a Unix socket.
    pub fn is_unix_socket(&self) -> bool {
        self.host.starts_with('/')
    }

    pub(super) fn server_name(&self) -> &str {
        self.tls_servername.as_deref().unwrap_or(&self.host)
    }
}
