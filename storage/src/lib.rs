//! How sakia keeps buckets in Postgres.
