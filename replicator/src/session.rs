//! The replicator's one loop. A session follows the source under one plan. When that changes it ends, and the next one
//! starts from what is stored, just as after a crash.

use std::{convert::Infallible, sync::Arc, time::Instant};

use foldhash::HashSet;
use sakia_source::{Clock, Demand, Dirty, Feed, Fetch, Passed, Pattern, Time, Witness};
use sakia_storage::{DeploymentStep, DocumentId, Inbox, NewCheckpoint, Writes};
use tokio::sync::{Mutex, Notify, watch};

use super::{
    context::Context,
    error::Error,
    gate::{Gate, Hold, Stage},
    open::{Opened, Place},
    plan::Plan,
    read::{self, BATCH_BYTES, Catalog, Need, Page, Piece, Stamped, Targets},
    reconcile::{Collections, Job, Scanning, Step, Work},
    rows::{self, Document, Evaluated, Input, Scope},
    writer::{Batch, Progress, Writer},
};

/// Opening a session forgets the collections that are gone, so one ends after this many have been dropped or renamed.
const RESHAPES_MAX: usize = 10_000;

/// Whether the session goes on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Continue,
    Reopen,
}

pub struct Session<'a> {
    context: &'a Context,
    writer: &'a Mutex<Writer>,
    plan: Arc<Plan>,
    filter: Vec<Pattern>,
    collections: Collections,
    place: Place,
    gate: Gate,
    clock: Clock,
    demand: Demand,
    due: watch::Sender<Option<i64>>,
    witness_need: watch::Sender<Need>,
    catalog_hint: Arc<Notify>,
    feeds: Feeds,
    scanning: Option<Scanning>,
    has_scanned: bool,
    reshapes: usize,
}

struct Feeds {
    changes: Feed<Piece>,
    stamps: Feed<Stamped>,
    catalogs: Feed<Catalog>,
    witness: Feed<Option<Witness>>,
    ticks: Feed<Infallible>,
    inbox: watch::Receiver<Inbox>,
}

impl<'a> Session<'a> {
    pub async fn start(
        context: &'a Context,
        writer: &'a Mutex<Writer>,
        mut inbox: watch::Receiver<Inbox>,
        opened: Opened,
    ) -> Result<Self, Error> {
        let Opened { plan, filter, collections, place, gate, clock, demand, changes, warnings } = opened;
        let source = &context.source;
        let due = watch::Sender::new(None);
        let witness_need = watch::Sender::new(Need::of(&place.identity, true));
        let catalog_hint = Arc::new(Notify::new());
        let targets = Targets::new(plan.clone(), collections.targets(&plan), collections.next_id());
        // What it holds now may be older than the plan.
        inbox.mark_unchanged();
        let feeds = Feeds {
            changes: read::follow(changes, targets, context.metrics.clone()),
            stamps: read::stamp(source.clone(), inbox.clone(), demand.clone()),
            catalogs: read::watch_catalog(source.clone(), filter.clone(), catalog_hint.clone()),
            witness: read::search_witness(source.clone(), filter.clone(), witness_need.subscribe(), place.lsn.time()),
            ticks: read::tick(source.clone(), clock, due.subscribe(), demand.clone()),
            inbox,
        };
        let mut session = Self {
            context,
            writer,
            plan,
            filter,
            collections,
            place,
            gate,
            clock,
            demand,
            due,
            witness_need,
            catalog_hint,
            feeds,
            scanning: None,
            has_scanned: false,
            reshapes: 0,
        };
        let mut writer = writer.lock().await;
        writer.warn(warnings);
        session.store(&mut writer, Writes::default()).await?;
        Ok(session)
    }

    pub fn has_heard(&self) -> bool {
        self.gate.has_heard()
    }

    /// Whether the stream and the scan have both moved, so that an earlier error is over.
    pub fn is_working(&self) -> bool {
        self.has_heard() && (self.has_scanned || self.collections.next_job(&self.plan).is_none())
    }

