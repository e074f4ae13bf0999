use std::collections::BTreeSet;

use bson::{Bson, RawDocumentBuf};
use sakia_rules::{Collection, Document, Limits, Preview, Request, ResolveError, Rules, Subscription, compile};
use serde_json::Value;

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
                preview.feed(&collection(name), &Document::new(raw(document).as_bytes()), |row| {
                    rows.insert((row.table, row.id, sorted(&row.data)));
                });
            }
        }
    }
    Ok(rows)
}
