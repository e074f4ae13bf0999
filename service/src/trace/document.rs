//! Finds the document that an operator means, in the ledger and in MongoDB, and names documents for operators.

use std::fmt;

use bson::{Bson, doc};
use bytes::Bytes;
use sakia_rules::{Collection, Rules};
use sakia_source::{Id, Namespace, Source};
use sakia_storage::{DocumentKey, Inspector, LedgerRow};
use sakia_sync::refusal::{Kind, Refusal, excerpt};
use serde::Serialize;

use super::pasted::{bare, id_readings};

const BYTES_SHOWN: usize = 64 << 10;

/// Only what the rules read can be named: the admin token is no key to the rest of the database.
pub fn collection<'a>(rules: &Rules, default_database: &'a str, typed: &'a str) -> Result<Collection<'a>, Refusal> {
    let readings =
        [typed, bare(typed)].into_iter().flat_map(|text| [Some((default_database, text)), text.split_once('.')]);
    let mut collections = readings.flatten().map(|(database, name)| Collection {
        database,
        name,
        is_default_database: database == default_database,
    });
    collections.find(|collection| rules.views().iter().any(|view| view.reads(collection))).ok_or_else(|| {
        let read: Vec<_> = rules.patterns().iter().map(ToString::to_string).collect();
        Refusal::new(Kind::NotFound, format!("No stream of the active rules reads {:?}", excerpt(bare(typed))))
            .with_details(format!("they read {}", read.join(", ")))
    })
}

/// One document, as both databases have it.
pub struct Found {
    /// The replicator stores nothing of a document that gives no row, so this may be empty.
    pub ledger: Vec<LedgerRow>,
    /// The document as MongoDB has it now, or a sentence on why there is none.
    pub present: Result<Bytes, String>,
}

/// Takes the first reading of the typed `_id` that either database knows.
pub async fn find(
    source: &Source,
    inspector: &Inspector,
    collection: &Collection<'_>,
    typed_id: &str,
) -> Result<Found, Refusal> {
    let namespace = Namespace { database: collection.database.into(), name: collection.name.into() };
    let database = (!collection.is_default_database).then_some(collection.database);
    let stored = inspector.collections().await.map_err(unavailable)?;
    let stored = stored.iter().find(|each| each.name == collection.name && each.database.as_deref() == database);
    // Once MongoDB has failed it is not asked again, since each try may take seconds.
    let mut failure = None;
    for wrapped in id_readings(typed_id).into_iter().filter_map(|id| doc! { "_id": id }.to_vec().ok()) {
        let mut present = None;
        if failure.is_none() {
            match source.document(&namespace, Id::of(&wrapped).map_err(unavailable)?).await {
                Ok(found) => present = found,
                Err(error) => failure = Some(error),
            }
        }
        let mut id = Vec::new();
        Id::of(present.as_deref().unwrap_or(&wrapped)).map_err(unavailable)?.write_key(&mut id);
        let ledger = match stored {
            Some(stored) => inspector.ledger_rows(&DocumentKey::new(stored.id, &id)).await.map_err(unavailable)?,
            None => Vec::new(),
        };
        if present.is_some() || !ledger.is_empty() {
            let absence = || match &failure {
                Some(error) => format!("MongoDB cannot be read, so the answer is not explained: {error}"),
                None => "MongoDB no longer has this document, and replication has yet to remove it.".into(),
            };
            return Ok(Found { ledger, present: present.ok_or_else(absence) });
        }
    }
    if let Some(error) = failure {
        return Err(unavailable(error));
    }
    let missing = format!("{namespace} has no document with the _id {}", excerpt(bare(typed_id)));
    Err(Refusal::new(Kind::NotFound, missing)
        .with_details("capitals count, and a row's id on a device may come from another field than _id"))
}

/// Unlike a client, an operator is told the cause.
pub fn unavailable(cause: impl ToString) -> Refusal {
    Refusal::new(Kind::Unavailable, cause.to_string())
}

/// A stored document as an operator would type it into a trace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct DocumentName {
    pub collection: String,
    /// The `_id` in Extended JSON. It is `None` if it is so long that only its hash is stored.
    pub id: Option<String>,
}

impl DocumentName {
    pub fn new(key: &DocumentKey, collections: &[sakia_storage::Collection]) -> Self {
        let collection = collections.iter().find(|each| each.id == key.collection());
        let wrapped = key.id().and_then(Id::wrapped_from_key);
        let id = wrapped.and_then(|wrapped| bson::Document::try_from(wrapped).ok()?.remove("_id"));
        Self {
            collection: collection.map_or_else(|| "a dropped collection".into(), |each| each.qualified_name()),
            id: id.map(|id| id.into_relaxed_extjson().to_string()),
        }
    }
}

impl fmt::Display for DocumentName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.id {
            Some(id) => write!(out, "`{id}` of `{}`", self.collection),
            None => write!(out, "one with a long _id of `{}`", self.collection),
        }
    }
}

pub fn readable(bytes: &[u8]) -> String {
    if bytes.len() > BYTES_SHOWN {
        return format!("A document of {} bytes, which is too large to show", bytes.len());
    }
    match bson::Document::from_reader(bytes) {
        Ok(document) => format!("{:#}", Bson::from(document).into_relaxed_extjson()),
        Err(error) => format!("A document that cannot be shown: {error}"),
    }
}
