//! Asking MongoDB for the stream's batches.

use std::{sync::Arc, time::Duration};

use super::{
    closer::{Closer, Reply},
    demand::Demand,
    event::Event,
    pipeline::Scope,
    run::Run,
};
use crate::{
    Break, Error, Feed, Lsn, Namespace, Outlet, Pattern, Source, Time,
    cursor::{Batch, Cursor, FIRST_BATCH_SIZE},
};

/// How long one `getMore` waits for an event. Atlas's free tier counts every operation.
pub const IDLE_WAIT: Duration = Duration::from_secs(2);
/// A wanted time usually comes with an event, so the first peek gives that a moment.
const FIRST_PEEK_PAUSE: Duration = Duration::from_millis(1);
const PEEK_PAUSE_MAX: Duration = Duration::from_millis(250);

/// Where a stream begins.
pub struct Start<'a> {
    pub filter: &'a [Pattern],
    pub position: &'a Lsn,
    /// The filter of the stream that gave the position.
    pub previous_filter: &'a [Pattern],
    /// How often MongoDB has been too slow. Each time doubles the deadline.
    pub missed_deadlines: u32,
}

impl Start<'_> {
    /// Fails here if the position cannot be resumed.
    pub(crate) async fn open(&self, source: &Source, demand: Demand) -> Result<Feed<Run>, Error> {
        // A token whose event the new filter drops would be refused. Its time is read again instead.
        let is_same_filter = self.filter == self.previous_filter;
        let mut follower = Follower {
            source: source.clone(),
            scope: Scope::new(&source.settings().database, self.filter),
            closer: Closer::new(self.position.clone()),
            reached: if is_same_filter { self.position.clone() } else { Lsn::before(self.position.time()) },
            demand,
            missed_deadlines: self.missed_deadlines,
            last_namespace: None,
        };
        let committed = follower.committed().await?;
        let (cursor, first) = follower.open(FIRST_BATCH_SIZE).await?;
        Ok(Feed::spawn(async move |outlet| {
            follower.take(first, committed, &outlet).await?;
            follower.follow(cursor, &outlet).await
        }))
    }
}

struct Follower {
    source: Source,
    scope: Scope,
    closer: Closer,
    /// The last post-batch token.
    reached: Lsn,
    demand: Demand,
    missed_deadlines: u32,
    last_namespace: Option<Arc<Namespace>>,
}

impl Follower {
    async fn follow(&mut self, mut cursor: Cursor, outlet: &Outlet<Run>) -> Result<(), Error> {
        while !cursor.is_exhausted() {
            let committed = self.committed().await?;
            let batch = if self.closer.is_inside_time() {
                cursor.more_within(Duration::ZERO).await.map_err(Error::of_stream)?
            } else {
                self.wait(&mut cursor, outlet).await?
            };
            self.take(batch, committed, outlet).await?;
        }
        Err(Break::Invalidated.into())
    }

    /// A waiting `getMore` returns early only for an event. A wanted time that has none is closed by peeking beside it.
    async fn wait(&mut self, cursor: &mut Cursor, outlet: &Outlet<Run>) -> Result<Batch, Error> {
        let mut more = std::pin::pin!(cursor.more_within(IDLE_WAIT));
        let mut pause = FIRST_PEEK_PAUSE;
        loop {
            let closed = self.closer.closed();
            let wanted = async {
                self.demand.beyond(closed).await;
                tokio::time::sleep(pause).await;
            };
            tokio::select! {
                biased;
                batch = &mut more => return batch.map_err(Error::of_stream),
                () = wanted => {}
            }
            let committed = self.committed().await?;
            let (_cursor, peeked) = self.open(1).await?;
            if !peeked.documents.is_empty() {
                return more.await.map_err(Error::of_stream);
            }
            self.take(peeked, committed, outlet).await?;
            pause = if self.closer.closed() > closed { FIRST_PEEK_PAUSE } else { (pause * 2).min(PEEK_PAUSE_MAX) };
        }
    }

    async fn open(&self, batch_size: i32) -> Result<(Cursor, Batch), Error> {
        let command = self.scope.changes(&self.reached, self.source.settings().post_images, batch_size);
        let opened = Cursor::open(&self.source, self.scope.command_database(), command, self.missed_deadlines).await;
        opened.map_err(Error::of_stream)
    }

    async fn committed(&self) -> Result<Option<Time>, Error> {
        Ok(if self.closer.needs_committed() { Some(self.source.head().await?.committed) } else { None })
    }

    async fn take(&mut self, batch: Batch, committed: Option<Time>, outlet: &Outlet<Run>) -> Result<(), Error> {
        let mut events = Vec::with_capacity(batch.documents.len());
        for raw in &batch.documents {
            events.extend(Event::parse(raw, &self.scope, &mut self.last_namespace)?);
        }
        let token = batch.token.ok_or_else(|| Error::Reply("a batch has no resume token".into()))?;
        self.reached = Lsn::from_token(&token)?;
        let reply = Reply { events, is_empty: batch.documents.is_empty(), reached: self.reached.clone(), committed };
        for run in self.closer.push(reply)? {
            outlet.send(run).await;
        }
        Ok(())
    }
}
