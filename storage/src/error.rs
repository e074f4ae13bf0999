//! What can go wrong in storage.

use std::{io::ErrorKind, time::Duration};

use sqlx::{migrate::MigrateError, postgres::PgDatabaseError};

use crate::ids::{BucketKey, OpId};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Settings(String),
    #[error("{}", explain(.0))]
    Postgres(sqlx::Error),
    #[error("{}", explain_for_replica(.0))]
    Replica(Box<Error>),
    #[error("cannot migrate the storage: {0}")]
    Migrate(MigrateError),
    #[error("Postgres did not answer within {} s. Check the network and the server's load", .0.as_secs())]
    Deadline(Duration),
    #[error("another process has taken the lease, or Postgres has lost the last commits")]
    LeaseLost,
    #[error("a newer release of sakia has migrated the storage, and this one cannot use it. Upgrade this process")]
    SchemaTooNew,
    #[error("the storage is not migrated for this release. Upgrade the replicator, or run `sakia migrate up`")]
    SchemaTooOld,
    #[error("the user has {0} devices whose write checkpoints are recent or pending")]
    TooManyDevices(i64),
    /// The reader must go on to the newest checkpoint.
    #[error("the checkpoint can no longer be read")]
    Moved,
    #[error("the segment of bucket {bucket} that ends at op {last_op} is damaged or follows a gap. {REBUILD}")]
    DamagedSegment { bucket: BucketKey, last_op: OpId },
    #[error("stored {0} is damaged. {REBUILD}")]
    Damaged(&'static str),
}

/// Marks the errors that the tunnel gives in Postgres's place.
pub(crate) const TUNNEL_ROUTINE: &str = "sakia_tunnel";

const REBUILD: &str = "Check Postgres's disks, then rebuild with POST /api/admin/v1/reprocess";

impl Error {
    pub(crate) fn of_replica(self) -> Self {
        Self::Replica(Box::new(self))
    }

    /// Whether the schema has yet to be created.
    pub fn is_unmigrated(&self) -> bool {
        matches!(self, Self::Postgres(error) if matches!(code(error).as_deref(), Some("42P01" | "3F000")))
    }

    /// Whether a connection was made and then lost, as when Postgres restarts.
    pub fn is_connection_lost(&self) -> bool {
        match self {
            Self::Postgres(sqlx::Error::Io(error)) => {
                matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe)
            }
            // With this code a pooler refuses a login.
            Self::Postgres(error) => is_disconnect(error) && code(error).as_deref() != Some("08P01"),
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

fn tunnel_failure(error: &sqlx::Error) -> Option<&str> {
    let failure = error.as_database_error()?.try_downcast_ref::<PgDatabaseError>()?;
    (failure.routine() == Some(TUNNEL_ROUTINE)).then(|| failure.message())
}

/// The code that the server gave.
fn code(error: &sqlx::Error) -> Option<String> {
    if tunnel_failure(error).is_some() {
        return None;
    }
    Some(error.as_database_error()?.code()?.into_owned())
}

/// Whether a new connection might fare better.
pub(crate) fn is_disconnect(error: &sqlx::Error) -> bool {
    matches!(error, sqlx::Error::Io(_))
        || code(error).is_some_and(|code| code.starts_with("57P") || code.starts_with("08"))
}

/// A replica is reached as the primary is, so the cures are the same but for where their keys lie.
fn explain_for_replica(error: &Error) -> String {
    const KEYS: [&str; 9] = [
        "uri",
        "username",
        "password",
        "sslmode",
        "cacert",
        "client_",
        "tls_servername",
        "reject_ip_ranges",
        "max_pool_size",
    ];
    if let Error::Postgres(error) = error
        && let Some(failure) = error.as_database_error().filter(|_| code(error).as_deref() == Some("42501"))
    {
        let cure = "On the primary, grant the user USAGE on the schema sakia and SELECT on its tables";
        return format!("Postgres: {}. {cure}", failure.message());
    }
    let rename = |text: String, key| text.replace(&format!("storage.{key}"), &format!("storage.read_replica.{key}"));
    KEYS.into_iter().fold(error.to_string(), rename)
}

fn explain(error: &sqlx::Error) -> String {
    if let Some(failure) = tunnel_failure(error) {
        return format!("cannot reach Postgres: {failure}");
    }
    let cure = match (error, code(error).as_deref()) {
        (_, Some("42P01" | "3F000")) => "Run `sakia migrate up`",
        (_, Some("28P01" | "28000")) => "Check storage.username and storage.password, and the server's pg_hba.conf",
        (_, Some("3D000")) => "Create the database, or correct storage.uri",
        (_, Some("42501")) => "Grant the user CREATE on the database, and let it own the schema sakia",
        (_, Some("25006")) => "Point storage.uri at a primary that accepts writes",
        (_, Some("53100")) => "Free some space on its disk",
        (_, Some("53300")) => {
            "A process holds up to storage.max_pool_size connections and 7 more: lower that, or raise the server's limit"
        }
        (_, Some("08P01")) => "If a pooler says so, check the user, password, database and `options` in storage.uri",
        (sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut, _) => "Check that it runs, and that storage.uri names it",
        _ => return format!("Postgres: {error}"),
    };
    match error.as_database_error() {
        Some(failure) => format!("Postgres: {}. {cure}", failure.message()),
        None => format!("cannot reach Postgres: {error}. {cure}"),
    }
}
