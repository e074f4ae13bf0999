//! Starts the parts that a role needs, and runs them until shutdown.

use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::future::OptionFuture;
use sakia_source::Source;
use sakia_storage::Storage;
use sakia_sync::start_hub;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::ports::Ports;
use super::replication::CheckedConfig;
use super::retry::retry_on_disconnect;
use super::role::Role;
use crate::auth::Keyring;
use crate::config::Config;
use crate::http::{self, State, probes};
use crate::observe::metrics::{self, Metrics};
use crate::observe::replica::keep_examining;
use crate::uploads;

pub async fn serve(config: Arc<Config>, keyring: Arc<Keyring>, role: Role, shutdown: CancellationToken) -> Result<()> {
    // All that can be refused without a database comes first, so that a bad start changes nothing.
    if let Some(fault) = config.client_auth.fault().filter(|_| role.serves()) {
        tracing::warn!("{fault}");
    }
    let checked = role.replicates().then(|| CheckedConfig::new(&config)).transpose()?;
    let ports = Ports::open(&config, role)?;

    let prepare = || async {
        let storage = connect(&config).await?.with_replica(config.read_replica.as_ref().filter(|_| role.serves()))?;
        let replication = OptionFuture::from(checked.as_ref().map(|checked| checked.prepare(&config, &storage)));
        let replication = replication.await.transpose()?;
        Ok((storage, replication))
    };
    let Some(prepared) = shutdown.run_until_cancelled(retry_on_disconnect(prepare)).await else {
        return Ok(());
    };
    let (storage, replication) = prepared?;

    let metrics = Arc::new(Metrics::new());
    if let Some(examiner) = storage.serve().examiner() {
        tokio::spawn(keep_examining(examiner, metrics.replica.clone()));
    }
    let hub = role.serves().then(|| start_hub(storage.clone(), config.limits, metrics.sync.clone()));
    let heartbeat = probes::heartbeat(config.probes.files, storage.clone(), hub.clone());
    // A client of its own, since a request can be abandoned in the middle of a command.
    let inspected = config.source.as_ref().map(Source::connect);
    let mut servers = JoinSet::new();
    if let Some(listener) = ports.main {
        tracing::info!("sakia {} listens on http://{}", env!("CARGO_PKG_VERSION"), listener.local_addr()?);
        let state =
            State::new(config.clone(), keyring, storage.clone(), hub, inspected.clone(), metrics.uploads.clone());
        if role.serves() {
            tokio::spawn(uploads::warn_of_missing_needs(config.clone(), storage.clone()));
            servers.spawn(http::serve(listener, state, shutdown.clone()));
        } else {
            servers.spawn(http::serve_router(listener, probes::router().with_state(state), shutdown.clone()));
        }
    }
    if let Some(listener) = ports.metrics {
        let replicated = inspected.filter(|_| role.replicates()).map(|source| (storage.clone(), source));
        servers.spawn(http::serve_router(listener, metrics::router(metrics.clone(), replicated), shutdown.clone()));
    }

    let replicating = async {
        match replication {
            Some(replication) => replication.run(&config, storage, metrics.replication.clone(), &shutdown).await,
            None => Ok(()),
        }
    };
    tokio::select! {
        ended = async { tokio::try_join!(replicating, until_all_end(servers)) } => ended.map(drop),
        () = heartbeat => unreachable!("the heartbeat has no end"),
    }
}

/// Connects to the config's Postgres, whose address an error names.
pub async fn connect(config: &Config) -> Result<Storage> {
    Storage::connect(&config.storage).await.with_context(|| config.storage.address())
}

async fn until_all_end(mut servers: JoinSet<()>) -> Result<()> {
    while let Some(ended) = servers.join_next().await {
        ended.context("a server failed")?;
    }
    Ok(())
}
