//! Whether a stored position belongs to this source.
//!
//! A token cannot tell: it is usually a high-water mark, which any database accepts. So the position is stored with
//! the database's name, the collections' UUIDs and the last real event, which the oplog must still hold.

use bson::{RawDocument, rawdoc};
use serde::{Deserialize, Serialize};

use crate::{Break, Collection, Error, Lsn, Pattern, Source, Time, cursor::Cursor, server::timestamp};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub database: String,
    /// The filter of the stream that gave the position. Under another filter its token may look foreign.
    pub filter: Vec<Pattern>,
    pub witness: Option<Witness>,
    /// The server process that was scanned, until an event vouches for the history that the scan saw. A restored copy
    /// would otherwise pass, since it keeps its UUIDs.
    pub scanned_on: Option<[u8; 12]>,
}

/// The last event of this epoch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Witness {
    pub database: String,
    pub token: String,
}

impl Source {
    /// Fails with a [`Break`] unless `position` is a place in this source's history.
    pub async fn verify(
        &self,
        identity: &Identity,
        position: &Lsn,
        stored_uuids: &[&str],
        collections: &[Collection],
        missed_deadlines: u32,
    ) -> Result<(), Error> {
        let database = &self.settings().database;
        if identity.database != *database {
            return Err(Break::OtherDatabase { stored: identity.database.clone(), now: database.clone() }.into());
        }
        let head = self.head().await?;
        // An epoch starts just after the last write.
        if position.time() > head.time.next() {
            return Err(Break::Foreign("it is later than the source's last write").into());
        }
        if position.time() > head.committed.next() {
            return Err(Error::Behind);
        }
        if identity.scanned_on.is_some_and(|process| process != head.process) {
            return Err(Break::Unproven.into());
        }
        if let Some(witness) = &identity.witness {
            match self.holds(witness, missed_deadlines).await {
                Ok(true) => return Ok(()),
                Ok(false) => return Err(Break::Foreign("the last event that sakia saw is not in the oplog").into()),
                // The witness has aged out, or is in a database that may no longer be read.
                Err(error) if matches!(error.code(), Some(286 | 13)) => {}
                Err(error) => return Err(error.of_stream()),
            }
        }
        if stored_uuids.is_empty() || collections.iter().any(|found| stored_uuids.contains(&found.uuid.as_str())) {
            Ok(())
        } else {
            Err(Break::Foreign("no collection has the UUID that it had").into())
        }
    }

    async fn holds(&self, witness: &Witness, missed_deadlines: u32) -> Result<bool, Error> {
        let token = witness.token.as_str();
        let command = rawdoc! {
            "aggregate": 1,
            "pipeline": [
                { "$changeStream": { "startAtOperationTime": timestamp(Time::of_token(token.as_bytes())?) } },
                { "$match": { "_id._data": { "$gte": token } } },
                { "$project": { "_id": 1 } },
            ],
            "cursor": { "batchSize": 1 },
        };
        let (_cursor, batch) = Cursor::open(self, &witness.database, command, missed_deadlines).await?;
        match batch.documents.first() {
            Some(event) => Ok(RawDocument::from_bytes(event)?.get_document("_id")?.get_str("_data")? == token),
            None => Ok(false),
        }
    }
}
