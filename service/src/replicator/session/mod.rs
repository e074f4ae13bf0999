//! A session follows the source under one plan and one set of collections. When either changes it ends, and the next
//! one starts from what is stored, just as after a crash.
//!
//! A checkpoint is published only at a closed time, while no view that clients read is being reconciled, and once the
//! stream has passed every later version that a scan may have stored.

mod open;
mod scan;

use std::{collections::HashMap, sync::Arc, time::Duration};

use foldhash::HashSet;
use sakia_source::{Hurry, Identity, Lsn, Source, Time};
use sakia_storage::{Commit, DeviceKey, Inbox, ViewId, WriteCheckpoint};
use tokio::sync::{Mutex, watch};

use self::scan::Scanning;
use super::{
    Error, crash,
    feed::{self, BATCH_BYTES, Catalog, Feed, Piece},
    plan::Plan,
    reconcile::Collections,
    writer::{Batch, Writer},
};
use crate::{
    base::trouble::{Trouble, now_ms},
    observe::metrics::METRICS,
};

pub struct Session<'a> {
    source: &'a Source,
    writer: &'a Mutex<Writer>,
    plan: Arc<Plan>,
    catalog: Arc<Catalog>,
    collections: Collections,
    position: Lsn,
    identity: Identity,
    /// The closed time at which the stored changes end, if they do.
    closed: Option<Time>,
    hurry: Hurry,
    changes: Feed<Piece>,
    scanning: Option<Scanning>,
    /// Write checkpoints: each one's number, and the head that it waits for.
    pending: HashMap<DeviceKey, (WriteCheckpoint, Time)>,
    has_moved: bool,
}

/// Whether the session goes on.
#[derive(PartialEq)]
enum Flow {
    Continue,
    Reopen,
}