    /// Waits for the next thing to do, and does it.
    pub async fn step(&mut self) -> Result<Flow, Error> {
        if self.reshapes >= RESHAPES_MAX {
            return Ok(Flow::Reopen);
        }
        // The stream waits meanwhile, so that the closed time stands still until its checkpoint is out.
        if let Err(Hold::Due(at) | Hold::Switch(at)) = self.gate.verdict(self.collections.scans(&self.plan)) {
            return self.store_due(at).await;
        }
        if self.scanning.is_none()
            && let Some(job) = self.collections.next_job(&self.plan)
        {
            let target = self.collections.target(&self.plan, job.collection);
            self.scanning = Some(Scanning::start(self.context, &self.plan, job, target));
        }
        tokio::select! {
            piece = self.feeds.changes.next() => self.store_changes(piece?).await,
            step = Scanning::next(&mut self.scanning) => self.store_step(step?).await,
            stamped = self.feeds.stamps.next() => self.store_stamps(stamped?).await,
            catalog = self.feeds.catalogs.next() => self.store_catalog(catalog?).await,
            witness = self.feeds.witness.next() => self.store_witness(witness?).await,
            never = self.feeds.ticks.next() => match never? {},
            Ok(()) = self.feeds.inbox.changed() => Ok(self.check_deployment()),
        }
    }

    fn check_deployment(&self) -> Flow {
        let is_known = self.feeds.inbox.borrow().deployment == self.plan.building();
        if is_known || self.plan.is_switching() { Flow::Continue } else { Flow::Reopen }
    }

    /// Stores this piece and those that are waiting behind it: one change when idle, megabytes behind a backlog.
    async fn store_changes(&mut self, first: Piece) -> Result<Flow, Error> {
        let mut writer = self.writer.lock().await;
        let mut pieces = Vec::new();
        let mut bytes = 0;
        let mut next = Some(first);
        while let Some(piece) = next {
            bytes += rows::bytes(&piece.evaluated);
            let goes_on = bytes < BATCH_BYTES / 2 && piece.reshapes().is_empty();
            pieces.push(piece);
            // Going on into the middle of a transaction would cost this batch its checkpoint.
            next = if goes_on { self.feeds.changes.next_if(|piece| piece.closed().is_some()) } else { None };
        }
        for piece in &pieces {
            if !piece.evaluated.is_empty() {
                self.gate.note_versions(piece.as_of);
            }
            for target in &piece.appeared {
                self.collections.add(&self.plan, target.collection, &target.namespace);
                self.catalog_hint.notify_one();
            }
        }

        self.gate.note_stream(None);
        let documents = pieces.iter().flat_map(|piece| rows::documents(&piece.evaluated));
        let writes = self.diff_versions(&mut writer, documents).await?;
        let is_closed = pieces.last().is_some_and(|piece| piece.closed().is_some());
        for Piece { passed, read_at, .. } in pieces {
            if let Some(passed) = passed {
                self.pass(&mut writer, passed, read_at);
            }
        }
        let flow = self.store(&mut writer, writes).await?;
        if !is_closed {
            writer.reach("commit.unclosed").await?;
        }
        Ok(flow)
    }

    /// Moves the position past a run of the stream.
    fn pass(&mut self, writer: &mut Writer, passed: Passed, read_at: Instant) {
        let now = Instant::now();
        let written_ms = passed.written_ms.unwrap_or(i64::from(passed.position.time().seconds()) * 1000);
        let age = self.clock.since(written_ms, now);
        writer.reporter().note_stream(passed.position.time(), if passed.is_head { now - read_at } else { age }, now);
        self.gate.note_stream(passed.closed);
        if passed.position > self.place.lsn {
            self.place.lsn = passed.position;
            self.place.identity.note_filter(&self.filter);
        }
        if passed.witness.is_some() {
            self.place.identity.note_witness(passed.witness);
            self.context.metrics.checkpoint_delay_seconds.observe(age.as_secs_f64());
        }
        for reshape in &passed.reshapes {
            if self.collections.reshape(&self.plan, reshape) {
                tracing::info!("{reshape}, so its rows are reconciled");
                self.reshapes += 1;
                self.scanning = None;
                self.catalog_hint.notify_one();
            }
        }
    }

