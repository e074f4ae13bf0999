//! The whole config.

use std::cell::RefCell;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

use anyhow::{Context, Result, bail};
use sakia_replicator::Compaction;
use sakia_sync::Limits;
use sakia_uploads::Uploader;

use super::client_auth::ClientAuth;
use super::compaction::read_compaction;
use super::environment::{Environment, variable};
use super::limits::read_limits;
use super::probes::Probes;
use super::rules_source::RulesSource;
use super::section::Section;
use super::{databases, hook, logging, secrets, tree};
use crate::observe::logging::Logging;

#[derive(Clone)]
pub struct Config {
    pub host: IpAddr,
    pub port: u16,
    /// Absent if the config lists no connection, which is enough to serve clients.
    pub source: Option<sakia_source::Settings>,
    /// The source again, with the login for uploads.
    pub uploads: Option<sakia_source::Settings>,
    pub hook: Option<sakia_uploads::HookSettings>,
    pub storage: sakia_storage::Settings,
    pub read_replica: Option<sakia_storage::ReplicaSettings>,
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

impl Config {
    /// Reads YAML or JSON. `folder` is what `sync_config.path` and `!file` are relative to.
    pub fn parse(text: &str, folder: &Path) -> Result<Self> {
        let secrets = secrets::read(folder)?;
        Self::parse_with(text, folder, &|name| variable(name).or_else(|| secrets.get(name).cloned()))
    }

    pub(super) fn parse_with(text: &str, folder: &Path, environment: Environment) -> Result<Self> {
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
        let sync_config = sync_config(root)?;
        let host = root.parse("host", "an IP address to listen on, such as 127.0.0.1 or ::", |word| match word {
            "localhost" => Some(Ipv4Addr::LOCALHOST.into()),
            _ => word.trim_matches(['[', ']']).parse().ok(),
        })?;
        let source = root.section("replication")?.only("connections")?.as_ref().map(databases::source).transpose()?;
        let uploads = root.section("uploads")?;
        let database = databases::storage(&storage)?;
        let client_auth = ClientAuth::read(&root.section("client_auth")?)?;
        let mut rejected = [&database.reject_ip_ranges[..], &client_auth.reject_ip_ranges].concat();
        rejected.extend(source.iter().flat_map(|source| &source.reject_ip_ranges));
        Ok(Self {
            host: host.unwrap_or(Ipv4Addr::UNSPECIFIED.into()),
            port: root.integer("port", 0..=65_535)?.unwrap_or(8080),
            uploads: databases::uploads(&uploads, source.as_ref())?,
            hook: hook::read(&uploads.section("hook")?, rejected)?,
            source,
            storage: database,
            read_replica: databases::read_replica(&storage)?,
            rules: RulesSource::named_in(&sync_config, folder)?,
            exit_on_invalid_rules: sync_config.flag("exit_on_error")?.unwrap_or(true),
            client_auth,
            admin_tokens: api.words("tokens")?,
            limits: read_limits(&api.section("parameters")?)?,
            compaction: read_compaction(&storage.section("compaction")?)?,
            prometheus_port: telemetry.integer("prometheus_port", 0..=65_535)?.filter(|&port| port != 0),
            probes: Probes::read(&root.section("healthcheck")?)?,
            auto_migrate: root.section("migrations")?.flag("disable_auto_migration")? != Some(true),
            logging: logging::read(&root.section("system")?.section("logging")?, environment)?,
            warnings: Vec::new(),
        })
    }

    /// The source, for a command that cannot do without it.
    pub fn require_source(&self) -> Result<&sakia_source::Settings> {
        self.source.as_ref().context(
            "the config names no source: add an entry with `type: mongodb` and a `uri` to replication.connections",
        )
    }

    /// `None` if the config names no source. It connects at its first use.
    pub fn uploader(&self) -> Option<Uploader> {
        Some(Uploader::new(self.uploads.as_ref()?).with_hook(self.hook.clone()))
    }

    /// Where another process of this machine reaches the port.
    pub fn local_address(&self) -> SocketAddr {
        let host = match self.host {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            host => host,
        };
        (host, self.port).into()
    }
}

fn sync_config<'a>(root: &Section<'a>) -> Result<Section<'a>> {
    let has_older_name = root.has("sync_rules");
    if root.has("sync_config") && has_older_name {
        return Err(root.error("sync_rules", "is the older name of sync_config: keep one of them"));
    }
    root.section(if has_older_name { "sync_rules" } else { "sync_config" })
}
