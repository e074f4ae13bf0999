//! What the replicator counts and times.

use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::{counter::Counter, family::Family};
use prometheus_client::registry::Registry;
use sakia_common::metrics::add;

/// Each is described where it is registered. Histograms take seconds.
pub struct Metrics {
    rows_replicated: Counter,
    data_replicated_bytes: Counter,
    pub(crate) transactions_replicated: Counter,
    chunks_replicated: Counter,
    pub(crate) checkpoint_delay_seconds: Histogram,
    pub(crate) read_seconds: Histogram,
    pub(crate) evaluate_seconds: Histogram,
    pub(crate) diff_seconds: Histogram,
    pub(crate) commit_seconds: Histogram,
    pub(crate) compact_seconds: Histogram,
}

/// From half a millisecond to about four minutes.
fn seconds() -> Histogram {
    Histogram::new(exponential_buckets(0.0005, 2.0, 20))
}

impl Metrics {
    pub fn register(all: &mut Registry) -> Self {
        let checkpoint_delay_seconds = seconds();
        let help = "Time from a write in the source to the checkpoint that holds it";
        all.register("sakia_checkpoint_delay_seconds", help, checkpoint_delay_seconds.clone());
        let stages = Family::<[(&str, &str); 1], Histogram>::new_with_constructor(seconds);
        all.register("sakia_stage_seconds", "Time that one batch spends in a stage of replication", stages.clone());
        let stage = |name| stages.get_or_create_owned(&[("stage", name)]);
        Self {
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
        }
    }

    /// For one reply of the source, with the size of each document.
    pub(crate) fn count_read(&self, sizes: impl ExactSizeIterator<Item = usize>) {
        if sizes.len() > 0 {
            self.chunks_replicated.inc();
            self.rows_replicated.inc_by(sizes.len() as u64);
            self.data_replicated_bytes.inc_by(sizes.sum::<usize>() as u64);
        }
    }
}
