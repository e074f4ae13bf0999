//! Rows that have their bucket, and the spans by which an arena of text holds them.

use std::ops::Range;

use foldhash::HashSetExt;
use sakia_storage::{ViewId, ViewKey};

#[derive(Clone)]
pub(super) struct RowSpans {
    pub key: ViewKey,
    pub table: Range<usize>,
    pub id: Range<usize>,
    pub data: Range<usize>,
    pub digest: u64,
}

/// One row for one bucket. For a lookup, the table is empty and the id is the value.
#[derive(Clone, Copy)]
pub struct FiledRow<'a> {
    pub key: ViewKey,
    pub table: &'a [u8],
    pub id: &'a [u8],
    pub data: &'a [u8],
    /// Of the data, whatever the order of its columns.
    pub digest: u64,
}

/// What one view holds of one document.
pub struct Placed<'a> {
    /// The document's place in its batch.
    pub document: usize,
    pub view: ViewId,
    /// How many of the document's other rows come before these.
    pub at: usize,
    pub rows: Vec<FiledRow<'a>>,
    /// As the ledger lists them.
    pub index_entries: Vec<u8>,
    /// In a comparison, whether the next rules change what one of its ancestors hands down.
    pub has_edited_ancestor: bool,
}

impl RowSpans {
    pub fn resolve<'a>(&self, text: &'a [u8]) -> FiledRow<'a> {
        let [table, id, data] = [&self.table, &self.id, &self.data].map(|range| &text[range.clone()]);
        FiledRow { key: self.key, table, id, data, digest: self.digest }
    }
}

/// Returns where the new bytes are.
pub(super) fn append(text: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) -> Range<usize> {
    let start = text.len();
    write(text);
    start..text.len()
}

/// A device keeps one entry for each (bucket, table, id) of a document.
pub(super) fn keep_last_of_each<'a, T>(rows: &mut Vec<T>, filed: impl Fn(&T) -> FiledRow<'a>) {
    let mut seen = foldhash::HashSet::with_capacity(rows.len());
    rows.reverse();
    rows.retain(|row| {
        let FiledRow { key, table, id, .. } = filed(row);
        seen.insert((key, table, id))
    });
    rows.reverse();
}
