//! Registering metrics. Names that start with `powersync_` are the reference service's, so that dashboards keep working.

use prometheus_client::registry::{Metric, Registry};

/// Registers a new metric, and returns a handle to it.
pub fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}
