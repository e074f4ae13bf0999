//! Commands in one session, as raw BSON. No value of a user's passes through Extended JSON.

use bson::{Document, RawDocument, RawDocumentBuf, doc};
use mongodb::{
    Client, ClientSession,
    error::UNKNOWN_TRANSACTION_COMMIT_RESULT,
    options::{ReadConcern, WriteConcern},
};

use super::fault::{Fault, Stop};

const COMMITS_MAX: usize = 3;
/// So that the server does not go on with a scan that nobody waits for.
const FIND_MILLISECONDS_MAX: i32 = 15_000;

pub struct MongoSession {
    session: ClientSession,
    database: String,
}

impl MongoSession {
    pub async fn start(client: &Client, database: &str) -> Result<Self, Fault> {
        Ok(Self { session: client.start_session().causal_consistency(false).await?, database: database.to_owned() })
    }

    /// The default one.
    pub fn database(&self) -> &str {
        &self.database
    }

    /// It reads the newest data, which `snapshot` does not promise, and its commit waits until a majority holds that too.
    pub async fn begin(&mut self) -> Result<(), Fault> {
        let transaction = self.session.start_transaction();
        Ok(transaction.read_concern(ReadConcern::majority()).write_concern(WriteConcern::majority()).await?)
    }

    /// After an error that is not transient, the transaction may or may not have been committed.
    pub async fn commit(&mut self) -> Result<(), Fault> {
        for _ in 1..COMMITS_MAX {
            match Box::pin(self.session.commit_transaction().into_future()).await {
                Err(error) if error.contains_label(UNKNOWN_TRANSACTION_COMMIT_RESULT) => {}
                result => return Ok(result?),
            }
        }
        Ok(self.session.commit_transaction().await?)
    }

    /// Does nothing if no transaction is open.
    pub async fn abort(&mut self) {
        let _ = self.session.abort_transaction().await;
    }

    pub async fn run_in(&mut self, database: &str, command: RawDocumentBuf) -> Result<RawDocumentBuf, Fault> {
        let database = self.session.client().database(database);
        // The driver's futures are tens of kilobytes.
        let reply = Box::pin(database.run_raw_command(command).session(&mut self.session).as_raw()).await?;
        match reply.get_array("writeErrors") {
            Ok(errors) => Err(Fault::of_statement(errors.get_document(0)?)?),
            Err(_) => Ok(reply),
        }
    }

    pub async fn run(&mut self, command: Document) -> Result<RawDocumentBuf, Fault> {
        self.run_in(&self.database.clone(), command.try_into()?).await
    }

    /// The first batch of a command that gives few documents.
    pub async fn few(&mut self, command: Document) -> Result<Vec<RawDocumentBuf>, Fault> {
        self.few_in(&self.database.clone(), command).await
    }

    pub async fn few_in(&mut self, database: &str, command: Document) -> Result<Vec<RawDocumentBuf>, Fault> {
        let reply = self.run_in(database, command.try_into()?).await?;
        let mut documents = Vec::new();
        for document in reply.get_document("cursor")?.get_array("firstBatch")? {
            documents.extend(document?.as_document().map(ToOwned::to_owned));
        }
        Ok(documents)
    }

    /// Visits all that a `find` or an `aggregate` gives.
    pub async fn query(
        &mut self,
        database: &str,
        mut command: Document,
        batch_size: usize,
        mut visit: impl FnMut(&RawDocument) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let batch_size = batch_size as i64;
        let collection = command.get_str("find").or(command.get_str("aggregate"))?.to_owned();
        if command.contains_key("find") {
            command.insert("batchSize", batch_size);
        } else {
            command.insert("cursor", doc! { "batchSize": batch_size });
        }
        command.insert("maxTimeMS", FIND_MILLISECONDS_MAX);
        let mut batch = "firstBatch";
        loop {
            let reply = self.run_in(database, command.try_into()?).await?;
            let cursor = reply.get_document("cursor")?;
            for document in cursor.get_array(batch)? {
                document?.as_document().map_or(Ok(()), &mut visit)?;
            }
            match cursor.get_i64("id")? {
                0 => return Ok(()),
                id => command = doc! { "getMore": id, "collection": &collection, "batchSize": batch_size },
            }
            batch = "nextBatch";
        }
    }
}
