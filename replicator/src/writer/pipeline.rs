//! What the writer remembers, and how it serves each request.

mod verify;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashSet;
use sakia_storage::{
    BucketKey, Cause, Commit, DocumentKey, Error, Excerpt, Handover, LeadReader, LeadStore, Lease, NewCheckpoint,
    OpBuffer, OpId, Position, ViewId, Writes,
    compact::Rewrite,
    segment::{Decoded, Segment},
};
use tokio::task::JoinHandle;

use super::{
    batch::{Batch, Part},
    gathered::{Gathered, Pace},
    heads::Heads,
    parents::Parents,
    placer::Placer,
    repeat::{self, Put, Rival},
    request::{Applied, Apply, Comparison, Documents, Progress, Scopes, SwitchCost},
    stored_rows::StoredRows,
};
use crate::faults::Faults;
use crate::metrics::Metrics;
use crate::plan::Plan;
use crate::refile::{Decisions, Marks};
use crate::reporter::Reporter;
use crate::rows::{self, Diff, Document, compute, with_placed};

/// The position and the report are saved at least this often.
const SAVE_PERIOD: Duration = Duration::from_secs(2);
/// From here it pays to ask first whether their views are empty, as they are before a first snapshot.
const MANY_BUCKETS: usize = 100;

struct InFlight {
    task: JoinHandle<Result<(Lease, Duration), Error>>,
    commit: Arc<Commit>,
}

pub struct Pipeline {
    /// It is away while a commit is in flight.
    lease: Option<Lease>,
    in_flight: Option<InFlight>,
    gathered: Gathered,
    pace: Pace,
    committed_at: Instant,
    store: LeadStore,
    reader: LeadReader,
    /// Some documents in order, and their ledger rows. They cannot go stale, since whatever changes the ledger
    /// first takes them, in [`Self::next_part`] or [`Self::lend_lease`].
    read_ahead: Option<(Vec<DocumentKey>, Excerpt)>,
    /// Stored with the next commit. It must never be ahead of the ops that go with it.
    position: Position,
    last_op: OpId,
    stored_rows: StoredRows,
    heads: Heads,
    parents: Parents,
    reporter: Reporter,
    metrics: Arc<Metrics>,
    faults: Faults,
}

impl Pipeline {
    pub fn new(lease: Lease, handover: Handover, store: LeadStore, metrics: Arc<Metrics>, faults: Faults) -> Self {
        let now = Instant::now();
        Self {
            lease: Some(lease),
            in_flight: None,
            gathered: Gathered::default(),
            pace: Pace::Live,
            committed_at: now,
            reader: store.reader(),
            read_ahead: None,
            store,
            position: handover.position,
            last_op: handover.last_op,
            stored_rows: if handover.is_published { StoredRows::Published } else { StoredRows::Torn },
            heads: Heads::default(),
            parents: Parents::default(),
            reporter: Reporter::new(handover.report, handover.report_age, now),
            metrics,
            faults,
        }
    }

    pub fn reporter(&mut self) -> &mut Reporter {
        &mut self.reporter
    }

    /// Waits until every earlier request is stored.
    pub async fn settle(&mut self) -> Result<&mut Lease, Error> {
        if !self.gathered.is_empty() {
            self.save().await?;
        }
        self.await_commit().await
    }

    /// Waits for the commit in flight. Cancel-safe.
    async fn await_commit(&mut self) -> Result<&mut Lease, Error> {
        if let Some(InFlight { task, .. }) = &mut self.in_flight {
            let (lease, took) = task.await.expect("a commit does not panic")?;
            (self.lease, self.in_flight) = (Some(lease), None);
            self.reporter.note_commit(took);
        }
        Ok(self.lease.as_mut().expect("a commit gives the lease back, or ends the writer"))
    }

    /// For a write that is no commit.
    pub async fn lend_lease(&mut self) -> Result<&mut Lease, Error> {
        self.read_ahead = None;
        self.settle().await
    }

    pub async fn read_ahead(&mut self, mut documents: Vec<DocumentKey>) -> Result<(), Error> {
        documents.sort_unstable();
        documents.dedup();
        // One part may leave out documents with large rows, and the others are then not the batch.
        self.read_ahead = Some(self.next_part(&mut Batch::new(documents), |document| *document).await?);
        Ok(())
    }

