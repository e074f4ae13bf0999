//! What can go wrong in MongoDB, sorted by what happens next.

use std::time::Duration;

use mongodb::error::{ErrorKind, TRANSIENT_TRANSACTION_ERROR};

use crate::refused::{Code, Refused};

pub const DUPLICATE_KEY: i32 = 11_000;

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
    Crowded,
    #[error("an update changes a shard key")]
    ShardKey,
    /// MongoDB's own message is left out, since it can repeat stored values.
    #[error("MongoDB refused a write with error {code}")]
    Statement { code: i32, index: usize },
    #[error("{}", explain(.0))]
    Driver(#[from] mongodb::error::Error),
}

/// Why an attempt ended without a commit.
#[derive(Debug)]
pub enum Stop {
    Refused(Refused),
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
    pub(super) fn code(&self) -> Option<i32> {
        match self {
            Self::Statement { code, .. } => Some(*code),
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
            Self::UnsettledReceipt | Self::Crowded => true,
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
        let code = self.code().filter(|_| !self.is_transient())?;
        let (error_code, part, why) = match code {
            DUPLICATE_KEY => (Code::UniqueViolation, "unique", "a value that must be unique is taken"),
            121 => (Code::DocumentValidationFailure, "validator", "the collection's validator refuses the document"),
            // The document, the transaction or the nesting.
            10_334 | 17_419 | 17_420 | 257 | 388 | 15 => {
                (Code::InvalidData, "size", "it is more than MongoDB can take")
            }
            // Keys that start with `$`, or are empty, where MongoDB allows none.
            52 | 55 | 56 | 57 => (Code::InvalidData, "types", "MongoDB cannot store one of its keys"),
            // A view, or a capped or time series collection.
            166 | 263 => (Code::UnclassifiedError, "mongodb", "MongoDB cannot write this collection in a transaction"),
            _ if matches!(self, Self::Statement { .. }) && !PASSING.contains(&code) => {
                return Some((Code::UnclassifiedError, "mongodb", format!("MongoDB refuses it with error {code}")));
            }
            _ => return None,
        };
        Some((error_code, part, why.to_owned()))
    }
}

/// Errors of one statement that come from the server's state, and not from the document: the network, rights, locks,
/// deadlines, elections, shutdown, sharding metadata, memory, disk and quota.
const PASSING: [i32; 27] = [
    6, 7, 13, 18, 24, 46, 50, 63, 89, 91, 133, 146, 150, 189, 246, 251, 262, 365, 8000, 9001, 10_107, 11_600, 11_601,
    11_602, 13_388, 13_435, 14_031,
];

fn explain(error: &mongodb::error::Error) -> String {
    match &*error.kind {
        ErrorKind::Command(failure) if failure.code == 13 => "MongoDB's user lacks a right that uploads need. \
            `sakia test-connection` names it"
            .to_owned(),
        ErrorKind::Command(failure) => format!("MongoDB error {} ({})", failure.code, failure.code_name),
        ErrorKind::Authentication { .. } => {
            "MongoDB refused the login for uploads. Check the username and password".into()
        }
        kind => format!("cannot reach MongoDB's primary ({:.500})", kind.to_string()),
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
        ];
        for (code, expected) in cases {
            assert_eq!(Fault::Statement { code, index: 0 }.lasting().map(|(code, ..)| code), expected, "{code}");
        }
        assert!(Fault::Deadline(Duration::ZERO).lasting().is_none());
    }
}
