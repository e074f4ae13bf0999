//! Takes a verification through its phases.

use std::future::pending;

use sakia_source::Time;
use sakia_storage::{
    CollectionId, ViewId,
    compact::Rewrite,
    verify::{Damage, Difference, Fault, Layer, Note, PARTS, Phase, Progress, StoredCursor},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    documents::{SuspectDocuments, differences},
    matching::{self, Lost},
    run::{NOTE_BYTES, Run},
};
use crate::error::Error;
use crate::read;
use crate::rows::{self, HEAVY_OPS, compute};
use crate::session::Event;

const SUSPECTS_MAX: usize = 10_000;
/// Each save writes them all. Further ones are reported, and left to the next repair.
const DAMAGED_BUCKETS_MAX: usize = 1000;

impl Run {
    pub(super) async fn finish(&mut self) -> Result<(), Error> {
        loop {
            match self.progress.phase.clone() {
                Phase::Requested => self.begin().await?,
                Phase::Ledger { after } => self.read_ledger(after).await?,
                Phase::Buckets { view, after } => self.read_view(view, after).await?,
                Phase::Source { collection, after } => self.read_collection(collection, after).await?,
                Phase::Matching { part } if part < 2 * PARTS => self.match_notes(part).await?,
                Phase::Matching { .. } => self.clear_damage().await?,
                Phase::Done => break,
            }
        }
        self.save().await?;
        self.await_save().await?;
        match (self.progress.findings.found, self.progress.findings.repaired) {
            (0, _) => tracing::info!("a verification has found no difference"),
            (found, repaired) => {
                tracing::warn!(found, repaired, "a verification has found differences; see `sakia status`")
            }
        }
        Ok(())
    }

    async fn begin(&mut self) -> Result<(), Error> {
        self.store().delete_notes_before(self.request.id).await?;
        let source = self.context.source.clone();
        let known = self.context.inspector.collections().await?;
        let mut are_all_known = true;
        for collection in source.list(&self.plan.filter()).await?.collections {
            self.progress.documents_estimated += source.estimate(&collection.namespace).await?;
            are_all_known &= known.iter().any(|known| known.uuid.as_ref() == Some(&collection.uuid));
        }
        self.progress.views = self.plan.view_ids().into_iter().filter(|view| self.plan.is_live(*view)).collect();
        self.progress.views.sort_unstable();
        self.progress.last_op = self.writer.last_op().await;
        self.progress.phase = Phase::Ledger { after: Vec::new() };
        self.save().await?;
        // A collection gets its record with its first event, or when a session opens. The event may have been lost.
        if !are_all_known {
            self.await_save().await?;
            self.link.moment(Time::default(), CollectionId::default()).await.answer(Event::Unlisted);
            pending::<()>().await;
        }
        Ok(())
    }

    async fn read_ledger(&mut self, after: Vec<u8>) -> Result<(), Error> {
        let (mut rows, after) = self.writer.ledger_page(after).await?;
        rows.retain(|row| self.progress.views.binary_search(&row.view).is_ok());
        let note = || matching::note_ledger(&rows, self.progress.last_op, |note| self.notes.add(note));
        let count = compute(rows.len(), note)?;
        self.check_parents(&rows).await?;
        self.progress.ledger_rows += count;
        self.progress.phase = match after {
            Some(after) => Phase::Ledger { after },
            None => Phase::Buckets { view: ViewId::default(), after: None },
        };
        self.end_step(count).await
    }

    /// Reads the rest of `from`, or else of the next view.
    async fn read_view(&mut self, from: ViewId, after: Option<StoredCursor>) -> Result<(), Error> {
        let Some(view) = self.progress.views.iter().copied().find(|view| *view >= from) else {
            if self.repairs {
                self.writer.forget_heads().await;
            }
            self.progress.phase = Phase::Source { collection: CollectionId::default(), after: Vec::new() };
            return Ok(());
        };
        match self.plan.view(view).filter(|view| view.is_live).map(|view| view.is_lookup()) {
            Some(true) => self.read_lookups(view, after).await?,
            Some(false) => self.read_segments(view, after).await?,
            None => {}
        }
        self.progress.phase = Phase::Buckets { view: view.next(), after: None };
        Ok(())
    }

    async fn read_lookups(&mut self, view: ViewId, mut after: Option<StoredCursor>) -> Result<(), Error> {
        loop {
            let page = self.store().lookups(view, after).await?;
            let Some(last) = page.last() else { return Ok(()) };
            after = Some(StoredCursor { key: last.key, op: last.op, checksum: 0 });
            for row in page.iter().filter(|row| row.op <= self.progress.last_op) {
                self.notes.add(Note::Stored {
                    op: row.op,
                    fingerprints: matching::stored_fingerprints(row),
                    key: row.key,
                });
                self.progress.stored_rows += 1;
            }
            self.progress.phase = Phase::Buckets { view, after };
            self.end_step(page.len() as u64).await?;
        }
    }

