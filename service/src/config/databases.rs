//! The sections that say how to reach MongoDB and Postgres.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use sakia_source::{Login, PostImages};
use sakia_storage::{ClientIdentity, ReplicaSettings, SslMode, UriExtras};

use super::ip_ranges::ip_ranges;
use super::section::Section;
use super::text::read_text;

const MOVE_TO_POSTGRES: &str = "\
is `mongodb`, but sakia keeps its buckets only in Postgres. It builds them from the source, so there is nothing to copy.
Create a Postgres database, and put this in place of the `storage` block:

storage:
  type: postgresql
  uri: postgresql://USER:PASSWORD@HOST:5432/DATABASE
  sslmode: verify-full # Or disable, on a private network such as that of compose.

docs/moving.md has the steps, and a compose service for Postgres";

const REPLICA_LAG_MAX: Duration = Duration::from_secs(1);
/// A process that waits much longer for a checkpoint counts as stale.
const REPLICA_LAG_SECONDS_MAX: f64 = 5.0;

pub fn source(section: &Section) -> Result<sakia_source::Settings> {
    require_type(section, "mongodb", "sakia replicates only from MongoDB")?;
    let uri = section.word("uri")?.ok_or_else(|| section.error("uri", "is missing: add mongodb://HOST/DATABASE"))?;
    let login = Login { username: section.text("username")?, password: section.text("password")? };
    let parsed = sakia_source::Settings::from_uri(&uri, &login);
    let (mut settings, unread) = parsed.map_err(|why| section.error("uri", why))?;
    for option in unread {
        section.warn(
            "uri",
            format!("sets {option}, which has no effect: sakia reads the primary under its own deadlines"),
        );
    }
    let modes =
        [("off", PostImages::Off), ("auto_configure", PostImages::AutoConfigure), ("read_only", PostImages::ReadOnly)];
    settings.post_images = section.choice("post_images", &modes)?.unwrap_or_default();
    settings.database = section.word("database")?.unwrap_or(settings.database);
    settings.id = section.word("id")?.unwrap_or(settings.id);
    settings.tag = section.word("tag")?.unwrap_or(settings.tag);
    settings.reject_ip_ranges = ip_ranges(section, "reject_ip_ranges")?;
    section.accept(&["heartbeat_interval_seconds", "slot_name_prefix", "debug_api"]);
    if settings.database.is_empty() {
        return Err(section.error("uri", "names no database: end its path with /DATABASE, or set `database`"));
    }
    Ok(settings)
}

/// The source's password is never tried for another user.
pub fn uploads(section: &Section, source: Option<&sakia_source::Settings>) -> Result<Option<sakia_source::Settings>> {
    let login = Login { username: section.text("username")?, password: section.text("password")? };
    match (&login.username, &login.password) {
        (None, None) => Ok(source.cloned()),
        (Some(_), None) => Err(section.error("password", "is missing: give it together with `username`")),
        (None, Some(_)) => Err(section.error("username", "is missing: give it together with `password`")),
        _ => source.map(|source| source.with_login(&login)).transpose().map_err(|why| section.error("username", why)),
    }
}

pub fn storage(section: &Section) -> Result<sakia_storage::Settings> {
    if section.word("type")?.is_some_and(|kind| kind.eq_ignore_ascii_case("mongodb")) {
        return Err(section.error("type", MOVE_TO_POSTGRES));
    }
    require_type(section, "postgresql", "sakia keeps its buckets only in Postgres")?;
    section.accept(&["batch_limits", "default_storage_version"]);
    postgres(section)
}

/// It takes nothing over from `storage`, so the primary's password is never sent to another server unasked.
pub fn read_replica(storage: &Section) -> Result<Option<ReplicaSettings>> {
    if !storage.has("read_replica") {
        return Ok(None);
    }
    let section = storage.section("read_replica")?;
    let what = format!("a number of seconds above 0 and up to {REPLICA_LAG_SECONDS_MAX}");
    let lag_max = section.parse("max_lag_seconds", what, |word| {
        let seconds = word.parse().ok().filter(|seconds| *seconds > 0.0 && *seconds <= REPLICA_LAG_SECONDS_MAX);
        seconds.map(Duration::from_secs_f64)
    })?;
    Ok(Some(ReplicaSettings { server: postgres(&section)?, lag_max: lag_max.unwrap_or(REPLICA_LAG_MAX) }))
}

