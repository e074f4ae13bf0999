//! Following a replica set.

use std::time::Duration;

use super::{
    closer::{Closer, Reply},
    demand::Demand,
    event::Parser,
    preview::PreviewSender,
    run::Run,
};
use crate::{
    Break, Error, Lsn, Outlet, Source, Time,
    cursor::{Batch, Cursor},
};

/// How long one `getMore` waits for an event. Atlas's free tier counts every operation.
pub const IDLE_WAIT: Duration = Duration::from_secs(3);
/// A wanted time usually comes with an event, so the first peek gives that a moment.
const FIRST_PEEK_PAUSE: Duration = Duration::from_millis(1);
const PEEK_PAUSE_MAX: Duration = Duration::from_millis(250);

pub(super) struct SetFollower {
    source: Source,
    parser: Parser,
    closer: Closer,
    /// The last post-batch token.
    reached: Lsn,
    demand: Demand,
    preview: PreviewSender,
    missed_deadlines: u32,
}

impl SetFollower {
    pub fn new(
        source: Source,
        parser: Parser,
        start: Lsn,
        demand: Demand,
        preview: PreviewSender,
        missed_deadlines: u32,
    ) -> Self {
        Self { source, parser, closer: Closer::new(start.clone()), reached: start, demand, preview, missed_deadlines }
    }

    /// A majority held `committed` before the cursor was opened.
    pub async fn follow(
        mut self,
        mut cursor: Cursor,
        first: Batch,
        committed: Time,
        outlet: &Outlet<Run>,
    ) -> Result<(), Error> {
        self.take(first, Some(committed), outlet).await?;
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
            let peeked = self.peek().await?;
            if !peeked.documents.is_empty() {
                return more.await.map_err(Error::of_stream);
            }
            self.take(peeked, committed, outlet).await?;
            pause = if self.closer.closed() > closed { FIRST_PEEK_PAUSE } else { (pause * 2).min(PEEK_PAUSE_MAX) };
        }
    }

    /// A new cursor does not wait.
    async fn peek(&self) -> Result<Batch, Error> {
        Ok(self.parser.scope().open(&self.source, &self.reached, 1, self.missed_deadlines).await?.1)
    }

    async fn committed(&self) -> Result<Option<Time>, Error> {
        Ok(if self.closer.needs_committed() { Some(self.source.head().await?.committed) } else { None })
    }

    async fn take(&mut self, batch: Batch, committed: Option<Time>, outlet: &Outlet<Run>) -> Result<(), Error> {
        let events = self.parser.parse(&batch.documents)?;
        self.reached = batch.reached()?;
        let reply = Reply { events, is_empty: batch.documents.is_empty(), reached: self.reached.clone(), committed };
        let was_idle = !self.closer.is_inside_time();
        let runs = self.closer.push(reply)?;
        // In a busy stream more events would join these, and reading for them would only delay the runs before them.
        self.preview.show(if was_idle && runs.is_empty() { self.closer.held() } else { &[] });
        for run in runs {
            outlet.send(run).await;
        }
        Ok(())
    }
}
