//! The replicator's decisions. No I/O: [`crate::driver`] brings the events and carries out the effects.
//!
//! A session follows the source under one plan. When the plan changes the session ends, and the next one starts from
//! what is stored, just as after a crash. Each event becomes one request to the writer, which holds the documents, the
//! position that they lead to and the gate's verdict on that position. The invariants are these:
//!
//! - The position never passes a change whose document is not in the same request or an earlier one.
//! - The gate hears of a version, and of the second at which it falls due, before the writer gets it.
//! - A scan never stores a document that the stream has stored since the scan began, since its version may be older.
//!
//! For example, a scan reads a document as of time 12 while the stream is at 10:
//!
//! | Event | The gate | The request |
//! |---|---|---|
//! | The scan's last page, as of 12 | must close 12 | rows, position 10, held: catching up |
//! | Changes that close 11 | must close 12 | rows, position 11, held: catching up |
//! | Changes that end inside a transaction of 12 | has no closed time | rows, held: transaction |
//! | Changes that close 12 | opens | rows, position 12, checkpoint |

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashSet;
use sakia_source::{Clock, Passed, Pattern, Time, Witness};
use sakia_storage::{
    CollectionId, DeploymentStep, DocumentKey, DueCursor, NewCheckpoint, Version, ViewId, index::StaleWrites,
};

use crate::due::Reread;
use crate::gate::{Gate, Hold, Publish, Scans, Waits};
use crate::place::SourcePosition;
use crate::plan::{Plan, Stage};
use crate::planner::SWITCH_COST_MAX;
use crate::read::{Catalog, ChangeBatch, Page, PendingCheckpoints, Targets, WitnessNeed};
use crate::reconcile::{Collections, History, Job, Scanning, Work};
use crate::refile::{Decisions, Marks};
use crate::rows::{self, Evaluated, Target};
use crate::writer::{Applied, Apply, Comparison, Documents, Pace, Progress, Scopes, SwitchCost};

/// Opening a session forgets the collections that are gone, so one ends after this many have been dropped or renamed.
const RESHAPES_MAX: usize = 10_000;
/// The collections that a load reads side by side, which hides the round trips of each. One takes about 12 MB.
const JOBS_MAX: usize = 3;

pub enum Event {
    /// The session has just opened.
    Opened,
    /// What the change stream has brought, in order.
    Changes(Vec<ChangeBatch>),
    /// The next page of a running job.
    Page(Page),
    /// The answer to [`Effect::Compare`]: what the staged documents will cost the switch.
    Compared {
        collection: CollectionId,
        scanned: u64,
        cost: SwitchCost,
        after: Option<Vec<u8>>,
    },
    /// Some of the documents of a [`RereadStep`], as they were at its time or, failing that, as of a later one.
    Reread {
        evaluated: Vec<Evaluated>,
        as_of: Time,
    },
    /// A [`RereadStep`] has brought all its documents, and the next of its kind starts at `next`.
    StepDone {
        kind: Reread,
        documents: Vec<DocumentKey>,
        took: Duration,
        next: Option<DueCursor>,
    },
    /// A [`Refiling`] begins, and its documents come as [`Event::Reread`]. `is_last` is as in its step.
    RefileBegun {
        is_live: bool,
        is_last: bool,
        decisions: Decisions,
    },
    /// It has brought them all, but for those that leave the limit of a view.
    RefileDone {
        leaving: Option<(ViewId, Evaluated)>,
        refiled: StaleWrites,
    },
    /// The answer to [`Effect::Apply`].
    Applied(Applied),
    /// A verification has found that these versions, of the time at which the gate stands open, are not stored.
    Repaired(Vec<Evaluated>),
    /// It has found a collection that has no record.
    Unlisted,
    /// Devices wait for write checkpoints.
    WriteCheckpoints(PendingCheckpoints),
    Catalog(Catalog),
    /// The search for a witness has ended.
    Witness(Option<Witness>),
    /// The newest deployment that is requested or building.
    Deployment(Option<Version>),
}

