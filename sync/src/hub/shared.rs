//! The checkpoint that a process serves, and the memory and turns that its clients share.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::{Mutex, MutexGuard};
use sakia_common::deployed::Deployed;
use sakia_common::trouble::Failures;
use sakia_storage::{Checkpoint, Status, Storage};
use tokio::sync::{Notify, Semaphore, SemaphorePermit, watch};

use super::{
    budget::Budgets,
    descriptions::Descriptions,
    downloads::Downloads,
    line_cache::LineCache,
    memory::Memory,
    polls::{Poll, PollCounter},
    reads::{Length, ReadTurn, Reads},
    superseded::SupersededLists,
    tails::Tails,
    watches::{Event, Watch, Watches},
};
use crate::limits::Limits;
use crate::metrics::Metrics;
use crate::refusal::{Kind, Refusal};

/// How long the answer to "how far is the first snapshot?" is reused.
const PROGRESS_LASTS: Duration = Duration::from_millis(500);
/// Clients whose buckets are worked out at once. More would only queue for Postgres, ahead of those already served.
const ADMITTED_MAX: usize = 64;
const ADMISSION_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Current {
    pub checkpoint: Checkpoint,
    /// Another `Arc` means other rules or another history.
    pub deployed: Arc<Deployed>,
}

/// Why a process lets its clients go, and is not ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    CutOff,
    SchemaTooNew,
    SchemaTooOld,
}

impl Outage {
    /// Anyone may read this, so it names no host and no error.
    pub fn reason(self) -> &'static str {
        match self {
            Self::CutOff => "this process cannot follow the storage",
            Self::SchemaTooNew => "the storage's schema is too new for this process",
            Self::SchemaTooOld => "the storage has not been migrated for this process",
        }
    }
}

/// Under one lock, so that mail always leads to the current checkpoint.
pub(super) struct Board {
    /// `None` until the first snapshot is published, and during an outage.
    pub current: Option<Current>,
    pub watches: Watches<Arc<Notify>>,
}

pub struct Hub {
    storage: Storage,
    limits: Limits,
    metrics: Arc<Metrics>,
    board: Mutex<Board>,
    tails: Mutex<Tails>,
    line_cache: LineCache,
    superseded: Mutex<SupersededLists>,
    descriptions: Mutex<Descriptions>,
    downloads: Downloads,
    memory: Arc<Memory>,
    budgets: Budgets,
    reads: Reads,
    admitted: Semaphore,
    polls: PollCounter,
    followed_at: Mutex<Instant>,
    outage: watch::Sender<Option<Outage>>,
    progress: tokio::sync::Mutex<Option<(Instant, String)>>,
    failed_releases: Failures,
}

impl Hub {
    pub(super) fn new(storage: Storage, limits: Limits, metrics: Arc<Metrics>) -> Self {
        let descriptions = Descriptions::default();
        let memory = Memory::new(limits.memory_bytes, descriptions.bytes(), metrics.client_memory_bytes.clone());
        Self {
            storage,
            limits,
            metrics,
            board: Mutex::new(Board { current: None, watches: Watches::new() }),
            tails: Mutex::default(),
            line_cache: LineCache::default(),
            superseded: Mutex::default(),
            descriptions: Mutex::new(descriptions),
            downloads: Downloads::default(),
            memory: Arc::new(memory),
            budgets: Budgets::default(),
            reads: Reads::new(limits.read_concurrency.clamp(1, 1024)),
            admitted: Semaphore::new(ADMITTED_MAX),
            polls: PollCounter::default(),
            followed_at: Mutex::new(Instant::now()),
            outage: watch::Sender::new(None),
            progress: tokio::sync::Mutex::default(),
            failed_releases: Failures::new("storing a write checkpoint for a returning device"),
        }
    }

    /// How long ago this process last saw the newest checkpoint.
    pub fn staleness(&self) -> Duration {
        self.followed_at.lock().elapsed()
    }

    pub fn outage(&self) -> Option<Outage> {
        *self.outage.borrow()
    }

    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    pub fn memory(&self) -> &Arc<Memory> {
        &self.memory
    }

    /// The rules of the newest checkpoint.
    pub async fn deployed(&self) -> Result<Arc<Deployed>, Refusal> {
        Ok(self.unless_out(self.current()).await?.deployed)
    }

    /// Whether a download waits for memory that other clients hold.
    pub fn budget_is_contended(&self) -> bool {
        self.budgets.large_rows.is_contended()
    }

    pub(crate) fn storage(&self) -> &Storage {
        &self.storage
    }

    pub(crate) fn limits(&self) -> &Limits {
        &self.limits
    }

    pub(crate) fn budgets(&self) -> &Budgets {
        &self.budgets
    }

