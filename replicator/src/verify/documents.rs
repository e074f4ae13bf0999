//! Checks suspect documents again, against the ledger at a closed time, and repairs those that differ.
//!
//! 1. The documents are watched, and then read as they are now. The stream goes on meanwhile.
//! 2. The session stands still at a closed time that is no earlier than that read.
//! 3. A document that it has stored since step 1 has just been diffed, so it is no suspect any more. Each of the others
//!    is at the closed time what it was when it was read, so whatever its diff would change is a difference.
//!
//! This needs none of MongoDB's history. A collection that was dropped or replaced meanwhile has another generation, and
//! its documents are read again.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use foldhash::HashMap;
use sakia_source::{Dirty, Existence, Fetch, Id, Time};
use sakia_storage::{
    CollectionId, DocumentKey, Generation, LedgerEntry, LedgerRow,
    verify::{Difference, Fault, Layer, Note},
};

use super::{names::Names, run::Run};
use crate::error::Error;
use crate::plan::Plan;
use crate::read;
use crate::rows::{self, Evaluated, Input, Target};
use crate::session::Event;
use crate::writer::Rehearsed;

/// Checkpoints wait while this much is evaluated and diffed.
const DOCUMENTS_MAX: usize = 1000;
const BYTES_MAX: usize = 4 << 20;

/// Each with whether it has been reported, so that only its repair is left to do.
pub type SuspectDocuments = BTreeMap<DocumentKey, bool>;

/// A collection, as it was when its documents began to be watched.
struct Watch {
    target: Arc<Target>,
    generation: Generation,
}

impl Watch {
    fn input(&self, bson: Bytes, existence: Existence) -> Result<(DocumentKey, Input), Error> {
        let mut id = Vec::new();
        Id::of(&bson)?.write_key(&mut id);
        Ok((DocumentKey::new(self.target.collection, &id), Input { target: self.target.clone(), bson, existence }))
    }
}

impl Run {
    /// Those that cannot be read by their `_id` are left to [`Self::search`], so that one scan serves many.
    pub(super) async fn recheck_documents(&mut self, suspects: &SuspectDocuments) -> Result<(), Error> {
        let (mut keys, long): (Vec<DocumentKey>, Vec<_>) = suspects.keys().partition(|key| key.id().is_some());
        long.into_iter()
            .for_each(|document| self.notes.add(Note::Search { document, is_reported: suspects[&document] }));
        let mut count_max = DOCUMENTS_MAX;
        while let Some(collection) = keys.last().map(DocumentKey::collection) {
            let count = keys.iter().rev().take(count_max).take_while(|key| key.collection() == collection).count();
            let some = keys.split_off(keys.len() - count);
            let Some(watch) = self.watch(collection, &some).await else { continue };
            match self.fetch(&watch, &some).await? {
                Some((inputs, as_of)) => drop(self.judge(&watch, &inputs, &[], as_of, suspects).await?),
                None => count_max = count.div_ceil(4),
            }
            keys.extend(self.link.watched.lock().drain());
        }
        Ok(())
    }

    /// The documents as they are now, unless there are several and they are too large.
    async fn fetch(&self, watch: &Watch, keys: &[DocumentKey]) -> Result<Option<(Vec<Input>, Time)>, Error> {
        let mut dirty = Vec::new();
        for key in keys {
            let id = key.id().and_then(Id::wrapped_from_key).ok_or(sakia_storage::Error::Damaged("ledger data"))?;
            dirty.push(Dirty {
                namespace: watch.target.namespace.clone(),
                key: id.into_bytes().into(),
                must_exist: false,
            });
        }
        let source = &self.context.source;
        let mut fetch = Fetch::after(source, source.head().await?.time, dirty)?;
        let (mut inputs, mut bytes) = (BTreeMap::new(), 0);
        while !fetch.is_done() {
            for version in fetch.next().await? {
                bytes += version.bson.len();
                inputs.extend([watch.input(version.bson, version.existence)?]);
            }
            if bytes > BYTES_MAX && keys.len() > 1 {
                return Ok(None);
            }
        }
        Ok(Some((inputs.into_values().collect(), fetch.as_of())))
    }

    /// Checks documents again whose keys hold only a hash of their `_id`, by scanning their collections.
    pub(super) async fn search(&mut self, suspects: &SuspectDocuments) -> Result<(), Error> {
        let keys: Vec<DocumentKey> = suspects.keys().copied().collect();
        for keys in keys.chunk_by(|a, b| a.collection() == b.collection()) {
            let (collection, mut left) = (keys[0].collection(), keys.to_vec());
            while !left.is_empty()
                && let Some(watch) = self.watch(collection, &left).await
            {
                self.search_once(&watch, suspects).await?;
                left = self.link.watched.lock().drain().collect();
            }
        }
        Ok(())
    }

