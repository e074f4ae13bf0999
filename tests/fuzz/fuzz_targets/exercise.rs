//! Compiles rules and, if they are valid, runs both of their halves.

use std::sync::Arc;

use sakia_rules::{Collection, Document, Limits, Output, Request};
use serde_json::{Map, Value, json};

pub fn rules(text: &str) {
    let compiled = sakia_rules::compile(text);
    assert_eq!(compiled.rules.is_none(), !compiled.errors.is_empty());
    for diagnostic in compiled.errors.iter().chain(&compiled.warnings) {
        assert!(text.get(diagnostic.span.clone()).is_some(), "a span lies in the text: {diagnostic}");
    }
    let Some(rules) = compiled.rules else { return };

    let document =
        bson::rawdoc! { "_id": "x", "a": i64::MIN, "b": "é\0", "c": [1, 2.5, null, "u"], "d": { "e": true } };
    let collection = Collection { database: "app", name: "t", is_default_database: true };
    let mut output = Output::default();
    for view in rules.views().iter().filter(|view| view.reads(&collection)) {
        view.evaluate(&collection, &Document::new(document.as_bytes(), 0), &mut output);
    }
    for row in output.rows() {
        let is_json = |text| serde_json::from_str::<&serde_json::value::RawValue>(text).is_ok();
        assert!(is_json(row.data) && is_json(row.parameters), "{} {}", row.parameters, row.data);
    }

    let values: Map<String, Value> = serde_json::from_value(json!({ "sub": "u", "a": [1, "u"], "b": {} })).unwrap();
    let request =
        Request { claims: values.clone(), parameters: values, include_defaults: true, subscriptions: Vec::new() };
    let _ = rules.resolve(&request, Limits { buckets: 100, lookup_results: 100 }, &mut |_, _| {
        Some(Arc::from(["[1]".to_owned()]))
    });
}
