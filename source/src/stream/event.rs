//! Change events, read without copying or decoding their documents.

use std::sync::Arc;

use bson::{RawBsonRef, RawDocument};
use bytes::Bytes;

use super::pipeline::{Database, Scope};
use crate::{Break, Error, Id, Lsn, Namespace, Time, topology::Topology};

#[derive(Clone, Debug)]
pub(crate) struct Event {
    pub time: Time,
    /// When the server made the change, in epoch milliseconds of its own clock.
    pub wall_ms: i64,
    /// The resume token's hex.
    pub token: Bytes,
    pub namespace: Arc<Namespace>,
    pub change: Change,
    pub is_in_transaction: bool,
}

/// Each `key` is a document that holds the `_id`.
#[derive(Clone, Debug)]
pub(crate) enum Change {
    Put {
        key: Bytes,
        document: Bytes,
    },
    Delete {
        key: Bytes,
    },
    /// The document changed, and its version has to be read.
    Dirty {
        key: Bytes,
        must_exist: bool,
    },
    Drop,
    Rename {
        to: Namespace,
    },
    /// The collection, and `to` if that is given, may hold other documents than the events say. Only a scan can tell.
    Doubt {
        to: Option<Namespace>,
    },
}

pub(super) struct Parser {
    scope: Scope,
    topology: Topology,
    /// Spares an allocation while the namespace repeats.
    last: Option<Arc<Namespace>>,
}

impl Parser {
    pub fn new(scope: Scope, topology: Topology) -> Self {
        Self { scope, topology, last: None }
    }

    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// Leaves out the events that change no collection.
    pub fn parse(&mut self, batch: &[Bytes]) -> Result<Vec<Event>, Error> {
        batch.iter().filter_map(|raw| self.event(raw).transpose()).collect()
    }

    fn event(&mut self, raw: &Bytes) -> Result<Option<Event>, Error> {
        let Self { scope, topology, last } = self;
        let fields = Fields::of(raw)?;
        let incomplete = || Error::Reply(format!("an event of type {:?} lacks a field", fields.operation));
        let slice = |document: &RawDocument| raw.slice_ref(document.as_bytes());
        let key = || fields.key.map(slice).ok_or_else(incomplete);
        let change = match (fields.operation, fields.document) {
            ("insert" | "replace" | "update", Some(document)) => Change::Put { key: key()?, document: slice(document) },
            ("insert" | "replace" | "update", None) => Change::Dirty { key: key()?, must_exist: true },
            ("delete", _) => Change::Delete { key: key()? },
            ("drop", _) => Change::Drop,
            // `cloneCollectionAsCapped` copies documents into it with no events.
            ("create", _) if fields.is_capped => Change::Doubt { to: None },
            ("rename", _) => {
                let to = fields.to.ok_or_else(incomplete)?;
                let (Database::Certain(database) | Database::Possible(database)) = scope.database(to.get_str("db")?);
                Change::Rename { to: Namespace { database: database.into(), name: to.get_str("coll")?.into() } }
            }
            ("invalidate", _) => return Err(Break::Invalidated.into()),
            _ => return Ok(None),
        };

        let change =
            if *topology == Topology::Sharded { change.across_shards(fields.is_in_transaction)? } else { change };

        let from = fields.from.ok_or_else(incomplete)?;
        let name = from.get_str("coll")?;
        let (database, change) = match scope.database(from.get_str("db")?) {
            Database::Certain(database) => (database, change),
            Database::Possible(database) => (database, change.doubted()),
        };
        let namespace = match last {
            Some(last) if last.name == name && last.database == database => last,
            _ => last.insert(Arc::new(Namespace { database: database.into(), name: name.into() })),
        };
        let token = fields.id.ok_or_else(incomplete)?.get_str("_data")?.as_bytes();
        Ok(Some(Event {
            time: Time::of_token(token)?,
            wall_ms: fields.wall_ms,
            token: raw.slice_ref(token),
            namespace: namespace.clone(),
            change,
            is_in_transaction: fields.is_in_transaction,
        }))
    }
}

