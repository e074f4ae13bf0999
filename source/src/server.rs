//! The connection to the replica set's primary, or to a cluster's routers. Every command has a deadline, since the driver has none.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bson::{Binary, RawDocumentBuf, rawdoc};
use tokio::sync::{Mutex, watch};

use crate::{
    Clock, Error, Settings, Time,
    cluster::{ClusterId, Deliveries, Look, Shards, Started},
    connection::{Connection, Pool},
    timestamp::time_of,
    topology::Topology,
};

/// For commands that do little work.
pub(crate) const DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Source {
    settings: Arc<Settings>,
    pool: Arc<Mutex<Option<Pool>>>,
    /// As the last `hello` showed it.
    topology: Arc<Mutex<Option<Topology>>>,
    /// `None` until MongoDB's clock has been read.
    real_clock: Arc<watch::Sender<Option<Clock>>>,
}

/// The end of the source's history.
#[derive(Clone, Copy, Debug)]
pub struct Head {
    /// The last write, even one that only the primary holds.
    pub time: Time,
    /// The last write that a majority holds. Change streams deliver up to here.
    pub committed: Time,
    pub clock: Clock,
    /// The id of a sharded cluster.
    pub cluster: Option<[u8; 12]>,
}

impl Head {
    pub(crate) fn topology(&self) -> Topology {
        if self.cluster.is_some() { Topology::Sharded } else { Topology::ReplicaSet }
    }
}

