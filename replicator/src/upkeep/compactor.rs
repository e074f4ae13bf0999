//! Upkeep takes turns with replication at the writer, one small step at a time, and does its reading and computing
//! between turns.

use std::{convert::Infallible, time::Instant};

use sakia_storage::{
    BucketKey, CompactionRequest, DocumentKey, Error, Inbox, LeadStore, OpId,
    compact::{Chores, Job},
    segment::{Action, Op, SEGMENT_BYTES},
};
use tokio::sync::{Mutex, watch};

use super::{
    policy::{Cleaning, Litter, Policy, Traffic},
    repeat::{self, Put},
};
use crate::faults::Faults;
use crate::metrics::Metrics;
use crate::writer::{Batch, Writer};

/// Of uncompressed segments. It takes some tens of milliseconds.
const STEP_BYTES: usize = 2 << 20;

pub struct Compactor<'a> {
    store: &'a LeadStore,
    writer: &'a Mutex<Writer>,
    policy: Policy,
    metrics: &'a Metrics,
    faults: &'a Faults,
    // Since the last vacuum.
    dropped_ops: i64,
    has_retired_view: bool,
    vacuumed_at: Instant,
}

impl<'a> Compactor<'a> {
    pub fn new(
        store: &'a LeadStore,
        writer: &'a Mutex<Writer>,
        policy: Policy,
        metrics: &'a Metrics,
        faults: &'a Faults,
    ) -> Self {
        Self {
            store,
            writer,
            policy,
            metrics,
            faults,
            dropped_ops: 0,
            has_retired_view: false,
            vacuumed_at: Instant::now(),
        }
    }

    pub async fn run(&mut self, mut inbox: watch::Receiver<Inbox>) -> Result<Infallible, Error> {
        let mut next_floor = self.checkpoint_op().await?;
        let mut next_floor_since = Instant::now();
        let mut served = None;
        loop {
            let requested = async {
                match inbox.wait_for(|inbox| inbox.compaction > served).await.map(|inbox| inbox.compaction) {
                    Ok(request) => request,
                    Err(_) => std::future::pending().await,
                }
            };
            if let Ok(Some(request)) = tokio::time::timeout(self.policy.tick(), requested).await {
                self.serve(request).await?;
                served = Some(request);
            }
            self.retire().await?;
            if self.policy.may_be_floor(next_floor_since.elapsed()) {
                let floor = std::mem::replace(&mut next_floor, self.checkpoint_op().await?);
                next_floor_since = Instant::now();
                self.keep_up(floor).await?;
            }
        }
    }

    async fn keep_up(&mut self, floor: OpId) -> Result<(), Error> {
        let backlog = self.store.compaction_backlog().await?;
        if backlog.has_work || backlog.floor < floor {
            self.pass(floor, Chores::Due).await?;
        }
        let traffic = if self.checkpoint_op().await? == floor { Traffic::Quiet } else { Traffic::Busy };
        let litter = Litter {
            dropped_ops: self.dropped_ops,
            has_retired_view: self.has_retired_view,
            age: self.vacuumed_at.elapsed(),
        };
        if let Some(cleaning) = self.policy.cleaning(litter, traffic) {
            self.vacuum(cleaning).await;
        }
        Ok(())
    }

    /// Compacts everything up to the newest checkpoint.
    pub async fn serve(&mut self, request: CompactionRequest) -> Result<(), Error> {
        self.retire().await?;
        // The second pass clears what the first has appended again.
        for _ in 0..2 {
            let floor = self.checkpoint_op().await?;
            self.pass(floor, Chores::All).await?;
        }
        self.writer.lock().await.settle().await?.finish_compaction(request).await?;
        self.vacuum(Cleaning::Shrink).await;
        Ok(())
    }

    async fn checkpoint_op(&self) -> Result<OpId, Error> {
        Ok(self.writer.lock().await.settle().await?.checkpoint_op())
    }

    async fn retire(&mut self) -> Result<(), Error> {
        while let Some(mut retirement) = self.store.next_retirement().await? {
            while self.writer.lock().await.settle().await?.retire_step(&mut retirement).await? {
                self.faults.reach("retire.step");
            }
            self.has_retired_view = true;
        }
        Ok(())
    }

    async fn vacuum(&mut self, cleaning: Cleaning) {
        if let Err(error) = self.store.vacuum(cleaning == Cleaning::Shrink).await {
            tracing::warn!("deleted rows stay on disk until autovacuum runs: {error}");
        }
        self.dropped_ops = 0;
        self.has_retired_view = false;
        self.vacuumed_at = Instant::now();
    }

    /// Raises the floor, and does the chores.
    async fn pass(&mut self, floor: OpId, chores: Chores) -> Result<(), Error> {
        while self.writer.lock().await.settle().await?.raise_floor(floor, &self.policy).await? {}
        loop {
            match self.writer.lock().await.settle().await?.collect().await? {
                0 => break,
                collected => self.dropped_ops += collected,
            }
        }
        loop {
            let mut jobs = self.store.jobs(chores).await?;
            if jobs.is_empty() {
                return Ok(());
            }
            let mut done = 0;
            while done < jobs.len() {
                done += self.step(&mut jobs[done..]).await?;
                self.faults.reach("compact.step");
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

        let finished: Vec<BucketKey> = jobs[..done].iter().map(|job| job.bucket).collect();
        let mut writer = self.writer.lock().await;
        writer.settle().await?.rewrite(rewrites, &finished).await?;
        jobs.iter().take(done + 1).for_each(|job| writer.forget(&job.bucket));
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
            let ops = page.iter().map(|segment| segment.ops(OpId::ZERO, None)).collect::<Result<Vec<_>, _>>()?.concat();
            let put = |op: Op<'_>| match op.action {
                Action::Put(row, _) => DocumentKey::from_bytes(row.document),
                _ => None,
            };
            let puts = ops.into_iter().filter_map(|op| Some(Put { bucket, document: put(op)?, op }));
            let mut batch = Batch::new(puts.collect());
            while !batch.is_empty() {
                self.repeat(&mut batch).await?;
            }
        }
        Ok(())
    }

    async fn repeat(&self, batch: &mut Batch<Put<'_>>) -> Result<(), Error> {
        let mut writer = self.writer.lock().await;
        writer.settle().await?;
        let (mut puts, ledger) = writer.next_part(batch, |put| put.document).await?;
        let mut rivals = Vec::new();
        for rival in repeat::keep_live(&mut puts, &ledger)? {
            // A retired view's segments may be gone already.
            let Some(stored) = self.store.segment_from(rival.bucket, rival.op).await? else { continue };
            rivals.push((stored.decode()?.only(rival.op)?, rival));
        }
        for (segment, rival) in &rivals {
            let op = segment.ops(OpId::ZERO, None)?.into_iter().find(|op| op.id == rival.op);
            puts.extend(op.map(|op| Put { bucket: rival.bucket, document: rival.document, op }));
        }
        let (ops, ledger) = repeat::renumber(puts, &ledger, writer.last_op())?;
        writer.repeat(&ops, ledger).await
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
