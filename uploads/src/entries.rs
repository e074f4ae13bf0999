//! What lookups hold, counted by the documents that give each result.
//!
//! MongoDB is read once, as it was before the transaction. Adding the counts of what earlier operations changed gives
//! the lookups as they would be by now, with no write and no further read.

use std::{collections::HashMap, sync::Arc};

use sakia_rules::{Collection, Document, Output, writes::LiveLookup};

/// A lookup's index, and the values that are looked up.
pub type LookupKey = (usize, String);

const ENTRY_BYTES: usize = 32;

#[derive(Default)]
pub struct Entries(HashMap<LookupKey, HashMap<String, i64>>);

impl Entries {
    /// Notes that a key has been read, and has no results so far.
    pub fn open(&mut self, key: LookupKey) {
        self.0.entry(key).or_default();
    }

    /// Adds `count` to each entry that the document gives under a key that is wanted. Returns the bytes of the new ones.
    pub fn count(
        &mut self,
        (index, lookup): (usize, &LiveLookup),
        collection: &Collection,
        document: &Document,
        count: i64,
        is_wanted: impl Fn(&str) -> bool,
    ) -> usize {
        let mut added = 0;
        let mut output = Output::default();
        lookup.view().evaluate(collection, document, &mut output);
        for row in output.rows().filter(|row| is_wanted(row.parameters)) {
            let results = self.0.entry((index, row.parameters.to_owned())).or_default();
            let before = results.len();
            *results.entry(row.data.to_owned()).or_default() += count;
            added += (results.len() - before) * (ENTRY_BYTES + row.data.len());
        }
        added
    }

    /// `None` if the key has not been read.
    pub fn results(&self, key: &LookupKey, changes: &Self) -> Option<Arc<[String]>> {
        let mut counts: HashMap<&String, i64> = HashMap::new();
        for (result, count) in self.0.get(key)?.iter().chain(changes.0.get(key).into_iter().flatten()) {
            *counts.entry(result).or_default() += count;
        }
        Some(counts.into_iter().filter(|(_, count)| *count > 0).map(|(result, _)| result.clone()).collect())
    }
}
