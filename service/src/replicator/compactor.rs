//! The leader's upkeep: deleting retired views and compacting buckets. It takes turns with replication at the writer,
//! one small step at a time, and does its reading and computing between turns.

use std::{
    convert::Infallible,
    time::{Duration, Instant},
};

use sakia_storage::{
    BucketKey, CompactionRequest, Error, Inbox, LeadReader, OpId, Storage,
    compact::Job,
    segment::{Action, SEGMENT_BYTES},
};
use tokio::sync::{Mutex, watch};

use super::{compute, crash, writer::Writer};
use crate::{config::Compaction, observe::metrics::METRICS};

/// Of uncompressed segments. It takes some tens of milliseconds.
const STEP_BYTES: usize = 2 << 20;
/// After this many dropped ops, a quiet moment is used to give space back.
const SHRINK_FROM_OPS: i64 = 1000;

pub struct Compactor<'a> {
    storage: &'a Storage,
    writer: &'a Mutex<Writer>,
    reader: LeadReader,
    config: Compaction,
    /// Since the last vacuum.
    dropped: i64,
    vacuumed_at: Instant,
}

impl<'a> Compactor<'a> {
    pub fn new(storage: &'a Storage, writer: &'a Mutex<Writer>, config: Compaction) -> Self {
        Self { storage, writer, reader: storage.lead().reader(), config, dropped: 0, vacuumed_at: Instant::now() }
    }

    pub async fn run(&mut self, mut inbox: watch::Receiver<Inbox>) -> Result<Infallible, Error> {
        let tick = self.config.delay.clamp(Duration::from_millis(20), Duration::from_secs(1));
        let mut next_floor = (self.checkpoint_op().await?, Instant::now());
        let mut served = None;
        loop {
            let requested = inbox.wait_for(|inbox| inbox.compaction > served);
            let request = tokio::time::timeout(tick, requested).await.ok().and_then(|inbox| inbox.ok()?.compaction);
            if let Some(request) = request {
                self.serve(request).await?;
                served = Some(request);
            }
            self.retire().await?;
            if next_floor.1.elapsed() >= self.config.delay {
                let (floor, _) = std::mem::replace(&mut next_floor, (self.checkpoint_op().await?, Instant::now()));
                let backlog = self.reader.compaction_backlog().await?;
                if backlog.has_work || backlog.floor < floor {
                    self.pass(floor, false).await?;
                }
                let shrink = self.dropped >= SHRINK_FROM_OPS && self.checkpoint_op().await? == floor;
                // With the half that a chore may wait, this keeps erasure within its time.
                if shrink || self.dropped > 0 && self.vacuumed_at.elapsed() >= self.config.erase_within / 4 {
                    self.vacuum(shrink).await;
                }
            }
        }
    }

    /// Compacts everything up to the newest checkpoint.
    pub async fn serve(&mut self, request: CompactionRequest) -> Result<(), Error> {
        self.retire().await?;
        // The second pass clears what the first has appended again.
        for _ in 0..2 {
            let floor = self.checkpoint_op().await?;
            self.pass(floor, true).await?;
        }
        self.writer.lock().await.settle().await?.finish_compaction(request).await?;
        self.vacuum(true).await;
        Ok(())
    }

    async fn checkpoint_op(&self) -> Result<OpId, Error> {
        Ok(self.writer.lock().await.settle().await?.checkpoint_op())
    }

    async fn retire(&mut self) -> Result<(), Error> {
        while let Some(mut retirement) = self.storage.lead().next_retirement().await? {
            while self.writer.lock().await.settle().await?.retire_step(&mut retirement).await? {
                crash::point("retire.step");
            }
            self.dropped += SHRINK_FROM_OPS;
        }
        Ok(())
    }

    async fn vacuum(&mut self, shrink: bool) {
        if let Err(error) = self.storage.lead().vacuum(shrink).await {
            tracing::warn!("deleted rows stay on disk until autovacuum runs: {error}");
        }
        (self.dropped, self.vacuumed_at) = (0, Instant::now());
    }

    /// Raises the floor, and does the chores that are due, or `all`.
    async fn pass(&mut self, floor: OpId, all: bool) -> Result<(), Error> {
        let wait = self.config.erase_within / 2;
        while self.writer.lock().await.settle().await?.raise_floor(floor, wait).await? {}
        loop {
            match self.writer.lock().await.settle().await?.collect().await? {
                0 => break,
                collected => self.dropped += collected,
            }
        }
        loop {
            let mut jobs = self.reader.jobs(all).await?;
            if jobs.is_empty() {
                return Ok(());
            }
            let mut done = 0;
            while done < jobs.len() {
                done += self.step(&mut jobs[done..]).await?;
                crash::point("compact.step");
            }
            for job in &jobs {
                if let Some(through) = job.pinned_through() {
                    tolerate_damage(self.unpin(job.bucket, through).await)?;
                }
            }
        }
    }

    /// Rewrites the next runs of the first jobs, and returns how many jobs that finished.
    async fn step(&mut self, jobs: &mut [Job]) -> Result<usize, Error> {
        let started = Instant::now();
        let (mut runs, mut owners, mut bytes, mut done) = (Vec::new(), Vec::new(), 0, 0);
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
        let stored = self.reader.runs(&runs).await?;
        let mut rewrites = Vec::new();
        compute(true, || {
            runs.into_iter().zip(owners).zip(&stored).try_for_each(|((run, owner), stored)| {
                let rewrite = jobs[owner].rewrite(run, stored).inspect_err(|_| jobs[owner].abandon());
                tolerate_damage(rewrite.map(|rewrite| rewrites.push(rewrite)))
            })
        })?;
        self.dropped += rewrites.iter().map(|rewrite| rewrite.dropped).sum::<i64>();

        let finished: Vec<BucketKey> = jobs[..done].iter().map(|job| job.bucket).collect();
        let mut writer = self.writer.lock().await;
        writer.settle().await?.rewrite(rewrites, &finished).await?;
        jobs.iter().take(done + 1).for_each(|job| writer.forget(&job.bucket));
        METRICS.compact_seconds.observe(started.elapsed().as_secs_f64());
        Ok(done)
    }

    /// Appends the bucket's live rows up to `through` again.
    async fn unpin(&mut self, bucket: BucketKey, through: OpId) -> Result<(), Error> {
        let mut position = OpId::ZERO;
        while position < through {
            let (mut page, mut bytes) = (Vec::new(), 0);
            while position < through && bytes < SEGMENT_BYTES / 4 {
                let Some(stored) = self.reader.segment_from(bucket, position.next()).await? else { return Ok(()) };
                (position, bytes) = (stored.last_op, bytes + stored.body.len());
                page.push(stored.decode()?);
            }
            let mut puts =
                page.iter().map(|segment| segment.ops(OpId::ZERO, None)).collect::<Result<Vec<_>, _>>()?.concat();
            puts.retain(|op| matches!(op.action, Action::Put(..)));
            self.writer.lock().await.repeat(bucket, &puts).await?;
        }
        Ok(())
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
