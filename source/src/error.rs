//! What can go wrong at the source, sorted by what happens next.

use std::time::Duration;

use mongodb::error::ErrorKind;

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
         synced in part. Grant it: db.grantRolesToUser(USER, [{{ role: \"clusterMonitor\", db: \"admin\" }}])"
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
        match self {
            Self::Driver(error) => match error.kind.as_ref() {
                ErrorKind::Command(failure) => Some(failure.code),
                _ => None,
            },
            _ => None,
        }
    }

    pub fn is_unauthorized(&self) -> bool {
        self.code() == Some(13)
    }

    /// Whether the oplog no longer reaches back to the time that was asked for.
    pub(crate) fn is_history_lost(&self) -> bool {
        matches!(self.code(), Some(286 | 136))
    }

    /// Whether the server was reached, and refused or said something unexpected.
    pub(crate) fn is_answer(&self) -> bool {
        self.code().is_some() || matches!(self, Self::Reply(_))
    }

    /// Whether a connection was made and then lost.
    pub fn is_cut(&self) -> bool {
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

fn explain(error: &mongodb::error::Error) -> String {
    match error.kind.as_ref() {
        ErrorKind::Command(failure) if failure.code == 13 => {
            // The rest of the message repeats the whole command.
            let what = failure.message.split(" to execute command").next().unwrap_or_default();
            format!(
                "MongoDB refused a command ({what}). Grant the role read on the source database, or readAnyDatabase \
                 if the rules name other databases"
            )
        }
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
