//! Reads the ancestors of a document from MongoDB.

use bson::doc;
use sakia_rules::{Ancestry, Collection, Document, Rules};
use sakia_source::{Error, Id, Namespace, Source};

use super::pasted::id_readings;

/// Adds each one that some view of the rules follows.
pub async fn read(
    source: &Source,
    rules: &Rules,
    (collection, document): (&Collection<'_>, &Document<'_>),
    ancestry: &mut Ancestry,
) -> Result<(), Error> {
    for view in rules.views() {
        while let Some(parent) = ancestry.unread(view, collection, document).pop_first() {
            let database = parent.collection.database.as_ref().unwrap_or(&source.settings().database).clone();
            let namespace = Namespace { database, name: parent.collection.name.clone() };
            let text = serde_json::from_str::<String>(&parent.link).unwrap_or_else(|_| parent.link.clone());
            let mut candidates = Vec::new();
            for id in id_readings(&text) {
                let Ok(wrapped) = doc! { "_id": id }.to_vec() else { continue };
                candidates.extend(source.document(&namespace, Id::of(&wrapped)?).await?.map(Vec::from));
            }
            candidates.dedup();
            ancestry.add(parent, candidates);
        }
    }
    Ok(())
}
