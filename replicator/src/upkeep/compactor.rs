//! Compaction takes turns with replication at the writer, one small step at a time, and does its reading and computing
//! between turns. Each step stands alone, so after an error it simply starts again.

use std::{sync::Arc, time::Instant};

use futures_util::FutureExt;
use sakia_storage::{
    BucketKey, CompactionRequest, Error, Inbox, LeadStore, OpId,
    compact::{CompactionTasks, Job},
    segment::SEGMENT_BYTES,
};
use tokio::sync::{mpsc, watch};

use super::policy::{Cleaning, DeadRows, Policy, Traffic};
use crate::faults::Faults;
use crate::metrics::Metrics;
use crate::writer::Writer;

/// Of uncompressed segments. It takes some tens of milliseconds.
const STEP_BYTES: usize = 2 << 20;

pub struct Compactor {
    store: LeadStore,
    writer: Writer,
    policy: Policy,
    metrics: Arc<Metrics>,
    faults: Faults,
    vacuums: mpsc::Sender<Cleaning>,
    /// The checkpoint that becomes the horizon next, and when it was the newest.
    next_horizon: Option<(OpId, Instant)>,
    served: Option<CompactionRequest>,
    freed_bytes: i64,
    // Since the last vacuum.
    dropped_ops: i64,
    dropped_bytes: i64,
    has_retired_view: bool,
    vacuumed_at: Instant,
}

impl Compactor {
    /// The future runs the vacuums that the compactor asks for, and ends after it. A vacuum can take an hour, which
    /// erasure must not wait for.
    pub fn new(
        store: LeadStore,
        writer: Writer,
        policy: Policy,
        metrics: Arc<Metrics>,
        faults: Faults,
    ) -> (Self, impl Future<Output = ()>) {
        let (vacuums, requests) = mpsc::channel(1);
        let vacuuming = vacuum_on_request(store.clone(), requests);
        let compactor = Self {
            store,
            writer,
            policy,
            metrics,
            faults,
            vacuums,
            next_horizon: None,
            served: None,
            freed_bytes: 0,
            dropped_ops: 0,
            dropped_bytes: 0,
            has_retired_view: false,
            vacuumed_at: Instant::now(),
        };
        (compactor, vacuuming)
    }

    /// Waits a moment for a request, and does whatever is due.
    pub async fn turn(&mut self, inbox: &mut watch::Receiver<Inbox>) -> Result<(), Error> {
        let served = self.served;
        let requested = async {
            match inbox.wait_for(|inbox| inbox.compaction > served).await.map(|inbox| inbox.compaction) {
                Ok(request) => request,
                Err(_) => std::future::pending().await,
            }
        };
        if self.next_horizon.is_none() {
            self.next_horizon = Some((self.checkpoint_op().await, Instant::now()));
        }
        if let Ok(Some(request)) = tokio::time::timeout(self.policy.tick(), requested).await {
            self.serve(request).await?;
            self.served = Some(request);
        }
        self.retire().await?;
        if let Some((horizon, _)) = self.next_horizon.filter(|(_, since)| self.policy.may_be_horizon(since.elapsed())) {
            let next_horizon = (self.checkpoint_op().await, Instant::now());
            self.keep_up(horizon).await?;
            self.next_horizon = Some(next_horizon);
        }
        Ok(())
    }

    async fn keep_up(&mut self, horizon: OpId) -> Result<(), Error> {
        let backlog = self.store.compaction_backlog(self.policy.download_max()).await?;
        let reachable = backlog.downloaded.map_or(horizon, |downloaded| downloaded.min(horizon));
        if backlog.has_work || backlog.horizon < reachable {
            self.pass(reachable, CompactionTasks::Due).await?;
        }
        let traffic = if self.checkpoint_op().await == horizon { Traffic::Quiet } else { Traffic::Busy };
        let dead_rows = DeadRows {
            dropped_ops: self.dropped_ops,
            dropped_bytes: self.dropped_bytes,
            freed_bytes: self.freed_bytes,
            has_retired_view: self.has_retired_view,
            age: self.vacuumed_at.elapsed(),
        };
        if let Some(cleaning) = self.policy.cleaning(dead_rows, traffic) {
            self.ask_for_vacuum(cleaning);
        }
        Ok(())
    }

    /// Compacts everything up to the newest checkpoint, and waits for no download.
    pub async fn serve(&mut self, request: CompactionRequest) -> Result<(), Error> {
        self.retire().await?;
        // The second pass clears what the first has appended again.
        for _ in 0..2 {
            let horizon = self.checkpoint_op().await;
            self.pass(horizon, CompactionTasks::All).await?;
        }
        self.writer.with_lease(move |lease| lease.finish_compaction(request).boxed()).await;
        self.ask_for_vacuum(Cleaning::Shrink);
        Ok(())
    }

    async fn checkpoint_op(&self) -> OpId {
        self.writer.with_lease(|lease| async { Ok(lease.checkpoint_op()) }.boxed()).await
    }