impl Source {
    /// Connects at the first command.
    pub fn connect(settings: &Settings) -> Self {
        Self {
            settings: Arc::new(settings.clone()),
            pool: Arc::default(),
            topology: Arc::default(),
            real_clock: Arc::default(),
        }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub async fn head(&self) -> Result<Head, Error> {
        let (hello, topology) = self.hello().await?;
        let clock = Clock::new(Instant::now(), hello.get_datetime("localTime")?.timestamp_millis());
        self.real_clock.send_modify(|real| {
            *real = Some(Clock::median([real.unwrap_or(clock), clock, Clock::of_this_machine()]));
        });
        if topology == Topology::Sharded {
            let (look, id) = tokio::join!(self.look(), self.monitor(ClusterId::DATABASE, ClusterId::command()));
            let (look, ClusterId { time, cluster }) = (look?, ClusterId::parse(&id?)?);
            let time = time.max(look.time);
            return Ok(Head { time, committed: time, clock, cluster: Some(cluster) });
        }
        let last_write = hello.get_document("lastWrite")?;
        let time = |name: &str| last_write.get_document(name)?.get_timestamp("ts").map(time_of);
        Ok(Head { time: time("opTime")?, committed: time("majorityOpTime")?, clock, cluster: None })
    }

    /// The clock that tells the real time, as far as the heads that were read so far show it.
    pub fn real_clock(&self) -> Clock {
        self.real_clock.borrow().unwrap_or_else(Clock::of_this_machine)
    }

    /// The latest cluster time that is not in the future.
    pub fn real_time(&self) -> Time {
        self.real_clock().as_cluster_time(Instant::now())
    }

    /// What the rules take for the present when they judge the source as it was at `time`.
    pub fn rules_time(&self, time: Time) -> Time {
        time.min(self.real_time())
    }

    /// Names the primary's process, or on a cluster the config server's. It changes with every restart and failover, and
    /// so with every restore.
    pub async fn process(&self) -> Result<[u8; 12], Error> {
        match self.hello().await? {
            (hello, Topology::ReplicaSet) => {
                Ok(hello.get_document("topologyVersion")?.get_object_id("processId")?.bytes())
            }
            (_, Topology::Sharded) => Started::parse(&self.monitor(ClusterId::DATABASE, Started::command()).await?),
        }
    }

    async fn hello(&self) -> Result<(RawDocumentBuf, Topology), Error> {
        let hello = self.command("admin", rawdoc! { "hello": 1 }).await?;
        let topology = Topology::of(&hello, &self.settings.address())?;
        *self.topology.lock().await = Some(topology);
        Ok((hello, topology))
    }

    pub(crate) async fn topology(&self) -> Result<Topology, Error> {
        let known = *self.topology.lock().await;
        Ok(match known {
            Some(topology) => topology,
            None => self.hello().await?.1,
        })
    }

    pub(crate) async fn look(&self) -> Result<Look, Error> {
        Look::parse(&self.monitor(Look::DATABASE, Look::command(None)).await?)
    }

    /// Has every shard and the config server log something at or after `time`, and then asks both.
    pub(crate) async fn reach(&self, time: Time) -> Result<(Look, Shards), Error> {
        let (look, shards) = tokio::join!(
            self.monitor(Look::DATABASE, Look::command(Some(time))),
            self.monitor(Shards::DATABASE, Shards::command(Some(time))),
        );
        let look = Look::parse(&look?)?;
        let shards = Shards::parse(&shards?)?;
        Ok((Look { time: look.time.max(shards.time), ..look }, shards))
    }

    pub(crate) async fn shards(&self) -> Result<Shards, Error> {
        Shards::parse(&self.monitor(Shards::DATABASE, Shards::command(None)).await?)
    }

    /// Walks back from the list `shards` through the changes since `time`. Names alone would not tell, since a shard may
    /// have come and gone. MongoDB keeps five minutes of history, and an older change may be a removal.
    pub(crate) async fn may_have_lost_shard(&self, mut shards: Shards, time: Time) -> Result<bool, Error> {
        while shards.changed >= time {
            let before = match self.monitor(Shards::DATABASE, Shards::command_at(shards.changed)).await {
                Err(error) if error.is_snapshot_lost() => return Ok(true),
                reply => Shards::parse(&reply?)?,
            };
            if !shards.extends(&before) {
                return Ok(true);
            }
            shards = before;
        }
        Ok(false)
    }

    pub(crate) async fn deliveries(&self, session: Binary) -> Result<Deliveries, Error> {
        Deliveries::parse(&self.monitor(Look::DATABASE, Deliveries::command(session)).await?)
    }

    async fn monitor(&self, database: &str, command: RawDocumentBuf) -> Result<RawDocumentBuf, Error> {
        let reply = self.command(database, command).await;
        reply.map_err(|error| if error.is_unauthorized() { Error::NoClusterMonitor } else { error })
    }

    /// Moves the cluster time on to the present, which an idle source does only every 10 s. It is a read, of a kind
    /// for which MongoDB logs a no-op. The collection need not exist.
    pub async fn nudge(&self) -> Result<(), Error> {
        let command = rawdoc! {
            "find": "_sakia_clock",
            "filter": { "_id": null },
            "projection": { "_id": 1 },
            "singleBatch": true,
            "readConcern": { "level": "linearizable" },
            "maxTimeMS": DEADLINE.as_millis() as i64 / 2,
        };
        self.command(&self.settings.database, command).await.map(drop)
    }

    pub(crate) async fn connection(&self) -> Result<Connection, Error> {
        let mut slot = self.pool.lock().await;
        if let Some(pool) = &*slot {
            return Ok(pool.connection()?);
        }
        let options = self.settings.client_options().await.map_err(Error::Settings)?;
        Ok(slot.insert(Pool::new(options)?).connection()?)
    }

    pub(crate) async fn command(&self, database: &str, command: RawDocumentBuf) -> Result<RawDocumentBuf, Error> {
        let connection = self.connection().await?;
        self.within(DEADLINE, connection.run(database, command)).await
    }

    /// After a missed deadline the pool is discarded, with whatever the dropped future left in it and every other
    /// connection that may be half open too.
    pub(crate) async fn within<T>(
        &self,
        deadline: Duration,
        work: impl Future<Output = mongodb::error::Result<T>>,
    ) -> Result<T, Error> {
        // The driver's futures are tens of kilobytes.
        let Ok(result) = tokio::time::timeout(deadline, Box::pin(work)).await else {
            self.pool.lock().await.take();
            return Err(Error::Deadline(deadline));
        };
        Ok(result?)
    }
}
