//! Runs each test, and says how the result differs from the expectation.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use sakia_rules::{Preview, Request, Rules};
use sakia_uploads::{Code, Queued, Terms, judge};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::file::{Expectation, Subscription, Test, TestFile};
use crate::preview::{Documents, Previewed};

/// Documents under a plain collection name belong to this database.
pub(super) const DATABASE: &str = "app";

/// By table and id, the columns beside the id.
type Rows = BTreeMap<(String, String), Map<String, Value>>;

#[derive(Debug, Serialize)]
pub struct Verdict {
    pub name: String,
    /// Empty if the test passes.
    pub differences: Vec<String>,
}

impl TestFile {
    /// Each test sees the documents as the file has them. `now` is the time of the tests that name none.
    pub fn run(&self, rules: &Rules, now: Timestamp) -> Vec<Verdict> {
        let verdict = |test: &Test| {
            let differences = test.run(rules, &self.documents, test.at.unwrap_or(now));
            Verdict {
                name: test.name.clone(),
                differences: differences.unwrap_or_else(|error| vec![format!("{error:#}")]),
            }
        };
        self.tests.iter().map(verdict).collect()
    }
}

impl Test {
    fn run(&self, rules: &Rules, documents: &Documents, now: Timestamp) -> Result<Vec<String>> {
        match &self.expectation {
            Expectation::Rows { parameters, subscribe, rows: expected } => {
                let request = Request {
                    claims: self.claims.clone(),
                    parameters: parameters.clone(),
                    include_defaults: true,
                    subscriptions: subscribe.iter().map(|one| subscription(rules, one)).collect::<Result<_>>()?,
                };
                let (rows, problems) = device_rows(rules, &request, documents, now)?;
                let mut differences = compare_rows(expected, &rows);
                if !differences.is_empty() {
                    differences.extend(problems.iter().map(|problem| format!("note: {problem}")));
                }
                Ok(differences)
            }
            Expectation::Upload { upload, refusal, message } => {
                let actual = self.refusal(rules, &upload.transactions[0], documents, now)?;
                let says_it = |own: &String| message.as_ref().is_none_or(|message| own.contains(message));
                if actual.as_ref().map(|(code, _)| *code) == *refusal && actual.iter().all(|(_, own)| says_it(own)) {
                    return Ok(Vec::new());
                }
                let expected = refusal.map(|code| (code, message.clone().unwrap_or_default()));
                Ok(vec![format!("expected: {}", describe(expected)), format!("got:      {}", describe(actual))])
            }
        }
    }

    fn refusal(
        &self,
        rules: &Rules,
        queued: &Queued,
        documents: &Documents,
        now: Timestamp,
    ) -> Result<Option<(Code, String)>> {
        let rules = rules.writes().context("the rules have no `writes` section, so they take no upload")?;
        let terms = Terms { rules, claims: &self.claims, database: DATABASE, now_ms: now.as_millisecond() };
        let documents: Vec<_> = documents.iter(DATABASE).collect();
        Ok(match judge(terms, queued, &documents) {
            Ok(effects) => {
                effects.dropped.first().map(|at| (Code::NotFound, format!("operation {at} finds no document")))
            }
            Err(refused) => Some((refused.error_code, refused.message)),
        })
    }
}

fn subscription(
    rules: &Rules,
    Subscription { stream, parameters }: &Subscription,
) -> Result<sakia_rules::Subscription> {
    ensure!(rules.streams().iter().any(|own| own.name == *stream), "the rules have no stream `{stream}`");
    Ok(sakia_rules::Subscription { stream: stream.clone(), parameters: parameters.clone(), priority: None })
}

/// The rows that a device ends up with, and the errors that withheld others.
pub(super) fn device_rows(
    rules: &Rules,
    request: &Request,
    documents: &Documents,
    now: Timestamp,
) -> Result<(Rows, BTreeSet<String>)> {
    let preview = Preview::new(rules, request, sakia_sync::Limits::default().of_request());
    let Previewed { rows: sent, problems, .. } = documents.preview(DATABASE, preview, now.as_second())?;
    let mut rows = Rows::new();
    // Where several views give one row, the last of these wins on a device.
    for view in rules.precedence() {
        for row in sent.iter().filter(|row| row.view == view) {
            let mut columns: Map<String, Value> = serde_json::from_str(&row.data)?;
            columns.shift_remove("id");
            rows.insert((row.table.clone(), row.id.clone()), columns);
        }
    }
    Ok((rows, problems))
}

fn compare_rows(expected: &BTreeMap<(String, String), Option<Map<String, Value>>>, actual: &Rows) -> Vec<String> {
    let mut differences = Vec::new();
    for key @ (table, id) in expected.keys().chain(actual.keys()).collect::<BTreeSet<_>>() {
        match (expected.get(key), actual.get(key)) {
            (Some(_), None) => differences.push(format!("{table} {id} is not sent")),
            (None, Some(row)) => differences.push(format!("{table} {id} is sent, and should not be: {}", json!(row))),
            (Some(Some(expected)), Some(row)) => {
                for column in expected.keys().chain(row.keys()).collect::<BTreeSet<_>>() {
                    // On a device a column that is absent is NULL.
                    let [wanted, sent] = [expected, row].map(|row| row.get(column).unwrap_or(&Value::Null));
                    if !is_same(wanted, sent) {
                        differences.push(format!("{table} {id} has {column} = {sent}, and should have {wanted}"));
                    }
                }
            }
            _ => {}
        }
    }
    differences
}

/// A device has a boolean as 0 or 1 and an object or array as JSON text, and a test may write either form.
fn is_same(expected: &Value, sent: &Value) -> bool {
    match (expected, sent) {
        (Value::Bool(flag), _) => *sent == u8::from(*flag),
        (Value::Number(own), Value::Number(other)) if own.is_f64() || other.is_f64() => own.as_f64() == other.as_f64(),
        (Value::Array(_) | Value::Object(_), Value::String(text)) => {
            text.parse().is_ok_and(|json: Value| json == *expected)
        }
        _ => expected == sent,
    }
}

fn describe(refusal: Option<(Code, String)>) -> String {
    let Some((code, message)) = refusal else { return "accepted".into() };
    format!("{} {message}", json!(code).as_str().unwrap_or_default()).trim_end().to_owned()
}
