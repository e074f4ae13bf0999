//! Whether a Postgres server is fit to be the storage.

#[derive(Clone, Debug)]
pub struct ServerFacts {
    pub version: String,
    pub major_version: i32,
    pub is_read_only: bool,
    /// Whether the user may create the schema or, if it exists, tables in it.
    pub may_create: bool,
}
