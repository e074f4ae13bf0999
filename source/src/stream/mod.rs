//! Following the change stream, cut at closed times.
//!
//! A time is closed once every event up to and including it has arrived. Nothing flags a transaction's last event, so
//! that is known only from a later event, a later post-batch token, or an empty batch.

mod event;
mod pipeline;

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

pub use event::{Change, Event};

use crate::{
    Break, Error, Lsn, Namespace, Pattern, Source, Time,
    cursor::{Batch, Cursor},
};

/// A waiting `getMore` returns early only for a matching event, so its wait is how late other times can close.
const IDLE_WAIT: Duration = Duration::from_millis(100);
const HURRIED_WAIT: Duration = Duration::from_millis(3);
/// A transaction beyond this size is handed on in pieces.
const HELD_BYTES_MAX: usize = 4 << 20;

/// A run of events in order.
pub struct Changes {
    pub events: Vec<Event>,
    /// Where to resume once these events are stored.
    pub position: Lsn,
    /// The closed time at which the run ends, or `None` if it ends inside a transaction.
    pub closed: Option<Time>,
}

/// Tells a stream that somebody waits for a time to close.
#[derive(Clone, Default)]
pub struct Hurry(Arc<Mutex<Option<Instant>>>);

impl Hurry {
    pub fn during(&self, time: Duration) {
        if let Ok(mut until) = self.0.lock() {
            *until = (*until).max(Some(Instant::now() + time));
        }
    }

    fn wait(&self) -> Duration {
        let is_hurried = self.0.lock().is_ok_and(|until| *until > Some(Instant::now()));
        if is_hurried { HURRIED_WAIT } else { IDLE_WAIT }
    }
}

pub struct Stream {
    source: Source,
    cursor: Cursor,
    first: Option<Batch>,
    hurry: Hurry,
    start: Lsn,
    position: Lsn,
    closed: Option<Time>,
    /// The server echoes the starting position before it has reached it. Until then, the most that can be closed.
    committed: Option<Time>,
    /// Events of a time that is not closed yet.
    held: Vec<Event>,
    is_inside_time: bool,
    last_namespace: Option<Arc<Namespace>>,
}

impl Source {
    /// Follows the changes after `position`, which came from a stream with `previous_filter`.
    pub async fn stream(
        &self,
        filter: &[Pattern],
        position: &Lsn,
        previous_filter: &[Pattern],
        hurry: Hurry,
        missed_deadlines: u32,
    ) -> Result<Stream, Error> {
        // A token whose event the new filter drops would be refused. Its time is read again instead, and skipped.
        let from = if filter == previous_filter { position.clone() } else { Lsn::before(position.time()) };
        let committed = self.head().await?.committed;
        let (database, command) = pipeline::command(self.settings(), filter, &from);
        let (cursor, first) =
            Cursor::open(self, database, command, missed_deadlines).await.map_err(Error::of_stream)?;
        Ok(Stream {
            source: self.clone(),
            cursor,
            first: Some(first),
            hurry,
            start: position.clone(),
            position: position.clone(),
            closed: None,
            committed: Some(committed),
            held: Vec::new(),
            is_inside_time: false,
            last_namespace: None,
        })
    }
}

impl Stream {
    /// Waits until there are events, or a later time has closed.
    pub async fn next(&mut self) -> Result<Changes, Error> {
        loop {
            let batch = self.read().await?;
            let is_empty = batch.documents.is_empty();
            let token = batch.token.ok_or_else(|| Error::Reply("a batch has no resume token".into()))?;
            let reached = Lsn::from_token(&token)?;
            let mut last_time = None;
            for raw in &batch.documents {
                let Some(event) = Event::parse(raw, &mut self.last_namespace)? else { continue };
                last_time = Some(event.time);
                if self.start.token().is_none_or(|start| event.token > start.as_bytes()) {
                    self.held.push(event);
                }
            }
            if self.cursor.is_exhausted() {
                return Err(Break::Invalidated.into());
            }
            if reached.time() > self.start.time() {
                self.committed = None;
            }
            self.is_inside_time = !is_empty && last_time.is_none_or(|time| time >= reached.time());
            let changes = if self.is_inside_time { self.cut()? } else { self.close(reached) };
            if let Some(changes) = changes {
                return Ok(changes);
            }
        }
    }

    async fn read(&mut self) -> Result<Batch, Error> {
        if let Some(first) = self.first.take() {
            return Ok(first);
        }
        if let Some(committed) = self.committed.as_mut().filter(|committed| **committed < self.start.time()) {
            *committed = self.source.head().await?.committed;
        }
        let wait = if self.is_inside_time { Duration::ZERO } else { self.hurry.wait() };
        self.cursor.more(Some(wait)).await.map_err(Error::of_stream)
    }

    /// Everything up to `reached` has arrived.
    fn close(&mut self, reached: Lsn) -> Option<Changes> {
        let closed = Some(self.committed.map_or(reached.time(), |committed| committed.min(reached.time())));
        if self.held.is_empty() && closed <= self.closed {
            return None;
        }
        let events = std::mem::take(&mut self.held);
        Some(self.hand_on(events, reached, closed))
    }

    /// More events of the last time may follow: hands on the earlier times, or else a piece that is too large to hold.
    fn cut(&mut self) -> Result<Option<Changes>, Error> {
        let Some(open) = self.held.last().map(|event| event.time) else { return Ok(None) };
        let closed_count = self.held.partition_point(|event| event.time < open);
        if closed_count == 0 && self.held.iter().map(Event::size).sum::<usize>() < HELD_BYTES_MAX {
            return Ok(None);
        }
        let rest = if closed_count > 0 { self.held.split_off(closed_count) } else { Vec::new() };
        let events = std::mem::replace(&mut self.held, rest);
        let last = &events[events.len() - 1];
        let (position, closed) = (Lsn::from_token(&last.token)?, (closed_count > 0).then_some(last.time));
        Ok(Some(self.hand_on(events, position, closed)))
    }

    fn hand_on(&mut self, events: Vec<Event>, position: Lsn, closed: Option<Time>) -> Changes {
        if position > self.position {
            self.position = position;
        }
        self.closed = self.closed.max(closed);
        Changes { events, position: self.position.clone(), closed }
    }
}
