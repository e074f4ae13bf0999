//! What can go wrong in MongoDB, sorted by what happens next.

use std::time::Duration;

use bson::{RawBsonRef, RawDocument};
use mongodb::error::{ErrorKind, TRANSIENT_TRANSACTION_ERROR, UNKNOWN_TRANSACTION_COMMIT_RESULT};
use sakia_source::{ATLAS_ERROR, lacks_right};

use crate::refused::{Code, Refused};

pub const DUPLICATE_KEY: i32 = 11_000;
const VALIDATION_FAILURE: i32 = 121;
const DESCRIPTION_CHARS_MAX: usize = 1000;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("{0}")]
    Settings(String),
    #[error("MongoDB did not answer within {} s. Check the network and the server's load", .0.as_secs())]
    Deadline(Duration),
    #[error("MongoDB sent a reply that sakia cannot read: {0}")]
    Reply(#[from] bson::error::Error),
    #[error("a receipt is not yet committed on a majority of MongoDB's members")]
    UnsettledReceipt,
    #[error("other uploads hold all the memory for large documents")]
    Crowded {
        /// What the transaction needs in all.
        bytes: usize,
    },
    #[error("too many uploads wait for documents that others are writing, or for memory")]
    TooManyWaiting,
    #[error("MongoDB has refused the update that locks a document")]
    LockRefused,
    #[error("an update changes a shard key")]
    ShardKey,
    /// The rules allow the transaction, and it has been rolled back so that the hook can be asked.
    #[error("the hook has yet to be asked")]
    HookUnasked,
    #[error("the upload hook {0}")]
    Hook(String),
    /// Why a replay leaves the work as it is.
    #[error("{0}")]
    Skipped(String),
    /// MongoDB's own message is left out, since it can repeat stored values.
    #[error("MongoDB refused a write with error {code}")]
    Statement {
        code: i32,
        index: usize,
        /// Those that a unique index or the validator has named.
        fields: Vec<String>,
        /// What the validator's author wrote about the parts that failed.
        descriptions: Vec<String>,
    },
    /// A shared tier of Atlas has refused a statement, and only its message says why.
    #[error("{}", explain_refusal(ATLAS_ERROR, .0))]
    Atlas(String),
    #[error("a document nests deeper than Atlas's free tier allows")]
    TooDeepForAtlas,
    #[error("{}", explain(.0))]
    Driver(#[from] mongodb::error::Error),
}

/// Why an attempt ended without a commit.
#[derive(Debug)]
pub enum Stop {
    Refused(Refused),
    /// MongoDB has failed the write of this operation.
    Write {
        fault: Fault,
        operation_index: usize,
    },
    Fault(Fault),
}

impl From<Refused> for Stop {
    fn from(refused: Refused) -> Self {
        Self::Refused(refused)
    }
}

impl<E: Into<Fault>> From<E> for Stop {
    fn from(fault: E) -> Self {
        Self::Fault(fault.into())
    }
}

impl Fault {
    /// From an entry of `writeErrors`.
    pub(super) fn of_statement(error: &RawDocument) -> Result<Self, bson::error::Error> {
        if error.get_i32("code")? == ATLAS_ERROR {
            return Ok(Self::Atlas(error.get_str("errmsg")?.to_owned()));
        }
        let mut fields = Vec::new();
        collect_fields(RawBsonRef::Document(error), "", &mut fields);
        let mut descriptions = Vec::new();
        collect_descriptions(RawBsonRef::Document(error), &mut descriptions);
        Ok(Self::Statement {
            code: error.get_i32("code")?,
            index: error.get_i32("index")? as usize,
            fields,
            descriptions,
        })
    }

    /// The fields that were named, if a unique index or the validator has refused a write.
    pub(super) fn blamed_fields(&self) -> Option<&[String]> {
        match self {
            Self::Statement { code: DUPLICATE_KEY | VALIDATION_FAILURE, fields, .. } => Some(fields),
            _ => None,
        }
    }

    /// The code of an error that committed nothing, and is known neither to pass nor to last.
    pub(super) fn unknown_code(&self) -> Option<i32> {
        let may_be_committed =
            matches!(self, Self::Driver(error) if error.contains_label(UNKNOWN_TRANSACTION_COMMIT_RESULT));
        let is_known = may_be_committed || self.is_transient() || self.lasting().is_some();
        self.code().filter(|code| !is_known && (!PASSING.contains(code) || self.is_unexplained_by_atlas()))
    }

    /// Whether Atlas has refused for another cause than a missing right or a full quota, which both pass.
    pub(super) fn is_unexplained_by_atlas(&self) -> bool {
        let message = match self {
            Self::Atlas(message) => message,
            Self::Driver(error) if let ErrorKind::Command(failure) = &*error.kind => &failure.message,
            _ => return false,
        };
        self.code() == Some(ATLAS_ERROR) && !lacks_right(ATLAS_ERROR, message) && !message.contains("quota")
    }

    pub(super) fn code(&self) -> Option<i32> {
        match self {
            Self::Statement { code, .. } => Some(*code),
            Self::Atlas(_) => Some(ATLAS_ERROR),
            Self::Driver(error) if let ErrorKind::Command(failure) = &*error.kind => Some(failure.code),
            _ => None,
        }
    }

    /// Whether nothing was committed, and another attempt may succeed at once.
    pub(super) fn is_transient(&self) -> bool {
        match self {
            Self::Driver(error) => {
                error.contains_label(TRANSIENT_TRANSACTION_ERROR)
                    && !matches!(*error.kind, ErrorKind::ServerSelection { .. })
            }
            Self::UnsettledReceipt => true,
            _ => self.is_conflict(),
        }
    }

    /// For an update: its filter lacks the shard key, or it is not alone in its command.
    pub(super) fn is_over_shard_key(&self) -> bool {
        matches!(self.code(), Some(31_025 | 72 | 283))
    }

    pub(super) fn is_conflict(&self) -> bool {
        self.code() == Some(112)
    }

    /// What to tell the user, if the write would fail each time: the code, the part of the rule, and why.
    pub(super) fn lasting(&self) -> Option<(Code, &'static str, String)> {
        if let Self::TooDeepForAtlas = self {
            return Some((Code::InvalidData, "size", self.to_string()));
        }
        let code = self.code().filter(|_| !self.is_transient())?;
        let (error_code, part, why) = match code {
            DUPLICATE_KEY => (Code::UniqueViolation, "unique", "a value that must be unique is taken"),
            VALIDATION_FAILURE => {
                let mut why = "the collection's validator refuses the document".to_owned();
                if let Self::Statement { descriptions, .. } = self
                    && !descriptions.is_empty()
                {
                    why += &format!(": {:.DESCRIPTION_CHARS_MAX$}", descriptions.join("; "));
                }
                return Some((Code::DocumentValidationFailure, "validator", why));
            }
            // The document, the transaction or the nesting.
            10_334 | 17_419 | 17_420 | 257 | 388 | 15 => {
                (Code::InvalidData, "size", "it is more than MongoDB can take")
            }
            // Keys that start with `$`, or are empty, where MongoDB allows none.
            52 | 55 | 56 | 57 => (Code::InvalidData, "types", "MongoDB cannot store one of its keys"),
            // A view, or a capped or time series collection.
            166 | 263 => (Code::UnclassifiedError, "mongodb", "MongoDB cannot write this collection in a transaction"),
            // A geospatial, text, hashed or compound index, or the shard key.
            61 | 66 | 171 | 201 | 13_026 | 13_027 | 13_067 | 13_068 | 16_746 | 16_755 | 16_756 | 16_766 | 16_804
            | 17_261 | 17_262 | 17_280 => {
                let why = format!("an index of the collection cannot hold one of its values (MongoDB's error {code})");
                return Some((Code::UnclassifiedError, "mongodb", why));
            }
            _ => return None,
        };
        Some((error_code, part, why.to_owned()))
    }
}

/// Errors that come from the server's state: the network, rights, locks, deadlines, elections, shutdown, sharding,
/// memory, disk and quota. They never become refusals, since one shard can have them while another takes writes.
const PASSING: [i32; 41] = [
    6, 7, 13, 18, 24, 46, 50, 63, 64, 70, 82, 89, 91, 117, 133, 134, 146, 150, 189, 202, 246, 249, 251, 262, 267, 272,
    325, 365, 384, 462, 8000, 9001, 10_107, 11_600, 11_601, 11_602, 12_501, 13_388, 13_435, 13_436, 14_031,
];

/// Gathers the top-level fields that an error's details name. `key` is the one under which `value` stands.
fn collect_fields(value: RawBsonRef, key: &str, fields: &mut Vec<String>) {
    let top_level = |path: &str| path.split('.').next().unwrap_or(path).to_owned();
    match (key, value) {
        ("consideredValue" | "consideredValues" | "keyValue" | "specifiedAs", _) => {}
        ("keyPattern", RawBsonRef::Document(pattern)) => {
            fields.extend(pattern.iter().flatten().map(|(path, _)| top_level(path.as_str())));
        }
        ("propertyName" | "missingProperties", RawBsonRef::String(path)) => fields.push(top_level(path)),
        (_, RawBsonRef::Array(items)) => items.into_iter().flatten().for_each(|item| collect_fields(item, key, fields)),
        (_, RawBsonRef::Document(members)) => {
            // A validator in the query language names its field only in the clause that failed.
            let is_query = members.get_str("operatorName").is_ok_and(|name| name.starts_with('$') && name != "$expr");
            if let Some(clause) = members.get_document("specifiedAs").ok().filter(|_| is_query) {
                collect_fields(RawBsonRef::Document(clause), "keyPattern", fields);
            }
            members.iter().flatten().for_each(|(key, member)| collect_fields(member, key.as_str(), fields));
        }
        _ => {}
    }
}

/// Goes only where MongoDB nests its reasons, since a stored value may have a `description` too.
fn collect_descriptions(value: RawBsonRef, descriptions: &mut Vec<String>) {
    const REASONS: [&str; 6] = [
        "errInfo",
        "details",
        "schemaRulesNotSatisfied",
        "propertiesNotSatisfied",
        "schemasNotSatisfied",
        "clausesNotSatisfied",
    ];
    match value {
        RawBsonRef::Array(items) => {
            items.into_iter().flatten().for_each(|item| collect_descriptions(item, descriptions))
        }
        RawBsonRef::Document(members) => {
            for (key, member) in members.iter().flatten() {
                match (key.as_str(), member.as_str()) {
                    ("description", Some(text)) if !descriptions.iter().any(|own| own == text) => {
                        descriptions.push(text.to_owned())
                    }
                    (key, _) if REASONS.contains(&key) => collect_descriptions(member, descriptions),
                    _ => {}
                }
            }
        }
        _ => {}
    }
}

fn explain(error: &mongodb::error::Error) -> String {
    match &*error.kind {
        ErrorKind::Command(failure) if matches!(failure.code, 13 | ATLAS_ERROR) => {
            explain_refusal(failure.code, &failure.message)
        }
        ErrorKind::Command(failure) => format!("MongoDB error {} ({})", failure.code, failure.code_name),
        ErrorKind::Authentication { .. } => {
            "MongoDB refused the login for uploads. Check the username and password".into()
        }
        kind => format!("cannot reach MongoDB's primary ({:.500})", kind.to_string()),
    }
}

fn explain_refusal(code: i32, message: &str) -> String {
    if lacks_right(code, message) {
        "MongoDB's user lacks a right that uploads need. `sakia test-connection` names it".into()
    } else {
        format!("Atlas refused a command: {message:.300}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_errors_that_the_data_causes_are_refusals() {
        let cases = [
            (11_000, Some(Code::UniqueViolation)),
            (121, Some(Code::DocumentValidationFailure)),
            (388, Some(Code::InvalidData)),
            (16_755, Some(Code::UnclassifiedError)),
            (112, None),
            (13, None),
            (14_031, None),
            (1, None),
        ];
        for (code, expected) in cases {
            let fault = Fault::Statement { code, index: 0, fields: Vec::new(), descriptions: Vec::new() };
            assert_eq!(fault.lasting().map(|(code, ..)| code), expected, "{code}");
            assert_eq!(fault.unknown_code().is_some(), code == 1, "{code}");
        }
        assert!(Fault::Deadline(Duration::ZERO).lasting().is_none());
    }

    #[test]
    fn atlas_s_one_code_passes_for_a_right_or_a_quota_and_is_otherwise_unknown() {
        for (message, expected) in [
            ("user is not allowed to do action [insert] on [app.todos]", None),
            ("you are over your space quota, using 513 MB of 512 MB", None),
            ("anything else", Some(ATLAS_ERROR)),
        ] {
            assert_eq!(Fault::Atlas(message.into()).unknown_code(), expected, "{message}");
        }
    }
}