    /// Fails as soon as the commit in flight does. Cancel-safe.
    pub async fn until_save_is_due(&mut self) -> Result<(), Error> {
        self.await_commit().await?;
        tokio::time::sleep_until((self.committed_at + SAVE_PERIOD).into()).await;
        Ok(())
    }

    pub async fn stored_position(&mut self) -> Result<Position, Error> {
        self.settle().await?;
        Ok(self.position.clone())
    }

    pub async fn reader(&mut self) -> Result<&mut LeadReader, Error> {
        self.settle().await?;
        Ok(&mut self.reader)
    }

    pub async fn apply(
        &mut self,
        Apply { documents, unstaged, refiled, mut progress }: Apply,
    ) -> Result<Applied, Error> {
        let mut applied = Applied::default();
        let is_step = !refiled.is_empty() || !unstaged.is_empty();
        // One statement cannot both mark a part of the index and record progress with it.
        if is_step && !self.gathered.is_empty() {
            self.save().await?;
        }
        // The documents are dropped before the wait for the commit in flight, during which the next ones are read.
        if let Some(Documents { plan, evaluated, scopes, decisions, mut meanwhile }) = documents {
            let mut batch = Batch::new(rows::documents(&evaluated).collect());
            loop {
                applied.marks = applied.marks.and(self.diff(&plan, &mut batch, &scopes, &decisions).await?);
                if batch.is_empty() {
                    break;
                }
                let collections = std::mem::take(&mut meanwhile.collections);
                self.advance(Progress { collections, ..meanwhile.clone() }, false).await?;
            }
            self.gathered.add_collections(meanwhile.collections);
        }
        if is_step {
            let writes = &mut self.gathered.writes;
            assert!(writes.stale.is_empty(), "the documents that come with a step's progress make nothing stale");
            (writes.stale, writes.unstaged) = (refiled, unstaged);
        }
        if applied.marks.live && progress.checkpoint.is_ok() {
            applied.withheld = std::mem::replace(&mut progress.checkpoint, Err(Cause::Moving)).unwrap_or_default();
        }
        self.advance(progress, is_step).await?;
        Ok(applied)
    }

    pub async fn save(&mut self) -> Result<(), Error> {
        self.commit(NewCheckpoint::default()).await
    }

    pub async fn rewrite(&mut self, rewrites: Vec<Rewrite>, done: Vec<BucketKey>) -> Result<(), Error> {
        let buckets: Vec<BucketKey> = rewrites.iter().map(Rewrite::bucket).collect();
        self.settle().await?.rewrite(rewrites, &done).await?;
        // Their counts have changed.
        buckets.iter().for_each(|bucket| self.heads.forget(bucket));
        Ok(())
    }

    /// The inner error is that of reading a segment, which leaves the writer sound.
    pub async fn repeat(&mut self, bucket: BucketKey, segments: Vec<Decoded>) -> Result<Result<(), Error>, Error> {
        let mut batch = match repeat::puts(bucket, &segments) {
            Ok(puts) => Batch::new(puts),
            Err(error) => return Ok(Err(error)),
        };
        while !batch.is_empty() {
            self.settle().await?;
            let (mut puts, ledger) = self.next_part(&mut batch, |put| put.document).await?;
            let rivals = match read_rivals(&self.store, repeat::keep_live(&mut puts, &ledger)?).await {
                Ok(rivals) => rivals,
                Err(error) => return Ok(Err(error)),
            };
            for (rival, segment) in &rivals {
                puts.extend(
                    repeat::puts(rival.bucket, std::slice::from_ref(segment))?
                        .into_iter()
                        .filter(|put: &Put| put.op.id == rival.op),
                );
            }
            let (ops, ledger) = repeat::renumber(puts, &ledger, self.last_op)?;
            self.gathered.add_ops(&ops, |_| true);
            self.last_op = ops.last().map_or(self.last_op, |last| last.op.id);
            self.commit_alone(Writes { ledger, ..Writes::default() }).await?;
        }
        Ok(Ok(()))
    }

