//! Reading a collection's present documents, in `_id` order so that a scan can resume.

use bson::{Binary, RawArrayBuf, RawDocumentBuf, cstr, rawdoc, spec::BinarySubtype};
use bytes::Bytes;

use crate::{
    Collection, Error, Id, Namespace, Source,
    cursor::{Cursor, FIRST_BATCH_SIZE},
    server::timestamp,
};

pub struct Scan {
    cursor: Cursor,
    first: Option<Vec<Bytes>>,
}

impl Source {
    /// Every page includes all writes made before this call. Fails if the name stops meaning this collection.
    pub async fn scan(&self, collection: &Collection, after: Option<Id<'_>>) -> Result<Scan, Error> {
        let mut command = self.find(&collection.namespace).await?;
        let uuid = hex::decode(&collection.uuid).map_err(|error| Error::Reply(error.to_string()))?;
        command.append(cstr!("collectionUUID"), Binary { subtype: BinarySubtype::Uuid, bytes: uuid });
        command.append(cstr!("sort"), rawdoc! { "_id": 1 });
        command.append(cstr!("batchSize"), FIRST_BATCH_SIZE);
        if let Some(after) = after {
            // A plain $gt would see only the ids of one type.
            command.append(cstr!("filter"), rawdoc! { "$expr": { "$gt": ["$_id", after.wrapped("$literal")] } });
        }
        let (cursor, first) = Cursor::open(self, &collection.namespace.database, command, 2).await?;
        Ok(Scan { cursor, first: Some(first.documents) })
    }

    /// The present version of those documents that still exist.
    pub async fn fetch(&self, namespace: &Namespace, ids: &[Id<'_>]) -> Result<Scan, Error> {
        let mut command = self.find(namespace).await?;
        let wanted: RawArrayBuf = ids.iter().map(|id| rawdoc! { "_id": id.wrapped("$eq") }).collect();
        command.append(cstr!("filter"), rawdoc! { "$or": wanted });
        let (cursor, first) = Cursor::open(self, &namespace.database, command, 2).await?;
        Ok(Scan { cursor, first: Some(first.documents) })
    }

    /// A plain majority read could miss a write that the change stream has already passed.
    async fn find(&self, namespace: &Namespace) -> Result<RawDocumentBuf, Error> {
        let head = timestamp(self.head().await?.time);
        Ok(
            rawdoc! { "find": namespace.name.as_str(), "readConcern": { "level": "majority", "afterClusterTime": head } },
        )
    }
}

impl Scan {
    /// The next page of raw documents.
    pub async fn next(&mut self) -> Result<Option<Vec<Bytes>>, Error> {
        match self.first.take() {
            None if !self.cursor.is_exhausted() => Ok(Some(self.cursor.more(None).await?.documents)),
            first => Ok(first),
        }
    }
}
