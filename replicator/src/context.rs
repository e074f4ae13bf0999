use std::sync::Arc;

use sakia_source::Source;
use sakia_storage::{Inspector, LeadStore, verify::Verifications};

use super::faults::Faults;
use crate::metrics::Metrics;

/// What every session works with.
#[derive(Clone)]
pub struct Context {
    pub source: Source,
    pub inspector: Inspector,
    pub lead: LeadStore,
    pub verifications: Verifications,
    pub metrics: Arc<Metrics>,
    pub faults: Faults,
}