    /// Commits what is gathered with the progress. If nobody waits for that, it may leave it to a later commit.
    async fn advance(&mut self, progress: Progress, is_step: bool) -> Result<(), Error> {
        let Progress { position, collections, checkpoint, pace, stream, window_lag } = progress;
        assert!(
            (position.epoch, &position.lsn) >= (self.position.epoch, &self.position.lsn),
            "within an epoch the position only rises"
        );
        self.position = position;
        if let Some((position, behind)) = stream {
            self.reporter.note_stream(position, behind, Instant::now());
        }
        self.pace = pace;
        self.reporter.note_hold(checkpoint.as_ref().err().copied());
        self.reporter.note_window_lag(window_lag);
        self.gathered.add_collections(collections);
        let is_awaited = self.stored_rows.advance(&checkpoint, self.gathered.has_ops());
        let new = checkpoint.unwrap_or_default();
        let may_wait = !is_step && new.is_empty() && self.gathered.may_wait(self.pace, is_awaited);
        if !may_wait && (is_awaited || !self.gathered.is_empty()) {
            self.commit(new).await?;
        }
        Ok(())
    }

    /// Commits writes that change no row on any device, and so come with no progress.
    async fn commit_alone(&mut self, writes: Writes) -> Result<(), Error> {
        self.gathered.add_writes(writes);
        self.save().await
    }

    /// Starts a commit of what is gathered, once the one before it is done.
    async fn commit(&mut self, new: NewCheckpoint) -> Result<(), Error> {
        let Gathered { ops, announced, open_runs, mut writes, collections, .. } = std::mem::take(&mut self.gathered);
        compute(open_runs.bytes() >> 8, || open_runs.close(&mut writes.index));
        writes.segments = self.build_segments(ops, &announced).await?;
        self.await_commit().await?;
        let mut lease = self.lease.take().expect("no commit is in flight");
        let publication = self.stored_rows.commit(new);
        self.committed_at = Instant::now();
        let commit = Arc::new(Commit {
            position: self.position.clone(),
            last_op: self.last_op,
            report: self.reporter.report(self.committed_at),
            publication,
            writes,
            collections: collections.into_values().collect(),
        });

        let stored = commit.clone();
        let metrics = self.metrics.clone();
        let faults = self.faults.clone();
        let task = tokio::spawn(async move {
            let started = Instant::now();
            faults.failpoint("commit.before");
            lease.commit(&stored).await?;
            faults.failpoint("commit.after");
            metrics.commit_seconds.observe(started.elapsed().as_secs_f64());
            Ok((lease, started.elapsed()))
        });
        self.in_flight = Some(InFlight { task, commit });
        Ok(())
    }

