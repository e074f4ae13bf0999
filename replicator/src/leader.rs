//! Standing by, taking the lease, and starting over after an error.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use prometheus_client::registry::Registry;
use sakia_common::trouble::Trouble;
use sakia_source::Source;
use sakia_storage::{Inbox, Presence, Standby, Storage, Term};
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;

use super::{
    context::Context,
    error::{Error, Recovery},
    faults::Faults,
    open::{Attempt, open},
    session::{Flow, Session},
    upkeep::{Compaction, Compactor, Policy},
    writer::Writer,
};
use crate::metrics::Metrics;

/// How often a standby tries for the lease.
const STANDBY_PAUSE: Duration = Duration::from_millis(250);
/// A leader saves its position and its report at least this often.
const SAVE_PERIOD: Duration = Duration::from_secs(2);

/// Replicates, or stands by, until `shutdown`. No error ends it.
pub async fn run(
    storage: Storage,
    source: Source,
    compaction: Compaction,
    metrics: Arc<Metrics>,
    shutdown: CancellationToken,
) {
    let context = Context { source, inspector: storage.inspect().clone(), metrics, faults: Faults::from_environment() };
    let policy = Policy::new(compaction);
    let mut trouble = Trouble::new("replication");
    let forever = async {
        let mut last_error = None;
        loop {
            let Err(error) = lead(&storage, &context, policy, &mut last_error, &mut trouble).await;
            last_error = Some((error.to_string(), Instant::now()));
            trouble.pause_after(&error).await;
        }
    };
    shutdown.run_until_cancelled(forever).await;
}

/// `last_error` is what ended this process's last term, which storage could not be told then.
async fn lead(
    storage: &Storage,
    context: &Context,
    policy: Policy,
    last_error: &mut Option<(String, Instant)>,
    trouble: &mut Trouble,
) -> Result<Infallible, Error> {
    let mut standby = storage.lead().standby();
    let mut has_waited = false;
    let (mut presence, mut writer) = loop {
        if let Some(taken) = take(storage, &mut standby, &context.metrics, &context.faults).await? {
            break taken;
        }
        if !std::mem::replace(&mut has_waited, true) {
            trouble.end();
            tracing::info!("another process replicates, so this one stands by");
        }
        tokio::time::sleep(STANDBY_PAUSE).await;
    };
    tracing::info!("this process now replicates");
    if let Some((message, at)) = last_error.take() {
        writer.reporter().note_error(message, at);
        writer.reporter().note_recovery();
    }
    let failure = writer.failure();
    let writer = Mutex::new(writer);
    let inbox = presence.inbox();
    let mut compactor = Compactor::new(storage.lead(), &writer, policy, &context.metrics, &context.faults);
    tokio::select! {
        result = replicate(context, &writer, &inbox, trouble) => result,
        result = compactor.run(inbox.clone()) => Ok(result?),
        result = keep_saving(&writer, &failure) => result,
        error = presence.lost() => Err(error.into()),
    }
}

/// `None` while another process leads.
async fn take(
    storage: &Storage,
    standby: &mut Standby,
    metrics: &Arc<Metrics>,
    faults: &Faults,
) -> Result<Option<(Presence, Writer)>, sakia_storage::Error> {
    let term = standby.try_lead(&sakia_common::process::process_name()).await?;
    Ok(term.map(|Term { presence, lease, handover }| {
        (presence, Writer::new(lease, handover, storage.lead().reader(), metrics.clone(), faults.clone()))
    }))
}

/// Runs one session after another.
async fn replicate(
    context: &Context,
    writer: &Mutex<Writer>,
    inbox: &watch::Receiver<Inbox>,
    trouble: &mut Trouble,
) -> Result<Infallible, Error> {
    let mut attempt = Attempt::default();
    loop {
        let Err(error) = run_session(context, writer, inbox, &mut attempt, trouble).await else { continue };
        match error.recovery() {
            Recovery::StepDown => return Err(error),
            Recovery::Snapshot(reason) => {
                tracing::warn!("taking a fresh snapshot, because {reason}");
                attempt.broken = Some(reason);
            }
            recovery @ (Recovery::Reopen | Recovery::ReopenPatiently) => {
                writer.lock().await.reporter().note_error(error.to_string(), Instant::now());
                // Only a server that answers can be slow. For one that does not, waiting longer would delay recovery.
                if recovery == Recovery::ReopenPatiently && context.source.head().await.is_ok() {
                    attempt.missed_deadlines += 1;
                }
                trouble.pause_after(&error).await;
            }
        }
    }
}

async fn run_session(
    context: &Context,
    writer: &Mutex<Writer>,
    inbox: &watch::Receiver<Inbox>,
    attempt: &mut Attempt,
    trouble: &mut Trouble,
) -> Result<(), Error> {
    let opened = open(context, writer, attempt).await?;
    let mut session = Session::start(context, writer, inbox.clone(), opened).await?;
    attempt.broken = None;
    let mut has_recovered = false;
    while session.step().await? == Flow::Continue {
        if session.has_heard() {
            attempt.missed_deadlines = 0;
        }
        if !has_recovered && session.is_working() {
            has_recovered = true;
            writer.lock().await.reporter().note_recovery();
            trouble.end();
        }
    }
    Ok(())
}

/// Saves the position and the report while there is nothing else to commit, and surfaces a commit that failed.
async fn keep_saving(writer: &Mutex<Writer>, failure: &CancellationToken) -> Result<Infallible, Error> {
    loop {
        failure.run_until_cancelled(tokio::time::sleep(SAVE_PERIOD / 4)).await;
        let mut writer = writer.lock().await;
        if failure.is_cancelled() {
            writer.settle().await?;
        } else if writer.idle_for() >= SAVE_PERIOD && !writer.is_committing() {
            writer.save().await?;
        }
    }
}

/// Has the leader compact everything, or does it here if there is none.
pub async fn compact_now(storage: Storage, compaction: Compaction) -> Result<(), sakia_storage::Error> {
    let request = storage.requests().request_compaction().await?;
    let metrics = Arc::new(Metrics::register(&mut Registry::default()));
    let faults = Faults::from_environment();
    let mut standby = storage.lead().standby();
    while !storage.requests().is_compaction_done(request).await? {
        let Some((_presence, writer)) = take(&storage, &mut standby, &metrics, &faults).await? else {
            tokio::time::sleep(STANDBY_PAUSE / 5).await;
            continue;
        };
        let writer = Mutex::new(writer);
        Compactor::new(storage.lead(), &writer, Policy::new(compaction), &metrics, &faults).serve(request).await?;
    }
    Ok(())
}
