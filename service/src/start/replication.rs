//! The start of a process that replicates: its rules, the storage's tables, and a first look at the source.

use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::future::OptionFuture;
use sakia_replicator::Metrics;
use sakia_rules::{Compiled, Diagnostic};
use sakia_source::Source;
use sakia_storage::Storage;
use tokio_util::sync::CancellationToken;

use super::retry::retry_on_disconnect;
use crate::config::{Config, RulesSource};
use crate::deploy::{audit, configured::Configured};

/// The config's rules have errors, and the config asks to exit for that.
#[derive(Debug, thiserror::Error)]
#[error("{name} has errors")]
pub struct InvalidRules {
    pub name: String,
    pub text: String,
    pub errors: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
}

/// What can be checked with no database.
pub struct CheckedConfig {
    source: Source,
    rules: Option<String>,
    /// This id stays the same when preparing is tried again.
    process: i64,
}

/// Replication that has been prepared, and is ready to run.
pub struct Replication {
    source: Source,
    configured: Option<Configured>,
    /// Whether no checkpoint exists yet.
    is_first_start: bool,
}

impl CheckedConfig {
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
        let mut configured = None;
        if let Some(text) = &self.rules {
            // Rules that are stored already keep running, whatever documents have come since.
            let is_stored = active.iter().chain(&next).any(|stored| stored.rules == *text);
            let compiled = audit::compile((!is_stored).then_some(&self.source), text).await;
            if is_valid(config, text, &compiled)? {
                compiled.warnings.iter().for_each(|warning| tracing::warn!("{}: {warning}", name_of_rules(config)));
                configured = Some(Configured::offer(storage, self.process, text).await?);
            }
        }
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
        if is_first_start && let Some(head) = shutdown.run_until_cancelled(retry_on_disconnect(read_head)).await {
            head.with_context(|| source.settings().address())?;
        }
        let beating = OptionFuture::from(configured.map(|configured| configured.keep_beating(shutdown)));
        tokio::join!(sakia_replicator::run(storage, source, config.compaction, metrics, shutdown.clone()), beating);
        Ok(())
    }
}

/// The text of the config's rules, if it has any and they are valid.
fn configured_rules(config: &Config) -> Result<Option<String>> {
    let Some(source) = &config.rules else { return Ok(None) };
    let text = source.read()?;
    Ok(is_valid(config, &text, &sakia_rules::compile(&text))?.then_some(text))
}

/// Fails on rules that have errors, unless the config asks only to log those.
fn is_valid(config: &Config, text: &str, Compiled { errors, warnings, .. }: &Compiled) -> Result<bool, InvalidRules> {
    if errors.is_empty() {
        return Ok(true);
    }
    let name = name_of_rules(config);
    if config.exit_on_invalid_rules {
        return Err(InvalidRules { name, text: text.to_owned(), errors: errors.clone(), warnings: warnings.clone() });
    }
    errors.iter().for_each(|error| tracing::error!("{name}: {error}"));
    tracing::error!("{name} is not deployed, so the stored rules stay in force");
    Ok(false)
}

fn name_of_rules(config: &Config) -> String {
    config.rules.as_ref().map(RulesSource::name).unwrap_or_default()
}