    /// Evaluates some of the documents that a time window or the switch to new rules has made due. The gate opens once
    /// storage has none left.
    async fn store_due(&mut self, at: Time) -> Result<Flow, Error> {
        let mut writer = self.writer.lock().await;
        let due = writer.read_due(&self.plan, at).await?;
        if due.documents.is_empty() {
            self.gate.reset_due(due.next);
            return self.store(&mut writer, Writes::default()).await;
        }
        drop(writer);

        for documents in due.documents.chunk_by(|a, b| a.key.collection() == b.key.collection()) {
            let target = Arc::new(self.collections.target(&self.plan, documents[0].key.collection()));
            let dirty = |one: &DocumentId| Dirty {
                namespace: target.namespace.clone(),
                key: one.id.clone().into(),
                must_exist: true,
            };
            let mut fetch = Fetch::at(&self.context.source, at, documents.iter().map(dirty).collect())?;
            while !fetch.is_done() {
                let versions = fetch.next().await?.into_iter();
                let inputs: Vec<Input> = versions
                    .map(|one| Input { target: target.clone(), bson: one.bson, existence: one.existence })
                    .collect();
                self.gate.note_versions(fetch.as_of());
                let mut rest = &inputs[..];
                while !rest.is_empty() {
                    let evaluated = read::evaluate_batch(&mut rest, fetch.as_of(), &self.context.metrics)?;
                    let mut writer = self.writer.lock().await;
                    let writes = self.diff_versions(&mut writer, rows::documents(&evaluated)).await?;
                    self.store(&mut writer, writes).await?;
                }
            }
        }
        let mut writer = self.writer.lock().await;
        if self.plan.is_switching() {
            let unstaged = due.documents.iter().map(|document| document.key).collect();
            self.store(&mut writer, Writes { unstaged, ..Writes::default() }).await?;
            writer.reach("deploy.switching").await?;
        }
        writer.reach("due.step").await?;
        Ok(Flow::Continue)
    }

    /// Diffs versions that speak for every view. The gate must be closed, since all but their last part are committed.
    async fn diff_versions(
        &mut self,
        writer: &mut Writer,
        documents: impl DoubleEndedIterator<Item = Document<'_>>,
    ) -> Result<Writes, Error> {
        // Only a document's last version matters, since no checkpoint falls between them.
        let mut keys = HashSet::default();
        let mut documents: Vec<_> = documents.rev().filter(|document| keys.insert(document.key())).collect();
        documents.reverse();
        self.scanning.take_if(|scanning| !scanning.note_streamed(keys.iter().copied()));
        self.diff(writer, Batch::new(documents), None).await
    }

    /// Commits all but the last part of a batch, and returns that. A `job` speaks only for its own views.
    async fn diff(
        &mut self,
        writer: &mut Writer,
        mut batch: Batch<Document<'_>>,
        job: Option<&Job>,
    ) -> Result<Writes, Error> {
        loop {
            let views = job.map(|job| &job.views[..]);
            let writes =
                writer.diff(&self.plan, &mut batch, |id| Scope { views, ..self.collections.scope(id) }).await?;
            if batch.is_empty() {
                return Ok(writes);
            }
            let is_hidden = views.is_some_and(|views| !views.iter().any(|view| self.plan.is_live(*view)));
            let is_held = self.gate.verdict(self.collections.scans(&self.plan)).is_err();
            assert!(is_held || is_hidden, "no checkpoint shows part of a batch");
            self.store(writer, writes).await?;
        }
    }

