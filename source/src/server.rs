//! The connection to the replica set's primary. Every command has a deadline, since the driver has none.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bson::{RawDocumentBuf, Timestamp, rawdoc};
use mongodb::{Client, ClientSession};
use tokio::sync::Mutex;

use crate::{Clock, Error, Settings, Time};

/// For commands that do little work.
pub(crate) const DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Source {
    settings: Arc<Settings>,
    client: Arc<Mutex<Option<Client>>>,
}

/// The end of the source's history.
#[derive(Clone, Copy, Debug)]
pub struct Head {
    /// The last write, even one that only the primary holds.
    pub time: Time,
    /// The last write that a majority holds. Change streams deliver up to here.
    pub committed: Time,
    /// The primary's process. It changes with every restart and failover.
    pub process: [u8; 12],
    pub clock: Clock,
}

impl Source {
    /// Connects at the first command.
    pub fn connect(settings: &Settings) -> Self {
        Self { settings: Arc::new(settings.clone()), client: Arc::default() }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub async fn head(&self) -> Result<Head, Error> {
        let hello = self.command("admin", rawdoc! { "hello": 1 }).await?;
        if hello.get_str("msg").is_ok_and(|role| role == "isdbgrid") {
            return Err(Error::Sharded);
        }
        if !hello.get_bool("isWritablePrimary")? {
            return Err(Error::Reply("this member is not the primary, or the replica set is not initiated".into()));
        }
        let last_write = hello.get_document("lastWrite").map_err(|_| Error::Standalone)?;
        let time = |name: &str| last_write.get_document(name)?.get_timestamp("ts").map(time_of);
        Ok(Head {
            time: time("opTime")?,
            committed: time("majorityOpTime")?,
            process: hello.get_document("topologyVersion")?.get_object_id("processId")?.bytes(),
            clock: Clock::new(Instant::now(), hello.get_datetime("localTime")?.timestamp_millis()),
        })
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

pub(crate) fn time_of(timestamp: Timestamp) -> Time {
    Time(u64::from(timestamp.time) << 32 | u64::from(timestamp.increment))
}

pub(crate) fn timestamp(time: Time) -> Timestamp {
    Timestamp { time: time.seconds(), increment: time.0 as u32 }
}
