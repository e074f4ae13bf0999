//! Change events, read without copying or decoding their documents.

use std::sync::Arc;

use bson::{RawBsonRef, RawDocument};
use bytes::Bytes;

use crate::{Break, Error, Namespace, Time};

pub struct Event {
    pub time: Time,
    /// When the server made the change, in epoch milliseconds.
    pub wall_ms: i64,
    /// The resume token's hex.
    pub token: Bytes,
    pub namespace: Arc<Namespace>,
    pub change: Change,
}

/// Each `key` is a document that holds the `_id`.
pub enum Change {
    Put {
        key: Bytes,
        document: Bytes,
    },
    Delete {
        key: Bytes,
    },
    /// An update for which the server had no version of the document.
    Unknown {
        key: Bytes,
    },
    /// The collection was dropped or renamed. A rename also replaces the collection `to`.
    Collection {
        to: Option<Namespace>,
    },
}

impl Event {
    /// `None` for an event that changes no document. `last` spares an allocation while the namespace repeats.
    pub(super) fn parse(raw: &Bytes, last: &mut Option<Arc<Namespace>>) -> Result<Option<Self>, Error> {
        let (mut id, mut operation, mut from, mut to, mut key, mut document) = (None, "", None, None, None, None);
        let mut wall_ms = 0;
        for field in RawDocument::from_bytes(raw)? {
            let (name, value) = field?;
            match (name.as_str(), value) {
                ("_id", RawBsonRef::Document(value)) => id = Some(value),
                ("operationType", RawBsonRef::String(value)) => operation = value,
                ("wallTime", RawBsonRef::DateTime(value)) => wall_ms = value.timestamp_millis(),
                ("ns", RawBsonRef::Document(value)) => from = Some(value),
                ("to", RawBsonRef::Document(value)) => to = Some(value),
                ("documentKey", RawBsonRef::Document(value)) => key = Some(raw.slice_ref(value.as_bytes())),
                ("fullDocument", RawBsonRef::Document(value)) => document = Some(raw.slice_ref(value.as_bytes())),
                _ => {}
            }
        }
        let incomplete = || Error::Reply(format!("an event of type {operation:?} lacks a field"));
        let change = match (operation, key, document) {
            ("insert" | "replace" | "update", Some(key), Some(document)) => Change::Put { key, document },
            ("update", Some(key), None) => Change::Unknown { key },
            ("delete", Some(key), _) => Change::Delete { key },
            ("insert" | "replace" | "update" | "delete", ..) => return Err(incomplete()),
            ("drop" | "rename", ..) => Change::Collection { to: to.map(namespace).transpose()? },
            ("invalidate", ..) => return Err(Break::Invalidated.into()),
            _ => return Ok(None),
        };
        let from = from.ok_or_else(incomplete)?;
        let namespace = match last {
            Some(last) if last.name == from.get_str("coll")? && last.database == from.get_str("db")? => last,
            _ => last.insert(Arc::new(namespace(from)?)),
        };
        let token = id.ok_or_else(incomplete)?.get_str("_data")?.as_bytes();
        Ok(Some(Self {
            time: Time::of_token(token)?,
            wall_ms,
            token: raw.slice_ref(token),
            namespace: namespace.clone(),
            change,
        }))
    }

    /// Roughly the bytes that it took to read.
    pub fn size(&self) -> usize {
        self.token.len() * 2 + if let Change::Put { document, .. } = &self.change { document.len() } else { 0 }
    }
}

fn namespace(raw: &RawDocument) -> Result<Namespace, Error> {
    Ok(Namespace { database: raw.get_str("db")?.to_owned(), name: raw.get_str("coll")?.to_owned() })
}
