//! A session's reconciles, one collection at a time, beside the change stream.

use foldhash::HashSet;
use sakia_source::Time;
use sakia_storage::{CollectionId, DocumentKey, Phase, ViewId};

use super::{Flow, Session};
use crate::{
    base::trouble::now_ms,
    replicator::{
        Error, crash,
        evaluate::Evaluated,
        feed::{self, Feed, Page},
        reconcile,
        writer::Batch,
    },
};

/// About 20 MB. Past it the scan starts again from its last key, which makes the keys needless.
const STREAMED_MAX: usize = 200_000;

pub struct Scanning {
    collection: CollectionId,
    /// `None` while sweeping.
    pages: Option<Feed<Page>>,
    is_bulk: bool,
    /// The documents that the stream has stored since this scan began. A page may hold an older version, or one that
    /// is deleted, so it loses them.
    streamed: HashSet<DocumentKey>,
    has_moved: bool,
}

impl Scanning {
    /// A page of the scan, or `None` for a step of the sweep. Cancel-safe.
    pub async fn next(this: &mut Option<Self>) -> Result<Option<Page>, Error> {
        match this.as_mut().map(|this| &mut this.pages) {
            Some(Some(pages)) => Ok(Some(pages.next().await?)),
            Some(None) => Ok(None),
            None => std::future::pending().await,
        }
    }

    pub fn has_moved(&self) -> bool {
        self.has_moved
    }

    /// Returns whether the scan can go on.
    pub fn note_streamed(&mut self, keys: &HashSet<DocumentKey>) -> bool {
        if self.pages.is_some() {
            self.streamed.extend(keys.iter().filter(|key| key.collection() == self.collection));
        }
        self.streamed.len() <= STREAMED_MAX
    }
}

impl Session<'_> {
    /// Starts the next scan or sweep, if none is running.
    pub(super) fn start_scan(&mut self) {
        if self.scanning.is_some() {
            return;
        }
        // Reconciles of live views hold checkpoints back, so they go first.
        let is_live =
            |views: &[ViewId]| views.iter().any(|view| self.plan.view(*view).is_some_and(|view| view.is_live));
        let Some((collection, reconcile)) = self.collections.reconciling().min_by_key(|(_, one)| !is_live(&one.views))
        else {
            return;
        };
        let mut target = reconcile::target(&self.plan, collection);
        target.views.retain(|view| reconcile.views.contains(&view.id));
        let found = self
            .catalog
            .found
            .get(&target.namespace)
            .filter(|_| reconcile.phase == Phase::Scan && !target.views.is_empty());
        let pages = found.map(|found| {
            tracing::info!(collection = %found.namespace, "scanning");
            feed::scan(self.source.clone(), self.plan.clone(), found.clone(), target, reconcile.after.clone())
        });
        let (collection, is_bulk) = (collection.id, reconcile.is_bulk);
        self.scanning = Some(Scanning { collection, pages, is_bulk, streamed: HashSet::default(), has_moved: false });
    }

    pub(super) async fn store_page(&mut self, page: Option<Page>) -> Result<Flow, Error> {
        let Some(mut scanning) = self.scanning.take() else { return Ok(Flow::Continue) };
        let id = scanning.collection;
        let Some((collection, reconcile)) = self.collections.reconciling().find(|(one, _)| one.id == id) else {
            return Ok(Flow::Continue);
        };
        let (generation, mut reconcile) = (collection.generation, reconcile.clone());
        let is_live = reconcile.views.iter().any(|view| self.plan.view(*view).is_some_and(|view| view.is_live));

        let (evaluated, after) = match page {
            Some(Page { evaluated, after }) => {
                reconcile.scanned += evaluated.iter().map(|one| one.documents.len() as u64).sum::<u64>();
                (evaluated, after)
            }
            None if reconcile.phase == Phase::Sweep => {
                let mut writer = self.writer.lock().await;
                writer.settle().await?;
                let (unseen, after) = writer.reader.unseen(id, &reconcile.views, generation, &reconcile.after).await?;
                (vec![Evaluated::absent(unseen)], after)
            }
            // There is no such collection to scan.
            None => (Vec::new(), None),
        };
        // The scan may have stored versions up to here, so nothing is consistent until the stream has come as far.
        let is_done =
            after.is_none() && (reconcile.phase == Phase::Sweep || reconcile.is_first && scanning.pages.is_some());
        let head = if is_done { self.source.head().await?.time } else { Time::default() };

        let mut writer = self.writer.lock().await;
        let documents =
            evaluated.iter().flat_map(|evaluated| evaluated.documents.iter().map(move |one| (evaluated, one)));
        let documents: Vec<_> = documents.filter(|(_, document)| !scanning.streamed.contains(&document.key)).collect();
        writer.report.documents += documents.len() as u64;
        (writer.report.moved_at_ms, writer.report.error) = (now_ms(), None);
        let batch = Batch { documents, are_new: scanning.is_bulk && reconcile.phase == Phase::Scan };
        let collections = &self.collections;
        let commit = writer.diff(&self.plan, batch, |id| collections.scope(id, false)).await?;
        // Before the wait for the commit in flight, during which the next page grows.
        drop(evaluated);

        let point = if reconcile.phase == Phase::Scan { "scan.page" } else { "sweep.step" };
        if is_done {
            self.collections.finish(&self.plan, id);
            let position = &mut writer.position;
            let hold = if is_live { &mut position.publish_after } else { &mut position.activate_after };
            *hold = head.0.max(*hold);
        } else {
            if after.is_some() {
                scanning.has_moved = true;
                self.scanning = Some(scanning);
            } else {
                reconcile.phase = Phase::Sweep;
            }
            reconcile.after = after.unwrap_or_default();
            self.collections.advance(id, |stored| *stored = reconcile);
        }
        let flow = self.store(&mut writer, commit).await?;
        crash::after(&mut writer, point).await?;
        Ok(flow)
    }
}
