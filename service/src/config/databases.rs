//! The sections that say how to reach MongoDB and Postgres.

use std::net::IpAddr;

use anyhow::Result;
use ipnet::IpNet;
use sakia_source::{Login, PostImages};
use sakia_storage::SslMode;

use super::section::Section;

/// Everything but public unicast, from IANA's registries of special addresses. For IPv6: all outside 2000::/3,
/// then the special blocks inside it.
const LOCAL_RANGES: &str = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
    192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 \
    ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20";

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

pub fn storage(section: &Section) -> Result<sakia_storage::Settings> {
    require_type(section, "postgresql", "sakia keeps its buckets only in Postgres")?;
    let (mut settings, unread) = match section.word("uri")? {
        Some(uri) => sakia_storage::Settings::from_uri(&uri).map_err(|why| section.error("uri", why))?,
        None => Default::default(),
    };
    for (option, _) in unread {
        match option.as_str() {
            "sslmode" if section.has("sslmode") => {}
            // Honouring the `sslmode=require` of a provider's URI would turn off checks that are on today.
            "sslmode" => section.warn(
                "uri",
                "sets sslmode, which has no effect there: verify-full applies unless storage.sslmode is set",
            ),
            _ => section.warn("uri", format!("sets {option}, which has no effect")),
        }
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
    tls(section, &mut settings)?;
    section.accept(&["batch_limits", "default_storage_version"]);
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

fn tls(section: &Section, settings: &mut sakia_storage::Settings) -> Result<()> {
    let modes = [("verify-full", SslMode::VerifyFull), ("verify-ca", SslMode::VerifyCa), ("disable", SslMode::Disable)];
    settings.ssl_mode = section.choice("sslmode", &modes)?.unwrap_or(settings.ssl_mode);
    if settings.ssl_mode == SslMode::Disable {
        for key in ["cacert", "client_certificate", "client_private_key", "tls_servername"] {
            if section.word(key)?.is_some() {
                section.warn(key, "has no effect, since sslmode is disable");
            }
        }
        return Ok(());
    }
    settings.ca_certificate = pem(section, "cacert")?;
    settings.tls_servername = section.word("tls_servername")?;
    settings.client_identity = match (pem(section, "client_certificate")?, pem(section, "client_private_key")?) {
        (Some(certificate), Some(key)) => Some((certificate, key)),
        (None, None) => None,
        _ => return Err(section.error("client_certificate", "and client_private_key must be set together")),
    };
    if settings.ssl_mode == SslMode::VerifyCa {
        if settings.ca_certificate.is_none() {
            return Err(section.error("sslmode", "is verify-ca, which needs `cacert`"));
        }
        section.warn(
            "sslmode",
            "is verify-ca, which here also accepts any certificate of a public authority: \
             prefer verify-full, with tls_servername if the certificate has another name",
        );
    }
    Ok(())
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

pub fn ip_ranges(section: &Section, key: &'static str) -> Result<Vec<IpNet>> {
    let mut ranges = Vec::new();
    for word in section.words(key)? {
        if word == "local" {
            ranges.extend(local_ranges());
            continue;
        }
        let range = word.parse().or_else(|_| word.parse::<IpAddr>().map(IpNet::from));
        ranges.push(
            range.map_err(|_| section.error(key, format!("has `{word}`: write a range as 10.0.0.0/8, or `local`")))?,
        );
    }
    Ok(ranges)
}

pub fn local_ranges() -> impl Iterator<Item = IpNet> {
    LOCAL_RANGES.split_whitespace().map(|range| range.parse().expect("the list is well formed"))
}
