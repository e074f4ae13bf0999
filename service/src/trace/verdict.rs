//! Says whether one device gets one document, from the document's ledger rows, and explains why. No I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use sakia_common::deployed::Deployed;
use sakia_rules::{
    Ancestry, Change, Collection, Document, Output, ResolveError, SyncStream, Verdict, View, ViewKind, Wanted,
};
use sakia_storage::index::{IndexEntry, Zone};
use sakia_storage::{BucketKey, DocumentKey, Error, LedgerEntry, LedgerRow, OpId, Problem, ViewKey};
use sakia_sync::refusal::excerpt;
use serde::Serialize;

use super::clashes::Clashes;
use super::grants::Grants;
use super::rows::ShownRow;

/// A trace lists at most this many of a subquery's entries, and of the clashes.
const LISTED_MAX: usize = 5;
const PLACEMENTS_MAX: usize = 20;

#[derive(Serialize)]
pub struct Trace {
    /// Whether the device gets a row of the document, if a device was named.
    pub is_sent: Option<bool>,
    pub summary: String,
    /// What else bears on the answer.
    pub notes: Vec<String>,
    /// The streams that read the document's collection.
    pub streams: Vec<StreamTrace>,
    pub document: String,
}

#[derive(Serialize)]
pub struct StreamTrace {
    pub name: String,
    /// Whether the device gets a row through this stream.
    pub is_sent: Option<bool>,
    /// One for each way in which the stream holds the document. Those that are granted come first.
    pub placements: Vec<RowInBucket>,
    /// This counts each row once for each of its buckets.
    pub placement_count: usize,
    /// What keeps the document out of a branch of a query.
    pub obstacles: Vec<String>,
    /// What the stream's subqueries take from the document.
    pub lookups: Vec<String>,
    /// When a time window next changes what the stream makes of the document.
    pub next_change: Option<Change>,
}

/// A row in a bucket. It stands for all the rows that the same conditions put in its table.
#[derive(Serialize)]
pub struct RowInBucket {
    pub bucket: String,
    /// How many more rows and buckets it stands for.
    pub alike: usize,
    pub is_granted: Option<bool>,
    /// Why it is not granted.
    pub reasons: Vec<String>,
    /// The SQL that ties the bucket to a device.
    pub conditions: Vec<String>,
    pub row: ShownRow,
}

/// Whose access is in question.
pub enum Audience<'a> {
    Anyone,
    Device(Grants<'a>),
    /// A device whose sync request is refused, for this reason.
    Refused(ResolveError),
}

/// What one view has stored of the document, and what its rules make of the document now.
struct InView<'a> {
    /// An index in `Rules::views`.
    index: usize,
    view: &'a View,
    entries: Vec<LedgerEntry<'a>>,
    /// Why the replicator has withheld rows.
    problem: Option<String>,
    /// Whether a limit leaves it out.
    is_waiting: bool,
    evaluated: Output,
    /// The parameters of the keys that evaluation gives. The ledger has only their hashes.
    parameters: HashMap<ViewKey, String>,
}

impl InView<'_> {
    /// The entry's data, if the document still gives it.
    fn data(&self, entry: &LedgerEntry) -> Option<&str> {
        let mut rows = self.evaluated.rows().filter(|row| row.table.as_bytes() == entry.table);
        rows.find(|row| entry.has_data(row.digest, row.data.as_bytes())).map(|row| row.data)
    }

    /// Whether the rules would store something else now. A problem explains any difference.
    fn is_outdated(&self) -> bool {
        let keys: BTreeSet<_> = self.entries.iter().map(|entry| &entry.key).collect();
        let mut contents: Vec<_> = self.entries.iter().collect();
        contents.dedup_by_key(|entry| entry.hash);
        let differs =
            keys != self.parameters.keys().collect() || contents.iter().any(|entry| self.data(entry).is_none());
        differs && self.problem.is_none() && !self.is_waiting && self.view.kind() != ViewKind::Parent
    }
}

/// One document, and whose access to it is in question.
pub struct Case<'a> {
    deployed: &'a Deployed,
    collection: Collection<'a>,
    /// It is `None` if MongoDB does not give it.
    document: Option<Document<'a>>,
    ancestry: Ancestry,
    audience: Audience<'a>,
    /// The views that read the collection.
    views: Vec<InView<'a>>,
}

