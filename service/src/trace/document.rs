//! Finds the document that an operator means.

use bson::{Bson, doc};
use bytes::Bytes;
use sakia_rules::{Collection, Rules};
use sakia_source::{Id, Namespace, Source};
use sakia_sync::refusal::{Kind, Refusal, excerpt};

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

/// As MongoDB has it now.
pub async fn fetch(source: &Source, collection: &Collection<'_>, typed_id: &str) -> Result<Bytes, Refusal> {
    let namespace = Namespace { database: collection.database.into(), name: collection.name.into() };
    for wrapped in id_readings(typed_id).into_iter().filter_map(|id| doc! { "_id": id }.to_vec().ok()) {
        let found = first(source, &namespace, &wrapped).await;
        if let Some(found) = found.map_err(|error| Refusal::new(Kind::Unavailable, error.to_string()))? {
            return Ok(found);
        }
    }
    let missing =
        format!("{}.{} has no document with the _id {}", namespace.database, namespace.name, excerpt(bare(typed_id)));
    Err(Refusal::new(Kind::NotFound, missing)
        .with_details("capitals count, and a row's id on a device may come from another field than _id"))
}

async fn first(
    source: &Source,
    namespace: &Namespace,
    wrapped_id: &[u8],
) -> Result<Option<Bytes>, sakia_source::Error> {
    source.document(namespace, Id::of(wrapped_id)?).await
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
