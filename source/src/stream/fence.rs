//! Whole transactions on a sharded cluster. No I/O.
//!
//! A transaction that spans shards becomes visible at one time, but each shard logs its part later, at a time of its own.
//! So a read at time T can show changes whose events come after T, even if none of that transaction's came before.
//!
//! Such a transaction was prepared by T. So once every shard has reached T, and what was committing then has finished,
//! the cluster's time H bounds its events. The stream is read up to H, and the documents of transactions between T and H
//! are read at T with the others. For those that committed after T, that changes nothing.

use std::collections::HashSet;

use super::{
    event::{Change, Event},
    run::Run,
};
use crate::{Error, Lsn, Time};

/// A backlog comes in bursts, between which each shard in turn gathers 16 MB. Past this, events before T are stored
/// without a checkpoint once a burst ends, so that they are worked on meanwhile.
const BACKLOG_BYTES_MAX: usize = 1 << 20;
/// Past this, that happens within a burst. With as much after T, it happens too, and T is given up.
const HELD_BYTES_MAX: usize = 8 << 20;

/// Waits out the transactions that were committing when the shards had reached T.
///
/// `$currentOp` lists running commands and then idle sessions, so one look can miss a transaction that wakes up to commit
/// in between. That happens to each only once, so every finding rests on two looks.
#[derive(Default)]
pub(super) struct Committing {
    awaited: HashSet<Vec<u8>>,
    looks: u32,
    clear_looks: u32,
}

impl Committing {
    pub fn note(&mut self, listed: HashSet<Vec<u8>>) {
        self.looks += 1;
        if self.looks <= 2 {
            self.awaited.extend(listed.iter().cloned());
        }
        self.clear_looks = if self.awaited.is_disjoint(&listed) { self.clear_looks + 1 } else { 0 };
    }

    pub fn is_over(&self) -> bool {
        self.clear_looks >= 2
    }
}

/// The events that wait for a fence.
pub(super) struct Fence {
    start: Lsn,
    position: Lsn,
    /// Every event before this time has arrived. Through `mongos`, not even an empty batch closes its token's own time.
    arrived_before: Time,
    held: Vec<Event>,
    held_bytes: usize,
    /// Whether the last batch had events.
    is_flowing: bool,
    /// The time of the last cut, unless events have been handed on since.
    closed: Option<Time>,
}

impl Fence {
    pub fn new(start: Lsn) -> Self {
        Self {
            position: start.clone(),
            start,
            arrived_before: Time::default(),
            held: Vec::new(),
            held_bytes: 0,
            is_flowing: false,
            closed: None,
        }
    }

    pub fn push(&mut self, events: Vec<Event>, reached: Time) {
        self.is_flowing = !events.is_empty();
        for event in events.into_iter().filter(|event| event.is_after(&self.start)) {
            self.held_bytes += event.size();
            self.held.push(event);
        }
        self.arrived_before = self.arrived_before.max(reached);
    }

    pub fn closed(&self) -> Option<Time> {
        self.closed
    }

    pub fn arrived_before(&self) -> Time {
        self.arrived_before
    }

    pub fn has_events(&self) -> bool {
        !self.held.is_empty()
    }

    /// Whether it holds too much to wait for a cut at `time`.
    pub fn is_full(&self, time: Time) -> bool {
        if self.has_passed(time) {
            let later = self.held.iter().rev().take_while(|event| event.time > time);
            return later.map(Event::size).sum::<usize>() >= HELD_BYTES_MAX;
        }
        self.held_bytes >= if self.is_flowing { HELD_BYTES_MAX } else { BACKLOG_BYTES_MAX }
    }

    pub fn has_passed(&self, time: Time) -> bool {
        self.arrived_before > time
    }

    /// Hands on everything up to `time`. No transaction that is visible then may have an event after `bound`.
    pub fn cut(&mut self, time: Time, bound: Time) -> Result<Vec<Run>, Error> {
        assert!(time <= bound && self.has_passed(bound), "every part of a visible transaction has arrived");
        let count = self.held.partition_point(|event| event.time <= time);
        let events: Vec<Event> = self.held.drain(..count).collect();
        self.held_bytes = self.held.iter().map(Event::size).sum();
        self.position = self.position.clone().max(Lsn::before(time.next()));
        self.closed = Some(time);

        let mut runs = Run::split(events, self.position.clone(), self.closed)?;
        let last = runs.last_mut().expect("a split gives at least one run");
        last.passed.is_head = true;
        for part in self.held.iter().filter(|event| event.is_in_transaction && event.time <= bound) {
            let change = part.key().map(|key| Change::Dirty { key: key.clone(), must_exist: false });
            last.events.extend(change.map(|change| Event { change, ..part.clone() }));
        }
        Ok(runs)
    }

