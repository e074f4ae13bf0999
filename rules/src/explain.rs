//! Why a document is, or is not, in a stream's buckets.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::{
    collection::Collection,
    eval::{Context, Output},
    ir::Branch,
    stream::SyncStream,
    value::{Document, Fault},
    view::View,
};

/// How many times at which a window turns are tried for one that changes the rows.
const TURNS_MAX: usize = 64;

/// What one `OR` branch of one query makes of a document.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Verdict {
    /// An index in `Rules::views`.
    pub view: usize,
    /// The parameters of the buckets that get a row.
    pub buckets: Vec<String>,
    /// The SQL of the conditions that tie those parameters to a client, in their order.
    pub matches: Vec<String>,
    /// What keeps the document out, in a sentence that quotes the rules. Set exactly when `buckets` is empty.
    pub obstacle: Option<String>,
}

/// What time alone will do to a document's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Change {
    /// In seconds since 1970.
    pub at: i64,
    /// How many rows, each counted once for each of its buckets, come and go then.
    pub entering: usize,
    pub leaving: usize,
}

impl View {
    /// What each branch of each query makes of the document. `index` is the view's own in `Rules::views`.
    pub fn explain(&self, index: usize, collection: &Collection, document: &Document) -> Vec<Verdict> {
        let mut verdicts = Vec::new();
        let mut output = Output::default();
        // A document that yields too much loses its rows from all branches.
        self.evaluate(collection, document, &mut output);
        let excess = output.problems().last().filter(|_| output.rows().len() == 0).cloned();
        for query in self.queries().iter().filter(|query| query.pattern.matches(collection)) {
            for branch in &query.branches {
                let context = || Context::of_document(collection, document, self.format());
                output.clear();
                output.add_branch(&mut context(), query, branch);
                let mut buckets: Vec<_> = output.rows().map(|row| row.parameters.to_owned()).collect();
                buckets.sort_unstable();
                buckets.dedup();
                let obstacle = match buckets.is_empty() {
                    true => output.problems().first().cloned().or_else(|| obstacle(&mut context(), branch).ok()),
                    false => excess.clone().inspect(|_| buckets.clear()),
                };
                let matches = branch.keys.iter().map(|key| key.text.to_string()).collect();
                verdicts.push(Verdict { view: index, buckets, matches, obstacle });
            }
        }
        verdicts
    }

    /// The first time after the document's `now` at which it enters or leaves the view with no write.
    pub fn forecast(&self, collection: &Collection, document: &Document) -> Option<Change> {
        let rows_at = |now| {
            let mut output = Output::default();
            self.evaluate(collection, &document.at(now), &mut output);
            let rows = output.rows().map(|row| (row.parameters.to_owned(), row.table.to_owned(), row.digest));
            (rows.collect::<BTreeSet<_>>(), output.next_change())
        };
        let (present, mut next) = rows_at(document.now());
        for _ in 0..TURNS_MAX {
            let at = next?;
            let (rows, after) = rows_at(at);
            if rows != present {
                let entering = rows.difference(&present).count();
                return Some(Change { at, entering, leaving: present.difference(&rows).count() });
            }
            next = after;
        }
        None
    }
}

impl SyncStream {
    /// Empty if no query of the stream outputs this collection.
    pub fn explain(&self, collection: &Collection, document: &Document) -> Vec<Verdict> {
        self.worded.iter().flat_map(|(index, view)| view.explain(*index, collection, document)).collect()
    }
}

/// For a branch that gives no row and has no fault.
fn obstacle<'a>(context: &mut Context<'a>, branch: &'a Branch) -> Result<String, Fault> {
    for filter in &branch.filters {
        if !context.evaluate(&filter.expr)?.is_true() {
            return Ok(format!("`{}` does not hold", filter.text));
        }
    }
    let mut unmatched = None;
    context.run(branch, &mut |context| {
        for key in &branch.keys {
            if !context.write_key(key, &mut Vec::new())? {
                unmatched = Some(key);
            }
        }
        Ok(())
    })?;
    if let Some(key) = unmatched {
        return Ok(format!("`{}` matches nobody, since the document's value is missing, NULL or binary", key.text));
    }
    if branch.loops.is_empty() {
        return Ok("a value that the subquery selects is missing, NULL or binary".into());
    }
    let tests: Vec<_> = branch.element_filters.iter().map(|filter| &*filter.text).collect();
    let arrays: Vec<_> = branch.loops.iter().map(|each| &*each.source.text).collect();
    Ok(match tests.is_empty() {
        true => format!("`{}` finds no element", arrays.join("` with `")),
        false => format!("`{}` holds for no element", tests.join(" AND ")),
    })
}
