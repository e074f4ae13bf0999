//! Creating and removing the schema `sakia`, which can share a database with anything else.

use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::{Executor, Row, SqlStr};

use super::pool::Pool;
use crate::error::Error;

/// The two files in `migrations/` whose names start with `$name`.
macro_rules! files {
    ($name:literal) => {
        (
            $name,
            include_str!(concat!("../../migrations/", $name, ".up.sql")),
            include_str!(concat!("../../migrations/", $name, ".down.sql")),
        )
    };
}

/// Each migration's name, and the SQL that applies and reverts it. A test holds this list to the folder.
const MIGRATIONS: &[(&str, &str, &str)] = &[
    files!("0001_schema"),
    files!("0002_leader"),
    files!("0003_serving"),
    files!("0004_devices"),
    files!("0005_packs"),
    files!("0006_due"),
    files!("0007_downloads"),
    files!("0008_old_releases"),
    files!("0009_index"),
    files!("0010_verify"),
    files!("0011_offboarding"),
];

fn migrator() -> Migrator {
    let both_ways = |&(name, up, down): &(&'static str, &'static str, &'static str)| {
        let (number, description) = name.split_once('_').expect("a name starts with its number");
        let version = number.parse().expect("a name starts with its number");
        [(MigrationType::ReversibleUp, up), (MigrationType::ReversibleDown, down)]
            .map(|(kind, sql)| Migration::new(version, description.into(), kind, SqlStr::from_static(sql), false))
    };
    let mut migrator = Migrator::with_migrations(MIGRATIONS.iter().flat_map(both_ways).collect());
    migrator.dangerous_set_table_name("sakia.migrations");
    migrator
}

/// The number of the newest migration that this release knows.
pub(crate) fn newest() -> i64 {
    MIGRATIONS.len() as i64
}

/// Safe to run from several processes at once.
pub(crate) async fn migrate(pool: &Pool) -> Result<(), Error> {
    let mut connection = pool.dedicated().await?;
    // Asking first spares a user who owns the schema the need for CREATE on the database.
    let exists = "SELECT to_regnamespace('sakia') IS NOT NULL";
    let mut migrator = migrator();
    if !sqlx::query_scalar(exists).fetch_one(&mut connection).await? {
        migrator.create_schema("sakia");
    }
    connection.execute("SET statement_timeout = 0").await?;
    migrator.run_direct(None, &mut connection, false).await.map_err(unwrap)
}

/// Removes everything that sakia has stored.
pub(crate) async fn teardown(pool: &Pool) -> Result<(), Error> {
    let mut connection = pool.dedicated().await?;
    if sqlx::query_scalar("SELECT to_regclass('sakia.migrations') IS NOT NULL").fetch_one(&mut connection).await? {
        migrator().undo(&mut connection, 0).await.map_err(unwrap)?;
    }
    Ok(())
}

/// A plain Postgres error comes with its cure.
fn unwrap(error: sqlx::migrate::MigrateError) -> Error {
    use sqlx::migrate::MigrateError::{Execute, ExecuteMigration};
    match error {
        Execute(error) | ExecuteMigration(error, _) => Error::Postgres(error),
        other => Error::Migrate(other),
    }
}

/// Gives the row for [`check`], on every version of the schema.
pub(crate) const VERSIONS: &str = "SELECT (SELECT max(version) FROM sakia.migrations) AS schema,
    (to_jsonb(s) ->> 'oldest_schema')::bigint AS oldest_schema FROM sakia.state s";

/// Whether this process can use the stored schema. `schema` is its newest migration, and `oldest_schema` the one that
/// every process must know.
pub(crate) fn check(row: &sqlx::postgres::PgRow) -> Result<(), Error> {
    let known = newest();
    if row.try_get::<Option<i64>, _>("oldest_schema")? > Some(known) {
        return Err(Error::SchemaTooNew);
    }
    if row.try_get::<Option<i64>, _>("schema")? < Some(known) {
        return Err(Error::SchemaTooOld);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_list_is_the_folder_and_its_numbers_have_no_gap() {
        let folder = Migrator::new(std::path::Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/migrations"))).await;
        let summary = |migrator: &Migrator| -> Vec<_> {
            migrator.iter().map(|one| (one.version, one.migration_type, one.checksum.clone())).collect()
        };
        assert_eq!(summary(&migrator()), summary(&folder.unwrap()));
        assert_eq!(migrator().iter().last().unwrap().version, newest());
    }
}
