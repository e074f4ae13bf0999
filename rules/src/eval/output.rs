//! A document to the rows of a view.

use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use super::{columns::Columns, context::Context};
use crate::{
    ir::{Branch, Condition, Projection, Query, Yields},
    value::{Fault, bson::damaged, escape::separate},
};

/// What one document may yield in one view.
const ROWS_MAX: usize = 10_000;
const BYTES_MAX: usize = 64 << 20;
/// A row travels in a BSON document of at most 16 MiB.
const ROW_BYTES_MAX: usize = 15 << 20;

/// One row in one bucket, or one entry of a lookup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutputRow<'a> {
    /// A JSON array: the values that name the bucket, or that are looked up. Values that match give equal text.
    pub parameters: &'a str,
    /// Empty in a lookup.
    pub table: &'a str,
    /// Empty in a lookup.
    pub id: &'a str,
    /// A JSON object of the columns. In a lookup, a JSON array of the results.
    pub data: &'a str,
    /// A hash of `data` in which the order of columns does not count.
    pub digest: u64,
}

#[derive(Clone, Default)]
struct Content {
    table: Range<usize>,
    id: Range<usize>,
    data: Range<usize>,
    digest: u64,
}

/// An arena for rows. Reused from one document to the next, it stops allocating.
#[derive(Default)]
pub struct Output {
    text: String,
    rows: Vec<(Range<usize>, Content)>,
    problems: Vec<String>,
    next_change: Option<i64>,
    /// Keys being written, which are not yet known to be UTF-8.
    draft: Vec<u8>,
    columns: Columns,
}

/// What the document has yielded in the view so far.
#[derive(Clone, Copy, Default)]
struct Yielded {
    rows: usize,
    bytes: usize,
    is_too_much: bool,
}

impl Output {
    pub fn clear(&mut self) {
        self.text.clear();
        self.rows.clear();
        self.problems.clear();
        self.next_change = None;
    }

    pub fn rows(&self) -> impl ExactSizeIterator<Item = OutputRow<'_>> {
        let text = |range: &Range<usize>| &self.text[range.clone()];
        self.rows.iter().map(move |(parameters, Content { table, id, data, digest })| OutputRow {
            parameters: text(parameters),
            table: text(table),
            id: text(id),
            data: text(data),
            digest: *digest,
        })
    }

    /// Why rows were withheld.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }

    /// The first second after the document's `now` at which what has been evaluated since [`Self::clear`] may give
    /// other rows or problems, or `None` if it never will. It is never late, and seldom early.
    pub fn next_change(&self) -> Option<i64> {
        self.next_change
    }

    /// A document that yields too much in one of the queries loses its rows in all.
    pub(crate) fn add_document<'a>(&mut self, context: &mut Context<'a>, queries: impl Iterator<Item = &'a Query>) {
        let first = self.rows.len();
        let mut yielded = Yielded::default();
        for query in queries {
            self.add_query(context, query, &query.branches, &mut yielded);
            if yielded.is_too_much {
                self.rows.truncate(first);
                break;
            }
        }
        self.next_change = self.next_change.into_iter().chain(context.next_turn()).min();
    }

    /// Takes back the rows from `first` on.
    pub(crate) fn withhold(&mut self, first: usize, fault: Fault) {
        self.rows.truncate(first);
        self.report(fault);
    }

    pub(crate) fn add_branch<'a>(&mut self, context: &mut Context<'a>, query: &'a Query, branch: &'a Branch) {
        self.add_query(context, query, std::slice::from_ref(branch), &mut Yielded::default());
    }

    fn add_query<'a>(
        &mut self,
        context: &mut Context<'a>,
        query: &'a Query,
        branches: &'a [Branch],
        yielded: &mut Yielded,
    ) {
        if context.document.is_some_and(|(_, document)| document.is_damaged()) {
            return self.report(damaged());
        }
        let mut shared = None;
        for branch in branches {
            let first = self.rows.len();
            let before = *yielded;
            let outcome =
                context.run(branch, &mut |context| self.add_row(context, query, branch, &mut shared, yielded));
            if let Some(fault) = context.passed_fault.take() {
                self.report(fault);
            }
            if let Err(fault) = outcome {
                self.report(fault);
                self.rows.truncate(first);
                if yielded.is_too_much {
                    return;
                }
                *yielded = before;
            }
        }
    }

    fn report(&mut self, fault: Fault) {
        if !self.problems.contains(&fault) {
            self.problems.push(fault);
        }
    }

    /// `shared` keeps a row's text for the other buckets that it goes to.
    fn add_row<'a>(
        &mut self,
        context: &Context<'a>,
        query: &'a Query,
        branch: &'a Branch,
        shared: &mut Option<Content>,
        yielded: &mut Yielded,
    ) -> Result<(), Fault> {
        let Some(parameters) = self.add_keys(context, &branch.keys)? else { return Ok(()) };
        let content = match (&query.yields, &*shared) {
            (_, Some(content)) => content.clone(),
            (Yields::Results(results), _) => match self.add_keys(context, results)? {
                Some(data) => {
                    Content { digest: xxh3_64(self.text[data.clone()].as_bytes()), data, ..Content::default() }
                }
                None => {
                    self.text.truncate(parameters.start);
                    return Ok(());
                }
            },
            (Yields::Rows(projection), _) => {
                let content = self.add_content(context, projection)?;
                *shared = (!projection.reads_elements).then(|| content.clone());
                content
            }
        };
        let bytes = parameters.len() + content.table.len() + content.id.len() + content.data.len();
        self.rows.push((parameters, content));
        yielded.rows += 1;
        yielded.bytes += bytes;
        let excess = if bytes > ROW_BYTES_MAX {
            format!("a row larger than the limit of {} MiB", ROW_BYTES_MAX >> 20)
        } else if yielded.rows > ROWS_MAX {
            format!("more than the limit of {ROWS_MAX} rows")
        } else if yielded.bytes > BYTES_MAX {
            format!("more than the limit of {} MiB of rows, counted over all its buckets", BYTES_MAX >> 20)
        } else {
            return Ok(());
        };
        yielded.is_too_much = true;
        Err(format!("the document yields {excess}"))
    }

    /// Adds a JSON array of keys, unless one of them matches nothing.
    fn add_keys<'a>(&mut self, context: &Context<'a>, keys: &'a [Condition]) -> Result<Option<Range<usize>>, Fault> {
        self.draft.clear();
        self.draft.push(b'[');
        for key in keys {
            separate(&mut self.draft);
            if !context.write_key(key, &mut self.draft)? {
                return Ok(None);
            }
        }
        self.draft.push(b']');
        Ok(Some(append(&mut self.text, &self.draft)))
    }

    fn add_content<'a>(&mut self, context: &Context<'a>, projection: &'a Projection) -> Result<Content, Fault> {
        let Some((collection, document)) = context.document else { return Ok(Content::default()) };
        self.columns.write(context, document, projection)?;
        Ok(Content {
            data: append(&mut self.text, &self.columns.data),
            id: append(&mut self.text, &self.columns.id),
            table: append(&mut self.text, projection.table.as_deref().unwrap_or(collection.name).as_bytes()),
            digest: self.columns.digest,
        })
    }
}

/// Bytes that are not UTF-8 become U+FFFD.
fn append(text: &mut String, bytes: &[u8]) -> Range<usize> {
    let start = text.len();
    // The strict check is the faster one.
    match str::from_utf8(bytes) {
        Ok(valid) => text.push_str(valid),
        Err(_) => text.push_str(&String::from_utf8_lossy(bytes)),
    }
    start..text.len()
}