pub enum Effect {
    Apply(Box<Apply>),
    /// Have the writer stage the documents of a page that the next rules change.
    Compare {
        comparison: Comparison,
        collection: CollectionId,
        scanned: u64,
        after: Option<Vec<u8>>,
    },
    /// Have the writer commit its position now.
    Save,
    /// Have the deployment adopted again, with new views in place of those that it edits.
    RebuildEdits(Version),
    /// List the source's collections soon.
    ListCollections,
    /// Replace the warnings that operators see.
    Warn(Vec<String>),
    /// A write has taken this long from the source to the writer.
    ObserveDelay(Duration),
    Failpoint(&'static str),
    /// End this session.
    Reopen,
}

/// Documents to read again at a closed time. The stream waits meanwhile, so that this time stands still.
pub struct RereadStep {
    pub kind: Reread,
    pub at: Time,
    /// What the rules' clock shows then.
    pub now: Time,
    pub from: DueCursor,
    pub documents_max: usize,
    /// Whether the next checkpoint waits for it. Otherwise any other event goes first.
    pub is_owed: bool,
}

/// A step that puts stale rows right at a closed time. The stream waits meanwhile.
pub struct Refiling {
    pub at: Time,
    /// The rules' clock at that time.
    pub now: Time,
    /// Whether it is for the views that clients read, so that the next checkpoint waits for it.
    pub is_live: bool,
}

/// What the source has said while a session was opened.
pub struct Start {
    pub history: History,
    /// The stored ones, or none in a new epoch.
    pub waits: Waits,
    /// No collection that was listed is later than this.
    pub listed_at: Time,
    pub clock: Clock,
}

pub struct Session {
    plan: Arc<Plan>,
    filter: Vec<Pattern>,
    collections: Collections,
    place: SourcePosition,
    gate: Gate,
    clock: Clock,
    scanning: BTreeMap<CollectionId, Scanning>,
    has_scanned: bool,
    reshapes: usize,
    /// Those of the refiling that is under way.
    decisions: Arc<Decisions>,
    /// The stream's last answer, until the writer is told of it.
    unreported: Option<(Time, Duration)>,
    /// Those of the event in hand.
    effects: Vec<Effect>,
}

impl Session {
    pub fn new(plan: Arc<Plan>, collections: Collections, place: SourcePosition, start: Start) -> Self {
        let Start { history, waits, listed_at, clock } = start;
        let mut gate = Gate::new(plan.stage(), waits);
        gate.marks = Marks::possible_in(&plan);
        // The listing is a version too: a view that is filled from it misses a collection that was dropped just before.
        if history == History::NewEpoch || plan.is_switching() || collections.scans(&plan) == Scans::Live {
            gate.note_versions(listed_at);
        }
        if plan.building().is_some() {
            gate.note_hidden_versions(listed_at);
        }
        Self {
            filter: plan.filter(),
            plan,
            collections,
            place,
            gate,
            clock,
            scanning: BTreeMap::new(),
            has_scanned: false,
            reshapes: 0,
            decisions: Arc::default(),
            unreported: None,
            effects: Vec::new(),
        }
    }

