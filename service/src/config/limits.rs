//! The section `api.parameters`.

use std::time::Duration;

use anyhow::Result;
use sakia_sync::Limits;

use super::section::Section;

pub(super) fn read_limits(section: &Section) -> Result<Limits> {
    let count = |key| section.integer(key, 1..=1_000_000_000);
    let defaults = Limits::default();
    let retention = section.integer("checkpoint_request_retention_minutes", 1..=10_000_000)?;
    section.accept(&["bucket_count_cache_ttl_minutes"]);
    Ok(Limits {
        connections: count("max_concurrent_connections")?.unwrap_or(defaults.connections),
        connections_per_user: count("max_connections_per_user")?,
        buckets: count("max_buckets_per_connection")?.unwrap_or(defaults.buckets),
        lookup_results: count("max_parameter_query_results")?.unwrap_or(defaults.lookup_results),
        memory_bytes: count("max_client_memory_mb")?.map_or(defaults.memory_bytes, |megabytes| megabytes << 20),
        read_concurrency: count("max_data_fetch_concurrency")?.unwrap_or(defaults.read_concurrency),
        checkpoint_request_retention: retention.map_or(defaults.checkpoint_request_retention, Duration::from_mins),
    })
}
