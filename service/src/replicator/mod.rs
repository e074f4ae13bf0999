//! The replicator: whoever holds the lease follows the source and writes to storage.
//!
//! A document's way: `feed` reads it, `evaluate` turns it into rows, `diff` turns those into ops, and `writer` commits
//! them. `session` orders all that, and decides when a checkpoint is published.

mod compactor;
mod crash;
mod diff;
mod evaluate;
mod feed;
mod plan;
mod reconcile;
mod repeat;
mod session;
mod writer;

use std::{convert::Infallible, time::Duration};

use sakia_source::Source;
use sakia_storage::{Inbox, Standby, Storage};
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;

use self::{compactor::Compactor, session::Session, writer::Writer};
use crate::{base::trouble::Trouble, config::Config};

/// How often a standby tries for the lease.
const STANDBY_PAUSE: Duration = Duration::from_millis(250);
/// A leader commits at least this often, so that standbys can tell it from a frozen one.
const HEARTBEAT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
enum Error {
    /// The writer keeps the lease, and opens the source again.
    #[error(transparent)]
    Source(#[from] sakia_source::Error),
    /// The writer forgets all that it holds in memory, and takes the lease anew.
    #[error(transparent)]
    Storage(#[from] sakia_storage::Error),
    #[error("{0}")]
    Rules(String),
}

/// Replicates, or stands by, until `shutdown`. No error ends it.
pub async fn run(storage: Storage, source: Source, config: &Config, shutdown: CancellationToken) {
    let mut trouble = Trouble::new("replication");
    let forever = async {
        loop {
            let Err(error) = lead(&storage, &source, config, &mut trouble).await;
            trouble.pause_after(&error).await;
        }
    };
    shutdown.run_until_cancelled(forever).await;
}

async fn lead(storage: &Storage, source: &Source, config: &Config, trouble: &mut Trouble) -> Result<Infallible, Error> {
    let mut standby = Standby::default();
    let mut has_waited = false;
    let mut writer = loop {
        if let Some(writer) = Writer::take(storage, &mut standby).await? {
            break writer;
        }
        if !std::mem::replace(&mut has_waited, true) {
            tracing::info!("another process replicates, so this one stands by");
        }
        tokio::time::sleep(STANDBY_PAUSE).await;
    };
    tracing::info!("this process now replicates");
    writer.report.last_error = trouble.last();
    let failure = writer.failure();
    let writer = Mutex::new(writer);
    let (post, inbox) = watch::channel(Inbox::default());
    let mut compactor = Compactor::new(storage, &writer, config.compaction);
    tokio::select! {
        result = replicate(storage, source, &writer, &inbox, trouble) => result,
        result = compactor.run(inbox.clone()) => result.map_err(Error::from),
        result = read_inbox(storage, post) => result,
        result = keep_lease(&writer, &failure) => result,
    }
}

/// Runs one session after another.
async fn replicate(
    storage: &Storage,
    source: &Source,
    writer: &Mutex<Writer>,
    inbox: &watch::Receiver<Inbox>,
    trouble: &mut Trouble,
) -> Result<Infallible, Error> {
    let (mut broken, mut missed_deadlines) = (None, 0);
    loop {
        let outcome = match Session::open(storage, source, writer, broken.clone(), missed_deadlines).await {
            Ok(mut session) => {
                broken = None;
                let outcome = session.run(inbox.clone(), trouble).await;
                missed_deadlines = if session.has_moved() { 0 } else { missed_deadlines };
                outcome
            }
            Err(error) => Err(error),
        };
        match outcome {
            Ok(()) => {}
            Err(error @ Error::Storage(_)) => return Err(error),
            Err(Error::Source(sakia_source::Error::Break(reason))) => {
                tracing::warn!("taking a fresh snapshot, because {reason}");
                broken = Some(reason);
            }
            Err(error) => {
                // Only a server that answers can be slow. For one that does not, waiting longer would delay recovery.
                if matches!(error, Error::Source(sakia_source::Error::Deadline(_))) && source.head().await.is_ok() {
                    missed_deadlines += 1;
                }
                writer.lock().await.report_error(error.to_string());
                trouble.pause_after(&error).await;
            }
        }
    }
}

async fn read_inbox(storage: &Storage, post: watch::Sender<Inbox>) -> Result<Infallible, Error> {
    let (hints, mut reader) = (storage.lead().hints(), storage.lead().reader());
    loop {
        let inbox = reader.inbox().await?;
        let is_crowded = inbox.write_checkpoints.len() > 1000;
        post.send_replace(inbox);
        if is_crowded {
            // They pile up while nothing can be published, and each look lists them all.
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        hints.wait().await;
    }
}

/// Saves the position and the report while there is nothing else to commit, and surfaces a commit that failed.
async fn keep_lease(writer: &Mutex<Writer>, failure: &CancellationToken) -> Result<Infallible, Error> {
    loop {
        failure.run_until_cancelled(tokio::time::sleep(HEARTBEAT / 2)).await;
        let mut writer = writer.lock().await;
        if failure.is_cancelled() {
            writer.settle().await?;
        } else if writer.idle_for() >= HEARTBEAT {
            writer.report.lag_seconds = 0;
            writer.commit(Default::default()).await?;
        }
    }
}

/// Requests the config's rules, unless they are active or on their way. This happens when a process starts, never
/// when it takes the lease: a standby would bring old rules back.
pub async fn deploy_configured(storage: &Storage, rules: &str) -> Result<(), sakia_storage::Error> {
    match storage.inspect().current_deployments().await? {
        (_, Some(next)) if next.rules == rules => {}
        (Some(active), None) if active.rules == rules => {}
        (Some(active), Some(_)) if active.rules == rules => drop(storage.requests().cancel_deployment().await?),
        _ => drop(storage.requests().request_deployment(rules, "config", false).await?),
    }
    Ok(())
}

/// Has the leader compact everything, or does it here if there is none.
pub async fn compact_now(storage: Storage, config: &Config) -> Result<(), sakia_storage::Error> {
    let request = storage.requests().request_compaction().await?;
    let mut standby = Standby::default();
    while !storage.requests().is_compaction_done(request).await? {
        match Writer::take(&storage, &mut standby).await? {
            Some(writer) => Compactor::new(&storage, &Mutex::new(writer), config.compaction).serve(request).await?,
            None => tokio::time::sleep(STANDBY_PAUSE / 5).await,
        }
    }
    Ok(())
}

/// Lets the runtime move its other tasks elsewhere while `work` computes, unless it is too little to matter.
fn compute<T>(is_heavy: bool, work: impl FnOnce() -> T) -> T {
    if is_heavy { tokio::task::block_in_place(work) } else { work() }
}
