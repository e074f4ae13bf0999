//! Standing by, taking the lease, and starting over after an error.
//!
//! A term has three parts, and an error costs only the part that it concerns:
//!
//! | Part | After an error |
//! |---|---|
//! | The writer, and the lock that makes this process the leader | The term ends, and the process stands by again |
//! | The session | Another one opens, from what is stored |
//! | Compaction | It pauses, and goes on |

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::join;
use prometheus_client::registry::Registry;
use sakia_common::process::process_name;
use sakia_common::trouble::Trouble;
use sakia_source::Source;
use sakia_storage::{Inbox, Storage, Term};
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    context::Context,
    driver::Driver,
    error::{Error, Recovery},
    faults::Faults,
    open::{Attempt, open},
    reporter::Reporter,
    upkeep::{Compaction, Compactor, Policy},
    writer::Writer,
};
use crate::metrics::Metrics;

/// How often a standby tries for the lease.
const STANDBY_PAUSE: Duration = Duration::from_millis(250);

/// Replicates, or stands by, until `shutdown`. No error ends it.
pub async fn run(
    storage: Storage,
    source: Source,
    compaction: Compaction,
    metrics: Arc<Metrics>,
    shutdown: CancellationToken,
) {
    let context = Context {
        source,
        inspector: storage.inspect().clone(),
        lead: storage.lead().clone(),
        verifications: storage.verifications(),
        metrics,
        faults: Faults::from_environment(),
    };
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
    let Term { mut leader_lock, lease, handover } = loop {
        if let Some(term) = standby.try_lead(&process_name()).await? {
            break term;
        }
        if !std::mem::replace(&mut has_waited, true) {
            trouble.end();
            tracing::info!("another process replicates, so this one stands by");
        }
        tokio::time::sleep(STANDBY_PAUSE).await;
    };
    tracing::info!("this process now replicates");
    let Context { metrics, faults, .. } = context;
    let (writer, mut writing) = Writer::spawn(lease, handover, storage.lead(), metrics.clone(), faults.clone());
    let inbox = leader_lock.inbox();
    let (compactor, vacuuming) =
        Compactor::new(storage.lead().clone(), writer.clone(), policy, metrics.clone(), faults.clone());
    let _upkeep = AbortOnDropHandle::new(tokio::spawn(join(keep_compacting(compactor, inbox.clone()), vacuuming)));
    let replicating = async {
        if let Some((message, at)) = last_error.take() {
            writer.report(move |reporter| reporter.note_past_error(message, at)).await;
        }
        replicate(context, &writer, &inbox, trouble).await
    };
    tokio::select! {
        result = replicating => result,
        error = writing.failure() => Err(error.into()),
        error = leader_lock.lost() => Err(error.into()),
    }
}

async fn keep_compacting(mut compactor: Compactor, mut inbox: watch::Receiver<Inbox>) -> Infallible {
    let mut trouble = Trouble::new("compaction");
    loop {
        match compactor.turn(&mut inbox).await {
            Ok(()) => trouble.end(),
            Err(error) => {
                let pause = trouble.pause_after(&error);
                pause.await;
            }
        }
    }
}

/// Runs one session after another.
async fn replicate(
    context: &Context,
    writer: &Writer,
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
                let message = error.to_string();
                writer.report(|reporter| reporter.note_error(message, Instant::now())).await;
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
    writer: &Writer,
    inbox: &watch::Receiver<Inbox>,
    attempt: &mut Attempt,
    trouble: &mut Trouble,
) -> Result<(), Error> {
    let opened = open(context, writer, attempt).await?;
    let mut driver = Driver::start(context, writer, inbox.clone(), opened).await;
    attempt.broken = None;
    let mut has_recovered = false;
    while !driver.is_over() {
        driver.turn().await?;
        let session = driver.session();
        if session.has_heard() {
            attempt.missed_deadlines = 0;
        }
        if !has_recovered && session.is_working() {
            has_recovered = true;
            writer.report(Reporter::note_recovery).await;
            trouble.end();
        }
    }
    Ok(())
}

/// Has the leader compact everything, or does it here if there is none.
pub async fn compact_now(storage: Storage, compaction: Compaction) -> Result<(), sakia_storage::Error> {
    let request = storage.requests().request_compaction().await?;
    let metrics = Arc::new(Metrics::register(&mut Registry::default()));
    let faults = Faults::from_environment();
    let mut standby = storage.lead().standby();
    while !storage.requests().is_compaction_done(request).await? {
        let Some(Term { leader_lock: _leader_lock, lease, handover }) = standby.try_lead(&process_name()).await? else {
            tokio::time::sleep(STANDBY_PAUSE / 5).await;
            continue;
        };
        let store = storage.lead();
        let (writer, mut writing) = Writer::spawn(lease, handover, store, metrics.clone(), faults.clone());
        let (mut compactor, vacuuming) =
            Compactor::new(store.clone(), writer, Policy::new(compaction), metrics.clone(), faults.clone());
        tokio::select! {
            (served, ()) = join(async move { compactor.serve(request).await }, vacuuming) => served?,
            error = writing.failure() => return Err(error),
        }
    }
    Ok(())
}