    /// Hands on all that it holds. No time is closed by that.
    pub fn flush(&mut self) -> Result<Vec<Run>, Error> {
        if let Some(last) = self.held.last() {
            self.position = self.position.clone().max(Lsn::from_token(&last.token)?);
        }
        self.held_bytes = 0;
        self.closed = None;
        Run::split(std::mem::take(&mut self.held), self.position.clone(), None)
    }

    /// A sign of life while no event waits. The position moves on, and the closed time does not: only a fence tells
    /// whether a later one is whole.
    pub fn idle(&mut self) -> Run {
        assert!(self.held.is_empty(), "the position never passes an event that is held");
        self.position = self.position.clone().max(Lsn::before(self.arrived_before));
        let mut run = Run::new(Vec::new(), self.position.clone(), self.closed);
        run.passed.is_head = true;
        run
    }

    /// Says that the next checkpoint waits for a transaction.
    pub fn waiting(&self) -> Run {
        Run::new(Vec::new(), self.position.clone(), None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(time: u64, key: &'static str) -> Event {
        Event::sample(time, 0, Change::Dirty { key: key.into(), must_exist: true })
    }

    fn part(time: u64, key: &'static str) -> Event {
        Event { is_in_transaction: true, ..write(time, key) }
    }

    fn keys(run: &Run) -> String {
        run.events.iter().map(|event| String::from_utf8_lossy(event.key().unwrap())).collect()
    }

    #[test]
    fn a_cut_takes_the_later_parts_of_transactions_along_and_keeps_them_too() {
        let mut fence = Fence::new(Lsn::before(Time(1)));
        fence.push(vec![write(2, "a"), part(4, "b"), write(6, "c"), part(7, "d"), part(9, "e")], Time(9));
        assert!(fence.has_passed(Time(8)) && !fence.has_passed(Time(9)));

        let first = fence.cut(Time(5), Time(8)).unwrap().remove(0);
        assert_eq!(keys(&first), "abd");
        assert_eq!(first.time(), Time(5));
        assert_eq!(first.passed.position, Lsn::before(Time(6)));
        fence.push(Vec::new(), Time(11));
        assert_eq!(keys(&fence.cut(Time(9), Time(10)).unwrap()[0]), "cde");
    }

    #[test]
    fn a_backlog_is_handed_on_when_a_burst_ends_or_grows_large() {
        let count = BACKLOG_BYTES_MAX / write(2, "a").size() + 1;
        let mut fence = Fence::new(Lsn::before(Time(1)));
        fence.push(vec![write(2, "a"); count], Time(2));
        assert!(!fence.is_full(Time(5)));
        fence.push(Vec::new(), Time(2));
        assert!(fence.is_full(Time(5)));
        fence.push(vec![write(3, "a"); count * 7], Time(3));
        assert!(fence.is_full(Time(5)));
    }

    #[test]
    fn a_time_is_given_up_only_for_the_events_after_it() {
        let count = HELD_BYTES_MAX / write(2, "a").size() + 1;
        let mut fence = Fence::new(Lsn::before(Time(1)));
        fence.push(vec![write(2, "a"); count], Time(2));
        fence.push(vec![write(3, "a")], Time(3));
        assert!(fence.is_full(Time(1)) && !fence.is_full(Time(2)));
    }

    #[test]
    fn only_a_cut_closes_a_time() {
        let mut fence = Fence::new(Lsn::before(Time(1)));
        fence.push(Vec::new(), Time(3));
        assert_eq!(fence.idle().passed.closed, None);
        fence.cut(Time(2), Time(2)).unwrap();
        fence.push(Vec::new(), Time(7));
        let idle = fence.idle().passed;
        assert_eq!((idle.closed, idle.position), (Some(Time(2)), Lsn::before(Time(7))));
        fence.push(vec![write(8, "a")], Time(9));
        assert_eq!(fence.flush().unwrap()[0].passed.closed, None);
        assert_eq!(fence.idle().passed.closed, None);
    }

    #[test]
    fn the_wait_ends_once_two_looks_lack_all_that_the_first_two_listed() {
        for (what, looks, expected) in [
            ("nothing commits", &["", ""][..], 2),
            ("the first look misses one", &["", "a", "a", "", ""], 5),
            ("a later look misses it", &["a", "a", "", "a", "", ""], 6),
            ("others keep coming", &["a", "b", "c", "d", "e"], 4),
        ] {
            let mut committing = Committing::default();
            let needed = looks.iter().position(|listed| {
                committing.note(listed.bytes().map(|name| vec![name]).collect());
                committing.is_over()
            });
            assert_eq!(needed.map(|index| index + 1), Some(expected), "{what}");
        }
    }
}
