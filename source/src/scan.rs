//! Reading a collection's present documents, in `_id` order so that a scan can resume.

use bson::{Binary, cstr, rawdoc, spec::BinarySubtype};
use bytes::Bytes;

use crate::{
    Collection, Error, Id, Namespace, Source, Time,
    cursor::{Cursor, FIRST_BATCH_SIZE},
    server::timestamp,
};

pub struct Scan {
    cursor: Cursor,
    first: Option<Vec<Bytes>>,
    as_of: Time,
}

impl Source {
    /// One document as it is now.
    pub async fn document(&self, namespace: &Namespace, id: Id<'_>) -> Result<Option<Bytes>, Error> {
        let command = rawdoc! {
            "find": namespace.name.as_str(),
            "filter": { "_id": id.wrapped("$eq") },
            "readConcern": { "level": "majority" },
        };
        let (_cursor, mut batch) = Cursor::open(self, &namespace.database, command, 0).await?;
        Ok(batch.documents.pop())
    }

    /// Every page includes all writes made before this call. Fails if the name stops meaning this collection.
    pub async fn scan(&self, collection: &Collection, after: Option<Id<'_>>) -> Result<Scan, Error> {
        let uuid = hex::decode(&collection.uuid).map_err(|error| Error::Reply(error.to_string()))?;
        let mut command = rawdoc! {
            "find": collection.namespace.name.as_str(),
            // A plain majority read could miss a write that the change stream has already passed.
            "readConcern": { "level": "majority", "afterClusterTime": timestamp(self.head().await?.time) },
            "collectionUUID": Binary { subtype: BinarySubtype::Uuid, bytes: uuid },
            "sort": { "_id": 1 },
            "batchSize": FIRST_BATCH_SIZE,
        };
        if let Some(after) = after {
            // A plain $gt would see only the ids of one type.
            command.append(cstr!("filter"), rawdoc! { "$expr": { "$gt": ["$_id", after.wrapped("$literal")] } });
        }
        let (cursor, first) = Cursor::open(self, &collection.namespace.database, command, 2).await?;
        Ok(Scan { cursor, first: Some(first.documents), as_of: first.time })
    }
}

impl Scan {
    /// The next page of raw documents.
    pub async fn next(&mut self) -> Result<Option<Vec<Bytes>>, Error> {
        if self.first.is_some() || self.cursor.is_exhausted() {
            return Ok(self.first.take());
        }
        let batch = self.cursor.more().await?;
        self.as_of = batch.time;
        Ok(Some(batch.documents))
    }

    /// No version that it has given is later than this.
    pub fn as_of(&self) -> Time {
        self.as_of
    }
}
