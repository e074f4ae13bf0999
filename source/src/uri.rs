//! A MongoDB URI, as the driver is to read it.

use mongodb::options::ConnectionString;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

/// sakia reads the primary at majority, under deadlines of its own. URIs are often shared with an application
/// that sets these.
const OVERRULED_OPTIONS: [&str; 6] =
    ["socketTimeoutMS", "timeoutMS", "readPreference", "readPreferenceTags", "maxStalenessSeconds", "readConcernLevel"];

const FORM: &str = "write mongodb://USER:PASSWORD@HOST:PORT/DATABASE, \
                    and percent-encode any of / ? # @ : in the user name and password";

/// Credentials that are given apart from a URI. Each part overrides the URI's.
#[derive(Clone, Default)]
pub struct Login {
    pub username: Option<String>,
    pub password: Option<String>,
}

/// It holds secrets, so it has no `Debug`.
#[derive(Clone)]
pub(crate) struct Uri {
    scheme: String,
    /// Percent-encoded, as `password` is.
    username: Option<String>,
    password: Option<String>,
    /// The hosts and the database.
    path: String,
    /// Each as `name=value`.
    options: Vec<String>,
}

impl Uri {
    /// Also returns the names of the options that are left out.
    pub fn split(text: &str) -> Result<(Self, Vec<&'static str>), String> {
        let (scheme, rest) = text.split_once("://").ok_or_else(|| format!("is not a MongoDB URI: {FORM}"))?;
        let (server, query) = rest.split_once('?').unwrap_or((rest, ""));
        let mut uri =
            Self { scheme: scheme.into(), username: None, password: None, path: server.into(), options: Vec::new() };
        if let Some((credentials, path)) = server.rsplit_once('@') {
            let mut parts = credentials.splitn(2, ':').map(str::to_owned);
            uri.username = parts.next();
            uri.password = parts.next();
            uri.path = path.into();
        }
        let mut unread = Vec::new();
        for option in query.split('&').filter(|option| !option.is_empty()) {
            match OVERRULED_OPTIONS.iter().find(|overruled| overruled.eq_ignore_ascii_case(name(option))) {
                Some(overruled) => unread.push(*overruled),
                None => uri.options.push(option.into()),
            }
        }
        Ok((uri, unread))
    }

    /// The login goes into the text, since the driver drops `authSource` from a URI that has no user.
    pub fn with_login(&self, login: &Login) -> Self {
        let encode = |part: &String| utf8_percent_encode(part, NON_ALPHANUMERIC).to_string();
        Self {
            username: login.username.as_ref().map(encode).or_else(|| self.username.clone()),
            password: login.password.as_ref().map(encode).or_else(|| self.password.clone()),
            ..self.clone()
        }
    }

    pub fn parse(&self) -> Result<ConnectionString, String> {
        let error = match self.parse_up_to(self.options.len()) {
            Ok(connection) => return Ok(connection),
            Err(error) => error,
        };
        // The driver's errors repeat nothing of the URI. The option at fault is the first that leads to this error.
        let count = (0..=self.options.len()).find(|count| self.parse_up_to(*count).err().as_ref() == Some(&error));
        let culprit = count.and_then(|count| self.options[..count].last());
        // After an unescaped `?`, the rest of a password passes for options.
        let may_be_secret = self.options.iter().any(|option| option.contains('@'));
        match culprit {
            Some(option) if !may_be_secret => {
                Err(format!("sets {}, which sakia cannot use ({error}): remove or mend it", name(option)))
            }
            _ => Err(format!("is not a MongoDB URI that sakia can use ({error}): {FORM}")),
        }
    }

    /// Reads it with only its first `count` options.
    fn parse_up_to(&self, count: usize) -> Result<ConnectionString, String> {
        let credentials = match (&self.username, &self.password) {
            (None, None) => String::new(),
            (Some(username), None) => format!("{username}@"),
            (username, Some(password)) => format!("{}:{password}@", username.as_deref().unwrap_or_default()),
        };
        let text = format!("{}://{credentials}{}?{}", self.scheme, self.path, self.options[..count].join("&"));
        ConnectionString::parse(text).map_err(|error| error.kind.to_string())
    }
}

fn name(option: &str) -> &str {
    option.split('=').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str, login: &Login) -> Result<ConnectionString, String> {
        Uri::split(text)?.0.with_login(login).parse()
    }

    #[test]
    fn a_login_means_the_same_beside_the_uri_as_in_it() {
        let login = Login { username: Some("ann@corp".into()), password: Some("a/b?c:%".into()) };
        for rest in ["b/app", "b", "b/app?authSource=users", "b/app?authMechanism=SCRAM-SHA-256&authSource=users"] {
            let inside = parse(&format!("mongodb://ann%40corp:a%2Fb%3Fc%3A%25@{rest}"), &Login::default()).unwrap();
            for credentials in ["", "bea@", "bea:other@"] {
                let beside = parse(&format!("mongodb://{credentials}{rest}"), &login).unwrap();
                assert_eq!(beside.credential, inside.credential, "{credentials}{rest}");
            }
        }
    }

    #[test]
    fn uris_from_the_pages_of_vendors_are_read() {
        for text in [
            "mongodb+srv://ann:secret@cluster0.example.net/?retryWrites=true&w=majority&appName=Cluster0",
            "mongodb+srv://cluster0.example.net/app?authSource=%24external&authMechanism=MONGODB-AWS",
            "mongodb+srv://cluster0.example.net/app?authSource=%24external&authMechanism=MONGODB-X509",
            "mongodb://b/app?compressors=zstd,snappy,zlib&zlibCompressionLevel=3",
            "mongodb://b/app?appName=me@host",
            "mongodb://a:b@one,two/app?ssl=true&replicaSet=rs0&readPreference=secondaryPreferred&appName=@account@",
        ] {
            assert_eq!(parse(text, &Login::default()).err(), None, "{text}");
        }
    }

    #[test]
    fn a_refusal_names_the_option_and_no_part_of_a_password() {
        for (text, expected) in [
            ("mongodb://a:hunter2@b/c?w=1&tlsAllowInvalidHostnames=true&tls=true", "sets tlsAllowInvalidHostnames,"),
            ("mongodb://a:hunter2@b/c?authMechanism=hunter2", "sets authMechanism,"),
            ("mongodb://a:hunter2?x@b/c", "percent-encode"),
            ("mongodb://a:1?hunter2=x@b/c", "percent-encode"),
            ("mongodb://a:x@y?hunter2=x&z@b/c", "percent-encode"),
            ("hunter2", "is not a MongoDB URI"),
        ] {
            let message = parse(text, &Login::default()).unwrap_err();
            assert!(message.contains(expected) && !message.contains("hunter2"), "{text} gave: {message}");
        }
    }
}
