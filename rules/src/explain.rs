//! Why a document is, or is not, in a stream's buckets.

use serde::Serialize;

use crate::{
    Collection, Document, Output, Stream,
    eval::{Context, Fault},
    plan::Branch,
};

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

impl Stream {
    /// Empty if no query of the stream outputs this collection.
    pub fn explain(&self, collection: &Collection, document: &Document) -> Vec<Verdict> {
        let (mut verdicts, mut output) = (Vec::new(), Output::default());
        for (index, view) in &self.worded {
            // A document that yields too much loses its rows from all branches.
            output.clear();
            view.evaluate(collection, document, &mut output);
            let excess = output.problems().last().filter(|_| output.rows().len() == 0).cloned();
            for query in view.queries.iter().filter(|query| query.pattern.matches(collection)) {
                for branch in &query.branches {
                    let context = || Context::of_document(collection, document, view.format);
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
                    verdicts.push(Verdict { view: *index, buckets, matches, obstacle });
                }
            }
        }
        verdicts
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
    let tests: Vec<_> = branch.element_filters.iter().map(|filter| &*filter.text).collect();
    let arrays: Vec<_> = branch.loops.iter().map(|each| &*each.source.text).collect();
    Ok(match tests.is_empty() {
        true => format!("`{}` finds no element", arrays.join("` with `")),
        false => format!("`{}` holds for no element", tests.join(" AND ")),
    })
}
