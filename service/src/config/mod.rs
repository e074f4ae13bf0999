//! The config file of the reference service, read into plain data. See `docs/configuration.md`.
//!
//! Types that hold secrets have no `Debug`, and no message repeats a value that could be one.

mod databases;
mod locate;
mod secrets;
mod section;
#[cfg(test)]
mod tests;
mod text;
mod tree;

use std::cell::RefCell;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ipnet::{IpNet, Ipv6Net};
use tracing::Level;
use url::Url;

pub use self::locate::ConfigArgs;
use self::section::{Section, choose, one_of};
pub use self::text::{decode_text, read_text};
use self::tree::{Environment, Node};
use crate::observe::logging::{Format, Logging};

#[derive(Clone)]
pub struct Config {
    pub host: IpAddr,
    pub port: u16,
    /// Absent if the config lists no connection, which is enough to serve clients.
    pub source: Option<sakia_source::Settings>,
    /// The source again, with the login for uploads.
    pub uploads: Option<sakia_source::Settings>,
    pub storage: sakia_storage::Settings,
    /// Absent if rules are deployed through the CLI or the admin API.
    pub rules: Option<RulesSource>,
    /// Whether invalid `rules` stop the start, or only leave the stored rules in place.
    pub exit_on_invalid_rules: bool,
    pub client_auth: ClientAuth,
    /// None is empty.
    pub admin_tokens: Vec<String>,
    pub limits: Limits,
    pub compaction: Compaction,
    pub prometheus_port: Option<u16>,
    pub probes: Probes,
    pub auto_migrate: bool,
    pub logging: Logging,
    /// What the file says to no effect.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RulesSource {
    Path(PathBuf),
    Content(String),
    Base64(String),
}

#[derive(Clone, Default)]
pub struct ClientAuth {
    pub audience: Vec<String>,
    /// Each is http or https.
    pub jwks_uris: Vec<Url>,
    /// JWKs, each an object whose scalars are all strings.
    pub keys: Vec<serde_json::Value>,
    /// With `local` and `block_local_jwks` spelled out. Test addresses in their canonical form.
    pub reject_ip_ranges: Vec<IpNet>,
    /// Present only if `supabase` is on.
    pub supabase_secret: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Sync streams of one process.
    pub connections: usize,
    /// Of those. `None` is a share of them.
    pub connections_per_user: Option<usize>,
    /// Of one connection.
    pub buckets: usize,
    /// Of one connection.
    pub lookup_results: usize,
    /// Reads of bucket data that one process runs at once.
    pub read_concurrency: usize,
    pub checkpoint_request_retention: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compaction {
    /// The age of the floor.
    pub delay: Duration,
    /// How long superseded data may stay in a bucket that has too little garbage to be compacted for it.
    pub erase_within: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Probes {
    /// Whether a process that only replicates opens its port for them. One that serves clients always answers.
    pub http: bool,
    pub files: bool,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 20_000,
            connections_per_user: None,
            buckets: 10_000,
            lookup_results: 100_000,
            read_concurrency: 10,
            checkpoint_request_retention: Duration::from_secs(3_600),
        }
    }
}

impl ClientAuth {
    /// Why no token can pass, if that is so.
    pub fn fault(&self) -> Option<&'static str> {
        if self.supabase_secret.is_some() {
            None
        } else if self.keys.is_empty() && self.jwks_uris.is_empty() {
            Some(
                "client_auth has no key, so every client is refused: set client_auth.jwks_uri or client_auth.jwks.keys",
            )
        } else if self.audience.is_empty() {
            Some("client_auth.audience is empty, so every client is refused: list the `aud` of your tokens there")
        } else {
            None
        }
    }
}

impl RulesSource {
    pub fn read(&self) -> Result<String> {
        match self {
            Self::Path(path) => read_text(path).context("sync_config.path, which is relative to the config file"),
            Self::Content(text) | Self::Base64(text) => Ok(text.clone()),
        }
    }

    /// Where the rules are, for messages.
    pub fn name(&self) -> String {
        match self {
            Self::Path(path) => path.display().to_string(),
            Self::Content(_) => "sync_config.content".into(),
            Self::Base64(_) => "the base64 rules".into(),
        }
    }
}