    /// The effects must be carried out in order, before the next event.
    pub fn on(&mut self, event: Event, now: Instant) -> Vec<Effect> {
        match event {
            Event::Opened => self.apply(None),
            Event::Changes(batches) => self.on_changes(batches, now),
            Event::Page(page) => self.on_page(page),
            Event::Compared { collection, scanned, cost, after } => self.on_compared(collection, scanned, cost, after),
            Event::Reread { evaluated, as_of } => {
                self.gate.note_versions(as_of);
                if !self.gate.is_refiling {
                    self.gate.schedule_mut().await_step();
                }
                let documents = self.newest_versions(evaluated);
                self.apply(documents);
            }
            Event::StepDone { kind, documents, took, next } => self.on_step_done(kind, documents, took, next),
            Event::RefileBegun { is_live, is_last, decisions } => {
                *(if is_live { &mut self.gate.marks.live } else { &mut self.gate.marks.hidden }) = !is_last;
                (self.gate.is_refiling, self.decisions) = (true, Arc::new(decisions));
            }
            Event::RefileDone { leaving, refiled } => {
                let documents = leaving.and_then(|(view, leaving)| self.documents(vec![leaving], Some(vec![view])));
                (self.gate.is_refiling, self.decisions) = (false, Arc::default());
                self.effects.extend((!refiled.is_empty()).then_some(Effect::Failpoint("refile.step")));
                self.apply_with(documents, Vec::new(), refiled);
            }
            Event::Applied(Applied { marks, withheld }) => {
                assert!(
                    withheld.step.is_none(),
                    "a deployment's step never comes with documents that may hold it back"
                );
                self.gate.marks = self.gate.marks.and(marks);
                withheld
                    .reached
                    .into_iter()
                    .for_each(|(device, number)| self.gate.note_request(device, number, Time::default()));
            }
            Event::Repaired(evaluated) => {
                // They are published together, as a transaction of that time would be.
                let at = self.checkpoint_time();
                self.gate.note_stream(None);
                let documents = self.newest_versions(evaluated);
                self.gate.note_stream(at);
                self.apply(documents);
            }
            Event::Unlisted => self.effects.push(Effect::Reopen),
            Event::WriteCheckpoints(PendingCheckpoints { requests, head }) => {
                requests.into_iter().for_each(|(device, number)| self.gate.note_request(device, number, head));
                self.apply(None);
            }
            Event::Catalog(Catalog { collections, warnings }) => {
                self.effects.push(Effect::Warn(warnings));
                self.collections.note_listing(&collections);
                self.apply(None);
            }
            Event::Witness(witness) => {
                // The stream may have brought a later one meanwhile.
                if self.place.identity.needs_witness() {
                    self.place.identity.note_witness(witness);
                }
                self.apply(None);
                self.effects.push(Effect::Save);
            }
            Event::Deployment(version) => {
                if version != self.plan.building() && !self.plan.is_switching() {
                    self.effects.push(Effect::Reopen);
                }
            }
        }
        std::mem::take(&mut self.effects)
    }

    fn on_changes(&mut self, mut batches: Vec<ChangeBatch>, now: Instant) {
        let mut evaluated = Vec::new();
        for batch in &mut batches {
            if !batch.evaluated.is_empty() {
                self.gate.note_versions(batch.as_of);
            }
            self.gate.note_real_time(batch.real_time);
            evaluated.append(&mut batch.evaluated);
            for target in &batch.appeared {
                self.collections.add(&self.plan, target.collection, &target.namespace);
                self.effects.push(Effect::ListCollections);
            }
        }
        // Until the position has passed them, these documents are part of a transaction.
        self.gate.note_stream(None);
        let documents = self.newest_versions(evaluated);

        let is_closed = batches.last().is_some_and(|batch| batch.closed().is_some());
        for ChangeBatch { passed, read_at, .. } in batches {
            if let Some(passed) = passed {
                self.pass(passed, read_at, now);
            }
        }
        self.apply(documents);
        if !is_closed {
            self.effects.push(Effect::Failpoint("commit.unclosed"));
        }
        if self.reshapes >= RESHAPES_MAX {
            self.effects.push(Effect::Reopen);
        }
    }

