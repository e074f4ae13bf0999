//! The one writer. It prepares a batch while the one before it commits, so what it remembers must cover that one.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;
use sakia_storage::{
    BucketKey, CollectionId, Commit, DocumentKey, Error, LeadReader, Lease, LedgerRow, OpId, Position, Report, Standby,
    Storage, ViewId,
    segment::{BucketState, Builder, Segment},
};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{
    compute, crash,
    diff::{BucketOp, Diff, Scope},
    evaluate::{Document, Evaluated},
    plan::Plan,
};
use crate::{base::trouble::now_ms, observe::metrics::METRICS};

/// About 30 MB.
const HEADS_MAX: usize = 400_000;
/// From here a batch is worth moving off the runtime's threads.
const HEAVY_OPS: usize = 200;

pub struct Writer {
    /// Away while a commit is in flight, and gone once one has failed.
    lease: Option<Lease>,
    in_flight: Option<InFlight>,
    failure: CancellationToken,
    committed_at: Instant,
    /// Counting the commit in flight.
    published_op: OpId,
    pub reader: LeadReader,
    /// Stored with the next commit. It must never be ahead of the ops that go with it.
    pub position: Position,
    pub report: Report,
    /// Whether the live views show the source at a closed time, so that the next commit may publish.
    pub is_consistent: bool,
    /// The newest state of recently written buckets, always including those in flight.
    heads: HashMap<BucketKey, BucketState>,
}

struct InFlight {
    task: JoinHandle<Result<Lease, Error>>,
    commit: Arc<Commit>,
}

/// Documents for the writer to diff.
pub struct Batch<'a> {
    pub documents: Vec<(&'a Evaluated, &'a Document)>,
    /// None of them has a ledger row in scope.
    pub are_new: bool,
}

impl Writer {
    /// `None` while another process leads.
    pub async fn take(storage: &Storage, standby: &mut Standby) -> Result<Option<Self>, Error> {
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").or_else(|_| std::env::var("HOSTNAME"));
        let name = format!("{} (pid {})", host.as_deref().map_or("unknown host", str::trim), std::process::id());
        Ok(storage.lead().try_lease(&name, standby).await?.map(|(lease, position)| Self {
            is_consistent: lease.is_published(),
            published_op: lease.checkpoint_op(),
            lease: Some(lease),
            in_flight: None,
            failure: CancellationToken::new(),
            committed_at: Instant::now(),
            reader: storage.lead().reader(),
            position,
            report: Report { moved_at_ms: now_ms(), ..Report::default() },
            heads: HashMap::default(),
        }))
    }

    /// Cancelled when a commit in flight fails. [`Self::settle`] then gives the error.
    pub fn failure(&self) -> CancellationToken {
        self.failure.clone()
    }

    pub fn idle_for(&self) -> Duration {
        self.committed_at.elapsed()
    }

    /// Whether stored ops wait for a checkpoint that may now be published.
    pub fn owes_checkpoint(&self) -> bool {
        self.is_consistent && self.published_op < self.position.last_op
    }

    pub fn report_error(&mut self, message: String) {
        self.report.last_error = Some((message.clone(), now_ms()));
        self.report.error = Some(message);
    }

    /// Waits for the commit in flight.
    pub async fn settle(&mut self) -> Result<&mut Lease, Error> {
        if let Some(InFlight { task, .. }) = self.in_flight.take() {
            self.lease = Some(task.await.map_err(|_| Error::LeaseLost)??);
        }
        self.lease.as_mut().ok_or(Error::LeaseLost)
    }

    /// Starts to store `commit` with the present position, once the commit before it is done.
    pub async fn commit(&mut self, commit: Commit) -> Result<(), Error> {
        self.settle().await?;
        let mut lease = self.lease.take().ok_or(Error::LeaseLost)?;
        let (position, report) = (self.position.clone(), self.report.clone());
        let commit = Arc::new(Commit { position, report, publish: self.is_consistent, ..commit });
        if commit.publish {
            self.published_op = self.position.last_op;
        }
        let (stored, failure) = (commit.clone(), self.failure.clone());
        let task = tokio::spawn(async move {
            let started = Instant::now();
            crash::point("commit.before");
            lease.commit(&stored).await.inspect_err(|_| failure.cancel())?;
            crash::point("commit.after");
            METRICS.commit_seconds.observe(started.elapsed().as_secs_f64());
            Ok(lease)
        });
        (self.in_flight, self.committed_at) = (Some(InFlight { task, commit }), Instant::now());
        Ok(())
    }

