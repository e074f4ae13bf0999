//! Reading dirty documents as they were at a time or, failing that, as they are now.

use std::{collections::BTreeMap, sync::Arc};

use bson::{RawArrayBuf, RawDocumentBuf, rawdoc};
use bytes::Bytes;
use foldhash::HashMap;

use super::version::{Dirty, Existence, Version};
use crate::{Error, Id, Namespace, Source, Time, cursor::Cursor, timestamp::timestamp};

/// Of the ids in one command, which may have 16 MB in all.
const KEY_BYTES_MAX: usize = 1 << 20;

/// Gives a version for each dirty document, a page at a time. Of two for one document, the later holds.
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
    /// By [`Id::key`], since a number may come back as another type.
    unseen: HashMap<Vec<u8>, Dirty>,
    seen: HashMap<Vec<u8>, Dirty>,
}

impl Fetch {
    /// The versions at `time`. Where that can no longer be read, it gives the present ones: see [`Self::as_of`].
    pub fn at(source: &Source, time: Time, dirty: Vec<Dirty>) -> Result<Self, Error> {
        Ok(Self { source: source.clone(), moment: Moment::At(time), groups: group(dirty)?, cursor: None, as_of: time })
    }

    /// The present versions, once a majority holds every write up to `time`.
    pub fn after(source: &Source, time: Time, dirty: Vec<Dirty>) -> Result<Self, Error> {
        Ok(Self { moment: Moment::After(time), ..Self::at(source, time, dirty)? })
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
        let (mut versions, replied_at) = loop {
            match (read(&self.source, self.moment, group, &mut self.cursor).await, self.moment) {
                (Ok(page), _) => break page,
                // The time is past MongoDB's history, the collection is capped, or its catalogue entry has changed.
                (Err(error), Moment::At(time)) if error.code().is_some() => {
                    tracing::debug!(collection = %group.namespace, "reading the present, since: {error}");
                    self.moment = Moment::After(time);
                    group.unseen.extend(group.seen.drain());
                }
                // The name has become a view, which the stream is yet to show.
                (Err(error), Moment::After(_))
                    if error.is_answer() && self.source.collection(&group.namespace).await?.is_none() =>
                {
                    break (Vec::new(), self.source.head().await?.time);
                }
                (Err(error), _) => return Err(error),
            }
        };
        match self.moment {
            Moment::After(_) => self.as_of = self.as_of.max(replied_at),
            // A collection that was dropped, renamed or resharded since can look empty in the past, with no error.
            Moment::At(time) if self.cursor.is_none() && group.unseen.values().any(|dirty| dirty.must_exist) => {
                self.moment = Moment::After(time);
                return Ok(versions);
            }
            Moment::At(_) => {}
        }
        if self.cursor.is_none() {
            let absent =
                |(_, Dirty { namespace, key, .. })| Version { namespace, bson: key, existence: Existence::Absent };
            versions.extend(group.unseen.drain().map(absent));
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
) -> Result<(Vec<Version>, Time), Error> {
    let (cursor, batch) = match slot.take() {
        Some(mut cursor) => {
            let batch = cursor.more().await?;
            (cursor, batch)
        }
        None => Cursor::open(source, &group.namespace.database, group.command(moment)?, 2).await?,
    };
    let versions = batch.documents.into_iter().map(|document| group.note(document)).collect::<Result<_, _>>()?;
    *slot = Some(cursor).filter(|cursor| !cursor.is_exhausted());
    Ok((versions, batch.time))
}

impl Group {
    fn note(&mut self, bson: Bytes) -> Result<Version, Error> {
        let key = Id::of(&bson)?.key();
        let existence = if self.seen.contains_key(&key) { Existence::Duplicated } else { Existence::Present };
        self.seen.extend(self.unseen.remove_entry(&key));
        Ok(Version { namespace: self.namespace.clone(), bson, existence })
    }

    fn command(&self, moment: Moment) -> Result<RawDocumentBuf, Error> {
        let ids = self.unseen.values().map(|dirty| Id::of(&dirty.key)).collect::<Result<Vec<_>, _>>()?;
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

fn group(dirty: Vec<Dirty>) -> Result<Vec<Group>, Error> {
    let mut by_collection: BTreeMap<Arc<Namespace>, Vec<Dirty>> = BTreeMap::new();
    for document in dirty {
        by_collection.entry(document.namespace.clone()).or_default().push(document);
    }
    let mut groups = Vec::new();
    for documents in by_collection.into_values() {
        let mut bytes = KEY_BYTES_MAX;
        for document in documents {
            if bytes >= KEY_BYTES_MAX {
                groups.push(Group {
                    namespace: document.namespace.clone(),
                    unseen: HashMap::default(),
                    seen: HashMap::default(),
                });
                bytes = 0;
            }
            bytes += document.key.len();
            groups.last_mut().expect("one was just made").unseen.insert(Id::of(&document.key)?.key(), document);
        }
    }
    Ok(groups)
}