impl Session<'_> {
    pub fn has_moved(&self) -> bool {
        self.has_moved
    }

    /// Returns when a new session is needed.
    pub async fn run(&mut self, mut inbox: watch::Receiver<Inbox>, trouble: &mut Trouble) -> Result<(), Error> {
        let mut stamps = feed::stamp(self.source.clone(), inbox.clone(), self.hurry.clone());
        inbox.mark_unchanged();
        let mut flow = Flow::Continue;
        while flow == Flow::Continue {
            self.start_scan();
            flow = tokio::select! {
                    piece = self.changes.next() => self.store_changes(piece?).await?,
                    page = Scanning::next(&mut self.scanning) => self.store_page(page?).await?,
                    stamped = stamps.next() => self.store_stamps(stamped?).await?,
                    _ = inbox.changed() => self.check_deployment(&inbox),
            };
            if self.has_moved && self.scanning.as_ref().is_none_or(Scanning::has_moved) {
                trouble.end();
            }
        }
        Ok(())
    }

    fn check_deployment(&self, inbox: &watch::Receiver<Inbox>) -> Flow {
        if inbox.borrow().deployment == self.plan.building { Flow::Continue } else { Flow::Reopen }
    }

    async fn store_stamps(
        &mut self,
        (pending, head): (Vec<(DeviceKey, WriteCheckpoint)>, Time),
    ) -> Result<Flow, Error> {
        for (key, number) in pending {
            // A number that is listed again keeps its earlier head.
            self.pending
                .entry(key)
                .and_modify(|known| *known = if known.0 == number { *known } else { (number, head) })
                .or_insert((number, head));
        }
        self.store(&mut *self.writer.lock().await, Commit::default()).await
    }

    /// Stores this piece and those that are waiting behind it: one change when idle, megabytes behind a backlog.
    async fn store_changes(&mut self, first: Piece) -> Result<Flow, Error> {
        let mut writer = self.writer.lock().await;
        let (mut pieces, mut bytes) = (vec![], 0);
        let mut next = Some(first);
        while let Some(piece) = next {
            bytes += feed::bytes(&piece.evaluated);
            let goes_on = bytes < BATCH_BYTES / 2 && piece.replaced.is_empty();
            pieces.push(piece);
            // Going on into the middle of a transaction would cost this batch its checkpoint.
            next = if goes_on { self.changes.next_if(|piece| piece.closed.is_some()) } else { None };
        }

        // Only a document's last version in the batch matters, since no checkpoint falls inside a batch.
        let all = pieces.iter().flat_map(|piece| &piece.evaluated);
        let mut documents: Vec<_> =
            all.flat_map(|evaluated| evaluated.documents.iter().map(move |one| (evaluated, one))).rev().collect();
        let mut keys = HashSet::default();
        documents.retain(|(_, document)| keys.insert(document.key));
        documents.reverse();
        writer.report.documents += documents.len() as u64;
        let collections = &self.collections;
        let commit =
            writer.diff(&self.plan, Batch { documents, are_new: false }, |id| collections.scope(id, true)).await?;
        if self.collections.reconciling().next().is_some() {
            keys.iter().for_each(|key| self.collections.note_streamed(key.collection()));
            self.scanning.take_if(|scanning| !scanning.note_streamed(&keys));
        }

        let mut flow = Flow::Continue;
        for piece in pieces {
            if self.pass(&mut writer, piece) == Flow::Reopen {
                flow = Flow::Reopen;
            }
        }
        let stored = self.store(&mut writer, commit).await?;
        if self.closed.is_none() {
            crash::after(&mut writer, "commit.unclosed").await?;
        }
        Ok(if stored == Flow::Reopen { stored } else { flow })
    }

    /// Moves the position past a piece.
    fn pass(&mut self, writer: &mut Writer, piece: Piece) -> Flow {
        if piece.position > self.position {
            self.position = piece.position;
            if self.identity.filter != self.catalog.filter {
                self.identity.filter.clone_from(&self.catalog.filter);
            }
        }
        if let Some((witness, wall_ms)) = piece.witness {
            (self.identity.witness, self.identity.scanned_on) = (Some(witness), None);
            let lag_ms = (now_ms() - wall_ms).max(0);
            writer.report.lag_seconds = lag_ms / 1000;
            METRICS.checkpoint_delay_seconds.observe(lag_ms as f64 / 1000.0);
        }
        (self.closed, self.has_moved) = (piece.closed, true);
        writer.is_consistent = false;
        writer.position.publish_after = writer.position.publish_after.max(piece.ahead_until.0);
        writer.report.moved_at_ms = now_ms();
        if self.scanning.as_ref().is_none_or(Scanning::has_moved) {
            writer.report.error = None;
        }
        let mut is_stale = piece.is_misconfigured;
        for namespace in &piece.replaced {
            if self.collections.replace(&self.plan, namespace) {
                tracing::info!(collection = %namespace, "a collection was created, dropped or renamed, so it is scanned");
                is_stale = true;
            }
        }
        if is_stale { Flow::Reopen } else { Flow::Continue }
    }

    /// Commits with the session's position, and with whatever that position makes due: a checkpoint, write checkpoints
    /// and the switch to a new deployment. With nothing to tell, the next heartbeat saves the position.
    async fn store(&mut self, writer: &mut Writer, mut commit: Commit) -> Result<Flow, Error> {
        let has_closed = |time: u64| self.closed.is_some_and(|closed| closed >= Time(time));
        let is_live = |view: &ViewId| self.plan.view(*view).is_some_and(|view| view.is_live);
        let is_scanning_live = self.collections.reconciling().any(|(_, reconcile)| reconcile.views.iter().any(is_live));
        let is_current = !is_scanning_live && has_closed(writer.position.publish_after);
        // Until the stream first answers, the last checkpoint stands unless a scan is about to change it.
        writer.is_consistent = is_current || writer.is_consistent && !self.has_moved && !is_scanning_live;
        if is_current {
            commit.reached.extend(
                self.pending.extract_if(|_, (_, head)| has_closed(head.0)).map(|(key, (number, _))| (key, number)),
            );
            if self.collections.reconciling().next().is_none() && has_closed(writer.position.activate_after) {
                commit.activate = self.plan.building;
            }
        }
        if !self.pending.is_empty() || !has_closed(writer.position.publish_after.max(writer.position.activate_after)) {
            self.hurry.during(Duration::from_millis(50));
        }
        writer.position.lsn = Some(self.position.to_string());
        writer.position.identity = serde_json::to_value(&self.identity).expect("it is plain data");
        commit.collections = self.collections.take_unsaved();

        let activate = commit.activate;
        if activate.is_some() {
            crash::after(writer, "deploy.before_switch").await?;
        }
        if !commit.is_empty() || writer.owes_checkpoint() {
            writer.commit(commit).await?;
        }
        let Some(version) = activate else { return Ok(Flow::Continue) };
        crash::after(writer, "deploy.after_switch").await?;
        tracing::info!(version = version.0, "the sync rules are built");
        Ok(Flow::Reopen)
    }
}