impl Config {
    /// Reads YAML or JSON. `folder` is what `sync_config.path` is relative to.
    pub fn parse(text: &str, folder: &Path) -> Result<Self> {
        let secrets = secrets::read(folder)?;
        Self::parse_with(text, folder, &|name| locate::variable(name).or_else(|| secrets.get(name).cloned()))
    }

    fn parse_with(text: &str, folder: &Path, environment: Environment) -> Result<Self> {
        let tree = tree::parse(text, folder, environment)?;
        let warnings = RefCell::default();
        let config = Self::read(&Section::root(&tree, &warnings)?, folder, environment)?;
        Ok(Self { warnings: warnings.into_inner(), ..config })
    }

    fn read(root: &Section, folder: &Path, environment: Environment) -> Result<Self> {
        if root.has("streams") || root.has("bucket_definitions") {
            bail!(
                "it holds sync rules: keep those in a file of their own, and name it in the config's sync_config.path"
            );
        }
        if !root.has("storage") {
            bail!("storage is missing: add it, with `type: postgresql` and a `uri`");
        }
        root.accept(&["metadata", "parameters"]);
        let storage = root.section("storage")?;
        let api = root.section("api")?;
        let telemetry = root.section("telemetry")?;
        telemetry.accept(&["disable_telemetry_sharing", "internal_service_endpoint"]);
        let compaction = storage.section("compaction")?;
        let (rules, exit_on_invalid_rules) = rules(root, folder)?;
        let host = root.parse("host", "an IP address to listen on, such as 127.0.0.1 or ::", |word| match word {
            "localhost" => Some(Ipv4Addr::LOCALHOST.into()),
            _ => word.trim_matches(['[', ']']).parse().ok(),
        })?;
        let source = root.section("replication")?.only("connections")?.as_ref().map(databases::source).transpose()?;
        Ok(Self {
            host: host.unwrap_or(Ipv4Addr::UNSPECIFIED.into()),
            port: root.integer("port", 0..=65_535)?.unwrap_or(8080),
            uploads: databases::uploads(&root.section("uploads")?, source.as_ref())?,
            source,
            storage: databases::storage(&storage)?,
            rules,
            exit_on_invalid_rules,
            client_auth: client_auth(&root.section("client_auth")?)?,
            admin_tokens: api.words("tokens")?,
            limits: limits(&api.section("parameters")?)?,
            compaction: Compaction {
                delay: compaction.seconds("delay_seconds")?.unwrap_or(Duration::from_secs(15)),
                erase_within: compaction.seconds("erase_within_seconds")?.unwrap_or(Duration::from_secs(3_600)),
            },
            prometheus_port: telemetry.integer("prometheus_port", 0..=65_535)?.filter(|&port| port != 0),
            probes: probes(&root.section("healthcheck")?)?,
            auto_migrate: root.section("migrations")?.flag("disable_auto_migration")? != Some(true),
            logging: logging(&root.section("system")?.section("logging")?, environment)?,
            warnings: Vec::new(),
        })
    }

    /// The source, for a command that cannot do without it.
    pub fn require_source(&self) -> Result<&sakia_source::Settings> {
        self.source.as_ref().context(
            "the config names no source: add an entry with `type: mongodb` and a `uri` to replication.connections",
        )
    }

    /// Where another process of this machine reaches the port.
    pub fn local_address(&self) -> std::net::SocketAddr {
        let host = match self.host {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            host => host,
        };
        (host, self.port).into()
    }
}

fn rules(root: &Section, folder: &Path) -> Result<(Option<RulesSource>, bool)> {
    let section = match (root.has("sync_config"), root.has("sync_rules")) {
        (true, true) => return Err(root.error("sync_rules", "is the older name of sync_config: keep one of them")),
        (_, true) => root.section("sync_rules")?,
        _ => root.section("sync_config")?,
    };
    let path = section.word("path")?;
    let content = section.text("content")?;
    if path.is_some() && content.is_some() {
        section.warn("content", "has no effect, since `path` is set");
    }
    let source = path.map(|path| RulesSource::Path(folder.join(path))).or(content.map(RulesSource::Content));
    Ok((source, section.flag("exit_on_error")?.unwrap_or(true)))
}

