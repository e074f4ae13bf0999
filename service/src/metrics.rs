//! What the Prometheus port shows. Names that start with `powersync_` are the reference service's, so that
//! dashboards keep working.

use std::sync::LazyLock;

use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::{Metric, Registry};

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

/// Each is described where it is registered, in [`Metrics::new`]. Histograms take seconds.
pub struct Metrics {
    pub concurrent_connections: Gauge,
    pub operations_synced: Counter,
    pub data_synced_bytes: Counter,
    pub data_sent_bytes: Counter,

    pub rows_replicated: Counter,
    pub data_replicated_bytes: Counter,
    pub transactions_replicated: Counter,
    pub chunks_replicated: Counter,
    pub checkpoint_delay_seconds: Histogram,
    pub read_seconds: Histogram,
    pub evaluate_seconds: Histogram,
    pub diff_seconds: Histogram,
    pub commit_seconds: Histogram,
    pub compact_seconds: Histogram,

    // Read from storage and the source when the port is scraped.
    pub replication_lag_seconds: Gauge,
    pub operation_storage_size_bytes: Gauge,
    pub parameter_storage_size_bytes: Gauge,
    pub replication_storage_size_bytes: Gauge,
    pub snapshot_documents_scanned: Gauge,
    pub snapshot_documents_estimated: Gauge,
    pub skipped_documents: Gauge,
    pub oplog_window_seconds: Gauge,

    registry: Registry,
}

/// From half a millisecond to about four minutes.
fn seconds() -> Histogram {
    Histogram::new(exponential_buckets(0.0005, 2.0, 20))
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    fn new() -> Self {
        let mut registry = Registry::default();
        let target = [
            ("service", "PowerSync".to_owned()),
            ("service_version", env!("CARGO_PKG_VERSION").into()),
            ("source_type", "mongodb".into()),
            ("storage_type", "postgresql".into()),
            ("instance_id", hex::encode(rand::random::<[u8; 16]>())),
        ];
        registry.register("target", "This process", Info::new(target));
        let checkpoint_delay_seconds = seconds();
        let help = "Time from a write in the source to the checkpoint that holds it";
        registry.register("sakia_checkpoint_delay_seconds", help, checkpoint_delay_seconds.clone());
        let stages = Family::<[(&str, &str); 1], Histogram>::new_with_constructor(seconds);
        registry.register(
            "sakia_stage_seconds",
            "Time that one batch spends in a stage of replication",
            stages.clone(),
        );
        let stage = |name| stages.get_or_create_owned(&[("stage", name)]);
        let all = &mut registry;
        Self {
            concurrent_connections: add(all, "powersync_concurrent_connections", "Open sync streams"),
            operations_synced: add(all, "powersync_operations_synced", "Ops sent to clients"),
            data_synced_bytes: add(all, "powersync_data_synced_bytes", "Bytes sent to clients, before compression"),
            data_sent_bytes: add(all, "powersync_data_sent_bytes", "Bytes sent to clients, after compression"),
            rows_replicated: add(all, "powersync_rows_replicated", "Documents read by scans and from changes"),
            data_replicated_bytes: add(all, "powersync_data_replicated_bytes", "Bytes read from the source"),
            transactions_replicated: add(all, "powersync_transactions_replicated", "Transactions of the source"),
            chunks_replicated: add(all, "powersync_chunks_replicated", "Batches read from the source"),
            checkpoint_delay_seconds,
            read_seconds: stage("read"),
            evaluate_seconds: stage("evaluate"),
            diff_seconds: stage("diff"),
            commit_seconds: stage("commit"),
            compact_seconds: stage("compact"),
            replication_lag_seconds: add(all, "powersync_replication_lag_seconds", "How far storage trails the source"),
            operation_storage_size_bytes: add(all, "powersync_operation_storage_size_bytes", "Size of the buckets"),
            parameter_storage_size_bytes: add(all, "powersync_parameter_storage_size_bytes", "Size of the lookups"),
            replication_storage_size_bytes: add(all, "powersync_replication_storage_size_bytes", "Size of the ledger"),
            snapshot_documents_scanned: add(all, "sakia_snapshot_documents_scanned", "Documents read by running scans"),
            snapshot_documents_estimated: add(all, "sakia_snapshot_documents_estimated", "Documents that they expect"),
            skipped_documents: add(all, "sakia_skipped_documents", "Documents that cannot be synced"),
            oplog_window_seconds: add(
                all,
                "sakia_oplog_window_seconds",
                "Time from the start of the oplog to the stored position, or -1 if the oplog cannot be read",
            ),
            registry,
        }
    }

    /// In the Prometheus text format.
    pub fn encode(&self) -> String {
        let mut text = String::new();
        prometheus_text::encode(&mut text, &self.registry).expect("writing to a string cannot fail");
        text
    }
}
