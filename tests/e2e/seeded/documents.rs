//! What the source holds, as the test knows it.

use std::collections::BTreeMap;

pub const COLLECTIONS: [&str; 7] = ["notices", "todos", "items", "members", "lists", "notes", "posts"];

/// Whole seconds of MongoDB's cluster time.
pub type Second = i64;

/// When a write became visible. Only on a cluster do the two differ, since no reply tells the time of a commit.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub earliest: Second,
    pub latest: Second,
}

/// Every collection has these fields.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fields {
    /// Unique to the write, so that a row tells which one it came from.
    pub n: i32,
    pub person: i32,
    /// The `_id` of its parent: for a note that of an item, and else that of a list.
    pub list: i32,
    pub is_open: bool,
    /// Few documents have one, so that adding its column changes few rows.
    pub tag: Option<i32>,
    /// Stored as the middle of this second. In a plan it counts from the time of the write.
    pub due: Second,
}

/// A collection and an `_id`.
pub type Key = (&'static str, i32);
pub type Documents = BTreeMap<Key, Fields>;

#[derive(Clone, Copy, Debug)]
pub struct Write {
    pub key: Key,
    /// `None` deletes.
    pub fields: Option<Fields>,
}

pub fn applied(documents: &Documents, writes: &[Write]) -> Documents {
    let mut documents = documents.clone();
    for write in writes {
        match write.fields {
            Some(fields) => documents.insert(write.key, fields),
            None => documents.remove(&write.key),
        };
    }
    documents
}

pub fn wall_clock() -> Second {
    bson::DateTime::now().timestamp_millis() / 1000
}

/// A plan's writes as they are made now.
pub fn dated(writes: &[Write]) -> Vec<Write> {
    let now = wall_clock();
    let date = |fields: Fields| Fields { due: now + fields.due, ..fields };
    writes.iter().map(|write| Write { key: write.key, fields: write.fields.map(date) }).collect()
}
