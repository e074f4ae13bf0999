//! The section `api.parameters`.

use std::time::Duration;

use anyhow::Result;

use super::section::Section;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Sync streams of one process.
    pub connections: usize,
    /// Of those. `None` is a share of them.
    pub connections_per_user: Option<usize>,
    /// Of one connection.
    pub buckets: usize,
    /// Of one connection.
    pub lookup_results: usize,
    /// Reads of bucket data that one process runs at once.
    pub read_concurrency: usize,
    pub checkpoint_request_retention: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 20_000,
            connections_per_user: None,
            buckets: 10_000,
            lookup_results: 100_000,
            read_concurrency: 10,
            checkpoint_request_retention: Duration::from_secs(3_600),
        }
    }
}

impl Limits {
    pub(super) fn read(section: &Section) -> Result<Self> {
        let count = |key| section.integer(key, 1..=1_000_000_000);
        let defaults = Self::default();
        let retention = section.integer("checkpoint_request_retention_minutes", 1..=10_000_000)?;
        section.accept(&["bucket_count_cache_ttl_minutes"]);
        Ok(Self {
            connections: count("max_concurrent_connections")?.unwrap_or(defaults.connections),
            connections_per_user: count("max_connections_per_user")?,
            buckets: count("max_buckets_per_connection")?.unwrap_or(defaults.buckets),
            lookup_results: count("max_parameter_query_results")?.unwrap_or(defaults.lookup_results),
            read_concurrency: count("max_data_fetch_concurrency")?.unwrap_or(defaults.read_concurrency),
            checkpoint_request_retention: retention.map_or(defaults.checkpoint_request_retention, Duration::from_mins),
        })
    }
}
