//! Following a sharded cluster, one fence after another.
//!
//! A stream reads the shards that existed when it was opened, and any that are added later. Opened after a shard was
//! removed, it lacks that shard's events and says nothing. So no stream is opened at a place before a removal. One
//! that is open reads on past a change of shards, and is then opened again: it would otherwise go on waiting for a
//! removed shard, which no fence reaches.
//!
//! A stream that is opened just as a shard is added may never read that shard, and again says nothing. So soon after a
//! change of shards, a new stream is used only once every shard has a cursor for it.

use std::time::{Duration, Instant};

use super::{
    demand::Demand,
    event::Parser,
    fence::{Committing, Fence},
    idle::IdleWatch,
    pipeline::Scope,
    run::Run,
};
use crate::{
    Break, Error, Exactness, Lsn, Outlet, Source, Time,
    cluster::Look,
    cursor::{Batch, Cursor, FIRST_BATCH_SIZE},
};

/// `mongos` holds an event back until every shard has passed it, and shows that only by its cluster time. So an idle
/// stream has to poll.
const IDLE_POLL: Duration = Duration::from_millis(40);
const BUSY_POLL: Duration = Duration::from_millis(4);
const SIGN_OF_LIFE: Duration = Duration::from_secs(1);
/// For this long after work, any move of the cluster time gets a fence. That finds a write which hid among the no-ops of
/// the fence before, as one that answers a checkpoint tends to.
const WATCHFUL: Duration = Duration::from_secs(3);
/// A removed shard that still runs logs a no-op within 20 s. One that has been silent for this long is given up.
const REMOVED_SHARD_PATIENCE: Duration = Duration::from_secs(45);
const LOOK_PAUSE_MAX: Duration = Duration::from_millis(100);
/// For this long after the shards have changed, a router may not know of it.
const RECENT_CHANGE_SECONDS: u32 = 300;
const OPENINGS_MAX: usize = 10;

pub(super) struct ShardedCursor {
    inner: Cursor,
    /// When the shards had last changed as it was opened.
    shards_changed: Time,
}

impl ShardedCursor {
    pub async fn open(
        source: &Source,
        scope: &Scope,
        from: &Lsn,
        missed_deadlines: u32,
    ) -> Result<(Self, Batch), Error> {
        for _ in 0..OPENINGS_MAX {
            let (inner, first) = scope.open(source, from, FIRST_BATCH_SIZE, missed_deadlines).await?;
            // Asking afterwards leaves no moment in which a shard could go unnoticed.
            let shards = source.shards().await?;
            let shards_changed = shards.changed;
            let is_recent = first.time.seconds().saturating_sub(shards_changed.seconds()) < RECENT_CHANGE_SECONDS;
            if is_recent && !shards.names.is_subset(&source.deliveries(inner.session_id()?).await?.shards) {
                tracing::debug!("the change stream lacks a shard, so it is opened again");
                tokio::time::sleep(LOOK_PAUSE_MAX).await;
                continue;
            }
            if source.may_have_lost_shard(shards, from.time()).await? {
                return Err(Break::ShardsChanged.into());
            }
            return Ok((Self { inner, shards_changed }, first));
        }
        Err(Error::Reply("the change stream does not read every shard yet, since the shards have just changed".into()))
    }
}

pub(super) struct ShardedFollower {
    source: Source,
    cursor: ShardedCursor,
    /// When the shards last changed, as the last fence heard it.
    shards_changed: Time,
    parser: Parser,
    fence: Fence,
    demand: Demand,
    exactness: Exactness,
    /// The latest cluster time that any reply has shown.
    now: Time,
    /// The cluster time after the last fence's no-ops, if it found nothing. A fence moves it itself.
    explained: Time,
    idle: IdleWatch,
    /// How many of the runs that it has sent had events.
    busy_runs: u64,
    worked_at: Instant,
    sent_at: Instant,
    /// When the stream last moved.
    moved_at: Instant,
}

impl ShardedFollower {
    pub fn new(
        source: Source,
        cursor: ShardedCursor,
        parser: Parser,
        start: Lsn,
        demand: Demand,
        exactness: Exactness,
    ) -> Self {
        Self {
            source,
            shards_changed: cursor.shards_changed,
            cursor,
            parser,
            fence: Fence::new(start),
            demand,
            exactness,
            now: Time::default(),
            explained: Time::default(),
            idle: IdleWatch::new(Instant::now()),
            busy_runs: 0,
            worked_at: Instant::now(),
            sent_at: Instant::now(),
            moved_at: Instant::now(),
        }
    }

