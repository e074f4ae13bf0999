//! The I/O around a [`Session`]: it waits for the next event, hands it over, and carries out the effects.

use std::{
    collections::{BTreeMap, VecDeque},
    convert::Infallible,
    future::pending,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::{FutureExt, future::select_all};
use sakia_source::{Demand, Dirty, Feed, Fetch, Id, Namespace, Preview, Time, Witness};
use sakia_storage::{CollectionId, DocumentId, DocumentKey, DueDocuments, Inbox};
use tokio::sync::{Notify, watch};

use crate::context::Context;
use crate::due::Reread;
use crate::error::Error;
use crate::open::Opened;
use crate::read::{self, BATCH_BYTES, Catalog, ChangeBatch, Page, PendingCheckpoints, WitnessNeed};
use crate::recent::Recent;
use crate::reconcile::{Job, Work};
use crate::refile::Refile;
use crate::rows::{self, Evaluated, Input};
use crate::session::{Effect, Event, Refiling, RereadStep, Session};
use crate::verify::Verifier;
use crate::writer::Writer;

/// A stream that trails the source by this much is working off a backlog.
const BACKLOG_FROM: Duration = Duration::from_secs(1);
/// How long a batch of a backlog waits for more.
const BACKLOG_WAIT: Duration = Duration::from_millis(200);
/// For so long after a turn in the background, whatever clients wait for goes first. So a write waits for one such
/// turn, however many are left, and a busy stream cannot starve them.
const CLIENTS_FIRST_FOR: Duration = Duration::from_millis(50);

/// Work that the next checkpoint need not wait for, unless it is part of a load.
enum Background {
    Page(Page),
    Sweep(Job),
    Reread(RereadStep),
    Refile(Refiling),
}

pub struct Driver<'a> {
    context: &'a Context,
    writer: &'a Writer,
    session: Session,
    recent: Recent,
    is_over: bool,
    background_ended_at: Instant,

    // The tasks that bring events.
    changes: Feed<ChangeBatch>,
    preview: Preview,
    /// Those of the running scans.
    pages: BTreeMap<CollectionId, Feed<Page>>,
    write_checkpoints: Feed<PendingCheckpoints>,
    catalogs: Feed<Catalog>,
    witness: Feed<Option<Witness>>,
    ticks: Feed<Infallible>,
    inbox: watch::Receiver<Inbox>,
    verifier: Verifier,

    // What those tasks are told.
    demand: Demand,
    due: watch::Sender<Option<i64>>,
    witness_need: watch::Sender<WitnessNeed>,
    catalog_hint: Arc<Notify>,
}

impl<'a> Driver<'a> {
    pub async fn start(
        context: &'a Context,
        writer: &'a Writer,
        mut inbox: watch::Receiver<Inbox>,
        Opened { session, demand, changes, preview, warnings }: Opened,
    ) -> Self {
        let (source, filter) = (&context.source, session.plan().filter());
        let due = watch::Sender::new(None);
        let witness_need = watch::Sender::new(session.witness_need());
        let catalog_hint = Arc::new(Notify::new());
        // What it holds now may be older than the plan.
        inbox.mark_unchanged();
        let mut driver = Self {
            changes: read::follow(source.clone(), changes, session.targets(), context.metrics.clone()),
            preview,
            pages: BTreeMap::new(),
            write_checkpoints: read::read_heads(source.clone(), inbox.clone(), demand.clone()),
            catalogs: read::watch_catalog(source.clone(), filter.clone(), catalog_hint.clone()),
            witness: read::search_witness(source.clone(), filter, witness_need.subscribe(), session.position()),
            ticks: read::tick(source.clone(), due.subscribe(), demand.clone()),
            verifier: Verifier::spawn(context, writer, session.plan(), inbox.clone(), demand.clone()),
            context,
            writer,
            session,
            recent: Recent::default(),
            is_over: false,
            background_ended_at: Instant::now(),
            inbox,
            demand,
            due,
            witness_need,
            catalog_hint,
        };
        writer.report(|reporter| reporter.warn(warnings)).await;
        writer.forget_parents().await;
        driver.handle(Event::Opened).await;
        driver
    }

    pub fn session(&self) -> &Session {
        &self.session
    }

    /// Whether the plan has changed, so that another session has to be opened.
    pub fn is_over(&self) -> bool {
        self.is_over
    }