    async fn search_once(&mut self, watch: &Watch, suspects: &SuspectDocuments) -> Result<(), Error> {
        let source = self.context.source.clone();
        if let Some(collection) = source.collection(&watch.target.namespace).await? {
            let mut scan = source.scan(&collection, None).await?;
            while !self.link.watched.lock().is_empty()
                && let Some(page) = scan.next_unique().await?
            {
                let (count, mut inputs) = (page.len(), Vec::new());
                for (bson, existence) in page {
                    let (key, input) = watch.input(bson, existence)?;
                    inputs.extend(self.link.watched.lock().contains(&key).then_some(input));
                }
                if !self.judge(watch, &inputs, &[], scan.as_of(), suspects).await? {
                    return Ok(());
                }
                self.keep_pace(count as u64).await;
            }
        }
        let as_of = source.head().await?.time;
        let absent: Vec<DocumentKey> = self.link.watched.lock().iter().copied().collect();
        self.judge(watch, &[], &absent, as_of, suspects).await.map(drop)
    }

    /// `None` if the collection is forgotten, which it is only once it has no rows.
    async fn watch(&self, collection: CollectionId, keys: &[DocumentKey]) -> Option<Watch> {
        let moment = self.link.moment(Time::default(), collection).await;
        let (target, generation) = moment.collection.filter(|(target, _)| target.collection == collection)?;
        *self.link.watched.lock() = keys.iter().copied().collect();
        Some(Watch { target: Arc::new(target), generation })
    }

    /// Compares versions of watched documents with the ledger, and stops watching them. Returns `false` if the
    /// collection has another generation by now.
    async fn judge(
        &mut self,
        watch: &Watch,
        mut inputs: &[Input],
        mut absent: &[DocumentKey],
        as_of: Time,
        suspects: &SuspectDocuments,
    ) -> Result<bool, Error> {
        while !inputs.is_empty() || !absent.is_empty() {
            let moment = self.link.moment(as_of, watch.target.collection).await;
            if moment.collection.as_ref().is_none_or(|(_, generation)| *generation != watch.generation) {
                return Ok(false);
            }
            let mut evaluated = read::evaluate_batch(&mut inputs, moment.at, &self.context.metrics)?;
            let gone = absent.split_off(..absent.len().min(DOCUMENTS_MAX)).unwrap_or_default();
            evaluated.push(Evaluated::absent(gone.to_vec()));
            rows::retain(&mut evaluated, |key| self.link.watched.lock().remove(key));

            let (mut evaluated, rehearsed) = self.writer.rehearse(self.plan.clone(), evaluated).await?;
            let mut differing = foldhash::HashSet::default();
            for one in rehearsed.iter().filter(|one| !is_trailing(one, moment.trailing_from, moment.at)) {
                for difference in differences(one, &self.plan, &self.names)? {
                    differing.insert(one.document);
                    if suspects.get(&one.document) != Some(&true) {
                        self.progress.findings.add(difference, self.repairs);
                    }
                }
            }
            if self.repairs && !differing.is_empty() {
                rows::retain(&mut evaluated, |key| differing.contains(key));
                moment.answer(Event::Repaired(evaluated));
                // The repair must be stored before the progress that counts it is.
                self.link.moment(Time::default(), watch.target.collection).await;
                self.writer.stored_position().await;
            }
        }
        Ok(true)
    }
}

/// Whether the document has crossed the edge of a time window, and the session has yet to come to it.
fn is_trailing(one: &Rehearsed, trailing_from: Option<i64>, at: Time) -> bool {
    let mut due = one.stored.iter().filter_map(|row| Some(row.due.as_ref()?.second));
    trailing_from.is_some_and(|from| due.any(|second| (from..=at.seconds().into()).contains(&second)))
}

