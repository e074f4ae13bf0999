//! Says which stream wins where two give one row different columns.

use std::collections::HashMap;

use crate::{
    diagnostic::{Note, Notes},
    ir::Query,
    rules::Rules,
};

/// Of the earlier queries of a collection. It keeps a huge file from taking quadratic time.
const RIVALS_MAX: usize = 1000;

struct Source<'a> {
    stream: &'a str,
    view: usize,
    query: &'a Query,
}

pub(crate) fn check(rules: &Rules, warnings: &mut Notes) {
    let ranks: HashMap<usize, usize> = rules.precedence().into_iter().zip(0..).collect();
    let mut sources = Vec::new();
    for stream in rules.streams() {
        for (view, worded) in &stream.worded {
            sources.extend(worded.queries().iter().map(|query| Source { stream: &stream.name, view: *view, query }));
        }
    }
    let mut all: Vec<&Source> = Vec::new();
    let mut wildcards = Vec::new();
    let mut by_collection: HashMap<&str, Vec<&Source>> = HashMap::new();
    for later in &sources {
        let pattern = &later.query.pattern;
        let named = by_collection.entry(&pattern.name).or_default();
        let rivals = if pattern.is_prefix { [&all, &wildcards] } else { [&*named, &wildcards] };
        let is_rival = |earlier: &&&Source| {
            earlier.stream != later.stream && earlier.view != later.view && earlier.query.may_share_rows(later.query)
        };
        let rival = rivals.into_iter().find_map(|rivals| rivals.iter().rev().take(RIVALS_MAX).find(is_rival)).copied();
        if let Some((earlier, projection)) = rival.zip(later.query.projection()) {
            let winner = match ranks[&later.view] > ranks[&earlier.view] {
                true => format!("`{}` wins, being later in the file", later.stream),
                false => format!("`{}` wins, since a stream later in the file repeats it", earlier.stream),
            };
            let table = projection.table.clone().unwrap_or_else(|| pattern.to_string());
            let message = format!(
                "streams `{}` and `{}` can give one row of `{table}` different columns; on a device with both, {winner}",
                earlier.stream, later.stream
            );
            let hint = "select the same columns, or give one of them a table of its own with `FROM … AS name`";
            warnings.add(Note::new(&projection.span, message).hint(hint));
        }
        all.push(later);
        if pattern.is_prefix { wildcards.push(later) } else { named.push(later) }
    }
}
