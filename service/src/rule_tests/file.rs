//! The file of documents and expectations. Whatever could make a test pass by checking nothing is an error.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use sakia_rules::yaml::{self, Content, Yaml};
use sakia_uploads::{Code, Upload};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::preview::{Documents, parse_time};

type Object = Map<String, Value>;

pub struct TestFile {
    pub(super) documents: Documents,
    pub(super) tests: Vec<Test>,
}

pub(super) struct Test {
    pub name: String,
    pub claims: Object,
    pub at: Option<Timestamp>,
    pub expectation: Expectation,
}

pub(super) enum Expectation {
    /// All that a device gets: by table and id, the whole row or `None` for any columns.
    Rows {
        parameters: Object,
        subscribe: Vec<Subscription>,
        rows: BTreeMap<(String, String), Option<Object>>,
    },
    Upload {
        upload: Upload,
        refusal: Option<Code>,
        message: Option<String>,
    },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Subscription {
    pub stream: String,
    pub parameters: Option<Object>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenFile {
    #[serde(default)]
    documents: Object,
    tests: Vec<WrittenTest>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenTest {
    name: String,
    user: Option<Value>,
    #[serde(default)]
    claims: Object,
    at: Option<Value>,
    #[serde(default)]
    parameters: Object,
    #[serde(default)]
    subscribe: Vec<Subscription>,
    rows: Option<BTreeMap<String, Vec<Value>>>,
    upload: Option<Value>,
    result: Option<String>,
    message: Option<String>,
}

impl TestFile {
    pub fn parse(text: &str) -> Result<Self> {
        let yaml = yaml::parse_with_tags(text, &[]).map_err(|error| anyhow!("{error}"))?;
        let json = to_json(&yaml.context("it is empty. Start with `documents:` and `tests:`")?)?;
        let WrittenFile { documents, tests } = serde_path_to_error::deserialize(json)?;
        ensure!(!tests.is_empty(), "`tests` is empty, so nothing would be checked");
        let read = |test: WrittenTest| {
            let name = test.name.clone();
            test.read().with_context(|| format!("test `{name}`"))
        };
        Ok(Self {
            documents: Documents::from_json(documents)?,
            tests: tests.into_iter().map(read).collect::<Result<_>>()?,
        })
    }
}

impl WrittenTest {
    fn read(self) -> Result<Test> {
        let Self { name, user, mut claims, at, parameters, subscribe, rows, upload, result, message } = self;
        claims.extend(user.map(|user| ("sub".into(), user)));
        ensure!(claims.contains_key("sub"), "it needs a `user`, who is the `sub` of the token");
        let at = at.map(|at| parse_time(&as_text(&at)).map_err(|why| anyhow!("`at`: {why}"))).transpose()?;
        let expectation = match (rows, upload, result) {
            (Some(rows), None, None) if message.is_none() => {
                Expectation::Rows { parameters, subscribe, rows: expected_rows(rows)? }
            }
            (None, Some(crud), Some(result)) if parameters.is_empty() && subscribe.is_empty() => {
                let refusal = expected_refusal(&result)?;
                ensure!(refusal.is_some() || message.is_none(), "only a refusal has a `message`");
                Expectation::Upload { upload: transaction(crud)?, refusal, message }
            }
            _ => bail!(
                "it needs either `rows`, which may come with `parameters` and `subscribe`, or `upload` and `result`, \
                 which may come with `message`. For a user who gets nothing, write `rows: {{}}`"
            ),
        };
        Ok(Test { name, claims, at, expectation })
    }
}

fn expected_rows(tables: BTreeMap<String, Vec<Value>>) -> Result<BTreeMap<(String, String), Option<Object>>> {
    let mut expected = BTreeMap::new();
    for (table, row) in tables.iter().flat_map(|(table, rows)| rows.iter().map(move |row| (table, row))) {
        let (id, columns) = match row.clone() {
            Value::Object(mut columns) => {
                (columns.shift_remove("id").with_context(|| format!("a row of `{table}` has no `id`"))?, Some(columns))
            }
            id => (id, None),
        };
        ensure!(expected.insert((table.clone(), as_text(&id)), columns).is_none(), "`{table}` lists {id} twice");
    }
    Ok(expected)
}

fn expected_refusal(result: &str) -> Result<Option<Code>> {
    if result == "accepted" {
        return Ok(None);
    }
    let code = serde_json::from_value(result.into()).ok().map(Some);
    code.with_context(|| {
        format!("`result` is `{result}`: write `accepted`, `UNAUTHORIZED`, `INVALID_DATA` or `NOT_FOUND`")
    })
}

fn transaction(crud: Value) -> Result<Upload> {
    ensure!(crud != json!([]), "`upload` is empty");
    Upload::of_operations(&crud.to_string()).map_err(|why| anyhow!("`upload`: {why}"))
}

fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// A plain scalar is a number, a boolean or null if JSON would read it so. Anything else is text.
fn to_json(yaml: &Yaml) -> Result<Value> {
    Ok(match &*yaml.content {
        Content::Scalar(scalar) => match scalar.plain() {
            Some("" | "~") => Value::Null,
            plain => plain.and_then(|text| text.parse().ok()).unwrap_or_else(|| scalar.text.as_str().into()),
        },
        Content::List(items) => items.iter().map(to_json).collect::<Result<_>>()?,
        Content::Map(entries) => {
            let mut object = Object::new();
            for (key, value) in entries {
                let Content::Scalar(name) = &*key.content else { bail!("line {}: a key must be text", key.line) };
                let is_new = object.insert(name.text.clone(), to_json(value)?).is_none();
                ensure!(is_new, "line {}: `{}` is given twice", key.line, name.text);
            }
            object.into()
        }
    })
}