/// What the diff would change for devices. A due time may be earlier than it need be, and a problem's words may differ.
pub fn differences(one: &Rehearsed, plan: &Plan, names: &Names) -> Result<Vec<Difference>, sakia_storage::Error> {
    let mut found = Vec::new();
    for new in one.changed.iter().filter(|row| plan.is_live(row.view)) {
        let old = one.stored.iter().find(|row| row.view == new.view);
        let (new_entries, old_entries) = (new.entries()?, old.map_or(Ok(Vec::new()), LedgerRow::entries)?);
        let mut unpaired: HashMap<_, _> = old_entries.iter().map(|entry| (entry.row(), entry.op)).collect();
        let name =
            |fault, entry: &LedgerEntry<'_>| names.of_row(Layer::Ledger, fault, Some(&one.document), entry.row());
        let before = found.len();
        for entry in &new_entries {
            match unpaired.remove(&entry.row()) {
                None => found.push(name(Fault::Missing, entry)),
                Some(op) if op != entry.op => found.push(name(Fault::Stale, entry)),
                Some(_) => {}
            }
        }
        let extra = old_entries.iter().filter(|entry| unpaired.contains_key(&entry.row()));
        found.extend(extra.map(|entry| name(Fault::Extra, entry)));
        let is_misplaced = new.index_entries()? != old.map_or(Ok(&[][..]), LedgerRow::index_entries)?;
        // During an edit, the due time may be that of the next rules, which a staged document gets only at the switch.
        let is_unscheduled = new.due.is_some() && old.is_none_or(|old| old.due.is_none()) && !plan.is_edited(new.view);
        let fault = is_misplaced.then_some(Fault::Unlinked).or(is_unscheduled.then_some(Fault::Unscheduled));
        if let Some(fault) = fault.filter(|_| found.len() == before) {
            found.push(names.of_view(Layer::Ledger, fault, new.view, Some(&one.document)));
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use sakia_storage::{Due, OpId, ViewId, ViewKey, segment::RowId};

    use super::*;

    /// A ledger row with an entry for each bucket and op.
    fn row(view: i32, entries: &[(&str, i64)], due: Option<i64>) -> LedgerRow {
        let (document, view) = (DocumentKey::new(CollectionId(1), b"\x02a\0"), ViewId(view));
        let mut bytes = Vec::new();
        for (bucket, op) in entries {
            let key = ViewKey::new(view, bucket);
            LedgerEntry { key, table: b"todos", id: RowId::Text(b"a"), hash: 0, op: OpId(*op) }
                .write(&mut bytes, &document);
        }
        let due = due.map(|second| Due { second, id: Vec::new() });
        LedgerRow { document, view, generation: Generation(0), entries: bytes, problem: None, due }
    }

    fn rehearsed(stored: LedgerRow, changed: LedgerRow) -> Rehearsed {
        Rehearsed { document: stored.document, stored: vec![stored], changed: vec![changed] }
    }

    #[test]
    fn only_what_devices_would_notice_is_a_difference() {
        use Fault::*;
        let live = (1, "SELECT _id AS id FROM todos");
        let [unedited, edited] = ["SELECT _id AS id FROM lists", "SELECT _id AS id FROM lists WHERE is_open"];
        let next = [live, (2, "SELECT _id AS id, n FROM todos"), (3, edited)];
        let plan = Arc::new(Plan::sample(&[live, (3, unedited)], &next));
        let ann = [("ann", 1)];
        for (what, stored, changed, expected) in [
            ("a missing row", row(1, &[], None), row(1, &ann, None), &[Missing][..]),
            ("a stale row", row(1, &ann, None), row(1, &[("ann", 9)], None), &[Stale]),
            ("the wrong bucket", row(1, &ann, None), row(1, &[("bob", 9)], None), &[Missing, Extra]),
            ("a lost due time", row(1, &ann, None), row(1, &ann, Some(20)), &[Unscheduled]),
            ("an early due time", row(1, &ann, Some(15)), row(1, &ann, Some(20)), &[]),
            ("a due time of the next rules", row(3, &[], None), row(3, &[], Some(20)), &[]),
            ("a view that is being built", row(2, &[], None), row(2, &ann, None), &[]),
        ] {
            let found = differences(&rehearsed(stored, changed), &plan, &Names::new(plan.clone(), &[])).unwrap();
            assert_eq!(found.iter().map(|one| one.fault).collect::<Vec<_>>(), expected, "{what}");
        }
    }

    #[test]
    fn a_due_row_may_trail_only_while_the_session_has_yet_to_come_to_it() {
        for (due, trailing_from, expected) in
            [(9, Some(8), true), (7, Some(8), false), (11, Some(8), false), (9, None, false)]
        {
            let one = rehearsed(row(1, &[("ann", 1)], Some(due)), row(1, &[], None));
            assert_eq!(is_trailing(&one, trailing_from, Time(10 << 32)), expected, "{due}");
        }
    }
}
