//! What the Prometheus port shows. Names that start with `powersync_` are the reference service's, so that
//! dashboards keep working.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;
use sakia_common::metrics::add;
use sakia_source::{Lsn, Source};
use sakia_storage::{Cause, Storage};

use crate::observe::health::Health;
use crate::observe::replica::ReplicaMetrics;
use crate::observe::upload_metrics::UploadMetrics;
use crate::observe::verify::Summary;

/// A scrape must be answered most of all when a database is not.
const REFRESH_DEADLINE: Duration = Duration::from_secs(2);

/// Each is described where it is registered, in [`Metrics::new`].
pub struct Metrics {
    pub sync: Arc<sakia_sync::Metrics>,
    pub replication: Arc<sakia_replicator::Metrics>,
    pub uploads: UploadMetrics,
    pub replica: ReplicaMetrics,

    // Read from storage and the source when the port is scraped.
    storage_up: Gauge,
    replication_healthy: Gauge,
    replication_lag_seconds: Gauge,
    window_lag_seconds: Gauge,
    checkpoint_held_seconds: Family<[(&'static str, String); 1], Gauge>,
    operation_storage_size_bytes: Gauge,
    parameter_storage_size_bytes: Gauge,
    replication_storage_size_bytes: Gauge,
    snapshot_documents_scanned: Gauge,
    snapshot_documents_estimated: Gauge,
    skipped_documents: Gauge,
    verification_differences: Gauge,
    verification_age_seconds: Gauge,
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

impl Metrics {
    pub(crate) fn new() -> Self {
        let mut registry = Registry::default();
        let target = [
            ("service", "PowerSync".to_owned()),
            ("service_version", env!("CARGO_PKG_VERSION").into()),
            ("source_type", "mongodb".into()),
            ("storage_type", "postgresql".into()),
            ("instance_id", hex::encode(rand::random::<[u8; 16]>())),
        ];
        registry.register("target", "This process", Info::new(target));
        let all = &mut registry;
        Self {
            sync: Arc::new(sakia_sync::Metrics::register(all)),
            replication: Arc::new(sakia_replicator::Metrics::register(all)),
            uploads: UploadMetrics::register(all),
            replica: ReplicaMetrics::register(all),
            storage_up: add(all, "sakia_storage_up", "Whether a replicating process could read the gauges below"),
            replication_healthy: add(all, "sakia_replication_healthy", "Whether writes reach devices"),
            replication_lag_seconds: add(all, "powersync_replication_lag_seconds", "The age of what devices can see"),
            window_lag_seconds: add(
                all,
                "sakia_window_lag_seconds",
                "How long rows have waited to cross a time window's edge",
            ),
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
            verification_differences: add(
                all,
                "sakia_verification_differences",
                "Differences that the last verification has left, and one more if damage ended it early",
            ),
            verification_age_seconds: add(
                all,
                "sakia_verification_age_seconds",
                "Time since the last verification finished, or -1 if none has",
            ),
            oplog_window_seconds: add(
                all,
                "sakia_oplog_window_seconds",
                "Time from the start of the oplog to the stored position, or -1 if the oplog cannot be read",
            ),
            registry,
        }
    }

    async fn refresh(&self, storage: &Storage, source: &Source) -> anyhow::Result<()> {
        let (status, sizes, verified) =
            tokio::try_join!(storage.inspect().status(), storage.inspect().sizes(), Summary::last(storage))?;
        let (scanned, estimated) = status.progress();
        self.storage_up.set(1);
        let health = Health::of(&status);
        self.replication_healthy.set((health.stall.is_none() && status.deployment.is_some()).into());
        self.replication_lag_seconds.set(health.lag_seconds as i64);
        self.window_lag_seconds.set(health.window_lag_seconds as i64);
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
        let left = |last: &Summary| last.unrepaired as i64 + i64::from(last.error.is_some());
        self.verification_differences.set(verified.as_ref().map_or(0, left));
        self.verification_age_seconds
            .set(verified.map_or(-1, |last| (status.now_ms - last.finished_at_ms).max(0) / 1000));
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
