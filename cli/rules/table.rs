//! Rows as a table for a terminal.

use std::collections::BTreeSet;

use sakia::observe::logging::escape;
use serde_json::Value;

use super::request::Object;

const CELL_WIDTH_MAX: usize = 40;

/// Rows of id and data as aligned columns.
pub fn table(rows: &[(&str, &str)], limit: usize) -> String {
    let parse = |(id, data): &(&str, &str)| {
        let mut row: Object = serde_json::from_str(data).unwrap_or_default();
        row.shift_insert(0, "id".into(), (*id).into());
        row
    };
    let shown: Vec<_> = rows.iter().take(limit).map(parse).collect();
    let mut seen = BTreeSet::new();
    let names: Vec<_> = shown.iter().flat_map(Object::keys).filter(|name| seen.insert(*name)).collect();
    let value = |value: &Value| value.as_str().map_or_else(|| cell(&value.to_string()), cell);
    let mut lines = vec![names.iter().map(|name| cell(name)).collect::<Vec<_>>()];
    lines.extend(
        shown.iter().map(|row| names.iter().map(|name| row.get(*name).map(value).unwrap_or_default()).collect()),
    );
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..names.len()).map(width).collect();
    let mut text = String::new();
    for line in &lines {
        let padded: String = line.iter().zip(&widths).map(|(cell, width)| format!("  {cell:width$}")).collect();
        text = text + padded.trim_end() + "\n";
    }
    if rows.len() > limit { format!("{text}  and {} more\n", rows.len() - limit) } else { text }
}

fn cell(text: &str) -> String {
    let text = escape(text);
    match text.chars().nth(CELL_WIDTH_MAX) {
        Some(_) => text.chars().take(CELL_WIDTH_MAX - 1).chain(['…']).collect(),
        None => text.into_owned(),
    }
}
