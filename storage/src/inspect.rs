//! Whether a Postgres server is fit to be the storage.

use sqlx::Row;

use crate::{Error, Storage};

#[derive(Clone, Debug)]
pub struct Server {
    pub version: String,
    pub major_version: i32,
    pub is_read_only: bool,
    /// Whether the user may create the schema or, if it exists, tables in it.
    pub may_create: bool,
}

impl Storage {
    pub async fn server(&self) -> Result<Server, Error> {
        let sql = "SELECT current_setting('server_version'), current_setting('server_version_num')::integer / 10000,
            current_setting('transaction_read_only')::boolean,
            coalesce(has_schema_privilege(to_regnamespace('sakia')::oid, 'CREATE'),
                has_database_privilege(current_database(), 'CREATE'))";
        let row = self.fetch_one(|| sqlx::query(sql)).await?;
        let (version, major_version) = (row.try_get(0)?, row.try_get(1)?);
        Ok(Server { version, major_version, is_read_only: row.try_get(2)?, may_create: row.try_get(3)? })
    }
}
