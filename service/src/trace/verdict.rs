//! What the rules make of one document, and whether one device gets it. No I/O.

use std::collections::BTreeSet;

use jiff::Timestamp;
use sakia_common::deployed::Deployed;
use sakia_rules::{Change, Collection, Document, Output, ResolveError, SyncStream, View, ViewKind, Wanted};
use sakia_sync::refusal::excerpt;
use serde::Serialize;

use super::grants::Grants;
use super::row::ShownRow;

/// Of one stream. All of them count towards the answer.
const PLACEMENTS_SHOWN: usize = 20;

#[derive(Serialize)]
pub struct Trace {
    /// Whether the device gets a row of the document, if a device was named.
    pub is_sent: Option<bool>,
    pub summary: String,
    /// What else bears on the answer.
    pub notes: Vec<String>,
    /// Those that read the document's collection.
    pub streams: Vec<StreamTrace>,
    pub document: String,
}

#[derive(Serialize)]
pub struct StreamTrace {
    pub name: String,
    /// Whether the device gets a row through this stream.
    pub is_sent: Option<bool>,
    /// The first few, of which the granted come first.
    pub placements: Vec<Placement>,
    pub placement_count: usize,
    /// What keeps the document out of a branch of a query.
    pub obstacles: Vec<String>,
    /// What the stream's subqueries take from the document.
    pub lookups: Vec<String>,
    /// When a time window next changes what the stream makes of the document.
    pub next_change: Option<Change>,
}

/// A row in a bucket.
#[derive(Serialize)]
pub struct Placement {
    pub bucket: String,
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

pub struct Case<'a> {
    pub deployed: &'a Deployed,
    pub collection: Collection<'a>,
    pub document: Document<'a>,
    pub audience: Audience<'a>,
}

impl Case<'_> {
    /// `shown` is the document as text.
    pub fn judge(&self, shown: String) -> Trace {
        let readers = self.deployed.rules.streams().iter().filter(|stream| self.views(stream).next().is_some());
        let streams: Vec<_> = readers.map(|stream| self.stream(stream)).collect();
        let mut notes = self.grants().map_or_else(Vec::new, Grants::warnings);
        notes.extend(streams.iter().filter_map(window_note));
        let is_sent = match self.audience {
            Audience::Anyone => None,
            Audience::Device(_) | Audience::Refused(_) => {
                Some(streams.iter().any(|stream| stream.is_sent == Some(true)))
            }
        };
        Trace { is_sent, summary: self.summary(&streams), notes, streams, document: shown }
    }

    fn grants(&self) -> Option<&Grants<'_>> {
        match &self.audience {
            Audience::Device(grants) => Some(grants),
            Audience::Anyone | Audience::Refused(_) => None,
        }
    }

    /// Those of the stream that read the collection, with their indexes.
    fn views<'s>(&'s self, stream: &'s SyncStream) -> impl Iterator<Item = (usize, &'s View)> {
        let views = stream.views.iter().map(|index| (*index, &*self.deployed.rules.views()[*index]));
        views.filter(|(_, view)| view.reads(&self.collection))
    }

    fn evaluate(&self, view: &View) -> Output {
        let mut output = Output::default();
        view.evaluate(&self.collection, &self.document, &mut output);
        output
    }

    fn stream(&self, stream: &SyncStream) -> StreamTrace {
        let branches = stream.explain(&self.collection, &self.document);
        let of_kind = |kind| self.views(stream).filter(move |(_, view)| view.kind() == kind);
        let outputs: Vec<_> = of_kind(ViewKind::Bucket).map(|(index, view)| (index, self.evaluate(view))).collect();

        let mut rows = Vec::new();
        let mut seen = BTreeSet::new();
        for (view, output) in &outputs {
            for row in output.rows().filter(|row| seen.insert((*view, row.parameters, row.table, row.id, row.digest))) {
                let wanted = Wanted { stream, view: *view, parameters: row.parameters };
                rows.push((self.grants().map(|grants| grants.includes(wanted)), wanted, row));
            }
        }
        rows.sort_by_key(|(is_granted, ..)| *is_granted != Some(true));

        let placements = rows.iter().take(PLACEMENTS_SHOWN).map(|&(is_granted, wanted, row)| {
            let holds_it = |buckets: &[String]| buckets.iter().any(|bucket| bucket == row.parameters);
            let branch = branches.iter().find(|branch| branch.view == wanted.view && holds_it(&branch.buckets));
            let denied = self.grants().filter(|_| is_granted == Some(false));
            Placement {
                bucket: self.deployed.bucket_name(wanted.view, row.parameters),
                is_granted,
                reasons: denied.map_or_else(Vec::new, |grants| grants.denials(wanted)),
                conditions: branch.map_or_else(Vec::new, |branch| branch.matches.clone()),
                row: ShownRow::new(row.table, row.id, row.data),
            }
        });
        let obstacles: BTreeSet<_> = branches.iter().filter_map(|branch| branch.obstacle.clone()).collect();
        let changes = self.views(stream).filter_map(|(_, view)| view.forecast(&self.collection, &self.document));
        StreamTrace {
            name: stream.name.clone(),
            is_sent: self.grants().map(|_| rows.iter().any(|(is_granted, ..)| *is_granted == Some(true))),
            placements: placements.collect(),
            placement_count: rows.len(),
            obstacles: obstacles.into_iter().collect(),
            lookups: of_kind(ViewKind::Lookup).flat_map(|(_, view)| lookups(&self.evaluate(view))).collect(),
            next_change: changes.min_by_key(|change| change.at),
        }
    }

    fn summary(&self, streams: &[StreamTrace]) -> String {
        let names = |is_meant: fn(&StreamTrace) -> bool| {
            let names: Vec<_> = streams.iter().filter(|stream| is_meant(stream)).map(|stream| &*stream.name).collect();
            (!names.is_empty()).then(|| format!("`{}`", names.join("`, `")))
        };
        let Some(holders) = names(|stream| stream.placement_count > 0) else {
            return "No device gets this document: no stream makes a row of it.".into();
        };
        match (&self.audience, names(|stream| stream.is_sent == Some(true))) {
            (Audience::Anyone, _) => format!("This document is in {holders}. Name a user to see whether they get it."),
            (Audience::Refused(reason), _) => format!("The device gets nothing, since it cannot connect: {reason}."),
            (Audience::Device(_), Some(senders)) => format!("The device gets this document, through {senders}."),
            (Audience::Device(_), None) => {
                format!("The device does not get this document: it is granted none of its buckets in {holders}.")
            }
        }
    }
}

fn lookups(output: &Output) -> Vec<String> {
    let entries = output.rows().take(PLACEMENTS_SHOWN);
    let mut lines: Vec<_> =
        entries.map(|row| format!("`{}` leads to `{}`", excerpt(row.parameters), excerpt(row.data))).collect();
    lines.extend_from_slice(output.problems());
    if lines.is_empty() {
        lines.push("A subquery reads this collection, and its conditions leave the document out".into());
    }
    lines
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