fn client_auth(section: &Section) -> Result<ClientAuth> {
    let uris = section.words("jwks_uri")?;
    let uris = uris.iter().map(|uri| Url::parse(uri).ok().filter(|url| matches!(url.scheme(), "http" | "https")));
    let jwks_uris =
        uris.collect::<Option<_>>().ok_or_else(|| section.error("jwks_uri", "must be an http or https URL"))?;
    let mut reject_ip_ranges = databases::ip_ranges(section, "jwks_reject_ip_ranges")?;
    if section.flag("block_local_jwks")? == Some(true) {
        reject_ip_ranges.extend(databases::local_ranges().chain([Ipv6Net::default().into()]));
    }
    let uses_supabase = section.flag("supabase")? == Some(true);
    let secret = section.text("supabase_jwt_secret")?;
    if secret.is_some() && !uses_supabase {
        section.warn("supabase_jwt_secret", "has no effect without `supabase: true`");
    }
    Ok(ClientAuth {
        audience: section.words("audience")?,
        jwks_uris,
        keys: section.section("jwks")?.maps("keys")?.iter().map(Node::to_json).collect(),
        reject_ip_ranges,
        supabase_secret: secret.filter(|_| uses_supabase),
    })
}

fn limits(section: &Section) -> Result<Limits> {
    let count = |key| section.integer(key, 1..=1_000_000_000);
    let defaults = Limits::default();
    let retention = section.integer("checkpoint_request_retention_minutes", 1..=10_000_000)?;
    section.accept(&["bucket_count_cache_ttl_minutes"]);
    Ok(Limits {
        connections: count("max_concurrent_connections")?.unwrap_or(defaults.connections),
        connections_per_user: count("max_connections_per_user")?,
        buckets: count("max_buckets_per_connection")?.unwrap_or(defaults.buckets),
        lookup_results: count("max_parameter_query_results")?.unwrap_or(defaults.lookup_results),
        read_concurrency: count("max_data_fetch_concurrency")?.unwrap_or(defaults.read_concurrency),
        checkpoint_request_retention: retention.map_or(defaults.checkpoint_request_retention, Duration::from_mins),
    })
}

fn probes(healthcheck: &Section) -> Result<Probes> {
    let section = healthcheck.section("probes")?;
    let is_legacy = section.flag("use_legacy")? == Some(true) || !healthcheck.has("probes");
    Ok(Probes {
        http: section.flag("use_http")? == Some(true),
        files: section.flag("use_filesystem")? == Some(true) || is_legacy,
    })
}

fn logging(section: &Section, environment: Environment) -> Result<Logging> {
    fn overridden<T: Copy>(
        value: Option<T>,
        variable: &str,
        choices: &[(&str, T)],
        environment: Environment,
    ) -> Result<Option<T>> {
        match environment(variable).filter(|word| !word.is_empty()) {
            Some(word) => choose(word.trim(), choices)
                .map(Some)
                .with_context(|| format!("{variable} must be {}, not {word:?}", one_of(choices))),
            None => Ok(value),
        }
    }
    let levels = [
        ("error", Level::ERROR),
        ("warn", Level::WARN),
        ("info", Level::INFO),
        ("http", Level::INFO),
        ("verbose", Level::DEBUG),
        ("debug", Level::DEBUG),
        ("silly", Level::TRACE),
    ];
    let formats = [("text", Format::Text), ("json", Format::Json)];
    let is_production = environment("NODE_ENV").is_some_and(|mode| mode == "production");
    Ok(Logging {
        level: overridden(section.choice("level", &levels)?, "PS_LOG_LEVEL", &levels, environment)?
            .unwrap_or(Level::INFO),
        format: overridden(section.choice("format", &formats)?, "PS_LOG_FORMAT", &formats, environment)?
            .unwrap_or(if is_production { Format::Json } else { Format::Text }),
    })
}
