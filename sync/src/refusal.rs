//! The one table of refusals. `docs/errors.md` gives the cause and cure of each.

use std::fmt;

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident = $status:literal $code:literal,)*) => {
        /// Why a request is refused.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kind {
            $($(#[$doc])* $kind,)*
        }

        impl Kind {
            #[cfg(test)]
            const ALL: &[Self] = &[$(Self::$kind,)*];

            /// Of HTTP.
            pub fn status(self) -> u16 {
                match self {
                    $(Self::$kind => $status,)*
                }
            }

            /// SDKs fetch a new token when it starts with `PSYNC_S21`.
            pub fn code(self) -> &'static str {
                match self {
                    $(Self::$kind => $code,)*
                }
            }
        }
    };
}

kinds! {
    /// A field is missing, of the wrong type or past its limit.
    Invalid = 400 "PSYNC_S2001",
    MalformedJson = 400 "FST_ERR_CTP_INVALID_JSON_BODY",
    EmptyJson = 400 "FST_ERR_CTP_EMPTY_JSON_BODY",
    BadToken = 401 "PSYNC_S2101",
    ExpiredToken = 401 "PSYNC_S2103",
    LongLivedToken = 401 "PSYNC_S2104",
    WrongAudience = 401 "PSYNC_S2105",
    NoToken = 401 "PSYNC_S2106",
    UnreadableKeys = 401 "PSYNC_S2204",
    NotFound = 404 "PSYNC_S2002",
    /// The client took too long.
    Late = 408 "PSYNC_S2001",
    DeploymentInProgress = 409 "PSYNC_S4106",
    TooLarge = 413 "FST_ERR_CTP_BODY_TOO_LARGE",
    WrongMediaType = 415 "FST_ERR_CTP_INVALID_MEDIA_TYPE",
    InvalidRules = 422 "PSYNC_R0001",
    NoSource = 422 "PSYNC_S4001",
    NoActiveRules = 422 "PSYNC_S4104",
    RulesFromConfig = 422 "PSYNC_S4105",
    /// Connections or requests.
    TooMany = 429 "PSYNC_S2304",
    Failed = 500 "PSYNC_S2001",
    /// Or lookup results.
    TooManyBuckets = 500 "PSYNC_S2305",
    /// A database cannot be read, or is behind.
    Unavailable = 503 "PSYNC_S2001",
    NoCheckpoint = 503 "PSYNC_S2302",
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub kind: Kind,
    pub description: String,
    pub details: Option<String>,
    /// For the log alone, as it may name hosts and tables.
    pub cause: Option<String>,
}

impl Refusal {
    pub fn new(kind: Kind, description: impl Into<String>) -> Self {
        Self { kind, description: description.into(), details: None, cause: None }
    }

    pub fn with_details(self, details: impl Into<String>) -> Self {
        Self { details: Some(details.into()), ..self }
    }

    /// A well-formed request with a field that is missing, of the wrong type or past its limit.
    pub fn invalid(details: impl Into<String>) -> Self {
        Self::new(Kind::Invalid, "The request is not valid").with_details(details)
    }

    /// A failure of the service.
    pub fn internal(cause: impl fmt::Display) -> Self {
        Self {
            cause: Some(format!("{cause:#}")),
            ..Self::new(Kind::Failed, "The service failed; its log has the cause")
        }
    }
}

/// The form that RSocket ERROR frames carry.
impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}] {}", self.kind.code(), self.description)?;
        self.details.iter().try_for_each(|details| write!(f, "\n  {details}"))
    }
}

impl std::error::Error for Refusal {}

/// The start of a client's text, short enough to repeat in a message.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(200) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_manual_lists_exactly_the_codes_and_statuses_of_the_table() {
        let mut listed = BTreeSet::new();
        for row in include_str!("../../docs/errors.md").lines().filter(|line| line.starts_with("| `")) {
            let cells: Vec<&str> = row.split('|').map(str::trim).collect();
            let status: u16 = cells[2].parse().unwrap();
            listed.extend(cells[1].split(", ").map(|code| (code.trim_matches('`'), status)));
        }
        assert_eq!(listed, Kind::ALL.iter().map(|kind| (kind.code(), kind.status())).collect());
    }
}
