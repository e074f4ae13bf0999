//! Uploads on the Prometheus port.

use prometheus_client::metrics::{counter::Counter, family::Family};
use prometheus_client::registry::Registry;
use sakia_uploads::Outcome;

#[derive(Clone, Default)]
pub struct UploadMetrics {
    transactions: Family<[(&'static str, &'static str); 1], Counter>,
    refusals: Family<[(&'static str, String); 1], Counter>,
}

impl UploadMetrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        // A series that appears with its first count hides that count from `rate`.
        for outcome in ["applied", "partly_applied", "refused", "failed"] {
            metrics.transactions.get_or_create(&[("outcome", outcome)]).inc_by(0);
        }
        let Self { transactions, refusals } = metrics.clone();
        registry.register("sakia_upload_transactions", "Transactions that devices sent, by outcome", transactions);
        registry.register("sakia_upload_refusals", "Transactions refused, by the rule that refused them", refusals);
        metrics
    }

    pub fn count(&self, outcome: &Outcome) {
        self.transactions.get_or_create(&[("outcome", outcome.name())]).inc();
        if let Some(refused) = outcome.new_refusal() {
            self.refusals.get_or_create(&[("rule", refused.rule.clone())]).inc();
        }
    }
}
