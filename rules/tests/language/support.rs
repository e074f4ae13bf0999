use std::collections::BTreeSet;

use bson::{Bson, RawDocumentBuf};
use proptest::test_runner::{Config as ProptestConfig, RngSeed};
use sakia_rules::writes::{Action, Writer};
use sakia_rules::{Collection, Document, Limits, Output, Preview, Request, ResolveError, Rules, Subscription, compile};
use serde_json::{Value, json};

pub const LIMITS: Limits = Limits { buckets: 10_000, lookup_results: 10_000 };

/// Table, id, and data with its keys sorted.
pub type Rows = BTreeSet<(String, String, String)>;

pub fn rules(text: &str) -> Rules {
    let compiled = compile(text);
    compiled.rules.unwrap_or_else(|| panic!("{:#?} in\n{text}", compiled.errors))
}

pub fn raw(document: &Value) -> RawDocumentBuf {
    let Ok(Bson::Document(document)) = Bson::try_from(document.clone()) else { panic!("not a document: {document}") };
    RawDocumentBuf::try_from(&document).unwrap()
}

pub fn collection(name: &str) -> Collection<'_> {
    let (database, name) = name.split_once('.').unwrap_or(("app", name));
    Collection { database, name, is_default_database: database == "app" }
}

pub fn sorted(data: &str) -> String {
    let mut data: Value = serde_json::from_str(data).unwrap_or_else(|error| panic!("{error} in {data}"));
    data.sort_all_objects();
    data.to_string()
}

/// A request from a client in the form of the recorded cases, where every key is optional.
pub fn request(client: &Value) -> Request {
    let subscription = |each: &Value| Subscription {
        stream: each["stream"].as_str().unwrap().to_owned(),
        parameters: each["parameters"].as_object().cloned(),
        priority: each["priority"].as_i64().map(|priority| priority as i32),
    };
    Request {
        claims: client["claims"].as_object().cloned().unwrap_or_default(),
        parameters: client["parameters"].as_object().cloned().unwrap_or_default(),
        include_defaults: client["include_defaults"] != false,
        subscriptions: client["subscriptions"].as_array().into_iter().flatten().map(subscription).collect(),
    }
}

pub fn try_rows(rules: &Rules, documents: &Value, client: &Value) -> Result<Rows, ResolveError> {
    let (request, mut rows) = (request(client), Rows::new());
    let mut preview = Preview::new(rules, &request, LIMITS);
    while preview.next_pass()?.is_some() {
        for (name, documents) in documents.as_object().unwrap() {
            for document in documents.as_array().unwrap() {
                preview.feed(&collection(name), &Document::new(raw(document).as_bytes(), 0), |row| {
                    rows.insert((row.table, row.id, sorted(&row.data)));
                });
            }
        }
    }
    Ok(rows)
}

pub fn rows(text: &str, documents: &Value, client: &Value) -> Rows {
    try_rows(&rules(text), documents, client).unwrap()
}

pub fn ids(text: &str, documents: &Value, client: &Value) -> Vec<String> {
    rows(text, documents, client).into_iter().map(|(_, id, _)| id).collect()
}

/// A file with one default stream of edition 3.
pub fn stream(query: &str) -> String {
    json!({"config": {"edition": 3}, "streams": {"main": {"auto_subscribe": true, "query": query}}}).to_string()
}

pub fn definition(parameters: Value, data: &str) -> String {
    json!({"bucket_definitions": {"main": {"parameters": parameters, "data": [data]}}}).to_string()
}

/// One condition on the collection `t` in each place that can have one, as a file that gives Ann its rows.
pub fn placements(condition: &str) -> [String; 4] {
    let old = |text: String| text.replacen('{', r#"{"config":{"edition":2},"#, 1);
    [
        stream(&format!("SELECT _id AS id FROM t WHERE {condition}")),
        stream(&format!("SELECT _id AS id FROM t WHERE _id IN (SELECT _id FROM t WHERE {condition})")),
        old(definition(json!("SELECT"), &format!("SELECT _id AS id FROM t WHERE {condition}"))),
        old(definition(
            json!(format!("SELECT _id FROM t WHERE {condition}")),
            "SELECT _id AS id FROM t WHERE _id = bucket._id",
        )),
    ]
}

/// A file whose only rule says which documents of `t` may be deleted.
pub fn write_rule(condition: &str) -> String {
    json!({"config": {"edition": 3}, "streams": {}, "writes": {"t": {"delete": condition}}}).to_string()
}

/// Whether a condition without subqueries lets this client write this document.
pub fn may_write(condition: &str, document: &Value, client: &Value) -> bool {
    let rules = rules(&write_rule(condition));
    let condition = rules.writes().unwrap().tables[0].condition(Action::Delete).unwrap();
    let writer = Writer { claims: &request(client).claims, collection: collection("t") };
    condition.holds(writer, &Document::new(raw(document).as_bytes(), 0), &mut |_, _| None).unwrap()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Sent,
    /// The condition does not hold.
    Left,
    /// It is withheld and reported.
    Reported,
}

/// Checks what becomes of a document in a stream, a subquery, both queries of a bucket definition, and a write rule.
pub fn check_fate(condition: &str, mut document: Value, expected: Fate) {
    document["_id"] = "x".into();
    for text in placements(condition) {
        let is_sent = !ids(&text, &json!({"t": [document]}), &ann()).is_empty();
        let mut output = Output::default();
        for view in rules(&text).views() {
            view.evaluate(&collection("t"), &Document::new(raw(&document).as_bytes(), 0), &mut output);
        }
        let found = (is_sent, !output.problems().is_empty());
        assert_eq!(found, (expected == Fate::Sent, expected == Fate::Reported), "{document} in {text}");
    }
    assert_eq!(may_write(condition, &document, &ann()), expected == Fate::Sent, "{document} under {condition}");
}

pub fn ann() -> Value {
    json!({"claims": {"sub": "ann"}})
}

/// The JSON of an expression over one document, or `None` if the column is left out.
pub fn value(expression: &str, document: Value) -> Option<String> {
    let rows = rows(&stream(&format!("SELECT {expression} AS v FROM t")), &json!({"t": [document]}), &ann());
    let (_, _, data) = rows.first().unwrap_or_else(|| panic!("{expression} gives no row"));
    serde_json::from_str::<Value>(data).unwrap().get("v").map(Value::to_string)
}

/// The first error of a file that must be refused.
pub fn refusal(text: &str) -> String {
    let compiled = compile(text);
    assert!(compiled.rules.is_none(), "accepted: {}", &text[..text.len().min(500)]);
    compiled.errors[0].message.clone()
}

/// What the last view makes of raw BSON in the collection `t`.
pub fn evaluate(rules: &Rules, bytes: &[u8]) -> Output {
    let mut output = Output::default();
    rules.views().last().unwrap().evaluate(&collection("t"), &Document::new(bytes, 0), &mut output);
    output
}

pub fn config(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}
