//! What the Prometheus port shows. Names that start with `powersync_` are the reference service's, so that
//! dashboards keep working.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::{Metric, Registry};
use sakia_source::{Lsn, Source};
use sakia_storage::{Cause, Storage};

use crate::observe::health::Health;
use crate::observe::replica::ReplicaMetrics;
use crate::observe::upload_metrics::UploadMetrics;

/// A scrape must be answered most of all when a database is not.
const REFRESH_DEADLINE: Duration = Duration::from_secs(2);

/// Each is described where it is registered, in [`Metrics::new`]. Histograms take seconds.
pub struct Metrics {
    pub concurrent_connections: Gauge,
    pub sync_connections: Counter,
    pub pages_read: Counter,
    pub operations_synced: Counter,
    pub data_synced_bytes: Counter,
    pub data_sent_bytes: Counter,
    pub uploads: UploadMetrics,
    pub replica: ReplicaMetrics,

    rows_replicated: Counter,
    data_replicated_bytes: Counter,
    pub transactions_replicated: Counter,
    chunks_replicated: Counter,
    pub checkpoint_delay_seconds: Histogram,
    pub read_seconds: Histogram,
    pub evaluate_seconds: Histogram,
    pub diff_seconds: Histogram,
    pub commit_seconds: Histogram,
    pub compact_seconds: Histogram,

    // Read from storage and the source when the port is scraped.
    storage_up: Gauge,
    replication_healthy: Gauge,
    replication_lag_seconds: Gauge,
    checkpoint_held_seconds: Family<[(&'static str, String); 1], Gauge>,
    operation_storage_size_bytes: Gauge,
    parameter_storage_size_bytes: Gauge,
    replication_storage_size_bytes: Gauge,
    snapshot_documents_scanned: Gauge,
    snapshot_documents_estimated: Gauge,
    skipped_documents: Gauge,
    oplog_window_seconds: Gauge,

    registry: Registry,
}

/// `replicated` is absent in a process that only serves clients, so that sums count storage once.
pub fn router(metrics: Arc<Metrics>, replicated: Option<(Storage, Source)>) -> Router {
    let scrape = async move |State(replicated): State<Option<(Storage, Source)>>| {
        // Also keeps one scrape from seeing another's half-set gauges.
        static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        let _turn = TURN.lock().await;
        metrics.storage_up.set(0);
        metrics.replication_healthy.set(0);
        metrics.oplog_window_seconds.set(-1);
        if let Some((storage, source)) = &replicated
            && let Ok(Err(error)) = tokio::time::timeout(REFRESH_DEADLINE, metrics.refresh(storage, source)).await
        {
            tracing::debug!("some metrics are not current: {error}");
        }
        ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], metrics.encode())
    };
    Router::new().route("/metrics", get(scrape)).with_state(replicated)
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
    pub fn new() -> Self {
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
            sync_connections: add(all, "powersync_sync_connections", "Sync streams that have been opened"),
            pages_read: add(all, "sakia_pages_read", "Pages of ops that were read from storage for single clients"),
            operations_synced: add(all, "powersync_operations_synced", "Ops sent to clients"),
            data_synced_bytes: add(all, "powersync_data_synced_bytes", "Bytes sent to clients, before compression"),
            data_sent_bytes: add(all, "powersync_data_sent_bytes", "Bytes sent to clients, after compression"),
            uploads: UploadMetrics::register(all),
            replica: ReplicaMetrics::register(all),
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
            storage_up: add(all, "sakia_storage_up", "Whether a replicating process could read the gauges below"),
            replication_healthy: add(all, "sakia_replication_healthy", "Whether writes reach devices"),
            replication_lag_seconds: add(all, "powersync_replication_lag_seconds", "The age of what devices can see"),
            checkpoint_held_seconds: add(
                all,
                "sakia_checkpoint_held_seconds",
                "How long the next checkpoint has waited",
            ),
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

    /// For one reply of the source, with the size of each document.
    pub fn count_read(&self, sizes: impl ExactSizeIterator<Item = usize>) {
        if sizes.len() > 0 {
            self.chunks_replicated.inc();
            self.rows_replicated.inc_by(sizes.len() as u64);
            self.data_replicated_bytes.inc_by(sizes.sum::<usize>() as u64);
        }
    }

    async fn refresh(&self, storage: &Storage, source: &Source) -> anyhow::Result<()> {
        let (status, sizes) = tokio::try_join!(storage.inspect().status(), storage.inspect().sizes())?;
        let (scanned, estimated) = status.progress();
        self.storage_up.set(1);
        let health = Health::of(&status);
        self.replication_healthy.set((health.stall.is_none() && status.deployment.is_some()).into());
        self.replication_lag_seconds.set(health.lag_seconds as i64);
        for cause in Cause::ALL {
            let seconds = health.hold.as_ref().filter(|hold| hold.cause == cause).map_or(0, |hold| hold.age_seconds);
            self.checkpoint_held_seconds.get_or_create(&[("cause", cause.name())]).set(seconds as i64);
        }
        self.operation_storage_size_bytes.set(sizes.segments);
        self.parameter_storage_size_bytes.set(sizes.lookups);
        self.replication_storage_size_bytes.set(sizes.ledger);
        self.snapshot_documents_scanned.set(scanned as i64);
        self.snapshot_documents_estimated.set(estimated as i64);
        self.skipped_documents.set(status.problems);
        if let Some(lsn) = status.lsn {
            let (position, start) = (lsn.parse::<Lsn>()?.time(), source.oplog().await?.start);
            self.oplog_window_seconds.set(position.seconds().saturating_sub(start.seconds()).into());
        }
        Ok(())
    }

    fn encode(&self) -> String {
        let mut text = String::new();
        prometheus_text::encode(&mut text, &self.registry).expect("writing to a string cannot fail");
        text
    }
}
