//! The limits that an operator can set on serving.

use std::time::Duration;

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
    /// What one process holds for its clients' requests and buckets.
    pub memory_bytes: usize,
    /// Reads of bucket data that one process runs at once.
    pub read_concurrency: usize,
    pub checkpoint_request_retention: Duration,
}

impl Limits {
    /// Those that the rules apply to one request.
    pub fn of_request(&self) -> sakia_rules::Limits {
        sakia_rules::Limits { buckets: self.buckets, lookup_results: self.lookup_results }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 20_000,
            connections_per_user: None,
            buckets: 10_000,
            lookup_results: 100_000,
            memory_bytes: 256 << 20,
            read_concurrency: 10,
            checkpoint_request_retention: Duration::from_secs(3_600),
        }
    }
}