    /// Moves the position past a run of the stream.
    fn pass(&mut self, passed: Passed, read_at: Instant, now: Instant) {
        let written_ms = passed.written_ms.unwrap_or(i64::from(passed.position.time().seconds()) * 1000);
        let age = self.clock.since(written_ms, now);
        self.unreported = Some((passed.position.time(), if passed.is_head { now - read_at } else { age }));
        self.gate.note_stream(passed.closed);
        if passed.position > self.place.lsn {
            self.place.lsn = passed.position;
            self.place.identity.note_filter(&self.filter);
        }
        if passed.witness.is_some() {
            self.place.identity.note_witness(passed.witness);
            self.effects.push(Effect::ObserveDelay(age));
        }
        for reshape in &passed.reshapes {
            if self.collections.reshape(&self.plan, reshape) {
                tracing::info!("{reshape}, so its rows are reconciled");
                self.reshapes += 1;
                self.scanning.clear();
                self.effects.push(Effect::ListCollections);
            }
        }
    }

    fn on_page(&mut self, mut page: Page) {
        let scanning = self.scanning.get(&page.collection).expect("only a running job has pages");
        let job = scanning.job().clone();
        self.has_scanned = true;
        let is_hidden = job.work == Work::Compare || !job.views.iter().any(|view| self.plan.is_live(*view));
        if is_hidden {
            self.gate.note_hidden_versions(page.as_of);
        } else {
            self.gate.note_versions(page.as_of);
        }
        let scanned = if job.work == Work::Sweep { 0 } else { rows::documents(&page.evaluated).count() as u64 };
        rows::retain(&mut page.evaluated, |key| !scanning.is_overtaken(key));
        if job.work == Work::Compare {
            let scopes = self.announce(&page.evaluated, Some(job.views));
            let comparison = Comparison { plan: self.plan.clone(), evaluated: page.evaluated, scopes };
            let Page { collection, after, .. } = page;
            return self.effects.push(Effect::Compare { comparison, collection, scanned, after });
        }
        // Each step of a sweep is a job of its own.
        if page.after.is_none() || job.work == Work::Sweep {
            self.scanning.remove(&job.collection);
        }
        let documents = self.documents(page.evaluated, Some(job.views));
        self.collections.note_page(&self.plan, job.collection, scanned, page.after);
        self.apply(documents);
        if is_hidden
            && self.collections.scans(&self.plan) == Scans::Hidden
            && let Some(Effect::Apply(apply)) = self.effects.last_mut()
            && apply.progress.pace == Pace::Live
        {
            apply.progress.pace = Pace::Build;
        }
        self.effects.push(Effect::Failpoint(if job.work == Work::Sweep { "sweep.step" } else { "scan.page" }));
    }

    fn on_compared(&mut self, collection: CollectionId, scanned: u64, cost: SwitchCost, after: Option<Vec<u8>>) {
        if after.is_none() {
            self.scanning.remove(&collection);
        }
        self.collections.note_compared(collection, scanned, cost, after);
        if let Some(version) = self.plan.building()
            && self.collections.switch_cost() > SWITCH_COST_MAX
        {
            tracing::info!(%version, "the new rules change too many rows for one switch, so their streams are built anew");
            return self.effects.extend([Effect::RebuildEdits(version), Effect::Reopen]);
        }
        self.apply(None);
        self.effects.push(Effect::Failpoint("scan.page"));
    }

    fn on_step_done(&mut self, kind: Reread, documents: Vec<DocumentKey>, took: Duration, next: Option<DueCursor>) {
        let count = documents.len();
        self.gate.schedule_mut().note_step(kind, count, took, next);
        self.apply_with(None, if kind == Reread::Staged { documents } else { Vec::new() }, StaleWrites::default());
        if count > 0 {
            self.effects.extend((kind == Reread::Staged).then_some(Effect::Failpoint("deploy.switching")));
            self.effects.push(Effect::Failpoint("due.step"));
        }
    }

