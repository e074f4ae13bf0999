//! How sakia keeps buckets in Postgres.

mod settings;

pub use settings::{Settings, SslMode};
