//! Decides which time of a replica set is closed. No I/O.
//!
//! A time is closed once every event up to and including it has arrived. Nothing flags a transaction's last event, so
//! that is known only from a later event, a later post-batch token, or an empty batch.

use super::{event::Event, run::Run};
use crate::{Error, Lsn, Time};

/// A transaction beyond this size is handed on in several runs.
const HELD_BYTES_MAX: usize = 4 << 20;

/// One batch of the stream.
pub(super) struct Reply {
    pub events: Vec<Event>,
    /// Whether it held nothing, not even events of no interest.
    pub is_empty: bool,
    /// Its post-batch token.
    pub reached: Lsn,
    /// The last write that a majority held before the batch was asked for. See [`Closer::needs_committed`].
    pub committed: Option<Time>,
}

pub(super) struct Closer {
    start: Lsn,
    position: Lsn,
    closed: Option<Time>,
    /// Events of a time that is not closed yet.
    held: Vec<Event>,
    is_inside_time: bool,
}

impl Closer {
    pub fn new(start: Lsn) -> Self {
        Self { position: start.clone(), start, closed: None, held: Vec::new(), is_inside_time: false }
    }

    pub fn closed(&self) -> Option<Time> {
        self.closed
    }

    /// The events of a time that is not closed yet.
    pub fn held(&self) -> &[Event] {
        &self.held
    }

    /// Whether more events of the last time may follow, so that the next batch should not wait.
    pub fn is_inside_time(&self) -> bool {
        self.is_inside_time
    }

    /// The server echoes the starting position before it has reached it, so until then a token alone closes nothing.
    pub fn needs_committed(&self) -> bool {
        self.closed < Some(self.start.time())
    }

    /// The runs that this batch completes. An empty batch always gives one, as a sign of life.
    pub fn push(&mut self, reply: Reply) -> Result<Vec<Run>, Error> {
        let last_time = reply.events.last().map(|event| event.time);
        self.is_inside_time = !reply.is_empty && last_time.is_none_or(|time| time >= reply.reached.time());
        self.held.extend(reply.events.into_iter().filter(|event| event.is_after(&self.start)));
        if self.is_inside_time {
            return self.cut();
        }

        let reached = reply.reached.time();
        let closed = match reply.committed {
            Some(committed) if reached <= self.start.time() => committed.min(reached),
            _ => reached,
        };
        let events = std::mem::take(&mut self.held);
        let mut runs = self.hand_on(events, reply.reached, Some(closed))?;
        if let Some(last) = runs.last_mut() {
            last.passed.is_head = reply.is_empty;
        }
        Ok(runs)
    }

    /// Hands on the times before the last, or else a part of it that is too large to hold.
    fn cut(&mut self) -> Result<Vec<Run>, Error> {
        let Some(open) = self.held.last().map(|event| event.time) else { return Ok(Vec::new()) };
        let closed_count = self.held.partition_point(|event| event.time < open);
        let events: Vec<Event> = if closed_count > 0 {
            self.held.drain(..closed_count).collect()
        } else if self.held.iter().map(Event::size).sum::<usize>() >= HELD_BYTES_MAX {
            std::mem::take(&mut self.held)
        } else {
            return Ok(Vec::new());
        };
        let last = &events[events.len() - 1];
        let position = Lsn::from_token(&last.token)?;
        let closed = (last.time < open).then_some(last.time);
        self.hand_on(events, position, closed)
    }

    fn hand_on(&mut self, events: Vec<Event>, position: Lsn, closed: Option<Time>) -> Result<Vec<Run>, Error> {
        if position > self.position {
            self.position = position;
        }
        // A batch that was overtaken by a peek ends at an earlier time, with no event between the two.
        self.closed = self.closed.max(closed);
        Run::split(events, self.position.clone(), closed.and(self.closed))
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::{
        super::{event::Change, run::Reshape},
        *,
    };

    fn put(time: u64, index: u8) -> Event {
        Event::sample(time, index, Change::Put { key: Bytes::new(), document: Bytes::new() })
    }

    fn mark(time: u64) -> Lsn {
        Lsn::from_token(format!("82{time:016X}29").as_bytes()).unwrap()
    }

    /// A batch whose token is its last event's.
    fn batch(events: &[Event]) -> Reply {
        let reached = Lsn::from_token(&events.last().unwrap().token).unwrap();
        Reply { events: events.into(), is_empty: false, reached, committed: None }
    }

    fn empty(time: u64) -> Reply {
        Reply { events: vec![], is_empty: true, reached: mark(time), committed: None }
    }

    /// For each run: how many events it has, and the time that it closes.
    fn runs(start: Lsn, replies: Vec<Reply>) -> Vec<(usize, Option<u64>)> {
        let mut closer = Closer::new(start);
        let runs = replies.into_iter().flat_map(|reply| closer.push(reply).unwrap());
        runs.map(|run| (run.events.len(), run.passed.closed.map(|time| time.0))).collect()
    }

    #[test]
    fn a_time_closes_by_a_later_event_a_later_token_or_an_empty_batch() {
        let large = Event::sample(5, 0, Change::Put { key: Bytes::new(), document: vec![0; HELD_BYTES_MAX].into() });
        for (what, replies, expected) in [
            ("the last event alone", vec![batch(&[put(5, 0)])], vec![]),
            ("a later event", vec![batch(&[put(5, 0)]), batch(&[put(5, 1), put(6, 0)])], vec![(2, Some(5))]),
            ("a later token", vec![Reply { reached: mark(7), ..batch(&[put(5, 0)]) }], vec![(1, Some(7))]),
            ("an empty batch", vec![batch(&[put(5, 0)]), empty(5)], vec![(1, Some(5))]),
            ("a large transaction", vec![batch(&[large]), empty(5)], vec![(1, None), (0, Some(5))]),
            ("an overtaken batch", vec![empty(9), empty(8)], vec![(0, Some(9)), (0, Some(9))]),
            (
                "a drop",
                vec![batch(&[put(4, 0), Event::sample(5, 0, Change::Drop), put(6, 0)]), empty(6)],
                vec![(1, Some(5)), (1, Some(6))],
            ),
        ] {
            assert_eq!(runs(mark(1), replies), expected, "{what}");
        }
    }

    #[test]
    fn an_echo_of_the_start_closes_only_what_a_majority_holds() {
        let echo = |committed| Reply { committed: Some(Time(committed)), ..empty(5) };
        assert_eq!(runs(Lsn::before(Time(5)), vec![echo(4), echo(6)]), [(0, Some(4)), (0, Some(5))]);
    }

    #[test]
    fn events_up_to_the_start_are_not_repeated() {
        let start = Lsn::from_token(&put(5, 0).token).unwrap();
        assert_eq!(runs(start, vec![batch(&[put(5, 0), put(5, 1)]), empty(5)]), [(1, Some(5))]);
    }

    #[test]
    fn documents_on_either_side_of_a_drop_are_in_different_runs() {
        let events = [put(4, 0), Event::sample(5, 0, Change::Drop), put(6, 0)];
        let runs = Closer::new(mark(1)).push(Reply { reached: mark(7), ..batch(&events) }).unwrap();
        assert_eq!(runs[0].passed.reshapes, [Reshape::Emptied((*events[0].namespace).clone())]);
        assert_eq!(runs.iter().map(|run| (run.events.len(), run.time().0)).collect::<Vec<_>>(), [(1, 5), (1, 7)]);
    }
}
