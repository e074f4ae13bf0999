//! The start of a process that replicates: its rules, the storage's tables, and a first look at the source.

use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::future::OptionFuture;
use sakia_replicator::Metrics;
use sakia_source::Source;
use sakia_storage::Storage;
use tokio_util::sync::CancellationToken;

use super::cuts::despite_cuts;
use crate::config::Config;
use crate::deploy::configured::Configured;

/// The config's rules have errors, and the config asks to exit for that.
#[derive(Debug, thiserror::Error)]
#[error("{name} has errors")]
pub struct InvalidRules {
    pub name: String,
    pub text: String,
}

/// What can be checked with no database.
pub struct Checked {
    source: Source,
    rules: Option<String>,
    /// Stays the same when preparing is tried again.
    process: i64,
}

/// Ready to run.
pub struct Replication {
    source: Source,
    configured: Option<Configured>,
    /// Whether no checkpoint exists yet.
    is_first_start: bool,
}

impl Checked {
    pub fn new(config: &Config) -> Result<Self> {
        let source = Source::connect(config.require_source()?);
        Ok(Self { source, rules: configured_rules(config)?, process: rand::random() })
    }

    /// Migrates the storage, and offers it the config's rules. It can be repeated.
    pub async fn prepare(&self, config: &Config, storage: &Storage) -> Result<Replication> {
        if config.auto_migrate {
            storage.migrate().await?;
        }
        let (active, next) = storage.inspect().current_deployments().await?;
        if self.rules.is_none() && active.is_none() && next.is_none() {
            tracing::warn!("there are no sync rules yet: set sync_config.path, or run `sakia rules deploy FILE`");
        }
        let configured = match &self.rules {
            Some(text) => Some(Configured::offer(storage, self.process, text).await?),
            None => None,
        };
        Ok(Replication { source: self.source.clone(), configured, is_first_start: active.is_none() })
    }
}

impl Replication {
    pub async fn run(
        self,
        config: &Config,
        storage: Storage,
        metrics: Arc<Metrics>,
        shutdown: &CancellationToken,
    ) -> Result<()> {
        let Self { source, configured, is_first_start } = self;
        // A source that has never worked is most likely misconfigured. One that has is waited for, while clients are served.
        let read_head = || async { Ok(source.head().await?) };
        if is_first_start && let Some(head) = shutdown.run_until_cancelled(despite_cuts(read_head)).await {
            head.with_context(|| source.settings().address())?;
        }
        let carrying = OptionFuture::from(configured.map(|configured| configured.carry(shutdown)));
        tokio::join!(sakia_replicator::run(storage, source, config.compaction, metrics, shutdown.clone()), carrying);
        Ok(())
    }
}

/// The text of the config's rules, if it has any and they are valid.
fn configured_rules(config: &Config) -> Result<Option<String>> {
    let Some(source) = &config.rules else { return Ok(None) };
    let name = source.name();
    let text = source.read()?;
    let compiled = sakia_rules::compile(&text);
    if compiled.rules.is_some() {
        compiled.warnings.iter().for_each(|warning| tracing::warn!("{name}: {warning}"));
        return Ok(Some(text));
    }
    if config.exit_on_invalid_rules {
        return Err(InvalidRules { name, text }.into());
    }
    compiled.errors.iter().for_each(|error| tracing::error!("{name}: {error}"));
    tracing::error!("{name} is not deployed, so the stored rules stay in force");
    Ok(None)
}
