//! What can go wrong in storage.

use std::{io::ErrorKind, time::Duration};

use sqlx::migrate::MigrateError;

use crate::ids::{BucketKey, OpId};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Settings(String),
    #[error("{}", explain(.0))]
    Postgres(sqlx::Error),
    #[error("cannot migrate the storage: {0}")]
    Migrate(MigrateError),
    #[error("Postgres did not answer within {} s. Check the network and the server's load", .0.as_secs())]
    Deadline(Duration),
    #[error("another process has taken the lease, or Postgres has lost the last commits")]
    LeaseLost,
    /// The reader must go on to the newest checkpoint.
    #[error("the checkpoint can no longer be read")]
    Moved,
    #[error("the segment of bucket {bucket} that ends at op {last_op} is damaged or follows a gap. {REBUILD}")]
    DamagedSegment { bucket: BucketKey, last_op: OpId },
    #[error("stored {0} is damaged. {REBUILD}")]
    Damaged(&'static str),
}

const REBUILD: &str = "Check Postgres's disks, then rebuild with POST /api/admin/v1/reprocess";

impl Error {
    /// Whether the schema has yet to be created.
    pub fn is_unmigrated(&self) -> bool {
        matches!(self, Self::Postgres(error) if matches!(code(error).as_deref(), Some("42P01" | "3F000")))
    }

    /// Whether a connection was made and then lost, as when Postgres restarts.
    pub fn is_cut(&self) -> bool {
        match self {
            Self::Postgres(sqlx::Error::Io(error)) => {
                matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe)
            }
            Self::Postgres(error) => is_disconnect(error),
            _ => false,
        }
    }
}

// Not derived: that would make the cause a source, which a printed chain of errors repeats.
impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::Postgres(error)
    }
}

impl From<MigrateError> for Error {
    fn from(error: MigrateError) -> Self {
        match error {
            MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _) => Self::Postgres(error),
            error => Self::Migrate(error),
        }
    }
}

fn code(error: &sqlx::Error) -> Option<String> {
    Some(error.as_database_error()?.code()?.into_owned())
}

/// Whether a new connection might fare better.
pub(crate) fn is_disconnect(error: &sqlx::Error) -> bool {
    matches!(error, sqlx::Error::Io(_))
        || code(error).is_some_and(|code| code.starts_with("57P") || code.starts_with("08"))
}

fn explain(error: &sqlx::Error) -> String {
    let cure = match (error, code(error).as_deref()) {
        (_, Some("42P01" | "3F000")) => "Run `sakia migrate up`",
        (_, Some("28P01" | "28000")) => "Check storage.username and storage.password, and the server's pg_hba.conf",
        (_, Some("3D000")) => "Create the database, or correct storage.uri",
        (_, Some("42501")) => "Grant the user CREATE on the database, and let it own the schema sakia",
        (_, Some("25006")) => "Point storage.uri at a primary that accepts writes",
        (_, Some("53100")) => "Free some space on its disk",
        (sqlx::Error::Tls(_), _) => {
            "Set storage.sslmode to disable if the server has no TLS, or give its storage.cacert"
        }
        (sqlx::Error::Io(io), _) if io.kind() == std::io::ErrorKind::InvalidData => {
            "Check storage.cacert, and that the server's certificate names this host"
        }
        (sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut, _) => "Check that it runs, and that storage.uri names it",
        _ => return format!("Postgres: {error}"),
    };
    match error.as_database_error() {
        Some(failure) => format!("Postgres: {}. {cure}", failure.message()),
        None => format!("cannot reach Postgres: {error}. {cure}"),
    }
}