impl Event {
    /// A stream that is opened at a bare time repeats the events of that time up to the stored position.
    pub fn is_after(&self, position: &Lsn) -> bool {
        position.token().is_none_or(|token| self.token > token.as_bytes())
    }

    /// The key of the document that it changes.
    pub fn key(&self) -> Option<&Bytes> {
        match &self.change {
            Change::Put { key, .. } | Change::Delete { key } | Change::Dirty { key, .. } => Some(key),
            Change::Drop | Change::Rename { .. } | Change::Doubt { .. } => None,
        }
    }

    /// Roughly the bytes that it took to read.
    pub fn size(&self) -> usize {
        self.token.len() * 2 + if let Change::Put { document, .. } = &self.change { document.len() } else { 0 }
    }
}

impl Change {
    /// On a cluster an event tells little. The parts of a transaction come in any order, a move to another shard is a
    /// delete and an insert, and where the shard key is not the `_id`, another shard may have that `_id` too.
    /// A drop may concern only one shard's copy: before MongoDB 8.0, `movePrimary` reports one for each collection that
    /// it has moved.
    fn across_shards(self, is_in_transaction: bool) -> Result<Self, Error> {
        let (key, must_exist) = match &self {
            Self::Put { key, .. } | Self::Dirty { key, .. } => (key, true),
            Self::Delete { key } => (key, false),
            Self::Drop | Self::Rename { .. } | Self::Doubt { .. } => return Ok(self.doubted()),
        };
        let only_id = Id::of(key)?.wrapped("_id").into_bytes();
        let has_shard_key = only_id.len() != key.len();
        Ok(if has_shard_key || is_in_transaction { Self::Dirty { key: only_id.into(), must_exist } } else { self })
    }

    /// Keeps only where to look, for an event that cannot be taken at its word.
    fn doubted(self) -> Self {
        match self {
            Self::Put { key, .. } | Self::Delete { key } | Self::Dirty { key, .. } => {
                Self::Dirty { key, must_exist: false }
            }
            Self::Drop => Self::Doubt { to: None },
            Self::Rename { to } => Self::Doubt { to: Some(to) },
            doubt @ Self::Doubt { .. } => doubt,
        }
    }
}

#[derive(Default)]
struct Fields<'a> {
    id: Option<&'a RawDocument>,
    operation: &'a str,
    wall_ms: i64,
    from: Option<&'a RawDocument>,
    to: Option<&'a RawDocument>,
    key: Option<&'a RawDocument>,
    document: Option<&'a RawDocument>,
    is_in_transaction: bool,
    is_capped: bool,
}

impl<'a> Fields<'a> {
    fn of(raw: &'a [u8]) -> Result<Self, Error> {
        let mut fields = Self::default();
        for field in RawDocument::from_bytes(raw)? {
            let (name, value) = field?;
            match (name.as_str(), value) {
                ("_id", RawBsonRef::Document(value)) => fields.id = Some(value),
                ("operationType", RawBsonRef::String(value)) => fields.operation = value,
                ("wallTime", RawBsonRef::DateTime(value)) => fields.wall_ms = value.timestamp_millis(),
                ("ns", RawBsonRef::Document(value)) => fields.from = Some(value),
                ("to", RawBsonRef::Document(value)) => fields.to = Some(value),
                ("documentKey", RawBsonRef::Document(value)) => fields.key = Some(value),
                ("fullDocument", RawBsonRef::Document(value)) => fields.document = Some(value),
                ("txnNumber", _) => fields.is_in_transaction = true,
                ("operationDescription", RawBsonRef::Document(value)) => {
                    fields.is_capped = value.get_bool("capped").unwrap_or(false);
                }
                _ => {}
            }
        }
        Ok(fields)
    }
}

#[cfg(test)]
impl Event {
    /// The event number `index` of a time, in the collection `app.todos`.
    pub fn sample(time: u64, index: u8, change: Change) -> Self {
        Self {
            time: Time(time),
            wall_ms: 0,
            token: format!("82{time:016X}2C{index:02X}").into(),
            namespace: Arc::new(Namespace { database: "app".into(), name: "todos".into() }),
            change,
            is_in_transaction: false,
        }
    }
}