    pub(crate) fn descriptions(&self) -> MutexGuard<'_, Descriptions> {
        self.descriptions.lock()
    }

    pub(crate) fn downloads(&self) -> &Downloads {
        &self.downloads
    }

    pub(crate) fn polls(&self) -> &PollCounter {
        &self.polls
    }

    pub(crate) fn failed_releases(&self) -> &Failures {
        &self.failed_releases
    }

    pub(crate) fn tails(&self) -> MutexGuard<'_, Tails> {
        self.tails.lock()
    }

    pub(crate) fn line_cache(&self) -> &LineCache {
        &self.line_cache
    }

    pub(crate) fn superseded(&self) -> MutexGuard<'_, SupersededLists> {
        self.superseded.lock()
    }

    pub(super) fn board(&self) -> MutexGuard<'_, Board> {
        self.board.lock()
    }

    pub(crate) async fn turn_to_read(&self, length: Length) -> ReadTurn<'_> {
        self.reads.turn(length).await
    }

    /// New clients come in the order of their arrival, a few at a time.
    pub(crate) async fn admit(&self) -> Result<SemaphorePermit<'_>, Refusal> {
        match tokio::time::timeout(ADMISSION_PATIENCE, self.admitted.acquire()).await {
            Ok(turn) => Ok(turn.expect("it is never closed")),
            Err(_) => Err(Refusal::new(Kind::Unavailable, "Too many clients are connecting at once: try again")),
        }
    }

    /// Gives up on `work` as soon as there is an outage.
    pub(crate) async fn unless_out<T>(&self, work: impl Future<Output = Result<T, Refusal>>) -> Result<T, Refusal> {
        let mut outages = self.outage.subscribe();
        let outage = async { outages.wait_for(Option::is_some).await.ok().and_then(|outage| *outage) };
        tokio::select! {
            biased;
            Some(outage) = outage => {
                Err(Refusal::new(Kind::Unavailable, "This process is not ready").with_details(outage.reason()))
            }
            outcome = work => outcome,
        }
    }

    /// Waits for a poll of storage that starts after this call.
    pub(crate) async fn refresh(&self) -> Result<(), Refusal> {
        self.unless_out(async {
            self.polls.until(self.polls.ask()).await;
            Ok(())
        })
        .await
    }

    /// What is being served, or why nothing is. Call it through [`Self::unless_out`].
    pub(crate) async fn current(&self) -> Result<Current, Refusal> {
        self.polls.until(Poll::FIRST).await;
        if let Some(current) = self.board().current.clone() {
            return Ok(current);
        }
        let mut progress = self.progress.lock().await;
        let (_, details) = match progress.take().filter(|(at, _)| at.elapsed() < PROGRESS_LASTS) {
            Some(recent) => progress.insert(recent),
            None => progress.insert((Instant::now(), describe(self.storage.inspect().status().await))),
        };
        Err(Refusal::new(Kind::NoCheckpoint, "The first snapshot is not published yet").with_details(details.clone()))
    }

    /// Moves to a new checkpoint, and wakes those whom it concerns. Without `events`, that is everyone.
    pub(super) fn publish(&self, current: Option<Current>, events: Option<&[Event]>) {
        let mut board = self.board();
        board.current = current;
        let bells = match events {
            Some(events) => board.watches.deliver(events),
            None => board.watches.deliver_everything(),
        };
        drop(board);
        bells.iter().for_each(|bell| bell.notify_one());
    }

    pub(super) fn is_watched(&self, key: Watch) -> bool {
        self.board().watches.is_watched(key)
    }

    pub(super) fn note_success(&self, poll: Poll) {
        *self.followed_at.lock() = Instant::now();
        self.outage.send_if_modified(|outage| outage.take().is_some());
        self.polls.succeed(poll);
    }

    /// Lets every client go, so that it reaches another process.
    pub(super) fn begin_outage(&self, outage: Outage) {
        if self.outage.send_if_modified(|known| known.replace(outage) != Some(outage)) {
            tracing::error!("{}, so it lets its clients go and is not ready", outage.reason());
            self.publish(None, None);
        }
    }
}

/// Anyone with a token may read this, so it names no host and no error.
fn describe(status: Result<Status, sakia_storage::Error>) -> String {
    match status {
        Err(error) if error.is_unmigrated() => "The storage has not been migrated".into(),
        Err(_) => "The storage cannot be read; the service's log has the cause".into(),
        Ok(status) if status.leader.is_none() => "No process is replicating".into(),
        Ok(status) if status.report.error.is_some() => {
            "Replication is interrupted; `sakia status` has the cause".into()
        }
        Ok(status) => match status.progress() {
            (_, 0) if status.reconciling.is_empty() => {
                "The snapshot has not begun, or no sync rules are deployed".into()
            }
            (scanned, all) => format!("The snapshot has scanned {scanned} of about {all} documents"),
        },
    }
}
