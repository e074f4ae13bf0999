//! The rows that a request gets from the source or from a file, with no storage and no running service.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, bail};
use bson::{Bson, RawDocument, RawDocumentBuf};
use jiff::{Timestamp, civil::DateTime, tz::Offset};
use sakia_rules::{Collection, Document, Preview, PreviewRow};
use sakia_source::Source;
use serde_json::{Map, Value};

use crate::config::read_text;
use crate::deploy::survey::{in_rules, matching, pages};

const SHAPE: &str = r#"expected JSON such as {"cards": [{"_id": "c1"}]}"#;
const PROBLEMS_MAX: usize = 100;

#[derive(Default)]
pub struct Previewed {
    pub rows: BTreeSet<PreviewRow>,
    pub buckets: usize,
    /// The first documents and subscriptions that lost rows to an error.
    pub problems: BTreeSet<String>,
}

impl Previewed {
    fn feed(&mut self, preview: &mut Preview, collection: &Collection, document: &Document) {
        for problem in preview.feed(collection, document, |row| _ = self.rows.insert(row)) {
            if self.problems.len() < PROBLEMS_MAX {
                self.problems.insert(format!("document {} of {}: {problem}", document.describe_id(), collection.name));
            }
        }
    }

    fn finish(mut self, preview: &Preview) -> Self {
        let Some(resolution) = preview.resolution() else { return self };
        self.buckets = resolution.buckets.len();
        for stream in &resolution.streams {
            self.problems.extend(stream.errors.iter().map(|(_, error)| format!("stream {}: {error}", stream.name)));
        }
        self
    }
}

/// The rows that a request gets. Reads each collection that it needs whole, and keeps only what is the request's.
pub async fn from_source(source: &Source, mut preview: Preview<'_>, now: i64) -> Result<Previewed> {
    let mut previewed = Previewed::default();
    while let Some(patterns) = preview.next_pass()? {
        for found in matching(source, &patterns).await? {
            let collection = in_rules(source, &found);
            let mut scan = pages(source, &found).await?;
            while let Some(page) = scan.next().await? {
                page.iter()
                    .for_each(|document| previewed.feed(&mut preview, &collection, &Document::new(document, now)));
            }
        }
    }
    Ok(previewed.finish(&preview))
}

/// Documents that stand for a database, by `collection` or `database.collection`.
pub struct Documents(Vec<(String, Vec<RawDocumentBuf>)>);

impl Documents {
    pub fn read(path: &Path) -> Result<Self> {
        let parse = |text: String| Self::from_json(serde_json::from_str(&text).context(SHAPE)?);
        parse(read_text(path)?).with_context(|| format!("cannot read {}", path.display()))
    }

    /// Each collection has a list of Extended JSON documents.
    pub fn from_json(collections: Map<String, Value>) -> Result<Self> {
        let document = |value: Value| match Bson::try_from(value)? {
            Bson::Document(document) => Ok(RawDocumentBuf::try_from(&document)?),
            _ => bail!("it is not an object"),
        };
        let collection = |(name, documents): (String, Value)| {
            let Value::Array(documents) = documents else { bail!("`{name}` does not hold a list: {SHAPE}") };
            let numbered = |(value, number)| document(value).with_context(|| format!("document {number} of `{name}`"));
            let documents = documents.into_iter().zip(1..).map(numbered).collect::<Result<_>>()?;
            Ok((name, documents))
        };
        Ok(Self(collections.into_iter().map(collection).collect::<Result<_>>()?))
    }

    pub fn iter<'a>(&'a self, default_database: &'a str) -> impl Iterator<Item = (Collection<'a>, &'a RawDocument)> {
        self.0.iter().flat_map(move |(key, documents)| {
            let (database, name) = key.split_once('.').unwrap_or((default_database, key));
            let is_default_database = database == default_database;
            documents.iter().map(move |document| (Collection { database, name, is_default_database }, &**document))
        })
    }

    /// The rows that a request gets of these documents.
    pub fn preview(&self, default_database: &str, mut preview: Preview, now: i64) -> Result<Previewed> {
        let mut previewed = Previewed::default();
        while preview.next_pass()?.is_some() {
            for (collection, document) in self.iter(default_database) {
                previewed.feed(&mut preview, &collection, &Document::new(document.as_bytes(), now));
            }
        }
        Ok(previewed.finish(&preview))
    }
}

/// What `'now'` is to stand for. It is UTC unless it has an offset.
pub fn parse_time(text: &str) -> Result<Timestamp, String> {
    let time = match text.parse() {
        Ok(seconds) => Timestamp::from_second(seconds),
        Err(_) => text.parse().or_else(|_| Offset::UTC.to_timestamp(text.parse::<DateTime>()?)),
    };
    time.map_err(|_| "expected a time such as 2030-01-31 or 2030-01-31T09:00:00Z, or seconds since 1970".into())
}
