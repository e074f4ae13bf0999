//! The indexes that the subqueries of write rules need. Without one, each upload reads a whole collection.

use std::{collections::BTreeSet, fmt};

use bson::{RawDocument, RawDocumentBuf, doc};
use sakia_rules::writes::WriteRules;
use serde_json::Value as Json;

use super::{fault::Fault, session::MongoSession};

const NAMESPACE_NOT_FOUND: i32 = 26;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MissingIndex {
    pub database: String,
    pub collection: String,
    pub paths: Vec<String>,
    /// Whether it serves the search for the children of a parent that is inserted.
    pub finds_orphans: bool,
}

impl fmt::Display for MissingIndex {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quoted = |name: &String| Json::from(name.as_str());
        let keys: Vec<_> = self.paths.iter().map(|path| format!("{}: 1", quoted(path))).collect();
        let reader =
            if self.finds_orphans { "the search for a new parent's orphans in" } else { "a write rule's subquery on" };
        write!(
            out,
            "no index serves {reader} `{}`, so each upload that needs it reads the whole collection. \
            Run db.getSiblingDB({}).getCollection({}).createIndex({{ {} }})",
            self.collection,
            quoted(&self.database),
            quoted(&self.collection),
            keys.join(", ")
        )
    }
}

pub async fn missing(session: &mut MongoSession, rules: &WriteRules) -> Result<BTreeSet<MissingIndex>, Fault> {
    let mut missing = BTreeSet::new();
    for lookup in &rules.lookups {
        let paths = lookup.paths();
        // The compiler warns of a subquery that no index could serve.
        if paths.is_empty() || paths.contains(&"_id") {
            continue;
        }
        let collection = lookup.collection().name.clone();
        let database = lookup.collection().database.as_deref().unwrap_or(session.database()).to_owned();
        let indexes = match session.few_in(&database, doc! { "listIndexes": &collection }).await {
            Err(fault) if fault.code() == Some(NAMESPACE_NOT_FOUND) => Vec::new(),
            indexes => indexes?,
        };
        if !is_served(&paths, &indexes) {
            let paths = lookup.index().into_iter().map(str::to_owned).collect();
            missing.insert(MissingIndex { database, collection, paths, finds_orphans: lookup.finds_orphans });
        }
    }
    Ok(missing)
}

/// Whether MongoDB can use one of a collection's indexes to match one of the paths.
fn is_served(paths: &[&str], indexes: &[RawDocumentBuf]) -> bool {
    fn collation(index: &RawDocumentBuf) -> Option<&RawDocument> {
        index.get_document("collation").ok()
    }
    // A query has its collection's collation, and so has the index of `_id`.
    let own = indexes.iter().find(|index| index.get_str("name").is_ok_and(|name| name == "_id_")).and_then(collation);
    let serves = |index: &RawDocumentBuf| {
        let (first, kind) = index.get_document("key").ok()?.iter().next()?.ok()?;
        let is_usable = collation(index) == own
            && index.get_document("partialFilterExpression").is_err()
            && !index.get_bool("hidden").unwrap_or(false)
            && kind.as_str().is_none_or(|kind| kind == "hashed");
        let covers = |path: &&str| match first.as_str().strip_suffix("$**") {
            Some(prefix) => format!("{path}.").starts_with(prefix),
            None => *path == first.as_str(),
        };
        Some(is_usable && paths.iter().any(covers))
    };
    indexes.iter().any(|index| serves(index) == Some(true))
}

#[cfg(test)]
mod tests {
    use bson::rawdoc;

    use super::*;

    #[test]
    fn only_a_whole_index_that_starts_with_a_matched_field_serves() {
        for (index, expected) in [
            (rawdoc! { "key": { "person": -1, "other": 1 } }, true),
            (rawdoc! { "key": { "$**": 1 } }, true),
            (rawdoc! { "key": { "other": 1, "person": 1 } }, false),
            (rawdoc! { "key": { "person": "2dsphere" } }, false),
            (rawdoc! { "key": { "person": 1 }, "hidden": true }, false),
            (rawdoc! { "key": { "person": 1 }, "partialFilterExpression": { "a": 1 } }, false),
            (rawdoc! { "key": { "person": 1 }, "collation": { "locale": "en" } }, false),
        ] {
            let indexes = [rawdoc! { "name": "_id_", "key": { "_id": 1 } }, index];
            assert_eq!(is_served(&["list", "person"], &indexes), expected, "{:?}", indexes[1]);
        }
    }
}
