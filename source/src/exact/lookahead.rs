//! Exact versions where the past cannot be read, as in a capped collection before MongoDB 8.0. No I/O.
//!
//! Present versions alone would hold checkpoints for as long as updates keep coming. But a version that was read at
//! one time is also the version at another, if no event between the two touches its document. So the stream is read on,
//! past the reading, until some time is found at which that holds for every dirty document.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;

use super::version::{LastChanges, Version};
use crate::{Error, Id, Lsn, Namespace, Time, stream::Run};

/// Present versions, each from some moment between the two times.
pub(super) struct Reading {
    from: Time,
    until: Time,
    versions: HashMap<(Arc<Namespace>, Bytes), Version>,
}

impl Reading {
    pub fn new(from: Time, until: Time, versions: Vec<Version>) -> Result<Self, Error> {
        let keyed = |version: Version| {
            let key = Id::of(&version.bson)?.wrapped("_id").into_bytes().into();
            Ok(((version.namespace.clone(), key), version))
        };
        Ok(Self { from, until, versions: versions.into_iter().map(keyed).collect::<Result<_, Error>>()? })
    }
}

/// A run's first part with its exact versions, and the rest.
pub(super) struct Cut {
    pub exact: Run,
    pub versions: Vec<Version>,
    pub rest: Option<Run>,
}

/// Runs that wait for their versions, joined into one.
pub(super) struct Lookahead {
    run: Run,
    /// Where the first of them ended.
    first_closed: Time,
    readings: Vec<Reading>,
}

impl Lookahead {
    /// `run` ends at a closed time.
    pub fn new(run: Run) -> Self {
        Self { first_closed: run.time(), run, readings: Vec::new() }
    }

    pub fn run(&self) -> &Run {
        &self.run
    }

    pub fn into_run(self) -> Run {
        self.run
    }

    /// Nothing may follow a run that reshapes a collection.
    pub fn extend(&mut self, mut next: Run) {
        assert!(self.run.passed.reshapes.is_empty(), "a run's documents all come before its reshapes");
        self.run.events.append(&mut next.events);
        next.passed.witness = next.passed.witness.or(self.run.passed.witness.take());
        next.passed.written_ms = next.passed.written_ms.or(self.run.passed.written_ms);
        self.run.passed = next.passed;
    }

    pub fn add(&mut self, reading: Reading) {
        self.readings.push(reading);
    }

    /// Cuts at the latest time whose versions are all known. The stream must have closed every reading's time.
    pub fn cut(mut self) -> Result<Cut, Box<Self>> {
        let closed = self.run.passed.closed;
        assert!(self.readings.iter().all(|reading| Some(reading.until) <= closed), "events during a reading are known");
        let mut times = self.readings.iter().rev().map(|reading| reading.from).chain([self.first_closed]);
        let Some((time, versions)) = times.find_map(|time| Some((time, self.versions_at(time)?))) else {
            return Err(Box::new(self));
        };
        let count = self.run.events.partition_point(|event| event.time <= time);
        if count == self.run.events.len() {
            return Ok(Cut { exact: self.run, versions, rest: None });
        }
        let events: Vec<_> = self.run.events.drain(..count).collect();
        Ok(Cut { exact: Run::new(events, Lsn::before(time.next()), Some(time)), versions, rest: Some(self.run) })
    }

    fn versions_at(&self, time: Time) -> Option<Vec<Version>> {
        let events = &self.run.events;
        let mut touched: HashMap<_, Vec<Time>> = HashMap::default();
        for event in events {
            touched.entry((&event.namespace, event.key()?)).or_default().push(event.time);
        }
        let LastChanges { mut known, dirty } =
            LastChanges::of(&events[..events.partition_point(|event| event.time <= time)]);
        for document in &dirty {
            let touched = touched.get(&(&document.namespace, &document.key))?;
            let holds = |reading: &&Reading| {
                !touched.iter().any(|touch| *touch > time.min(reading.from) && *touch <= time.max(reading.until))
            };
            let key = (document.namespace.clone(), document.key.clone());
            known.push(self.readings.iter().filter(holds).find_map(|reading| reading.versions.get(&key))?.clone());
        }
        Some(known)
    }
}

#[cfg(test)]
mod tests {
    use bson::{RawDocument, rawdoc};

    use super::*;
    use crate::stream::{Change, Event};

    fn update(time: u64, id: &str) -> Event {
        Event::sample(time, 0, Change::Dirty { key: rawdoc! { "_id": id }.into_bytes().into(), must_exist: true })
    }

    fn run(events: &[Event], closed: u64) -> Run {
        Run::new(events.into(), Lsn::before(Time(closed)), Some(Time(closed)))
    }

    /// Each document says when its reading began.
    fn reading(from: u64, until: u64, ids: &[&str]) -> Reading {
        let version = |id: &&str| Version {
            namespace: update(0, id).namespace,
            bson: rawdoc! { "_id": *id, "read": format!("{id}@{from}") }.into_bytes().into(),
            existence: crate::Existence::Present,
        };
        Reading::new(Time(from), Time(until), ids.iter().map(version).collect()).unwrap()
    }

    /// `a` is updated at time 1, where the first run ends. Says where the cut is, what it holds and how much is left.
    fn cut(later: &[Event], readings: Vec<Reading>) -> Option<String> {
        let mut lookahead = Lookahead::new(run(&[update(1, "a")], 1));
        lookahead.extend(run(later, 9));
        readings.into_iter().for_each(|reading| lookahead.add(reading));
        let Cut { exact, versions, rest } = lookahead.cut().ok()?;
        assert!(exact.time() <= exact.passed.position.time());
        let read = |version: &Version| RawDocument::from_bytes(&version.bson).unwrap().get_str("read").unwrap().into();
        let mut read: Vec<String> = versions.iter().map(read).collect();
        read.sort();
        Some(format!("{}: {}, {} left", exact.time().0, read.join(" "), rest.map_or(0, |rest| rest.events.len())))
    }

    #[test]
    fn a_reading_serves_any_time_that_no_event_parts_it_from() {
        for (what, later, readings, expected) in [
            ("nothing follows", vec![], vec![reading(3, 4, &["a"])], Some("9: a@3, 0 left")),
            ("others change", vec![update(2, "b")], vec![reading(3, 4, &["a"])], Some("1: a@3, 1 left")),
            ("it is hot", vec![update(2, "a"), update(5, "a")], vec![reading(3, 4, &["a"])], Some("3: a@3, 1 left")),
            ("it changes during the reading", vec![update(4, "a")], vec![reading(3, 4, &["a"])], None),
            ("it is hot, and others change", vec![update(2, "a"), update(3, "b")], vec![reading(3, 3, &["a"])], None),
            (
                "a second reading has the others",
                vec![update(2, "a"), update(3, "b"), update(4, "a"), update(5, "c")],
                vec![reading(3, 3, &["a"]), reading(6, 6, &["a", "b"])],
                Some("3: a@3 b@6, 2 left"),
            ),
        ] {
            assert_eq!(cut(&later, readings).as_deref(), expected, "{what}");
        }
    }
}
