//! A `postgresql://` URI. Each option of its query is honoured, reported as having no effect, or refused by name.

use std::{path::PathBuf, time::Duration};

use percent_encoding::percent_decode_str;
use url::{ParseError, Position, Url};

use super::settings::{Settings, SslMode};

const FORM: &str = "write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with one host, \
                    and percent-encode any of / ? # @ in the password";

/// Options that tune another driver or a pooler. A URI is often shared with an application that sets them, and
/// neither what is stored nor who can read it depends on them.
const WITHOUT_EFFECT: [&str; 20] = [
    "client_encoding",
    "connection_limit",
    "fallback_application_name",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "load_balance_hosts",
    "pgbouncer",
    "pool_mode",
    "pool_timeout",
    "schema",
    "socket_timeout",
    "sslcompression",
    "sslnegotiation",
    "statement_cache_size",
    "supa",
    "target_session_attrs",
    "tcp_user_timeout",
    "uselibpqcompat",
];

/// What a URI says beyond [`Settings`]. Its files are left unread, since the config's keys may override them.
#[derive(Default)]
pub struct UriExtras {
    /// `sslrootcert`.
    pub authority_file: Option<PathBuf>,
    /// `sslcert`.
    pub certificate_file: Option<PathBuf>,
    /// `sslkey`.
    pub key_file: Option<PathBuf>,
    /// `channel_binding=require`.
    pub wants_channel_binding: bool,
    /// The names of the options that have no effect.
    pub unread: Vec<String>,
}

impl Settings {
    pub fn from_uri(uri: &str) -> Result<(Self, UriExtras), String> {
        let url = match Url::parse(uri) {
            // To libpq, a user with no host is one on this machine, or on the host that the query names.
            Err(ParseError::EmptyHost) => Url::parse(&uri.replacen("@/", "@localhost/", 1)),
            parsed => parsed,
        };
        let url = url.map_err(|error| format!("is not a URI ({error}): {FORM}"))?;
        // An unescaped delimiter moves a part of the password into what would be printed as the address.
        let is_cut_short =
            url.path().contains('@') && url.username().is_empty() || url[Position::AfterQuery..].contains('@');
        if !matches!(url.scheme(), "postgresql" | "postgres") || is_cut_short {
            return Err(format!("is not a Postgres URI: {FORM}"));
        }
        let defaults = Self::default();
        let mut settings = Self {
            host: decode(url.host_str().unwrap_or_default().trim_matches(['[', ']'])),
            port: url.port().unwrap_or(defaults.port),
            database: decode(url.path().trim_start_matches('/')),
            username: decode(url.username()),
            password: decode(url.password().unwrap_or_default()),
            ..defaults
        };
        let mut extras = UriExtras::default();
        let query = url.query().unwrap_or_default();
        for option in query.split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            if let Err(fault) = apply(name, decode(value), &mut settings, &mut extras) {
                // After an unescaped `?`, the rest of a password passes for options.
                return Err(if query.contains('@') { format!("is not a Postgres URI: {FORM}") } else { fault });
            }
        }
        if settings.host.contains(',') {
            return Err(format!("names several hosts: {FORM}"));
        }
        Ok((settings, extras))
    }
}