impl<'a> Case<'a> {
    pub fn new(
        deployed: &'a Deployed,
        collection: Collection<'a>,
        document: Option<Document<'a>>,
        ancestry: Ancestry,
        ledger: &'a [LedgerRow],
        audience: Audience<'a>,
    ) -> Result<Self, Error> {
        let mut views = Vec::new();
        for (index, view) in deployed.rules.views().iter().enumerate().filter(|(_, view)| view.reads(&collection)) {
            let stored = ledger.iter().find(|row| row.view == deployed.views[index].id);
            let problem = stored.and_then(|row| serde_json::from_slice::<Problem>(row.problem.as_ref()?).ok());
            let mut evaluated = Output::default();
            document.iter().for_each(|document| _ = view.evaluate(&collection, document, &mut evaluated));
            let inherited = evaluated.rows().flat_map(|row| ancestry.inherit(view, &collection, row.parameters));
            let parameters = inherited.map(|parameters| (deployed.key(index, &parameters), parameters));
            let listed = stored.map(|row| IndexEntry::read_all(row.view, row.index_entries()?)).transpose()?;
            let is_waiting = listed.iter().flatten().any(|entry| entry.section.zone == Zone::Waiting);
            views.push(InView {
                index,
                view,
                entries: stored.map(LedgerRow::entries).transpose()?.unwrap_or_default(),
                problem: problem.map(|problem| problem.reason),
                parameters: parameters.collect(),
                is_waiting,
                evaluated,
            });
        }
        Ok(Self { deployed, collection, document, ancestry, audience, views })
    }

    /// The stored rows that reach the audience, and the buckets in which it could meet other rows with their ids.
    pub fn received(&self) -> (Vec<LedgerEntry<'a>>, Vec<BucketKey>) {
        let in_buckets = self.views.iter().filter(|each| each.view.kind() == ViewKind::Bucket);
        let mut entries: Vec<_> = in_buckets.flat_map(|each| each.entries.iter().copied()).collect();
        let buckets: BTreeSet<_> = match &self.audience {
            Audience::Anyone => entries.iter().map(|entry| entry.key.as_bucket()).collect(),
            Audience::Device(grants) => grants.buckets().iter().map(|bucket| grants.key(bucket)).collect(),
            Audience::Refused(_) => BTreeSet::new(),
        };
        entries.retain(|entry| buckets.contains(&entry.key.as_bucket()));
        (entries, buckets.into_iter().collect())
    }

    /// `published` is the op id of the newest checkpoint, and `shown` is the document as text.
    pub fn judge(&self, key: Option<DocumentKey>, clashes: &Clashes, published: OpId, shown: String) -> Trace {
        let readers = self.deployed.rules.streams().iter().filter(|stream| self.views_of(stream).next().is_some());
        let streams: Vec<_> = readers.map(|stream| self.stream(stream)).collect();
        let (received, _) = self.received();
        let rows: BTreeSet<_> = received.iter().map(|entry| (entry.table, entry.id.as_bytes())).collect();
        let lost = clashes.rows.iter().filter(|clash| Some(clash.winner) != key).count();
        let is_hidden = lost > 0 && lost == rows.len();

        let mut notes: Vec<_> = clashes.rows.iter().take(LISTED_MAX).map(ToString::to_string).collect();
        notes.extend(clashes.caveat());
        if self.is_outdated() {
            notes.push(
                "The document or an ancestor has changed since it was last replicated. The answer is about what is stored.".into(),
            );
        }
        if received.iter().any(|entry| entry.op > published) {
            notes.push("Its latest change is stored, and reaches devices with the next checkpoint.".into());
        }
        notes.extend(self.ancestor_notes());
        notes.extend(self.grants().map_or_else(Vec::new, Grants::warnings));
        notes.extend(streams.iter().filter_map(window_note));
        let is_sent = (!matches!(self.audience, Audience::Anyone)).then_some(!rows.is_empty() && !is_hidden);
        Trace { is_sent, summary: self.summary(&streams, is_hidden), notes, streams, document: shown }
    }

    fn is_outdated(&self) -> bool {
        self.document.is_some() && self.views.iter().any(InView::is_outdated)
    }