    /// Turns distinct documents into a commit, which must be the next one.
    pub async fn diff<'a>(
        &mut self,
        plan: &Plan,
        batch: Batch<'_>,
        scope: impl Fn(CollectionId) -> Scope<'a>,
    ) -> Result<Commit, Error> {
        let started = Instant::now();
        let known = batch.documents.iter().filter(|_| !batch.are_new).map(|(_, document)| document.key);
        let ledger = self.ledger(known.collect()).await?;
        let mut diff = Diff::new(plan, self.position.last_op, batch.documents.len());
        compute(batch.documents.len() >= HEAVY_OPS, || {
            batch.documents.iter().try_for_each(|(evaluated, document)| {
                let rows = ledger.get(&document.key).map_or(&[][..], Vec::as_slice);
                diff.document(document, evaluated.rows(document), rows, scope(document.key.collection()))
            })
        })?;
        if let (count, Some(first)) = &diff.problems {
            let (collection, id, reason) = (&first.collection, &first.id, &first.reason);
            tracing::warn!(
                count,
                collection,
                id,
                reason,
                "documents are skipped until they are mended; see `sakia status`"
            );
        }
        let segments = self.append(&diff.ops, |view| plan.view(view).is_some_and(|view| view.is_live)).await?;
        self.position.last_op = diff.last_op;
        METRICS.diff_seconds.observe(started.elapsed().as_secs_f64());
        Ok(Commit { segments, ..diff.commit })
    }

    /// The documents' ledger rows, as all earlier batches leave them.
    pub async fn ledger(&mut self, documents: Vec<DocumentKey>) -> Result<HashMap<DocumentKey, Vec<LedgerRow>>, Error> {
        let mut found: HashMap<DocumentKey, Vec<LedgerRow>> = HashMap::default();
        if documents.is_empty() {
            return Ok(found);
        }
        found.reserve(documents.len());
        for row in self.reader.ledger(&documents).await? {
            found.entry(row.document).or_insert_with(|| Vec::with_capacity(1)).push(row);
        }
        if let Some(InFlight { commit, .. }) = self.in_flight.as_ref().filter(|one| !one.commit.ledger.is_empty()) {
            let wanted: HashSet<DocumentKey> = documents.into_iter().collect();
            for (row, exists) in commit.ledger.outcome(|document| wanted.contains(document)) {
                let rows = found.entry(row.document).or_default();
                rows.retain(|stored| stored.view != row.view);
                rows.extend(exists.then_some(row));
            }
        }
        Ok(found)
    }

    /// Packs ops into segments that continue their buckets.
    pub async fn append(
        &mut self,
        ops: &[BucketOp<'_>],
        is_live: impl Fn(ViewId) -> bool + Sync,
    ) -> Result<Vec<Segment>, Error> {
        if self.heads.len() > HEADS_MAX {
            self.settle().await?;
            self.heads.clear();
        }
        let mut buckets: HashMap<BucketKey, Vec<&BucketOp<'_>>> = HashMap::default();
        for op in ops {
            buckets.entry(op.0).or_default().push(op);
        }
        // In key order, they go into the index in one pass.
        let mut buckets: Vec<_> = buckets.into_iter().collect();
        buckets.sort_unstable_by_key(|(key, _)| *key);
        let unknown: Vec<BucketKey> =
            buckets.iter().map(|(key, _)| *key).filter(|key| !self.heads.contains_key(key)).collect();
        self.heads.extend(self.reader.bucket_states(&unknown).await?);

        let pack = |(key, ops): &(BucketKey, Vec<&BucketOp<'_>>)| {
            let mut builder = Builder::new(*key, self.heads.get(key).copied().unwrap_or_default(), is_live(key.view()));
            ops.iter().for_each(|(_, op, supersedes)| builder.push(op, *supersedes));
            builder.finish()
        };
        let segments: Vec<Segment> = if ops.len() < HEAVY_OPS {
            buckets.iter().flat_map(pack).collect()
        } else {
            compute(true, || buckets.par_iter().with_min_len(8).flat_map_iter(pack).collect())
        };
        self.heads.extend(segments.iter().map(|segment| (segment.bucket, segment.state)));
        Ok(segments)
    }

    /// For after compaction has changed a bucket's count. Nothing may be in flight.
    pub fn forget(&mut self, bucket: &BucketKey) {
        assert!(self.in_flight.is_none());
        self.heads.remove(bucket);
    }
}