    pub async fn follow(mut self, first: Batch, outlet: &Outlet<Run>) -> Result<(), Error> {
        self.take(first)?;
        loop {
            let is_wanted = Some(self.demand.wanted()) > self.fence.closed();
            if self.fence.has_events() || is_wanted || self.may_hold_a_write().await? {
                let sent_before = self.busy_runs;
                self.fence_once(outlet).await?;
                self.idle.note_fence(Instant::now());
                let was_quiet = self.busy_runs == sent_before;
                if !was_quiet {
                    // Writes come in runs, and the next may hide among the fence's own no-ops.
                    self.explained = Time::default();
                }
                if is_wanted || !was_quiet {
                    self.worked_at = Instant::now();
                }
                if !was_quiet || self.fence.has_events() {
                    continue;
                }
            } else if self.sent_at.elapsed() >= SIGN_OF_LIFE {
                let idle = self.fence.idle();
                self.send(vec![idle], outlet).await;
            }
            self.poll(IDLE_POLL).await?;
        }
    }

    /// Whether `mongos` may be holding an event back. Finding out writes nothing.
    async fn may_hold_a_write(&mut self) -> Result<bool, Error> {
        if self.worked_at.elapsed() < WATCHFUL {
            return Ok(self.now > self.explained);
        }
        if self.now <= self.explained || !self.idle.wants_look(self.now) {
            return Ok(false);
        }
        let look = self.source.deliveries(self.cursor.inner.session_id()?).await?;
        self.now = self.now.max(look.time);
        Ok(self.idle.wants_fence(look, self.explained, Instant::now()))
    }

    /// Closes the present time, unless too many events come between it and its bound.
    async fn fence_once(&mut self, outlet: &Outlet<Run>) -> Result<(), Error> {
        let time = self.now.max(self.demand.wanted());
        let bound = self.outwait_commits(time, outlet).await?;
        // Every shard must log something after the bound, which takes a cluster time after it.
        if self.now == bound {
            self.now = self.reach(bound).await?.time;
        }
        if self.now == bound {
            self.source.nudge().await?;
            self.now = self.source.look().await?.time;
        }
        self.now = self.reach(self.now).await?.time;
        // The no-ops take a while to come through the stream. Whatever moves the time meanwhile may be a write.
        self.explained = self.now;
        while !self.fence.has_passed(bound) {
            if self.fence.is_full(time) {
                let runs = self.fence.flush()?;
                self.send(runs, outlet).await;
                // One fence serves a whole backlog, but its time cannot close once a later event may have been handed on.
                if self.fence.has_passed(time) {
                    return Ok(());
                }
            }
            self.poll(BUSY_POLL).await?;
        }
        let runs = self.fence.cut(time, bound)?;
        self.send(runs, outlet).await;
        Ok(())
    }

    /// Returns a time after which no transaction that is visible at `time` has an event.
    async fn outwait_commits(&mut self, time: Time, outlet: &Outlet<Run>) -> Result<Time, Error> {
        let started = Instant::now();
        let mut look = self.reach(time).await?;
        let mut committing = Committing::default();
        loop {
            self.now = self.now.max(look.time);
            committing.note(look.committing);
            if self.exactness == Exactness::NoFence {
                return Ok(time);
            } else if committing.is_over() {
                return Ok(self.now);
            }
            let waited = started.elapsed();
            if waited >= SIGN_OF_LIFE && self.sent_at.elapsed() >= SIGN_OF_LIFE {
                self.send(vec![self.fence.waiting()], outlet).await;
            }
            if waited >= LOOK_PAUSE_MAX {
                tokio::time::sleep((waited / 10).min(LOOK_PAUSE_MAX)).await;
            }
            look = self.source.look().await?;
        }
    }

    async fn reach(&mut self, time: Time) -> Result<Look, Error> {
        let (look, shards) = self.source.reach(time).await?;
        self.shards_changed = shards.changed;
        Ok(look)
    }

    async fn poll(&mut self, wait: Duration) -> Result<(), Error> {
        let batch = self.cursor.inner.more_within(wait).await.map_err(Error::of_stream)?;
        let reached = batch.reached()?;
        if !batch.documents.is_empty() || reached.time() > self.fence.arrived_before() {
            self.moved_at = Instant::now();
        }
        self.take(batch)?;
        let may_reopen = reached.time() > self.shards_changed || self.moved_at.elapsed() > REMOVED_SHARD_PATIENCE;
        if self.shards_changed > self.cursor.shards_changed && may_reopen {
            let (cursor, first) = ShardedCursor::open(&self.source, self.parser.scope(), &reached, 0).await?;
            self.cursor = cursor;
            self.take(first)?;
        }
        Ok(())
    }

    fn take(&mut self, batch: Batch) -> Result<(), Error> {
        self.now = self.now.max(batch.time);
        self.fence.push(self.parser.parse(&batch.documents)?, batch.reached()?.time());
        if self.cursor.inner.is_exhausted() { Err(Break::Invalidated.into()) } else { Ok(()) }
    }

    async fn send(&mut self, runs: Vec<Run>, outlet: &Outlet<Run>) {
        for run in runs {
            self.busy_runs += u64::from(run.passed.witness.is_some());
            outlet.send(run).await;
        }
        self.sent_at = Instant::now();
    }
}
