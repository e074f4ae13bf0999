//! What can go wrong at the source, sorted by what happens next.

use std::time::Duration;

use mongodb::error::{CommandError, ErrorKind};

/// Atlas's free and Flex tiers give this code to every refusal of their own, and the cause only in the message.
pub const ATLAS_ERROR: i32 = 8000;
const UNAUTHORIZED: i32 = 13;

/// Why the stored position cannot be resumed. Each one starts a new source epoch, with a fresh snapshot.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Break {
    #[error("the stored resume token belongs to database {stored:?}, and the source is now {now:?}")]
    OtherDatabase { stored: String, now: String },
    #[error("the stored resume token belongs to another database, or to a copy that was restored: {0}")]
    Foreign(&'static str),
    #[error("MongoDB restarted before sakia had found the change that tells it from an older copy")]
    Unproven,
    #[error("the source is another sharded cluster, or has changed between a replica set and a cluster")]
    OtherCluster,
    #[error(
        "the cluster's shards have changed since the stored position, and a removed shard takes its changes with it"
    )]
    ShardsChanged,
    #[error("MongoDB's clock was ahead when sakia first read it, so time windows were judged too early")]
    ClockWentBack,
    #[error("the oplog no longer reaches back to the stored resume token (a larger oplog prevents this)")]
    HistoryLost,
    #[error("the change stream was invalidated, as when the database is dropped")]
    Invalidated,
    #[error("MongoDB cannot deliver a change event of more than 16 MB, as a huge _id causes")]
    OversizedEvent,
}

/// Everything but a [`Break`] is worth trying again.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Break(#[from] Break),
    #[error("{0}")]
    Settings(String),
    #[error(
        "MongoDB is a standalone server, which has no change streams. Start it with --replSet and run rs.initiate()"
    )]
    Standalone,
    #[error(
        "the source is {0}. It speaks MongoDB's protocol, but cannot show its data at one moment, so devices could get \
         wrong rows. Use MongoDB 6.0 or later"
    )]
    Lookalike(&'static str),
    #[error(
        "MongoDB is a sharded cluster, and its user lacks the role clusterMonitor, without which a transaction could be \
         synced in part. On Atlas, add it under Database Access, as a specific privilege of the user. On your own cluster, \
         run db.grantRolesToUser(USER, [{{ role: \"clusterMonitor\", db: \"admin\" }}])"
    )]
    NoClusterMonitor,
    #[error("MongoDB did not answer within {} s. Check the network and the server's load", .0.as_secs())]
    Deadline(Duration),
    #[error("MongoDB has not yet committed the stored position on a majority of its members")]
    Behind,
    #[error("MongoDB sent a reply that sakia cannot read: {0}")]
    Reply(String),
    #[error("{}", explain(.0))]
    Driver(mongodb::error::Error),
}

impl Error {
    /// The server's error code.
    pub fn code(&self) -> Option<i32> {
        self.refusal().map(|refusal| refusal.code)
    }

    /// The server's own words.
    pub fn message(&self) -> Option<&str> {
        self.refusal().map(|refusal| short_message(&refusal.message))
    }

    fn refusal(&self) -> Option<&CommandError> {
        match self {
            Self::Driver(error) if let ErrorKind::Command(refusal) = &*error.kind => Some(refusal),
            _ => None,
        }
    }

    pub fn is_unauthorized(&self) -> bool {
        self.refusal().is_some_and(|refusal| lacks_right(refusal.code, &refusal.message))
    }

    /// Whether a shared tier of Atlas has refused, as it does for a command that it does not offer.
    pub(crate) fn is_atlas_refusal(&self) -> bool {
        self.code() == Some(ATLAS_ERROR)
    }

    /// Whether the oplog no longer reaches back to the time that was asked for.
    pub(crate) fn is_history_lost(&self) -> bool {
        matches!(self.code(), Some(286 | 136))
    }

    /// Whether the data can no longer be read as it was at the time that was asked for.
    pub(crate) fn is_snapshot_lost(&self) -> bool {
        matches!(self.code(), Some(239 | 246))
    }

    /// Whether the server was reached, and refused or said something unexpected.
    pub(crate) fn is_answer(&self) -> bool {
        self.code().is_some() || matches!(self, Self::Reply(_))
    }

    /// Whether a connection was made and then lost.
    pub fn is_connection_lost(&self) -> bool {
        matches!(self, Self::Driver(error) if matches!(*error.kind, ErrorKind::Io(_) | ErrorKind::ConnectionPoolCleared { .. }))
    }

    /// Recognises the errors after which a change stream can never resume.
    pub(crate) fn of_stream(self) -> Self {
        Self::Break(match self.code() {
            _ if self.is_history_lost() => Break::HistoryLost,
            Some(280) => Break::Foreign("its event is not in the oplog"),
            Some(260) => Break::Invalidated,
            Some(10334 | 7_182_500) => Break::OversizedEvent,
            _ => return self,
        })
    }
}

/// Whether a server's error says that the user lacks a right.
pub fn lacks_right(code: i32, message: &str) -> bool {
    let says_so = || ["not allowed to do action", "not authorized"].iter().any(|words| message.contains(words));
    code == UNAUTHORIZED || code == ATLAS_ERROR && says_so()
}

/// Leaves out the part of a message that repeats the whole command.
fn short_message(message: &str) -> &str {
    message.split(" to execute command").next().unwrap_or_default()
}

fn explain(error: &mongodb::error::Error) -> String {
    match error.kind.as_ref() {
        ErrorKind::Command(failure) if lacks_right(failure.code, &failure.message) => format!(
            "MongoDB refused a command ({:.500}). Grant the role read on the source database, or readAnyDatabase if the \
             rules name other databases. On Atlas, roles are under Database Access",
            short_message(&failure.message)
        ),
        ErrorKind::Command(failure) => {
            format!("MongoDB error {} ({}): {:.500}", failure.code, failure.code_name, failure.message)
        }
        ErrorKind::Authentication { .. } => {
            "MongoDB refused the login. Check the username, the password and authSource in the uri".to_owned()
        }
        kind => format!(
            "cannot reach MongoDB's primary ({:.500}). Check the uri, and that the server runs",
            kind.to_string()
        ),
    }
}

impl From<mongodb::error::Error> for Error {
    fn from(error: mongodb::error::Error) -> Self {
        Self::Driver(error)
    }
}

impl From<bson::error::Error> for Error {
    fn from(error: bson::error::Error) -> Self {
        Self::Reply(error.to_string())
    }
}

impl From<crate::BadLsn> for Error {
    fn from(error: crate::BadLsn) -> Self {
        Self::Reply(error.to_string())
    }
}
