//! Opening the change stream.

use super::{
    demand::Demand,
    event::Parser,
    pipeline::Scope,
    preview::PreviewSender,
    replica_set::SetFollower,
    run::Run,
    sharded::{ShardedCursor, ShardedFollower},
};
use crate::{Error, Exactness, Feed, Lsn, Pattern, Source, cursor::FIRST_BATCH_SIZE};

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
    /// Fails here or at the first run if the position cannot be resumed.
    pub(crate) async fn open(
        &self,
        source: &Source,
        demand: Demand,
        preview: PreviewSender,
        exactness: Exactness,
    ) -> Result<Feed<Run>, Error> {
        let source = source.clone();
        let head = source.head().await?;
        let scope = Scope::new(&source.settings().database, self.filter);
        // A token whose event the new filter drops would be refused. Its time is read again instead.
        let from =
            if self.filter == self.previous_filter { self.position.clone() } else { Lsn::before(self.position.time()) };
        let parser = Parser::new(scope, head.topology());
        let position = self.position.clone();
        if head.cluster.is_some() {
            let (cursor, first) = ShardedCursor::open(&source, parser.scope(), &from, self.missed_deadlines).await?;
            let follower = ShardedFollower::new(source, cursor, parser, position, demand, exactness);
            return Ok(Feed::spawn(async move |outlet| follower.follow(first, &outlet).await));
        }
        let (cursor, first) = parser.scope().open(&source, &from, FIRST_BATCH_SIZE, self.missed_deadlines).await?;
        let follower = SetFollower::new(source, parser, position, demand, preview, self.missed_deadlines);
        Ok(Feed::spawn(async move |outlet| follower.follow(cursor, first, head.committed, &outlet).await))
    }
}
