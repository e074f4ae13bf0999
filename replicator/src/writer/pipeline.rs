//! The one writer. It prepares a batch while the one before it commits, so what it remembers must cover that one.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use sakia_source::Time;
use sakia_storage::{
    BucketKey, Cause, Collection, CollectionId, Commit, DocumentId, DocumentKey, DueDocuments, Error, Excerpt,
    Generation, Handover, LeadReader, Lease, LedgerWrites, NewCheckpoint, OpId, Position, Publication, Unseen, ViewId,
    Writes, segment::Segment,
};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{
    batch::{Batch, Part},
    heads::{self, Heads},
};
use crate::faults::Faults;
use crate::metrics::Metrics;
use crate::plan::Plan;
use crate::reporter::Reporter;
use crate::rows::{BucketOp, Diff, Difference, Document, Scope, compute};

/// From here it pays to ask first whether their views are empty, as they are before a first snapshot.
const MANY_BUCKETS: usize = 100;

/// Where a session stands once some writes are stored.
pub struct Progress {
    pub position: Position,
    pub collections: Vec<Collection>,
    /// Or why there is none.
    pub checkpoint: Result<NewCheckpoint, Cause>,
}

#[derive(Default)]
pub struct Compared {
    pub staged: Vec<DocumentId>,
    /// How many of them get other rows.
    pub differing: u64,
}

/// What the stored rows are, counting the commit in flight.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    /// Those of the newest checkpoint.
    Published,
    /// The source at the position, which no commit has said yet.
    Publishable,
    /// No moment of the source.
    Torn,
}

struct InFlight {
    task: JoinHandle<Result<(Lease, Duration), Error>>,
    commit: Arc<Commit>,
}

pub struct Writer {
    /// Away while a commit is in flight, and gone once one has failed.
    lease: Option<Lease>,
    in_flight: Option<InFlight>,
    failure: CancellationToken,
    committed_at: Instant,
    reader: LeadReader,
    /// Stored with the next commit. It must never be ahead of the ops that go with it.
    position: Position,
    last_op: OpId,
    standing: Standing,
    heads: Heads,
    reporter: Reporter,
    metrics: Arc<Metrics>,
    faults: Faults,
}

impl Writer {
    pub fn new(lease: Lease, handover: Handover, reader: LeadReader, metrics: Arc<Metrics>, faults: Faults) -> Self {
        let now = Instant::now();
        Self {
            lease: Some(lease),
            in_flight: None,
            failure: CancellationToken::new(),
            committed_at: now,
            reader,
            position: handover.position,
            last_op: handover.last_op,
            standing: if handover.is_published { Standing::Published } else { Standing::Torn },
            heads: Heads::default(),
            reporter: Reporter::new(handover.report, handover.report_age, now),
            metrics,
            faults,
        }
    }

    /// Cancelled when a commit in flight fails. [`Self::settle`] then gives the error.
    pub fn failure(&self) -> CancellationToken {
        self.failure.clone()
    }

    pub fn idle_for(&self) -> Duration {
        self.committed_at.elapsed()
    }

    pub fn is_committing(&self) -> bool {
        self.in_flight.as_ref().is_some_and(|in_flight| !in_flight.task.is_finished())
    }

    pub fn position(&self) -> &Position {
        &self.position
    }

    pub fn last_op(&self) -> OpId {
        self.last_op
    }

    pub fn reporter(&mut self) -> &mut Reporter {
        &mut self.reporter
    }

    /// Replaces the warnings, and logs the new ones.
    pub fn warn(&mut self, warnings: Vec<String>) {
        self.reporter.note_warnings(warnings).iter().for_each(|warning| tracing::warn!("{warning}"));
    }

    /// Waits for the commit in flight.
    pub async fn settle(&mut self) -> Result<&mut Lease, Error> {
        if let Some(InFlight { task, .. }) = self.in_flight.take() {
            let (lease, took) = task.await.map_err(|_| Error::LeaseLost)??;
            self.lease = Some(lease);
            self.reporter.note_commit(took);
        }
        self.lease.as_mut().ok_or(Error::LeaseLost)
    }

    /// A crash point that lies after the commit in flight.
    pub async fn reach(&mut self, point: &str) -> Result<(), Error> {
        if self.faults.crashes_at(point) {
            self.settle().await?;
            self.faults.reach(point);
        }
        Ok(())
    }

