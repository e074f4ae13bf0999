//! What serving counts.

use prometheus_client::metrics::{counter::Counter, gauge::Gauge};
use prometheus_client::registry::Registry;
use sakia_common::metrics::add;

/// Each is described where it is registered.
pub struct Metrics {
    pub concurrent_connections: Gauge,
    pub sync_connections: Counter,
    pub client_memory_bytes: Gauge,
    pub pages_read: Counter,
    pub operations_synced: Counter,
    pub data_synced_bytes: Counter,
    pub data_sent_bytes: Counter,
}

impl Metrics {
    pub fn register(all: &mut Registry) -> Self {
        Self {
            concurrent_connections: add(all, "powersync_concurrent_connections", "Open sync streams"),
            sync_connections: add(all, "powersync_sync_connections", "Sync streams that have been opened"),
            client_memory_bytes: add(
                all,
                "sakia_client_memory_bytes",
                "Memory for the requests and buckets of clients",
            ),
            pages_read: add(all, "sakia_pages_read", "Pages of ops that were read from storage for single clients"),
            operations_synced: add(all, "powersync_operations_synced", "Ops sent to clients"),
            data_synced_bytes: add(all, "powersync_data_synced_bytes", "Bytes sent to clients, before compression"),
            data_sent_bytes: add(all, "powersync_data_sent_bytes", "Bytes sent to clients, after compression"),
        }
    }
}
