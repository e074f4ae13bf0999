//! Reading dirty documents as they were at a time or, failing that, as they are now.

use std::{collections::BTreeMap, sync::Arc};

use bson::{RawArrayBuf, RawDocumentBuf, rawdoc};
use bytes::Bytes;
use foldhash::HashSet;

use super::version::{Dirty, Version};
use crate::{Error, Id, Namespace, Source, Time, cursor::Cursor, server::timestamp};

/// Of the ids in one command, which may have 16 MB in all.
const KEY_BYTES_MAX: usize = 1 << 20;

/// Gives one version for each dirty document, a page at a time.
pub struct Fetch {
    source: Source,
    moment: Moment,
    /// Each group is one command's worth.
    groups: Vec<Group>,
    cursor: Option<Cursor>,
    as_of: Time,
}

#[derive(Clone, Copy)]
enum Moment {
    At(Time),
    /// The present, which includes every write up to this time.
    After(Time),
}

struct Group {
    namespace: Arc<Namespace>,
    unseen: HashSet<Bytes>,
}

impl Fetch {
    /// The versions at `time`. Where that can no longer be read, it gives the present ones: see [`Self::as_of`].
    pub fn at(source: &Source, time: Time, dirty: Vec<Dirty>) -> Self {
        Self { source: source.clone(), moment: Moment::At(time), groups: group(dirty), cursor: None, as_of: time }
    }

    /// The present versions, once a majority holds every write up to `time`.
    pub fn after(source: &Source, time: Time, dirty: Vec<Dirty>) -> Self {
        Self { moment: Moment::After(time), ..Self::at(source, time, dirty) }
    }

    /// No version that it has given is later than this.
    pub fn as_of(&self) -> Time {
        self.as_of
    }

    pub fn is_done(&self) -> bool {
        self.groups.is_empty()
    }

    pub async fn next(&mut self) -> Result<Vec<Version>, Error> {
        let Some(group) = self.groups.last_mut() else { return Ok(Vec::new()) };
        let documents = loop {
            match (read(&self.source, self.moment, group, &mut self.cursor).await, self.moment) {
                (Ok((documents, _)), Moment::At(_)) => break documents,
                (Ok((documents, replied_at)), Moment::After(_)) => {
                    self.as_of = self.as_of.max(replied_at);
                    break documents;
                }
                // The time is past MongoDB's history, the collection is capped, or its catalogue entry has changed.
                (Err(error), Moment::At(time)) if error.code().is_some() => {
                    tracing::debug!(collection = %group.namespace, "reading the present, since: {error}");
                    self.moment = Moment::After(time);
                }
                // The name has become a view, which the stream is yet to show.
                (Err(error), Moment::After(_))
                    if error.is_answer() && self.source.collection(&group.namespace).await?.is_none() =>
                {
                    self.as_of = self.source.head().await?.time;
                    break Vec::new();
                }
                (Err(error), _) => return Err(error),
            }
        };

        let namespace = group.namespace.clone();
        let version = |bson, exists| Version { namespace: namespace.clone(), bson, exists };
        let mut versions: Vec<Version> = documents.into_iter().map(|document| version(document, true)).collect();
        if self.cursor.is_none() || group.unseen.is_empty() {
            versions.extend(group.unseen.drain().map(|key| version(key, false)));
            self.cursor = None;
            self.groups.pop();
        }
        Ok(versions)
    }
}

/// The group's next documents, and the time of the reply. Leaves a cursor only if more may follow.
async fn read(
    source: &Source,
    moment: Moment,
    group: &mut Group,
    slot: &mut Option<Cursor>,
) -> Result<(Vec<Bytes>, Time), Error> {
    let (cursor, batch) = match slot.take() {
        Some(mut cursor) => {
            let batch = cursor.more().await?;
            (cursor, batch)
        }
        None => Cursor::open(source, &group.namespace.database, group.command(moment)?, 2).await?,
    };
    for document in &batch.documents {
        group.unseen.remove(Id::of(document)?.wrapped("_id").as_bytes());
    }
    *slot = Some(cursor).filter(|cursor| !cursor.is_exhausted());
    Ok((batch.documents, batch.time))
}

impl Group {
    fn command(&self, moment: Moment) -> Result<RawDocumentBuf, Error> {
        let ids = self.unseen.iter().map(|key| Id::of(key)).collect::<Result<Vec<_>, _>>()?;
        // Inside `$in`, a document could be taken for an operator.
        let (documents, scalars): (Vec<Id<'_>>, Vec<Id<'_>>) = ids.into_iter().partition(|id| id.is_document());
        let mut filter = rawdoc! { "_id": Id::wrap_all("$in", &scalars) };
        if !documents.is_empty() {
            let mut any: RawArrayBuf = documents.iter().map(|id| rawdoc! { "_id": id.wrapped("$eq") }).collect();
            any.push(filter);
            filter = rawdoc! { "$or": any };
        }
        let concern = match moment {
            Moment::At(time) => rawdoc! { "level": "snapshot", "atClusterTime": timestamp(time) },
            Moment::After(time) => rawdoc! { "level": "majority", "afterClusterTime": timestamp(time) },
        };
        Ok(rawdoc! {
            "find": self.namespace.name.as_str(),
            "filter": filter,
            // One more, so that the cursor ends with its first batch.
            "batchSize": self.unseen.len() as i64 + 1,
            "readConcern": concern,
        })
    }
}

fn group(dirty: Vec<Dirty>) -> Vec<Group> {
    let mut by_collection: BTreeMap<Arc<Namespace>, Vec<Bytes>> = BTreeMap::new();
    for Dirty { namespace, key } in dirty {
        by_collection.entry(namespace).or_default().push(key);
    }
    let mut groups = Vec::new();
    for (namespace, keys) in by_collection {
        let mut bytes = KEY_BYTES_MAX;
        for key in keys {
            if bytes >= KEY_BYTES_MAX {
                groups.push(Group { namespace: namespace.clone(), unseen: HashSet::default() });
                bytes = 0;
            }
            bytes += key.len();
            groups.last_mut().expect("one was just made").unseen.insert(key);
        }
    }
    groups
}