    /// Waits for the next thing to do, and does it.
    pub async fn turn(&mut self) -> Result<(), Error> {
        if let Some(event) = self.verifier.requests.serve(&self.session).await {
            self.handle(event).await;
            return Ok(());
        }
        let mut step = self.session.next_step();
        if let Some(owed) = step.take_if(|step| step.is_owed) {
            return self.reread(owed).await;
        }
        let mut refiling = self.session.next_refiling();
        if let Some(owed) = refiling.take_if(|refiling| refiling.is_live) {
            return self.refile(owed).await;
        }
        while let Some((job, target)) = self.session.start_job() {
            if job.work != Work::Sweep {
                let has_long_pages = !self.session.is_loading() && job.work != Work::Compare;
                let pages = read::scan(self.context.clone(), target, job.after, has_long_pages);
                self.pages.insert(job.collection, pages);
            }
        }
        self.pages.retain(|id, _| self.session.jobs().any(|job| job.collection == *id && job.work != Work::Sweep));
        let sweep = self.session.jobs().find(|job| job.work == Work::Sweep).cloned();
        let background = async {
            if self.background_ended_at.elapsed() < CLIENTS_FIRST_FOR {
                tokio::task::yield_now().await;
            }
            tokio::select! {
                page = next_page(&mut self.pages) => page.map(Background::Page),
                Some(job) = async { sweep } => Ok(Background::Sweep(job)),
                Some(step) = async { step } => Ok(Background::Reread(step)),
                Some(refiling) = async { refiling } => Ok(Background::Refile(refiling)),
            }
        };

        // Among the branches that are ready one is chosen at random, so none starves another.
        let event = tokio::select! {
            batch = self.changes.next() => Event::Changes(self.with_next_batches(batch?).await),
            documents = self.preview.next_documents() => return self.read_ahead(documents).await,
            work = background => return self.work_in_background(work?).await,
            pending = self.write_checkpoints.next() => Event::WriteCheckpoints(pending?),
            catalog = self.catalogs.next() => Event::Catalog(catalog?),
            witness = self.witness.next() => Event::Witness(witness?),
            () = self.verifier.requests.arrive() => return Ok(()),
            never = self.ticks.next() => match never? {},
            Ok(()) = self.inbox.changed() => {
                let inbox = self.inbox.borrow();
                self.is_over |= self.session.plan().awaits_newer_api && !inbox.has_earlier_api;
                Event::Deployment(inbox.deployment)
            }
        };
        self.handle(event).await;
        Ok(())
    }

    async fn work_in_background(&mut self, work: Background) -> Result<(), Error> {
        match work {
            Background::Page(page) => self.handle(Event::Page(page)).await,
            Background::Sweep(job) => {
                let page = self.read_unseen(job).await;
                self.handle(Event::Page(page)).await;
            }
            Background::Reread(step) => self.reread(step).await?,
            Background::Refile(refiling) => self.refile(refiling).await?,
        }
        self.background_ended_at = Instant::now();
        Ok(())
    }

    async fn handle(&mut self, event: Event) {
        let mut effects = self.tell(event);
        while let Some(effect) = effects.pop_front() {
            match effect {
                Effect::Apply(apply) => {
                    self.verifier.requests.note(&apply);
                    let applied = self.writer.apply(*apply).await;
                    effects.extend(self.tell(Event::Applied(applied)));
                }
                Effect::Compare { comparison, collection, scanned, after } => {
                    let cost = self.writer.compare(comparison).await;
                    effects.extend(self.tell(Event::Compared { collection, scanned, cost, after }));
                }
                Effect::Save => self.writer.save().await,
                Effect::RebuildEdits(version) => {
                    self.writer.with_lease(move |lease| lease.rebuild_edits(version).boxed()).await;
                }
                Effect::ListCollections => self.catalog_hint.notify_one(),
                Effect::Warn(warnings) => self.writer.report(|reporter| reporter.warn(warnings)).await,
                Effect::ObserveDelay(delay) => {
                    self.context.metrics.checkpoint_delay_seconds.observe(delay.as_secs_f64());
                }
                Effect::Failpoint(point) => self.writer.failpoint(&self.context.faults, point).await,
                Effect::Reopen => self.is_over = true,
            }
        }
    }

    /// Gives the session an event, and tells the tasks at once what it needs of them now.
    fn tell(&mut self, event: Event) -> VecDeque<Effect> {
        let effects = self.session.on(event, Instant::now());
        self.demand.want(self.session.wanted_time());
        send_if_new(&self.due, self.session.next_due_second());
        send_if_new(&self.witness_need, self.session.witness_need());
        effects.into()
    }

    /// Has the writer read these documents' ledger rows while the source closes their time.
    async fn read_ahead(&mut self, documents: Vec<(Namespace, Bytes)>) -> Result<(), Error> {
        let mut keys = Vec::new();
        for (namespace, document) in documents {
            let Some(collection) = self.session.collections().id_of(&namespace) else { return Ok(()) };
            keys.push(DocumentKey::new(collection, &Id::of(&document)?.key()));
        }
        self.writer.read_ahead(keys).await;
        Ok(())
    }