    async fn retire(&mut self) -> Result<(), Error> {
        while let Some(mut retirement) = self.store.next_retirement().await? {
            while let Some(rest) = self.writer.with_lease(|lease| lease.retire_step(retirement).boxed()).await {
                retirement = rest;
                self.faults.failpoint("retire.step");
            }
            self.has_retired_view = true;
        }
        Ok(())
    }

    /// While another vacuum already waits its turn, the dead rows stay counted, and a later turn asks again.
    fn ask_for_vacuum(&mut self, cleaning: Cleaning) {
        if self.vacuums.try_send(cleaning).is_ok() {
            self.freed_bytes = if cleaning == Cleaning::Shrink { 0 } else { self.freed_bytes + self.dropped_bytes };
            self.dropped_ops = 0;
            self.dropped_bytes = 0;
            self.has_retired_view = false;
            self.vacuumed_at = Instant::now();
        }
    }

    /// Raises the horizon, and does the tasks.
    async fn pass(&mut self, horizon: OpId, tasks: CompactionTasks) -> Result<(), Error> {
        let policy = self.policy;
        while self.writer.with_lease(move |lease| lease.raise_horizon(horizon, policy).boxed()).await {}
        loop {
            match self.writer.with_lease(|lease| lease.collect().boxed()).await {
                0 => break,
                collected => self.dropped_ops += collected,
            }
        }
        loop {
            let mut jobs = self.store.jobs(tasks).await?;
            if jobs.is_empty() {
                return Ok(());
            }
            let mut done = 0;
            while done < jobs.len() {
                done += self.step(&mut jobs[done..]).await?;
                self.faults.failpoint("compact.step");
            }
            for job in jobs.iter().filter(|job| self.policy.is_worth_repeating(job.totals())) {
                if let Some(through) = job.last_garbage() {
                    tolerate_damage(self.unpin(job.bucket, through).await)?;
                }
            }
        }
    }

    /// Rewrites the next runs of the first jobs, and returns how many jobs that finished.
    async fn step(&mut self, jobs: &mut [Job]) -> Result<usize, Error> {
        let started = Instant::now();
        let mut runs = Vec::new();
        let mut owners = Vec::new();
        let mut bytes = 0;
        let mut done = 0;
        while let Some(job) = jobs.get_mut(done).filter(|job| bytes < STEP_BYTES || job.is_done()) {
            match job.next_run() {
                Some(run) => {
                    bytes += run.bytes;
                    runs.push(run);
                    owners.push(done);
                }
                None => done += 1,
            }
        }
        let stored = self.store.runs(&runs).await?;
        let mut rewrites = Vec::new();
        tokio::task::block_in_place(|| {
            runs.into_iter().zip(owners).zip(&stored).try_for_each(|((run, owner), stored)| {
                let rewrite = jobs[owner].rewrite(run, stored).inspect_err(|_| jobs[owner].abandon());
                tolerate_damage(rewrite.map(|rewrite| rewrites.push(rewrite)))
            })
        })?;
        self.dropped_ops += rewrites.iter().map(|rewrite| rewrite.dropped).sum::<i64>();
        let read: usize = stored.iter().flatten().map(|segment| segment.body.len()).sum();
        let kept: usize = rewrites.iter().flat_map(|rewrite| &rewrite.segments).map(|segment| segment.body.len()).sum();
        self.dropped_bytes += read.saturating_sub(kept) as i64;

        self.writer.rewrite(rewrites, jobs[..done].iter().map(|job| job.bucket).collect()).await;
        self.metrics.compact_seconds.observe(started.elapsed().as_secs_f64());
        Ok(done)
    }

    /// Appends the bucket's live rows up to `through` again.
    async fn unpin(&self, bucket: BucketKey, through: OpId) -> Result<(), Error> {
        let mut position = OpId::ZERO;
        while position < through {
            let mut page = Vec::new();
            let mut bytes = 0;
            while position < through && bytes < SEGMENT_BYTES / 4 {
                let Some(stored) = self.store.segment_from(bucket, position.next()).await? else { return Ok(()) };
                position = stored.last_op;
                bytes += stored.body.len();
                page.push(stored.decode()?);
            }
            self.writer.repeat(bucket, page).await?;
        }
        Ok(())
    }
}

async fn vacuum_on_request(store: LeadStore, mut requests: mpsc::Receiver<Cleaning>) {
    while let Some(cleaning) = requests.recv().await {
        if let Err(error) = store.vacuum(cleaning == Cleaning::Shrink).await {
            tracing::warn!("deleted rows stay on disk until autovacuum runs: {error}");
        }
    }
}

/// One damaged bucket must not stop the upkeep of the others, let alone replication.
fn tolerate_damage(result: Result<(), Error>) -> Result<(), Error> {
    match result {
        Err(error @ Error::DamagedSegment { .. }) => {
            tracing::error!("compaction skips a bucket: {error}");
            Ok(())
        }
        other => other,
    }
}