    async fn store_step(&mut self, step: Step) -> Result<Flow, Error> {
        let scanning = self.scanning.take().expect("only a running job takes steps");
        let job = scanning.job();
        self.has_scanned = true;
        let mut writer = self.writer.lock().await;
        let Page { evaluated, as_of, after } = match step {
            Step::Page(page) => page,
            Step::Sweep => {
                let unseen = writer.read_unseen(job.collection, &job.views, job.generation, &job.after).await?;
                Page {
                    evaluated: vec![Evaluated::absent(unseen.documents)],
                    as_of: Time::default(),
                    after: unseen.after,
                }
            }
        };
        if job.work != Work::Compare && job.views.iter().any(|view| self.plan.is_live(*view)) {
            self.gate.note_versions(as_of);
        } else {
            self.gate.note_hidden_versions(as_of);
        }

        let scanned = if job.work == Work::Sweep { 0 } else { rows::documents(&evaluated).count() as u64 };
        let documents = rows::documents(&evaluated).filter(|document| !scanning.is_overtaken(document.key())).collect();
        let goes_on = after.is_some() && job.work != Work::Sweep;
        let writes = if job.work == Work::Compare {
            let compared = writer.compare(&self.plan, Batch::new(documents), &job.views).await?;
            self.collections.note_compared(job.collection, scanned, compared.differing, after);
            Writes { staged: compared.staged, ..Writes::default() }
        } else {
            let writes = self.diff(&mut writer, Batch::new(documents), Some(job)).await?;
            self.collections.note_page(&self.plan, job.collection, scanned, after);
            writes
        };
        // Before the wait for the commit in flight, during which the next page grows.
        drop(evaluated);

        if let Some(version) = self.plan.building()
            && self.collections.is_cheaper_to_rebuild(&self.plan, job.collection)
            && job.work == Work::Compare
        {
            tracing::info!(%version, "the new rules change most rows, so their streams are built anew");
            writer.settle().await?.rebuild_edits(version).await?;
            return Ok(Flow::Reopen);
        }
        let flow = self.store(&mut writer, writes).await?;
        writer.reach(if job.work == Work::Sweep { "sweep.step" } else { "scan.page" }).await?;
        self.scanning = Some(scanning).filter(|_| goes_on);
        Ok(flow)
    }

    async fn store_stamps(&mut self, Stamped { requests, head }: Stamped) -> Result<Flow, Error> {
        requests.into_iter().for_each(|(device, number)| self.gate.note_request(device, number, head));
        self.store(&mut *self.writer.lock().await, Writes::default()).await
    }

    async fn store_catalog(&mut self, catalog: Catalog) -> Result<Flow, Error> {
        let mut writer = self.writer.lock().await;
        writer.warn(catalog.warnings);
        self.collections.note_listing(&catalog.collections);
        self.store(&mut writer, Writes::default()).await
    }

    async fn store_witness(&mut self, witness: Option<Witness>) -> Result<Flow, Error> {
        // The stream may have brought a later one meanwhile.
        if self.place.identity.needs_witness() {
            self.place.identity.note_witness(witness);
        }
        let mut writer = self.writer.lock().await;
        let flow = self.store(&mut writer, Writes::default()).await?;
        writer.save().await?;
        Ok(flow)
    }

    /// Hands the writer these writes with the session's position, and with whatever the gate lets through: a checkpoint,
    /// write checkpoints and a deployment's next step.
    async fn store(&mut self, writer: &mut Writer, writes: Writes) -> Result<Flow, Error> {
        let scans = self.collections.scans(&self.plan);
        self.gate.note_due(writes.ledger.first_due());
        self.due.send_if_modified(|due| std::mem::replace(due, self.gate.due()) != self.gate.due());
        self.demand.want(self.gate.wanted(scans));

        let verdict = self.gate.verdict(scans);
        let need = Need::of(&self.place.identity, verdict.is_err() || self.plan.stage() != Stage::Active);
        self.witness_need.send_if_modified(|known| std::mem::replace(known, need) != need);
        let step = verdict.ok().and_then(|publish| publish.step);
        let checkpoint = verdict.map_err(Hold::cause).map(|publish| {
            assert!(publish.at <= self.place.lsn.time(), "a checkpoint is stored with the position that closed it");
            NewCheckpoint { reached: self.gate.take_reached(&publish), step }
        });
        let position = self.place.position(self.gate.waits());
        if let Some(DeploymentStep::Switch(_)) = step {
            writer.reach("deploy.before_switch").await?;
        }
        writer.advance(Progress { position, collections: self.collections.take_unsaved(), checkpoint }, writes).await?;
        if let Some(DeploymentStep::Activate(version)) = step {
            writer.reach("deploy.after_switch").await?;
            tracing::info!(%version, "the sync rules are built");
        }
        Ok(if step.is_some() { Flow::Reopen } else { Flow::Continue })
    }
}