    fn grants(&self) -> Option<&Grants<'a>> {
        match &self.audience {
            Audience::Device(grants) => Some(grants),
            Audience::Anyone | Audience::Refused(_) => None,
        }
    }

    fn views_of(&self, stream: &SyncStream) -> impl Iterator<Item = &InView<'a>> {
        self.views.iter().filter(|each| stream.views.contains(&each.index))
    }

    fn stream(&self, stream: &SyncStream) -> StreamTrace {
        let mut branches =
            self.document.as_ref().map_or_else(Vec::new, |document| stream.explain(&self.collection, document));
        for branch in &mut branches {
            self.ancestry.complete(&self.deployed.rules.views()[branch.view], &self.collection, branch);
        }
        let of_kind = |kind| self.views_of(stream).filter(move |each| each.view.kind() == kind);
        let mut placements: Vec<_> =
            of_kind(ViewKind::Bucket).flat_map(|each| self.placements(stream, each, &branches)).collect();
        placements.sort_by_key(|placement| placement.is_granted != Some(true));
        placements.truncate(PLACEMENTS_MAX);

        let mut obstacles: BTreeSet<_> = branches.iter().filter_map(|branch| branch.obstacle.clone()).collect();
        for problem in of_kind(ViewKind::Bucket).filter_map(|each| each.problem.as_ref()) {
            // The stored problem starts with the name of a stream, and evaluation may have found the same fault.
            obstacles.retain(|obstacle| !problem.ends_with(obstacle));
            obstacles.insert(problem.clone());
        }
        for limit in self.views_of(stream).filter(|each| each.is_waiting).filter_map(|each| each.view.limit()) {
            obstacles.insert(format!("`LIMIT {limit}` leaves it out, since that many of its group come before it"));
        }
        let lookups = of_kind(ViewKind::Lookup).flat_map(|each| self.lookups(each));
        let forecast = |each: &InView| each.view.forecast(&self.collection, self.document.as_ref()?);
        StreamTrace {
            name: stream.name.clone(),
            is_sent: self.grants().map(|_| placements.iter().any(|placement| placement.is_granted == Some(true))),
            placements,
            placement_count: of_kind(ViewKind::Bucket).map(|each| each.entries.len()).sum(),
            obstacles: obstacles.into_iter().collect(),
            lookups: lookups.chain(of_kind(ViewKind::Parent).flat_map(|each| self.handed_down(each))).collect(),
            next_change: self.views_of(stream).filter_map(forecast).min_by_key(|change| change.at),
        }
    }

    /// Groups the view's stored rows by the way that leads to them, so that 60 readers of one array are listed once.
    fn placements(&self, stream: &SyncStream, stored: &InView, branches: &[Verdict]) -> Vec<RowInBucket> {
        let mut ways = BTreeMap::<_, Vec<_>>::new();
        for entry in &stored.entries {
            let bucket = self.grants().and_then(|grants| grants.bucket(entry.key.as_bucket()));
            let is_granted = self
                .grants()
                .map(|grants| bucket.is_some_and(|bucket| grants.streams_of(bucket).contains(stream.name.as_str())));
            let parameters = stored.parameters.get(&entry.key).or(bucket.map(|bucket| &bucket.parameters));
            let leads_here = |branch: &&Verdict| {
                branch.view == stored.index && parameters.is_some_and(|own| branch.buckets.binary_search(own).is_ok())
            };
            let conditions = branches.iter().find(leads_here).map_or(&[][..], |branch| &branch.matches);
            ways.entry((conditions, entry.table, is_granted))
                .or_default()
                .push((entry, parameters.map(String::as_str)));
        }
        let mut placements = Vec::new();
        for ((conditions, _, is_granted), rows) in ways {
            let (entry, parameters) = rows[0];
            let buckets: Vec<_> = rows.iter().filter_map(|(_, parameters)| *parameters).collect();
            let reasons = match self.grants().filter(|_| is_granted == Some(false)) {
                None => Vec::new(),
                Some(_) if buckets.is_empty() => vec!["The device has no bucket with the stored values".into()],
                Some(grants) => grants.denials(Wanted { stream, view: stored.index, buckets: &buckets }),
            };
            placements.push(RowInBucket {
                bucket: self.deployed.bucket_name(stored.index, parameters.unwrap_or("[…]")),
                alike: rows.len() - 1,
                is_granted,
                reasons,
                conditions: conditions.to_vec(),
                row: ShownRow::new(entry.table, entry.id.as_bytes(), stored.data(entry).unwrap_or_default().as_bytes()),
            });
        }
        placements
    }

    /// What a subquery has taken from the document, or the conditions that keep it out.
    fn lookups(&self, stored: &InView) -> Vec<String> {
        let describe = |entry: &LedgerEntry| {
            let key = stored.parameters.get(&entry.key).map_or("[…]", String::as_str);
            // The id of a lookup's entry is its value.
            format!("`{}` leads to `{}`", excerpt(key), excerpt(&String::from_utf8_lossy(entry.id.as_bytes())))
        };
        let mut lines: Vec<_> = stored.entries.iter().take(LISTED_MAX).map(describe).collect();
        let unlisted = stored.entries.len() - lines.len();
        lines.extend((unlisted > 0).then(|| format!("It has {unlisted} more such entries")));
        lines.extend(stored.problem.clone());
        if let Some(document) = self.document.as_ref().filter(|_| lines.is_empty()) {
            let obstacles = stored.view.explain(stored.index, &self.collection, document).into_iter();
            lines
                .extend(obstacles.filter_map(|branch| Some(format!("The document is left out: {}", branch.obstacle?))));
        }
        lines
    }

    /// What the document gives the rows that name it as their parent.
    fn handed_down(&self, stored: &InView) -> Vec<String> {
        let verdicts =
            self.document.iter().flat_map(|document| stored.view.explain(stored.index, &self.collection, document));
        let describe = |mut verdict: Verdict| {
            self.ancestry.complete(stored.view, &self.collection, &mut verdict);
            match verdict.obstacle {
                Some(obstacle) => format!("The document is left out, and its children with it: {obstacle}"),
                None => format!("Its children are filed under `{}`", excerpt(&verdict.buckets.join("`, `"))),
            }
        };
        verdicts.map(describe).collect()
    }

    /// Names the ancestors from which the stored rows have their buckets.
    fn ancestor_notes(&self) -> BTreeSet<String> {
        let lines = self.views.iter().filter(|each| !each.entries.is_empty()).filter_map(|each| {
            let line = self.ancestry.line(each.view, &self.collection, self.document.as_ref()?);
            line.iter().map(ToString::to_string).reduce(|child, parent| format!("{child}, which follows {parent}"))
        });
        lines.map(|line| format!("The document follows {line}.")).collect()
    }

    fn summary(&self, streams: &[StreamTrace], is_hidden: bool) -> String {
        let names = |is_meant: fn(&StreamTrace) -> bool| {
            let names: Vec<_> = streams.iter().filter(|stream| is_meant(stream)).map(|stream| &*stream.name).collect();
            (!names.is_empty()).then(|| format!("`{}`", names.join("`, `")))
        };
        let Some(holders) = names(|stream| stream.placement_count > 0) else {
            return match self.views.iter().find_map(|each| each.problem.as_ref()) {
                Some(problem) => format!("No device gets this document, since it is withheld from {problem}."),
                None if self.is_outdated() => "No device gets this document yet: it has not been replicated.".into(),
                None => "No device gets this document: no stream makes a row of it.".into(),
            };
        };
        match (&self.audience, names(|stream| stream.is_sent == Some(true))) {
            (Audience::Anyone, _) => format!("This document is in {holders}. Name a user to see whether they get it."),
            (Audience::Refused(reason), _) => format!("The device gets nothing, since it cannot connect: {reason}."),
            (Audience::Device(_), Some(_)) if is_hidden => {
                "The device does not show this document: another one gives the same row id, and wins.".into()
            }
            (Audience::Device(_), Some(senders)) => format!("The device gets this document, through {senders}."),
            (Audience::Device(_), None) => {
                format!("The device does not get this document: it is granted none of its buckets in {holders}.")
            }
        }
    }
}

fn window_note(stream: &StreamTrace) -> Option<String> {
    let Change { at, entering, leaving } = stream.next_change?;
    let verb = match (entering, leaving) {
        (_, 0) => "enters",
        (0, _) => "leaves",
        _ => "moves to other rows or buckets in",
    };
    let time = Timestamp::from_second(at).ok()?;
    Some(format!("At {time} the document {verb} a time window of `{}`, with no write.", stream.name))
}