    /// Commits the writes with the progress. With nothing to tell, it leaves that to the next [`Self::save`].
    pub async fn advance(&mut self, progress: Progress, writes: Writes) -> Result<(), Error> {
        let Progress { position, collections, checkpoint } = progress;
        assert!(
            (position.epoch, &position.lsn) >= (self.position.epoch, &self.position.lsn),
            "within an epoch the position only rises"
        );
        self.position = position;
        self.reporter.note_hold(checkpoint.as_ref().err().copied());
        let was_torn = self.standing == Standing::Torn;
        self.standing = match checkpoint {
            Ok(_) => Standing::Publishable,
            Err(_) if was_torn || writes.has_ops() => Standing::Torn,
            Err(_) => Standing::Published,
        };
        let has_news = checkpoint.as_ref().is_ok_and(|checkpoint| was_torn || !checkpoint.is_empty());
        if has_news || !writes.is_empty() || !collections.is_empty() {
            self.commit(writes, collections, checkpoint.unwrap_or_default()).await?;
        }
        Ok(())
    }

    /// Commits the position and the report.
    pub async fn save(&mut self) -> Result<(), Error> {
        self.commit(Writes::default(), Vec::new(), NewCheckpoint::default()).await
    }

    /// Commits ops that only repeat live rows, numbered on from [`Self::last_op`]. They tear nothing.
    pub async fn repeat(&mut self, ops: &[BucketOp<'_>], ledger: LedgerWrites) -> Result<(), Error> {
        let segments = self.build_segments(ops, |_| true).await?;
        self.last_op = ops.last().map_or(self.last_op, |last| last.op.id);
        self.commit(Writes { segments, ledger, ..Writes::default() }, Vec::new(), NewCheckpoint::default()).await
    }

    /// Starts a commit, once the one before it is done.
    async fn commit(&mut self, writes: Writes, collections: Vec<Collection>, new: NewCheckpoint) -> Result<(), Error> {
        self.settle().await?;
        let mut lease = self.lease.take().ok_or(Error::LeaseLost)?;
        let publication = match self.standing {
            Standing::Publishable => Publication::New(new),
            Standing::Published => Publication::Unchanged,
            Standing::Torn => Publication::None,
        };
        if self.standing == Standing::Publishable {
            self.standing = Standing::Published;
        }
        self.committed_at = Instant::now();
        let commit = Arc::new(Commit {
            position: self.position.clone(),
            last_op: self.last_op,
            report: self.reporter.report(self.committed_at),
            publication,
            writes,
            collections,
        });

        let stored = commit.clone();
        let failure = self.failure.clone();
        let metrics = self.metrics.clone();
        let faults = self.faults.clone();
        let task = tokio::spawn(async move {
            let started = Instant::now();
            faults.reach("commit.before");
            lease.commit(&stored).await.inspect_err(|_| failure.cancel())?;
            faults.reach("commit.after");
            metrics.commit_seconds.observe(started.elapsed().as_secs_f64());
            Ok((lease, started.elapsed()))
        });
        self.in_flight = Some(InFlight { task, commit });
        Ok(())
    }

    /// Turns the batch's next part into writes, which must go with the next commit. The documents are distinct.
    pub async fn diff<'a>(
        &mut self,
        plan: &Plan,
        batch: &mut Batch<Document<'_>>,
        scope: impl Fn(CollectionId) -> Scope<'a>,
    ) -> Result<Writes, Error> {
        if batch.is_empty() {
            return Ok(Writes::default());
        }
        let started = Instant::now();
        let (documents, ledger) = self.next_part(batch, |document| *document.key()).await?;
        let mut diff = Diff::new(plan, self.last_op, documents.len());
        compute(documents.len(), || {
            documents.iter().try_for_each(|document| {
                let rows = ledger.rows_of(document.key());
                diff.add(*document, rows, scope(document.key().collection()))
            })
        })?;
        let outcome = diff.finish();
        if let Some(first) = &outcome.first_problem {
            tracing::warn!(
                count = outcome.problem_count,
                collection = first.collection,
                id = first.id,
                reason = first.reason,
                "documents are skipped until they are mended; see `sakia status`"
            );
        }
        let written = compute(outcome.ledger.len(), || ledger.write(outcome.ledger))?;
        let segments = self.build_segments(&outcome.ops, |view| plan.is_live(view)).await?;
        self.last_op = outcome.last_op;
        self.reporter.note_documents(documents.len());
        self.metrics.diff_seconds.observe(started.elapsed().as_secs_f64());
        Ok(Writes { segments, ledger: written, ..outcome.writes })
    }

