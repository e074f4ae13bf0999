//! Which collections exist, and which of them the rules name.

use std::{collections::BTreeSet, fmt};

use bson::{RawDocument, RawDocumentBuf, rawdoc};
use serde::{Deserialize, Serialize};

use crate::{Error, Source, cursor::Cursor};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Namespace {
    pub database: String,
    pub name: String,
}

impl fmt::Display for Namespace {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{}", self.database, self.name)
    }
}

/// One collection, or all whose name has a prefix.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pattern {
    pub database: String,
    pub name: String,
    pub is_prefix: bool,
}

impl Pattern {
    fn matches(&self, namespace: &Namespace) -> bool {
        self.database == namespace.database
            && if self.is_prefix { namespace.name.starts_with(&self.name) } else { namespace.name == self.name }
    }
}

#[derive(Clone, Debug)]
pub struct Collection {
    pub namespace: Namespace,
    /// Hex. It changes when the name comes to mean another collection.
    pub uuid: String,
    pub has_post_images: bool,
    pub is_capped: bool,
}

/// What the names that some patterns match stand for.
#[derive(Debug, Default)]
pub struct Listing {
    pub collections: Vec<Collection>,
    /// Views and time series, which have no change events.
    pub views: Vec<Namespace>,
}

impl Source {
    pub async fn list(&self, patterns: &[Pattern]) -> Result<Listing, Error> {
        let mut listing = Listing::default();
        for database in patterns.iter().map(|pattern| &pattern.database).collect::<BTreeSet<_>>() {
            self.list_into(&mut listing, database, rawdoc! {}).await?;
        }
        let is_wanted = |namespace: &Namespace| patterns.iter().any(|pattern| pattern.matches(namespace));
        listing.collections.retain(|collection| is_wanted(&collection.namespace));
        listing.views.retain(is_wanted);
        Ok(listing)
    }

    /// The collections that match.
    pub async fn collections(&self, patterns: &[Pattern]) -> Result<Vec<Collection>, Error> {
        Ok(self.list(patterns).await?.collections)
    }

    /// `None` unless the name stands for a collection now.
    pub async fn collection(&self, namespace: &Namespace) -> Result<Option<Collection>, Error> {
        let mut listing = Listing::default();
        self.list_into(&mut listing, &namespace.database, rawdoc! { "name": namespace.name.as_str() }).await?;
        Ok(listing.collections.pop())
    }

    async fn list_into(&self, listing: &mut Listing, database: &str, filter: RawDocumentBuf) -> Result<(), Error> {
        let command = rawdoc! { "listCollections": 1, "filter": filter };
        let (mut cursor, mut batch) = Cursor::open(self, database, command, 1).await?;
        while !cursor.is_exhausted() {
            batch.documents.extend(cursor.more().await?.documents);
        }
        for entry in &batch.documents {
            let entry = RawDocument::from_bytes(entry)?;
            let namespace = Namespace { database: database.to_owned(), name: entry.get_str("name")?.to_owned() };
            if entry.get_str("type")? != "collection" {
                listing.views.push(namespace);
                continue;
            }
            let options = entry.get_document("options")?;
            let images = options.get_document("changeStreamPreAndPostImages");
            listing.collections.push(Collection {
                namespace,
                uuid: hex::encode(entry.get_document("info")?.get_binary("uuid")?.bytes),
                has_post_images: images.and_then(|images| images.get_bool("enabled")).unwrap_or(false),
                is_capped: options.get_bool("capped").unwrap_or(false),
            });
        }
        Ok(())
    }

    /// Roughly how many documents a collection holds, from its metadata.
    pub async fn estimate(&self, namespace: &Namespace) -> Result<u64, Error> {
        let reply = self.command(&namespace.database, rawdoc! { "count": namespace.name.as_str() }).await?;
        Ok(reply.get_i32("n").map(i64::from).or_else(|_| reply.get_i64("n"))?.max(0) as u64)
    }

    pub async fn enable_post_images(&self, namespace: &Namespace) -> Result<(), Error> {
        let command =
            rawdoc! { "collMod": namespace.name.as_str(), "changeStreamPreAndPostImages": { "enabled": true } };
        self.command(&namespace.database, command).await.map(drop)
    }
}
