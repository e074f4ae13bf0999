//! The connection to the replica set's primary, or to a cluster's routers. Every command has a deadline, since the driver has none.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bson::{RawDocumentBuf, rawdoc};
use mongodb::{Client, ClientSession};
use tokio::sync::Mutex;

use crate::{
    Clock, Error, Settings, Time,
    cluster::{Config, Look, Started},
    timestamp::time_of,
    topology::Topology,
};

/// For commands that do little work.
pub(crate) const DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Source {
    settings: Arc<Settings>,
    client: Arc<Mutex<Option<Client>>>,
    /// As the last `hello` showed it.
    topology: Arc<Mutex<Option<Topology>>>,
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
        Self { settings: Arc::new(settings.clone()), client: Arc::default(), topology: Arc::default() }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub async fn head(&self) -> Result<Head, Error> {
        let (hello, topology) = self.hello().await?;
        let clock = Clock::new(Instant::now(), hello.get_datetime("localTime")?.timestamp_millis());
        if topology == Topology::Sharded {
            let (Look { time, .. }, Config { cluster, .. }) = self.ask_cluster(None).await?;
            return Ok(Head { time, committed: time, clock, cluster: Some(cluster) });
        }
        let last_write = hello.get_document("lastWrite")?;
        let time = |name: &str| last_write.get_document(name)?.get_timestamp("ts").map(time_of);
        Ok(Head { time: time("opTime")?, committed: time("majorityOpTime")?, clock, cluster: None })
    }

    /// Names the primary's process, or on a cluster the config server's. It changes with every restart and failover, and
    /// so with every restore.
    pub async fn process(&self) -> Result<[u8; 12], Error> {
        match self.hello().await? {
            (hello, Topology::ReplicaSet) => {
                Ok(hello.get_document("topologyVersion")?.get_object_id("processId")?.bytes())
            }
            (_, Topology::Sharded) => Started::parse(&self.monitor(Config::DATABASE, Started::command()).await?),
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

    /// Has every shard and the config server log something at or after `time`, and then looks.
    pub(crate) async fn reach(&self, time: Time) -> Result<Look, Error> {
        Ok(self.ask_cluster(Some(time)).await?.0)
    }

    async fn ask_cluster(&self, reach: Option<Time>) -> Result<(Look, Config), Error> {
        let (look, config) = tokio::join!(
            self.monitor(Look::DATABASE, Look::command(reach)),
            self.monitor(Config::DATABASE, Config::command(reach)),
        );
        let look = Look::parse(&look?)?;
        let config = Config::parse(&config?)?;
        Ok((Look { time: look.time.max(config.time), ..look }, config))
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

    pub(crate) async fn client(&self) -> Result<Client, Error> {
        let mut slot = self.client.lock().await;
        if let Some(client) = &*slot {
            return Ok(client.clone());
        }
        let options = self.settings.client_options().await.map_err(Error::Settings)?;
        Ok(slot.insert(Client::with_options(options)?).clone())
    }

    pub(crate) async fn command(&self, database: &str, command: RawDocumentBuf) -> Result<RawDocumentBuf, Error> {
        let database = self.client().await?.database(database);
        self.within(DEADLINE, database.run_raw_command(command).as_raw()).await
    }

    pub(crate) async fn session(&self) -> Result<ClientSession, Error> {
        Ok(self.client().await?.start_session().causal_consistency(false).await?)
    }

    /// After a missed deadline the client is discarded, with whatever the dropped future left in it and every other
    /// connection that may be half open too.
    pub(crate) async fn within<T>(
        &self,
        deadline: Duration,
        work: impl Future<Output = mongodb::error::Result<T>>,
    ) -> Result<T, Error> {
        // The driver's futures are tens of kilobytes.
        let Ok(result) = tokio::time::timeout(deadline, Box::pin(work)).await else {
            self.client.lock().await.take();
            return Err(Error::Deadline(deadline));
        };
        Ok(result?)
    }
}
