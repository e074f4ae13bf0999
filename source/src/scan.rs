//! Reading a collection's present documents, in `_id` order so that a scan can resume.

use std::collections::BTreeMap;

use bson::{Binary, RawDocument, RawDocumentBuf, cstr, rawdoc, spec::BinarySubtype};
use bytes::Bytes;

use crate::{
    Collection, Error, Existence, Id, Namespace, Source, Time,
    cursor::{Batch, Cursor},
    timestamp::timestamp,
    topology::Topology,
};

/// A router asks its shards for as many documents at a time as the `find` named, whatever a `getMore` names later.
const SHARD_BATCH_SIZE: i32 = 16_384;

/// Leaving fields out costs MongoDB time for each document, which only this many bytes repay.
const LEFT_OUT_BYTES_MIN: usize = 1024;

pub struct Scan {
    cursor: Cursor,
    /// Read, and not yet given.
    held: Vec<Bytes>,
    is_fresh: bool,
    topology: Topology,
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
        self.scan_without(collection, after, None).await
    }

    /// The same, but documents may lack the top-level fields that the caller ignores.
    pub async fn lean_scan(
        &self,
        collection: &Collection,
        after: Option<Id<'_>>,
        is_ignored: impl Fn(&str) -> bool,
    ) -> Result<Scan, Error> {
        let whole = self.scan(collection, after).await?;
        // A router's projection is taken already.
        if whole.topology == Topology::Sharded || whole.cursor.is_exhausted() {
            return Ok(whole);
        }
        match exclusion(&whole.held, is_ignored) {
            Some(exclusion) => self.scan_without(collection, after, Some(exclusion)).await,
            None => Ok(whole),
        }
    }

    async fn scan_without(
        &self,
        collection: &Collection,
        after: Option<Id<'_>>,
        exclusion: Option<RawDocumentBuf>,
    ) -> Result<Scan, Error> {
        let topology = self.topology().await?;
        // A router does not offer `cloneCollectionAsCapped`.
        if collection.is_capped && topology == Topology::ReplicaSet {
            self.outwait_copy(&collection.namespace).await?;
        }
        let uuid = hex::decode(&collection.uuid).map_err(|error| Error::Reply(error.to_string()))?;
        let mut command = rawdoc! {
            "find": collection.namespace.name.as_str(),
            // A plain majority read could miss a write that the change stream has already passed.
            "readConcern": { "level": "majority", "afterClusterTime": timestamp(self.head().await?.time) },
            "collectionUUID": Binary { subtype: BinarySubtype::Uuid, bytes: uuid },
            "sort": { "_id": 1 },
        };
        if topology == Topology::Sharded {
            command.append(cstr!("batchSize"), SHARD_BATCH_SIZE);
            // A router that merges takes top-level fields such as `$sortKey` for its own: it drops them, or fails.
            command.append(cstr!("projection"), rawdoc! { "_id": 0, "root": "$$ROOT" });
        }
        if let Some(exclusion) = exclusion {
            command.append(cstr!("projection"), exclusion);
        }
        if let Some(after) = after {
            // A plain $gt would see only the ids of one type.
            command.append(cstr!("filter"), rawdoc! { "$expr": { "$gt": ["$_id", after.wrapped("$literal")] } });
        }
        let (cursor, first) = Cursor::open(self, &collection.namespace.database, command, 2).await?;
        let mut scan = Scan { cursor, held: Vec::new(), is_fresh: true, topology, as_of: first.time };
        scan.hold(first)?;
        Ok(scan)
    }

    /// `cloneCollectionAsCapped` locks the collection that it fills. A `find` ignores that lock and sees half of the
    /// copy, whose rest no event would bring. `dataSize` waits for the lock, and needs only the role `read`.
    async fn outwait_copy(&self, namespace: &Namespace) -> Result<(), Error> {
        match self.command(&namespace.database, rawdoc! { "dataSize": namespace.to_string(), "estimate": true }).await {
            Err(error) if error.is_atlas_refusal() => Ok(()),
            reply => reply.map(drop),
        }
    }
}

/// A projection that leaves out the ignored fields which are large in a sample, if there are any.
///
/// It names what to leave out, since a list of what to keep would hide the fields that a guard may have meant.
fn exclusion(sample: &[Bytes], is_ignored: impl Fn(&str) -> bool) -> Option<RawDocumentBuf> {
    let mut sizes = BTreeMap::<String, usize>::new();
    for document in sample {
        for element in RawDocument::from_bytes(document).ok()?.iter_elements() {
            let element = element.ok()?;
            *sizes.entry(element.key().as_str().to_owned()).or_default() += element.size();
        }
    }
    // A projection would take any other name for a path or an operator.
    let is_plain = |name: &str| !name.is_empty() && !name.contains(['.', '$']);
    sizes.retain(|name, size| *size >= LEFT_OUT_BYTES_MIN * sample.len() && is_plain(name) && is_ignored(name));
    let fields: bson::Document = sizes.into_keys().map(|name| (name, 0.into())).collect();
    RawDocumentBuf::try_from(&fields).ok().filter(|_| !fields.is_empty())
}

impl Scan {
    /// The next page of raw documents. Those with one `_id` are on one page.
    pub async fn next(&mut self) -> Result<Option<Vec<Bytes>>, Error> {
        if std::mem::take(&mut self.is_fresh) && !self.held.is_empty() {
            return self.take_page().map(Some);
        }
        while !self.cursor.is_exhausted() {
            let batch = self.cursor.more().await?;
            self.hold(batch)?;
            let page = self.take_page()?;
            if !page.is_empty() {
                return Ok(Some(page));
            }
        }
        Ok(None)
    }

    /// The same with each `_id` once.
    pub async fn next_unique(&mut self) -> Result<Option<Vec<(Bytes, Existence)>>, Error> {
        let Some(documents) = self.next().await? else { return Ok(None) };
        let mut page: Vec<(Bytes, Existence)> = Vec::with_capacity(documents.len());
        for document in documents {
            match page.last_mut().filter(|_| self.topology == Topology::Sharded) {
                Some((last, existence)) if Id::of(last)?.key() == Id::of(&document)?.key() => {
                    *existence = Existence::Duplicated
                }
                _ => page.push((document, Existence::Present)),
            }
        }
        Ok(Some(page))
    }

    fn hold(&mut self, batch: Batch) -> Result<(), Error> {
        self.as_of = batch.time;
        for found in batch.documents {
            self.held.push(match self.topology {
                Topology::ReplicaSet => found,
                Topology::Sharded => found.slice_ref(RawDocument::from_bytes(&found)?.get_document("root")?.as_bytes()),
            });
        }
        Ok(())
    }

    /// On a cluster, the last `_id` may come again from another shard.
    fn take_page(&mut self) -> Result<Vec<Bytes>, Error> {
        let mut count = self.held.len();
        if let Some(last) =
            self.held.last().filter(|_| self.topology == Topology::Sharded && !self.cursor.is_exhausted())
        {
            while count > 0 && Id::of(&self.held[count - 1])?.key() == Id::of(last)?.key() {
                count -= 1;
            }
        }
        Ok(self.held.drain(..count).collect())
    }

    /// No version that it has given is later than this.
    pub fn as_of(&self) -> Time {
        self.as_of
    }
}