    /// Adds the batches that wait behind this one. In a backlog it waits a little for more, since one diff reads and
    /// writes each pack of the ledger once.
    async fn with_next_batches(&mut self, first: ChangeBatch) -> Vec<ChangeBatch> {
        let deadline = Instant::now() + BACKLOG_WAIT;
        let mut batches = Vec::new();
        let mut bytes = 0;
        let mut next = Some(first);
        while let Some(mut batch) = next {
            self.recent.note(&mut batch);
            bytes += rows::bytes(&batch.evaluated);
            let goes_on = bytes < BATCH_BYTES * 2 / 3 && batch.reshapes().is_empty();
            if goes_on && batch.trails_by() > BACKLOG_FROM {
                let _ = tokio::time::timeout_at(deadline.into(), self.changes.until_ready()).await;
            }
            batches.push(batch);
            // Going on into the middle of a transaction would cost this batch its checkpoint.
            next = if goes_on { self.changes.next_if(|batch| batch.closed().is_some()) } else { None };
        }
        batches
    }

    /// A sweep's next page: the documents that neither the scan nor the stream has seen, as absent.
    async fn read_unseen(&mut self, job: Job) -> Page {
        let Job { collection, views, generation, after, .. } = job;
        let read = self
            .writer
            .read(move |reader| async move { reader.unseen(collection, &views, generation, &after).await }.boxed());
        let unseen = read.await;
        Page {
            collection,
            evaluated: vec![Evaluated::absent(unseen.documents)],
            as_of: Time::default(),
            after: unseen.after,
        }
    }

    /// Finds the step's documents in storage, and reads them from the source.
    async fn reread(&mut self, step: RereadStep) -> Result<(), Error> {
        let started = Instant::now();
        let RereadStep { kind, at, now, .. } = step;
        let DueDocuments { documents, next } = self.read_due(step).await;
        self.read_again(&documents, at, now).await?;
        let documents = documents.iter().map(|document| document.key).collect();
        self.handle(Event::StepDone { kind, documents, took: started.elapsed(), next }).await;
        Ok(())
    }

    async fn refile(&mut self, Refiling { at, now, is_live }: Refiling) -> Result<(), Error> {
        let plan = self.session.plan().clone();
        let read = self.writer.read(move |reader| async move { Refile::read(reader, &plan, is_live).await }.boxed());
        let Refile { documents, decisions, leaving, progress, is_last } = read.await;
        self.handle(Event::RefileBegun { is_live, is_last, decisions }).await;
        let documents: Vec<_> = documents.into_iter().map(|(key, id)| DocumentId { key, id }).collect();
        self.read_again(&documents, at, now).await?;
        self.handle(Event::RefileDone { leaving, refiled: progress }).await;
        Ok(())
    }

    /// Brings the session these documents, which are in key order, as they were at a closed time.
    async fn read_again(&mut self, documents: &[DocumentId], at: Time, now: Time) -> Result<(), Error> {
        let known: Vec<Input> = documents.iter().filter_map(|one| self.recent.get(&one.key).cloned()).collect();
        let unknown: Vec<&DocumentId> = documents.iter().filter(|one| self.recent.get(&one.key).is_none()).collect();
        self.bring(&known, at, now).await?;
        for documents in unknown.chunk_by(|a, b| a.key.collection() == b.key.collection()) {
            let target =
                Arc::new(self.session.collections().target(self.session.plan(), documents[0].key.collection()));
            let dirty = |one: &&DocumentId| Dirty {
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
                self.bring(&inputs, fetch.as_of(), now).await?;
            }
        }
        Ok(())
    }

    async fn bring(&mut self, mut inputs: &[Input], as_of: Time, now: Time) -> Result<(), Error> {
        // By an earlier clock than the step's, the documents would stay due.
        let now = self.context.source.rules_time(as_of).max(now);
        while !inputs.is_empty() {
            let evaluated = read::evaluate_batch(&mut inputs, now, &self.context.metrics)?;
            self.handle(Event::Reread { evaluated, as_of }).await;
        }
        Ok(())
    }

    async fn read_due(&mut self, RereadStep { kind, now, from, documents_max, .. }: RereadStep) -> DueDocuments {
        let views = self.session.plan().views().iter().filter(|view| Reread::when_due_in(view) == kind);
        let views: Vec<_> = views.map(|view| view.id).collect();
        let read = self.writer.read(move |reader| match kind {
            Reread::Staged => reader.staged(from, documents_max).boxed(),
            Reread::Grants | Reread::Rows => reader.due(views, from, now.seconds().into(), documents_max).boxed(),
        });
        read.await
    }
}

/// Waits for ever unless a scan is running. Cancel-safe.
async fn next_page(pages: &mut BTreeMap<CollectionId, Feed<Page>>) -> Result<Page, sakia_source::Error> {
    if pages.is_empty() {
        return pending().await;
    }
    select_all(pages.values_mut().map(|pages| pages.next().boxed())).await.0
}

fn send_if_new<T: Copy + PartialEq>(sender: &watch::Sender<T>, value: T) {
    sender.send_if_modified(|known| std::mem::replace(known, value) != value);
}