    /// Finds the documents whose ledger rows in these views a diff would change.
    pub async fn compare(
        &mut self,
        plan: &Plan,
        mut batch: Batch<Document<'_>>,
        views: &[ViewId],
    ) -> Result<Compared, Error> {
        let mut compared = Compared::default();
        while !batch.is_empty() {
            let (documents, ledger) = self.next_part(&mut batch, |document| *document.key()).await?;
            let mut diff = Diff::new(plan, self.last_op, 0);
            compute(documents.len(), || {
                documents.iter().try_for_each(|document| {
                    let rows = ledger.rows_of(document.key());
                    let difference = diff.compare(*document, rows, views)?;
                    compared.differing += u64::from(difference == Difference::Rows);
                    if difference != Difference::None {
                        compared.staged.push(DocumentId { key: *document.key(), id: document.id().to_vec() });
                    }
                    Ok::<_, Error>(())
                })
            })?;
        }
        Ok(compared)
    }

    /// The batch's next items with their ledger rows, as all earlier commits leave them.
    pub async fn next_part<T>(
        &mut self,
        batch: &mut Batch<T>,
        key: impl Fn(&T) -> DocumentKey,
    ) -> Result<(Vec<T>, Excerpt), Error> {
        let Part { mut items, row_bytes_max } = batch.next_part();
        let settled = LedgerWrites::default();
        let in_flight = self.in_flight.as_ref().map_or(&settled, |one| &one.commit.writes.ledger);
        let read = self.reader.ledger(items.iter().map(&key).collect(), row_bytes_max, in_flight).await?;
        if let Some(unread) = read.unread_from {
            batch.defer(items.extract_if(.., |item| key(item) >= unread));
        }
        if !read.too_large.is_empty() {
            for item in items.extract_if(.., |item| read.too_large.contains_key(&key(item))) {
                let size = read.too_large[&key(&item)];
                batch.put_back(item, size);
            }
        }
        Ok((items, read.excerpt))
    }

    /// One step of a sweep.
    pub async fn read_unseen(
        &mut self,
        collection: CollectionId,
        views: &[ViewId],
        generation: Generation,
        after: &[u8],
    ) -> Result<Unseen, Error> {
        self.settle().await?;
        self.reader.unseen(collection, views, generation, after).await
    }

    /// Some documents that must be evaluated again before `at` is published.
    pub async fn read_due(&mut self, plan: &Plan, at: Time) -> Result<DueDocuments, Error> {
        self.settle().await?;
        if plan.is_switching() {
            let documents = self.reader.staged().await?;
            if !documents.is_empty() {
                return Ok(DueDocuments { documents, next: None });
            }
        }
        self.reader.due(&plan.view_ids(), at.seconds().into()).await
    }

    async fn build_segments(
        &mut self,
        ops: &[BucketOp<'_>],
        is_live: impl Fn(ViewId) -> bool + Sync,
    ) -> Result<Vec<Segment>, Error> {
        let tails = heads::by_bucket(ops);
        let mut missing = self.heads.missing(&tails);
        if !self.heads.has_room_for(missing.len()) {
            self.settle().await?;
            self.heads.clear();
            missing = self.heads.missing(&tails);
        }
        missing.retain(|bucket| self.heads.may_be_stored(bucket));
        if missing.len() >= MANY_BUCKETS {
            let views = missing.chunk_by(|a, b| a.view() == b.view()).map(|buckets| buckets[0].view()).collect();
            self.heads.learn_empty(self.reader.empty_views(views).await?);
            missing.retain(|bucket| self.heads.may_be_stored(bucket));
        }
        self.heads.learn(self.reader.bucket_states(&missing).await?);
        Ok(self.heads.extend(&tails, is_live))
    }

    /// For after compaction has changed a bucket's count.
    pub fn forget(&mut self, bucket: &BucketKey) {
        assert!(self.in_flight.is_none(), "storage has the newest state of a bucket that is forgotten");
        self.heads.forget(bucket);
    }
}
