//! Keeps a read replica examined, and tells the log, probes and metrics what became of it.

use std::time::Duration;

use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use prometheus_client::registry::Registry;
use sakia_common::trouble::Failures;
use sakia_storage::{BypassCause, Examiner, Replica};
use serde::Serialize;

const EXAMINE_INTERVAL: Duration = Duration::from_secs(1);

/// It names no host, so the probes may show it to anyone.
#[derive(Serialize)]
pub struct ReplicaHealth {
    in_use: bool,
    pub bypass: Option<Bypassed>,
}

#[derive(Serialize)]
pub struct Bypassed {
    cause: &'static str,
    description: &'static str,
    age_seconds: u64,
}

impl ReplicaHealth {
    pub fn of(replica: &Replica) -> Self {
        let bypass = replica.bypass().map(|bypass| Bypassed {
            cause: bypass.cause.name(),
            description: bypass.cause.description(),
            age_seconds: bypass.since.elapsed().as_secs(),
        });
        Self { in_use: bypass.is_none(), bypass }
    }
}

#[derive(Clone, Default)]
pub struct ReplicaMetrics {
    in_use: Gauge,
    bypassed_seconds: Family<[(&'static str, &'static str); 1], Gauge>,
    reads: Family<[(&'static str, &'static str); 1], Counter>,
}

impl ReplicaMetrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        // A process without a replica lists every series too.
        metrics.set(&ReplicaHealth { in_use: false, bypass: None });
        metrics.count(0, 0);
        let Self { in_use, bypassed_seconds, reads } = metrics.clone();
        registry.register("sakia_replica_in_use", "Whether this process reads from a replica now", in_use);
        let help = "How long reads have gone to the primary in place of the replica";
        registry.register("sakia_replica_bypassed_seconds", help, bypassed_seconds);
        registry.register("sakia_replica_reads", "Reads that were tried on the replica, by outcome", reads);
        metrics
    }

    fn set(&self, health: &ReplicaHealth) {
        self.in_use.set(health.in_use.into());
        for cause in BypassCause::ALL.map(BypassCause::name) {
            let bypass = health.bypass.as_ref().filter(|bypass| bypass.cause == cause);
            let seconds = bypass.map_or(0, |bypass| bypass.age_seconds);
            self.bypassed_seconds.get_or_create(&[("cause", cause)]).set(seconds as i64);
        }
    }

    fn count(&self, answered: u64, repeated: u64) {
        self.reads.get_or_create(&[("outcome", "answered")]).inc_by(answered);
        self.reads.get_or_create(&[("outcome", "repeated")]).inc_by(repeated);
    }
}

pub async fn keep_examining(mut examiner: Examiner, metrics: ReplicaMetrics) {
    // A replica at the edge of its allowed lag comes and goes, which is one episode.
    let failures = Failures::new("using the read replica");
    let address = examiner.replica().settings().server.address();
    loop {
        match examiner.examine().await {
            Ok(None) => {}
            Ok(Some(fault)) => failures.note(&format!("{address}: {fault}. The primary is read meanwhile")),
            // The hub reports a primary that is away.
            Err(error) => tracing::debug!("cannot compare the replica with the primary: {error}"),
        }
        let reads = examiner.replica().take_reads();
        metrics.count(reads.answered, reads.repeated);
        metrics.set(&ReplicaHealth::of(examiner.replica()));
        tokio::time::sleep(EXAMINE_INTERVAL).await;
    }
}