    async fn read_segments(&mut self, view: ViewId, mut after: Option<StoredCursor>) -> Result<(), Error> {
        let mut page = self.store().segments(view, after).await?;
        while let Some(last) = page.last().map(matching::cursor_at) {
            let store = self.store().clone();
            let next = AbortOnDropHandle::new(tokio::spawn(async move { store.segments(view, Some(last)).await }));
            let before = self.progress.stored_rows;
            for segment in compute(HEAVY_OPS, || matching::note_segments(&page, after, self.progress.last_op)) {
                for note in segment.unwrap_or_else(|damage| self.note_damage(damage)) {
                    self.progress.stored_rows += u64::from(matches!(note, Note::Stored { .. }));
                    self.notes.add(note);
                }
            }
            after = Some(last);
            self.progress.phase = Phase::Buckets { view, after };
            self.end_step(self.progress.stored_rows - before).await?;
            page = next.await.expect("a read does not panic")?;
        }
        Ok(())
    }

    /// A damaged segment gives no notes.
    fn note_damage(&mut self, damage: Damage) -> Vec<Note> {
        let damaged = &mut self.progress.damaged;
        if let Some(known) = damaged.last_mut().filter(|known| known.bucket == damage.bucket) {
            *known = damage;
        } else {
            let has_room = damaged.len() < DAMAGED_BUCKETS_MAX;
            damaged.extend(has_room.then_some(damage));
            let difference = self.names.of_view(Layer::Buckets, Fault::Damaged, damage.bucket.view(), None);
            self.progress.findings.add(Difference { key: Some(damage.bucket), ..difference }, self.repairs && has_room);
        }
        Vec::new()
    }

    /// Scans the rest of `from`, or else of the next collection.
    async fn read_collection(&mut self, from: CollectionId, mut after: Vec<u8>) -> Result<(), Error> {
        let Some((target, _)) = self.link.moment(Time::default(), from).await.collection else {
            self.progress.phase = Phase::Matching { part: 0 };
            return Ok(());
        };
        let collection = target.collection;
        if collection != from {
            after.clear();
        }
        let mut pages = read::scan(self.context.clone(), target, after, true);
        let mut suspects = SuspectDocuments::new();
        let mut unpaced = 0;
        loop {
            let page = pages.next().await?;
            for document in rows::documents(&page.evaluated) {
                self.notes.add(Note::Scanned(Note::hash(document.key())));
                self.progress.documents += 1;
                unpaced += 1;
            }
            for one in self.writer.rehearse(self.plan.clone(), page.evaluated).await?.1 {
                if !differences(&one, &self.plan, &self.names)?.is_empty() {
                    suspects.insert(one.document, false);
                }
            }
            let is_last = page.after.is_none();
            // Checking suspects again costs a closed time, so one check serves many pages.
            if is_last || self.is_save_due() || suspects.len() >= SUSPECTS_MAX || self.request.rate.is_some() {
                self.recheck_documents(&std::mem::take(&mut suspects)).await?;
                self.progress.phase = match page.after {
                    Some(after) => Phase::Source { collection, after },
                    None => Phase::Source { collection: collection.next(), after: Vec::new() },
                };
                self.end_step(std::mem::take(&mut unpaced)).await?;
            }
            if is_last {
                return Ok(());
            }
        }
    }

    async fn match_notes(&mut self, first: usize) -> Result<(), Error> {
        self.save().await?;
        self.await_save().await?;
        let Progress { note_bytes, search_bytes, .. } = self.progress;
        let (bytes, end) = if first < PARTS { (note_bytes, PARTS) } else { (search_bytes, 2 * PARTS) };
        let count = ((PARTS * NOTE_BYTES) as u64 / bytes.max(1)).clamp(1, PARTS as u64) as usize;
        let parts = first..end.min(first + count);
        let bodies = self
            .store()
            .notes(self.request.id, self.saves, parts.clone())
            .await?
            .ok_or(sakia_storage::Error::LeaseLost)?;
        let lost = Lost::new(&self.progress.damaged);
        let suspects = compute(HEAVY_OPS, || matching::find_suspects(&bodies, &lost))?;
        drop(bodies);

        self.recheck_documents(&suspects.unscanned.iter().map(|document| (*document, false)).collect()).await?;
        let unknown = self.recheck_rows(&suspects, &lost).await?;
        self.recheck_documents(&unknown).await?;
        self.search(&suspects.searched.into_iter().collect()).await?;
        self.progress.phase = Phase::Matching { part: parts.end };
        Ok(())
    }

    /// Comes last, so that no device downloads a bucket before its lost rows are back.
    async fn clear_damage(&mut self) -> Result<(), Error> {
        for damage in
            self.progress.damaged.iter().filter(|damage| self.repairs && self.plan.is_live(damage.bucket.view()))
        {
            let segment = self.context.lead.segment_from(damage.bucket.as_bucket(), damage.through).await?;
            if let Some(segment) = segment.filter(|segment| segment.last_op == damage.through) {
                // Only published history may be rewritten, and at such a moment all history is.
                let _moment = self.link.moment(Time::default(), CollectionId::default()).await;
                self.writer.rewrite(vec![Rewrite::clear(&segment)], Vec::new()).await;
            }
        }
        self.progress.phase = Phase::Done;
        Ok(())
    }
}