    /// Prepares versions that speak for every view. The gate must be closed.
    fn newest_versions(&mut self, mut evaluated: Vec<Evaluated>) -> Option<Documents> {
        // Only a document's last version matters, since no checkpoint falls between them.
        let mut keys = HashSet::default();
        rows::retain(&mut evaluated, |key| keys.insert(*key));
        self.scanning.retain(|_, scanning| scanning.note_streamed(keys.iter()));
        self.documents(evaluated, None)
    }

    /// Tells the gate when these documents fall due, and returns which ledger rows they speak for.
    fn announce(&mut self, evaluated: &[Evaluated], views: Option<Vec<ViewId>>) -> Scopes {
        let mut scopes = Scopes { views, collections: Default::default() };
        for document in rows::documents(evaluated) {
            let collection = document.key().collection();
            scopes.collections.entry(collection).or_insert_with(|| self.collections.scope(collection));
            for note in document.notes() {
                if let Some((second, view)) = note.due.zip(self.plan.view(note.view)) {
                    self.gate.schedule_mut().note_due(Reread::when_due_in(view), second);
                }
            }
        }
        scopes
    }

    /// Prepares documents for the writer, before the position or the job's progress has passed them.
    fn documents(&mut self, evaluated: Vec<Evaluated>, views: Option<Vec<ViewId>>) -> Option<Documents> {
        let scopes = self.announce(&evaluated, views);
        if scopes.collections.is_empty() {
            return None;
        }
        let verdict = self.verdict();
        let is_hidden = scopes.views.as_ref().is_some_and(|views| !views.iter().any(|view| self.plan.is_live(*view)));
        assert!(verdict.is_err() || is_hidden, "no checkpoint shows part of a batch");
        let meanwhile = self.progress(verdict.map(|_| NewCheckpoint::default()));
        Some(Documents { plan: self.plan.clone(), evaluated, scopes, decisions: self.decisions.clone(), meanwhile })
    }

    fn apply(&mut self, documents: Option<Documents>) {
        // Only the writer can tell what documents make stale, and a deployment must not go on before that is known.
        if documents.is_some() && self.verdict().is_ok_and(|publish| publish.step.is_some()) {
            self.gate.marks = Marks::possible_in(&self.plan);
        }
        self.apply_with(documents, Vec::new(), StaleWrites::default());
    }

    /// Hands the writer the session's position, with whatever the gate lets through: a checkpoint, write checkpoints
    /// and a deployment's next step.
    fn apply_with(&mut self, documents: Option<Documents>, unstaged: Vec<DocumentKey>, refiled: StaleWrites) {
        let verdict = self.verdict();
        let step = verdict.ok().and_then(|publish| publish.step);
        let checkpoint = verdict.map(|publish| {
            assert!(publish.at <= self.place.lsn.time(), "a checkpoint is stored with the position that closed it");
            NewCheckpoint { reached: self.gate.take_reached(&publish), step }
        });
        let apply =
            Effect::Apply(Box::new(Apply { documents, unstaged, refiled, progress: self.progress(checkpoint) }));
        match step {
            None => self.effects.push(apply),
            Some(DeploymentStep::Switch(_)) => {
                self.effects.extend([Effect::Failpoint("deploy.before_switch"), apply, Effect::Reopen]);
            }
            Some(DeploymentStep::Activate(version)) => {
                tracing::info!(%version, "the sync rules are built");
                self.effects.extend([apply, Effect::Failpoint("deploy.after_switch"), Effect::Reopen]);
            }
        }
    }

    fn progress(&mut self, checkpoint: Result<NewCheckpoint, Hold>) -> Progress {
        Progress {
            position: self.place.position(self.gate.waits()),
            collections: self.collections.take_unsaved(),
            checkpoint: checkpoint.map_err(Hold::cause),
            pace: if self.is_loading() { Pace::Load } else { Pace::Live },
            stream: self.unreported.take(),
            window_lag: self.gate.window_lag(),
        }
    }

