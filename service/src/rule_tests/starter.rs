//! A first test file for rules that `sakia init` has proposed.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use sakia_rules::{Request, Rules};
use serde_json::{Map, Value, json};

use super::run::device_rows;
use crate::preview::Documents;

/// It has one document that belongs to nobody in each collection, and records what a stranger gets of those.
pub fn starter(rules: &Rules) -> Result<String> {
    let patterns = rules.patterns().into_iter().filter(|pattern| pattern.database.is_none() && !pattern.is_prefix);
    let documents: Map<String, Value> = patterns.map(|pattern| (pattern.name, json!([{ "_id": "unowned" }]))).collect();
    let claims = Map::from_iter([("sub".into(), "stranger".into())]);
    let request = Request { claims, parameters: Map::new(), include_defaults: true, subscriptions: Vec::new() };
    let (rows, _) = device_rows(rules, &request, &Documents::from_json(documents.clone())?, Timestamp::now())?;
    let mut ids: BTreeMap<String, Vec<String>> = BTreeMap::new();
    rows.into_keys().for_each(|(table, id)| ids.entry(table).or_default().push(id));

    let collections: String = documents.iter().map(|(name, list)| format!("\n  {}: {list}", json!(name))).collect();
    Ok(format!(
        "\
# `sakia rules test` checks sync.yaml against this file, with no database. Add documents that have owners, and a test
# for each kind of user. docs/testing-rules.md has examples.
documents:{}

tests:
  - name: A stranger gets only what is public
    user: stranger
    rows: {}
",
        if collections.is_empty() { " {}" } else { &collections },
        json!(ids)
    ))
}