    /// Gathers the writes of the batch's next part, and returns what they make stale. The documents are distinct.
    async fn diff(
        &mut self,
        plan: &Plan,
        batch: &mut Batch<Document<'_>>,
        scopes: &Scopes,
        decisions: &Decisions,
    ) -> Result<Marks, Error> {
        let started = Instant::now();
        let (documents, ledger) = self.next_part(batch, |document| *document.key()).await?;
        let mut placer = self.placer(plan, Some(decisions));
        let placed = placer.place(&documents, &ledger, scopes.views.as_deref()).await?;
        let (index, stale) = placer.finish();
        let mut diff = Diff::new(plan, self.last_op, documents.len());
        compute(documents.len(), || {
            with_placed(&documents, &placed).try_for_each(|document| {
                let rows = ledger.rows_of(document.key());
                diff.add(document, rows, scopes.of(document.key().collection()))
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
        let marks = Marks::of_prefixes(plan, &stale.marked)?;
        compute(outcome.ops.len() + outcome.ledger.len(), || {
            self.gathered.add_ops(&outcome.ops, |view| plan.is_live(view));
            let ledger = ledger.write(outcome.ledger)?;
            self.gathered.add_writes(Writes { ledger, index, stale, ..outcome.writes });
            Ok::<_, Error>(())
        })?;
        self.last_op = outcome.last_op;
        self.reporter.note_documents(documents.len());
        self.metrics.diff_seconds.observe(started.elapsed().as_secs_f64());
        Ok(marks)
    }

    fn placer<'a>(&'a mut self, plan: &'a Plan, decisions: Option<&'a Decisions>) -> Placer<'a> {
        let unstored = unstored(&self.in_flight, &self.gathered.writes).map(|writes| &writes.index);
        let index = self.reader.index(unstored.collect());
        Placer::new(plan, index, &mut self.gathered.open_runs, &mut self.parents, decisions, self.pace)
    }

    pub fn forget_parents(&mut self) {
        self.parents = Parents::default();
    }

    /// Returns what the documents that it stages will cost the switch.
    pub async fn compare(&mut self, Comparison { plan, evaluated, scopes }: Comparison) -> Result<SwitchCost, Error> {
        let mut batch = Batch::new(rows::documents(&evaluated).collect());
        let mut cost = SwitchCost::default();
        while !batch.is_empty() {
            let (documents, ledger) = self.next_part(&mut batch, |document| *document.key()).await?;
            let placed = self.placer(&plan, None).place(&documents, &ledger, scopes.views.as_deref()).await?;
            let mut diff = Diff::new(&plan, self.last_op, 0);
            compute(documents.len(), || {
                with_placed(&documents, &placed).try_for_each(|document| {
                    diff.compare(document, ledger.rows_of(document.key()), scopes.of(document.key().collection()))
                })
            })?;
            let outcome = diff.finish();
            cost.staged += outcome.switch_cost;
            cost.limits += rows::cost_of_edited_limits(&plan, ledger.rows())?;
            let writes = Writes { ledger: ledger.write(outcome.ledger)?, ..outcome.writes };
            if !writes.is_empty() {
                self.commit_alone(writes).await?;
            }
        }
        Ok(cost)
    }

    /// The batch's next items with their ledger rows, as all earlier diffs leave them.
    async fn next_part<T>(
        &mut self,
        batch: &mut Batch<T>,
        key: impl Fn(&T) -> DocumentKey,
    ) -> Result<(Vec<T>, Excerpt), Error> {
        let Part { mut items, row_bytes_max } = batch.next_part();
        if let Some((documents, excerpt)) = self.read_ahead.take()
            && documents.len() == items.len()
            && documents.iter().all(|document| items.iter().any(|item| key(item) == *document))
        {
            return Ok((items, excerpt));
        }
        let unstored = Vec::from_iter(unstored(&self.in_flight, &self.gathered.writes).map(|writes| &writes.ledger));
        let read = self.reader.ledger(items.iter().map(&key).collect(), row_bytes_max, &unstored).await?;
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

    async fn build_segments(&mut self, mut ops: OpBuffer, announced: &HashSet<ViewId>) -> Result<Vec<Segment>, Error> {
        let runs = compute(ops.bytes() >> 10, || ops.runs());
        let mut missing = self.heads.missing(&runs);
        if !self.heads.has_room_for(missing.len()) {
            self.await_commit().await?;
            self.heads.clear();
            missing = self.heads.missing(&runs);
        }
        missing.retain(|bucket| self.heads.may_be_stored(bucket));
        if missing.len() >= MANY_BUCKETS {
            let views = missing.chunk_by(|a, b| a.view() == b.view()).map(|buckets| buckets[0].view()).collect();
            self.heads.learn_empty(self.reader.empty_views(views).await?);
            missing.retain(|bucket| self.heads.may_be_stored(bucket));
        }
        self.heads.learn(self.reader.bucket_states(&missing).await?);
        Ok(self.heads.extend(&runs, announced))
    }
}

/// The writes that a read may miss, oldest first.
fn unstored<'a>(in_flight: &'a Option<InFlight>, gathered: &'a Writes) -> impl Iterator<Item = &'a Writes> {
    in_flight.iter().map(|one| &one.commit.writes).chain([gathered])
}

/// Gives each rival with a segment that holds it.
async fn read_rivals(store: &LeadStore, rivals: Vec<Rival>) -> Result<Vec<(Rival, Decoded)>, Error> {
    let mut read = Vec::new();
    for rival in rivals {
        // A retired view's segments may be gone already.
        if let Some(stored) = store.segment_from(rival.bucket, rival.op).await? {
            let segment = stored.decode()?.only(rival.op)?;
            read.push((rival, segment));
        }
    }
    Ok(read)
}