fn postgres(section: &Section) -> Result<sakia_storage::Settings> {
    let (mut settings, extras) = match section.word("uri")? {
        Some(uri) => sakia_storage::Settings::from_uri(&uri).map_err(|why| section.error("uri", why))?,
        None => Default::default(),
    };
    for option in &extras.unread {
        section.warn("uri", format!("sets {option}, which has no effect"));
    }
    settings.host = section.word("hostname")?.unwrap_or(settings.host);
    settings.port = section.integer("port", 1..=65_535)?.unwrap_or(settings.port);
    settings.database = section.word("database")?.unwrap_or(settings.database);
    settings.username = section.text("username")?.unwrap_or(settings.username);
    settings.password = section.text("password")?.unwrap_or(settings.password);
    settings.pool_size = section.integer("max_pool_size", 1..=1_000)?.unwrap_or(settings.pool_size);
    let timeout = section.seconds("connect_timeout")?.filter(|timeout| !timeout.is_zero());
    settings.connect_timeout = timeout.unwrap_or(settings.connect_timeout);
    settings.reject_ip_ranges = ip_ranges(section, "reject_ip_ranges")?;
    if settings.is_unix_socket() && !settings.reject_ip_ranges.is_empty() {
        return Err(section.error("reject_ip_ranges", "cannot be applied to a Unix socket: remove it"));
    }
    tls(section, &extras, &mut settings)?;
    for (key, value) in
        [("hostname", &settings.host), ("database", &settings.database), ("username", &settings.username)]
    {
        if value.is_empty() {
            return Err(
                section.error(key, "is missing: set it, or give a uri as postgresql://USER:PASSWORD@HOST/DATABASE")
            );
        }
    }
    Ok(settings)
}

fn tls(section: &Section, extras: &UriExtras, settings: &mut sakia_storage::Settings) -> Result<()> {
    let has_authority_key = section.word("cacert")?.is_some();
    let has_authority = has_authority_key || extras.authority_file.is_some();
    settings.ssl_mode = match (section.choice("sslmode", &SslMode::NAMES)?, settings.ssl_mode) {
        (Some(SslMode::VerifyCa), _) if !has_authority => {
            return Err(section.error("sslmode", "is verify-ca, which needs `cacert`"));
        }
        (Some(of_key), _) => of_key,
        // Anyone can have a certificate from a public authority, so only its name proves anything.
        (None, SslMode::VerifyCa) if !has_authority => SslMode::VerifyFull,
        (None, SslMode::Disable | SslMode::NoVerify) if has_authority_key => {
            section.warn("uri", "has an sslmode that checks no certificate, which `cacert` overrides");
            SslMode::VerifyFull
        }
        (None, of_uri) => of_uri,
    };
    if extras.wants_channel_binding {
        // Channel binding and the check of the certificate both rule out a man in the middle.
        if matches!(settings.ssl_mode, SslMode::Disable | SslMode::NoVerify) {
            let cure = "remove it, or set sslmode to verify-full";
            return Err(section.error("uri", format!("sets channel_binding, which sakia cannot honour: {cure}")));
        }
        section.warn("uri", "sets channel_binding, which has no effect: sakia checks the server's certificate instead");
    }
    if settings.ssl_mode == SslMode::Disable {
        for key in ["cacert", "client_certificate", "client_private_key", "tls_servername"] {
            if section.word(key)?.is_some() {
                section.warn(key, "has no effect, since sslmode is disable");
            }
        }
        return Ok(());
    }
    if settings.ssl_mode == SslMode::NoVerify {
        section.warn("sslmode", "is no-verify, so whoever answers at that address gets the password and the data");
    }
    settings.tls_servername = section.word("tls_servername")?;
    settings.ca_certificate = pem_or_file(section, "cacert", "sslrootcert", extras.authority_file.as_deref())?;
    let certificate = pem_or_file(section, "client_certificate", "sslcert", extras.certificate_file.as_deref())?;
    let private_key = pem_or_file(section, "client_private_key", "sslkey", extras.key_file.as_deref())?;
    settings.client_identity = match (certificate, private_key) {
        (Some(certificate), Some(private_key)) => Some(ClientIdentity { certificate, private_key }),
        (None, None) => None,
        _ => {
            let message = "and client_private_key (or the uri's sslcert and sslkey) must be set together";
            return Err(section.error("client_certificate", message));
        }
    };
    Ok(())
}

/// The text of `key`, or else that of the file which the URI's `option` names.
fn pem_or_file(section: &Section, key: &'static str, option: &str, file: Option<&Path>) -> Result<Option<String>> {
    match (pem(section, key)?, file) {
        (None, Some(file)) => {
            read_text(file).map(Some).map_err(|error| section.error("uri", format!("sets {option}, but {error:#}")))
        }
        (text, _) => Ok(text),
    }
}

/// An env file cannot hold a line break, so PEM text often comes with `\n` spelled out.
fn pem(section: &Section, key: &'static str) -> Result<Option<String>> {
    match section.word(key)? {
        Some(text) if text.contains("-----BEGIN") => Ok(Some(text.replace("\\n", "\n") + "\n")),
        Some(_) => Err(section.error(key, "must be PEM text, and has no -----BEGIN: for a path, write `!file PATH`")),
        None => Ok(None),
    }
}

fn require_type(section: &Section, supported: &str, limit: &str) -> Result<()> {
    match section.word("type")? {
        Some(kind) if kind.eq_ignore_ascii_case(supported) => Ok(()),
        Some(kind) => Err(section.error("type", format!("is `{kind}`, but {limit}: use `type: {supported}`"))),
        None => Err(section.error("type", format!("is missing: add `type: {supported}`"))),
    }
}