fn apply(name: &str, value: String, settings: &mut Settings, extras: &mut UriExtras) -> Result<(), String> {
    let wrong = |expected: &str| format!("sets {name} to {value:?}, where it must be {expected}");
    match (name, value.as_str()) {
        ("host", _) => settings.host = value,
        ("port", _) => settings.port = value.parse().map_err(|_| wrong("a number up to 65535"))?,
        ("dbname", _) => settings.database = value,
        ("user", _) => settings.username = value,
        ("password", _) => settings.password = value,
        ("application_name", _) => settings.application_name = value,
        ("options", _) => settings.options = Some(value),
        ("connect_timeout", _) => {
            let seconds: u32 = value.parse().map_err(|_| wrong("a number of seconds"))?;
            if seconds > 0 {
                settings.connect_timeout = Duration::from_secs(seconds.into());
            }
        }
        ("sslmode", _) => {
            let mode = SslMode::NAMES.iter().find(|(name, _)| *name == value);
            settings.ssl_mode = mode.ok_or_else(|| wrong(&SslMode::NAMES.map(|(name, _)| name).join(" or ")))?.1;
        }
        ("sslrootcert", "system") => extras.authority_file = None,
        ("sslrootcert", _) => extras.authority_file = Some(value.into()),
        ("sslcert", _) => extras.certificate_file = Some(value.into()),
        ("sslkey", _) => extras.key_file = Some(value.into()),
        ("channel_binding", "require") => extras.wants_channel_binding = true,
        // These ask for what sakia does anyway.
        ("channel_binding" | "gssencmode", "prefer" | "disable") | ("ssl", "true" | "1") | ("sslsni", "1") => {}
        _ if WITHOUT_EFFECT.contains(&name) => extras.unread.push(name.to_owned()),
        _ => {
            return Err(format!(
                "sets {name}, which sakia cannot honour: remove it. The query may set sslmode, sslrootcert, sslcert, \
                 sslkey, options, application_name, connect_timeout, host, port, dbname, user and password"
            ));
        }
    }
    Ok(())
}

fn decode(part: &str) -> String {
    percent_decode_str(part).decode_utf8().map_or_else(|_| part.to_owned(), String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uris_from_the_pages_of_vendors_are_read() {
        for (uri, address, mode) in [
            ("postgres://a:b@c/d?sslmode=require&channel_binding=require", "c:5432/d", SslMode::VerifyFull),
            ("postgres://a.ref:b@c:6543/d?pgbouncer=true&connection_limit=1", "c:6543/d", SslMode::VerifyFull),
            ("postgres://a:b@c/d?sslmode=verify-full&sslrootcert=system", "c:5432/d", SslMode::VerifyFull),
            ("postgres://a:b@c/d?sslmode=no-verify", "c:5432/d", SslMode::NoVerify),
            ("postgres://c/?user=a@corp&password=b&dbname=d&port=1&sslmode=disable", "c:1/d", SslMode::Disable),
            ("postgres://a:b@/d?host=/run/p:r:i", "/d?host=/run/p:r:i&port=5432", SslMode::VerifyFull),
        ] {
            let (settings, _) = Settings::from_uri(uri).unwrap();
            assert_eq!(settings.address(), format!("postgresql://{address}"));
            assert_eq!((settings.ssl_mode, settings.password.as_str()), (mode, "b"), "{uri}");
        }
        let (settings, _) = Settings::from_uri("postgres://a@c/d?options=endpoint%3Dep-1").unwrap();
        assert_eq!(settings.options.as_deref(), Some("endpoint=ep-1"));
    }

    #[test]
    fn a_refusal_names_the_option_and_no_part_of_a_password() {
        for (uri, expected) in [
            ("postgres://a:hunter2@b/c?sslpassword=hunter2", "sets sslpassword, which sakia cannot honour"),
            ("postgres://a:hunter2@b/c?gssencmode=require", "sets gssencmode"),
            ("postgres://a:hunter2@b/c?sslmode=on", "sets sslmode to \"on\", where it must be verify-full or"),
            ("postgres://a:hunter2@b/c?connect_timeout=soon", "a number of seconds"),
            ("postgres://a:hunter2@b,c/d", "several hosts"),
            ("postgres://a:hunter2@b:1,c:2/d", "with one host"),
            ("postgres://a:1?hunter2=x@b/c", "percent-encode"),
            ("postgres://a:1#hunter2@b/c", "percent-encode"),
            ("postgres://a:x@y?hunter2@b/c", "percent-encode"),
        ] {
            let message = Settings::from_uri(uri).err().unwrap();
            assert!(message.contains(expected) && !message.contains("hunter2"), "{uri} gave: {message}");
        }
    }
}
