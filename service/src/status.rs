//! Gathers what `sakia status` reports, from both databases. It needs no running service.

use anyhow::Result;
use futures_util::future::OptionFuture;
use sakia_rules::Diagnostic;
use sakia_storage::{Deployment, Problem, ReplicaSettings, Status, Storage};
use serde::Serialize;

use crate::config::Config;
use crate::observe::health::Health;
use crate::observe::verify::Summary;
use crate::trace::Clashes;
use crate::uploads::Refusals;

pub struct StatusReport {
    pub status: Status,
    pub health: Health,
    /// The first few of the documents that have rows withheld.
    pub skipped: Vec<Problem>,
    pub clashes: Clashes,
    /// What is wrong with the active rules.
    pub rule_errors: Vec<Diagnostic>,
    /// It is present if the config names a read replica.
    pub replica: Option<ReplicaStatus>,
    /// It is present if the active rules take uploads.
    pub refusals: Option<Refusals>,
    /// The last one that finished.
    pub verification: Option<Summary>,
}

#[derive(Serialize)]
pub struct ReplicaStatus {
    /// Why a process would bypass the replica now.
    pub fault: Option<String>,
}

impl StatusReport {
    /// Lists up to `limit` skipped documents, and as many clashes.
    pub async fn read(config: &Config, storage: &Storage, limit: usize) -> Result<Self> {
        let refusals = Refusals::if_uploads_are_taken(config, storage).await;
        let clashes = Clashes::in_any_bucket(storage.inspect(), limit).await?;
        let status = storage.inspect().status().await?;
        let skipped = storage.inspect().problems(limit).await?;
        let replica = OptionFuture::from(config.read_replica.as_ref().map(|replica| examine(storage, replica))).await;
        let rule_errors = errors_in(storage.inspect().current_deployments().await?.0.as_ref());
        let verification = Summary::last(storage).await?;
        Ok(Self { health: Health::of(&status), status, skipped, clashes, rule_errors, replica, refusals, verification })
    }
}

/// Why this release would refuse rules that are stored, and that run all the same.
pub fn errors_in(stored: Option<&Deployment>) -> Vec<Diagnostic> {
    stored.map(|stored| sakia_rules::compile(&stored.rules).errors).unwrap_or_default()
}

async fn examine(storage: &Storage, settings: &ReplicaSettings) -> ReplicaStatus {
    let fault = match storage.examine_replica(settings).await {
        Ok(fault) => fault.map(|fault| fault.to_string()),
        Err(error) => Some(error.to_string()),
    };
    ReplicaStatus { fault }
}
