//! A server-side cursor read as raw batches, whose size adapts to the documents.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use bson::{Binary, Bson, RawDocument, RawDocumentBuf, rawdoc};
use bytes::Bytes;
use mongodb::{ClientSession, ServerType, action::Action, options::SelectionCriteria};

use crate::{
    Error, Lsn, Source, Time,
    connection::Connection,
    server::DEADLINE,
    timestamp::{cluster_time, time_of},
    topology::Topology,
};

/// Large enough to hide the round trip, small enough that the server, sakia and Postgres all work at once.
const BATCH_BYTES: usize = 2 << 20;
/// A batch that takes longer is halved, so that progress is saved behind a long run of filtered-out changes.
const SLOW: Duration = Duration::from_secs(2);
pub(crate) const FIRST_BATCH_SIZE: i32 = 128;

pub(crate) struct Cursor {
    source: Source,
    /// The task that closes the cursor keeps it too.
    connection: Arc<Connection>,
    session: ClientSession,
    topology: Topology,
    /// Where the URI names a cluster's routers: the one that has the cursor.
    router: Option<SelectionCriteria>,
    database: String,
    collection: String,
    id: i64,
    batch_size: i32,
    deadline: Duration,
}

pub(crate) struct Batch {
    /// Slices of one reply.
    pub documents: Vec<Bytes>,
    /// A change stream's `postBatchResumeToken`.
    token: Option<Bytes>,
    /// A majority read has seen nothing later.
    pub time: Time,
}

impl Batch {
    /// How far a change stream has come.
    pub fn reached(&self) -> Result<Lsn, Error> {
        Ok(Lsn::from_token(self.token.as_ref().ok_or_else(|| Error::Reply("a batch has no resume token".into()))?)?)
    }
}

/// Takes the first router that it is offered, and then no other.
fn one_router() -> SelectionCriteria {
    let chosen = OnceLock::new();
    SelectionCriteria::Predicate(Arc::new(move |server| {
        server.server_type() == ServerType::Mongos
            && chosen.get_or_init(|| server.address().clone()) == server.address()
    }))
}

impl Cursor {
    /// The deadline doubles with `missed_deadlines`, since one batch can need any amount of work.
    pub async fn open(
        source: &Source,
        database: &str,
        command: RawDocumentBuf,
        missed_deadlines: u32,
    ) -> Result<(Self, Batch), Error> {
        let topology = source.topology().await?;
        let connection = Arc::new(source.connection().await?);
        let mut cursor = Self {
            source: source.clone(),
            session: connection.session().await?,
            router: (topology == Topology::Sharded && !connection.is_balanced()).then(one_router),
            connection,
            topology,
            database: database.to_owned(),
            collection: String::new(),
            id: 0,
            batch_size: FIRST_BATCH_SIZE,
            deadline: DEADLINE * (1 << missed_deadlines.min(10)),
        };
        // A task of its own gets the cursor's id even if the caller is cancelled, and only that id can close it.
        let opening = tokio::spawn(async move {
            let batch = cursor.run(command, "firstBatch", Duration::ZERO).await?;
            Ok((cursor, batch))
        });
        opening.await.map_err(|error| Error::Reply(format!("opening a cursor ended without a reply: {error}")))?
    }

    /// What `$currentOp` lists as the `lsid.id` of this cursor, and of those on the shards that feed it.
    pub fn session_id(&self) -> Result<Binary, Error> {
        match self.session.id().get("id") {
            Some(Bson::Binary(id)) => Ok(id.clone()),
            _ => Err(Error::Reply("a session has no id".into())),
        }
    }

    pub fn is_exhausted(&self) -> bool {
        self.id == 0
    }

    pub async fn more(&mut self) -> Result<Batch, Error> {
        self.run(self.get_more(), "nextBatch", Duration::ZERO).await
    }

    /// For a change stream, which may wait this long for an event.
    pub async fn more_within(&mut self, wait: Duration) -> Result<Batch, Error> {
        let mut command = self.get_more();
        command.append(bson::cstr!("maxTimeMS"), wait.as_millis() as i64);
        self.run(command, "nextBatch", wait).await
    }

    fn get_more(&self) -> RawDocumentBuf {
        rawdoc! { "getMore": self.id, "collection": self.collection.as_str(), "batchSize": self.batch_size }
    }

    async fn run(&mut self, command: RawDocumentBuf, field: &str, wait: Duration) -> Result<Batch, Error> {
        let started = Instant::now();
        let running = self.connection.run_in(&mut self.session, self.router.clone(), &self.database, command);
        let reply = self.source.within(self.deadline, running).await?;
        let reply = Bytes::from(reply.into_bytes());

        let fields = RawDocument::from_bytes(&reply)?;
        let cursor = fields.get_document("cursor")?;
        self.id = cursor.get_i64("id")?;
        if let Some((_, collection)) = cursor.get_str("ns")?.split_once('.') {
            collection.clone_into(&mut self.collection);
        }
        // A router may answer from what its shards sent earlier, which only its own clock bounds.
        let time = match self.topology {
            Topology::Sharded => cluster_time(fields)?,
            Topology::ReplicaSet => time_of(fields.get_timestamp("operationTime")?),
        };
        let mut batch = Batch { documents: Vec::new(), token: None, time };
        for document in cursor.get_array(field)? {
            let document = document?.as_document().ok_or_else(|| Error::Reply("a batch holds a scalar".into()))?;
            batch.documents.push(reply.slice_ref(document.as_bytes()));
        }
        if let Ok(token) = cursor.get_document("postBatchResumeToken") {
            batch.token = Some(reply.slice_ref(token.get_str("_data")?.as_bytes()));
        }

        if started.elapsed() > SLOW + wait {
            self.batch_size = (self.batch_size / 2).max(1);
        } else if !batch.documents.is_empty() {
            let fitting = BATCH_BYTES * batch.documents.len() / reply.len();
            self.batch_size = fitting.clamp(1, self.batch_size as usize * 8) as i32;
        }
        Ok(batch)
    }
}

impl Drop for Cursor {
    fn drop(&mut self) {
        let (false, Ok(runtime)) = (self.is_exhausted(), tokio::runtime::Handle::try_current()) else { return };
        let (connection, database) = (self.connection.clone(), std::mem::take(&mut self.database));
        let kill = rawdoc! { "killCursors": self.collection.as_str(), "cursors": [self.id] };
        let router = self.router.take();
        runtime.spawn(async move {
            let database = connection.client().database(&database);
            // The driver refuses this command in a session.
            let action = database.run_raw_command(kill).optional(router, |it, one| it.selection_criteria(one));
            if let Ok(Err(error)) = tokio::time::timeout(DEADLINE, action.as_raw()).await {
                tracing::debug!("a cursor stays open until its session expires: {error}");
            }
        });
    }
}