    fn verdict(&self) -> Result<Publish, Hold> {
        self.gate.verdict(self.collections.scans(&self.plan))
    }
}

/// What the session needs from the driver next.
impl Session {
    /// The documents to read again, if any are due.
    pub fn next_step(&self) -> Option<RereadStep> {
        let (kind, at, is_owed) = match self.verdict() {
            Err(Hold::Reread(kind, at)) => (kind, at, true),
            Ok(Publish { at, .. }) if self.gate.are_rows_due() => (Reread::Rows, at, false),
            _ => return None,
        };
        let (from, documents_max) = self.gate.schedule().next_step(kind);
        Some(RereadStep { kind, at, now: self.gate.rules_time(at), from, documents_max, is_owed })
    }

    /// The step for stale rows, if any may be left. Those of a deployment wait for the end of its scans.
    pub fn next_refiling(&self) -> Option<Refiling> {
        let is_scanned = || self.collections.scans(&self.plan) == Scans::None;
        let (at, is_live) = match self.verdict() {
            Err(Hold::Refile(at)) => (at, true),
            Ok(Publish { at, .. }) if self.gate.marks.hidden && is_scanned() => (at, false),
            _ => return None,
        };
        Some(Refiling { at, now: self.gate.rules_time(at), is_live })
    }

    /// Starts another job, if there is room for one. Pages of its collection's earlier job must no longer be brought.
    pub fn start_job(&mut self) -> Option<(Job, Target)> {
        let running = Vec::from_iter(self.scanning.keys().copied());
        let has_room = running.len() < if self.is_loading() { JOBS_MAX } else { 1 };
        let job = has_room.then(|| self.collections.next_job(&self.plan, &running))??;
        let target = self.collections.target(&self.plan, job.collection);
        let target = if job.work == Work::Compare {
            target.for_comparison(&self.plan)
        } else {
            target.for_reconcile(&job.views)
        };
        self.scanning.insert(job.collection, Scanning::new(job.clone()));
        Some((job, target))
    }

    /// The jobs that are running.
    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.scanning.values().map(Scanning::job)
    }

    /// Whether scans are left, before whose end no client gets a row.
    pub fn is_loading(&self) -> bool {
        match self.collections.scans(&self.plan) {
            Scans::Live => true,
            Scans::Hidden => !self.plan.has_live_views(),
            Scans::None => false,
        }
    }

    /// The time whose closing would let something go on.
    pub fn wanted_time(&self) -> Time {
        self.gate.wanted(self.collections.scans(&self.plan))
    }

    /// The closed time, if the stored rows are the source at that time.
    pub fn checkpoint_time(&self) -> Option<Time> {
        self.verdict().ok().map(|publish| publish.at)
    }

    /// The second from which due rows are yet to be evaluated again, if any are.
    pub fn rows_trailing_from(&self) -> Option<i64> {
        self.gate.are_rows_due().then(|| self.gate.schedule().next_step(Reread::Rows).0.second)
    }

    /// The first second at which a document has to be evaluated again.
    pub fn next_due_second(&self) -> Option<i64> {
        self.gate.schedule().next_second()
    }

    pub fn witness_need(&self) -> WitnessNeed {
        WitnessNeed::of(&self.place.identity, self.verdict().is_err() || self.plan.stage() != Stage::Active)
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    pub fn position(&self) -> Time {
        self.place.lsn.time()
    }

    pub fn collections(&self) -> &Collections {
        &self.collections
    }

    /// The collections that the stream's documents are evaluated for.
    pub fn targets(&self) -> Targets {
        Targets::new(self.plan.clone(), self.collections.targets(&self.plan), self.collections.next_id())
    }

    pub fn has_heard(&self) -> bool {
        self.gate.has_heard()
    }

    /// Whether the stream and the scan have both moved, so that an earlier error is over.
    pub fn is_working(&self) -> bool {
        self.has_heard() && (self.has_scanned || self.collections.scans(&self.plan) == Scans::None)
    }
}

#[cfg(test)]
mod tests;
