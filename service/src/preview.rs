//! The rows that a request gets from the source or from a file, with no storage and no running service.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, bail};
use bson::{Bson, RawDocumentBuf};
use sakia_rules::{Collection, Document, Preview, PreviewRow};
use sakia_source::Source;
use serde_json::{Map, Value};

use crate::config::read_text;
use crate::deploy::survey::{in_rules, matching};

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
            let mut scan = source.scan(&found, None).await?;
            while let Some(page) = scan.next().await? {
                page.iter()
                    .for_each(|document| previewed.feed(&mut preview, &collection, &Document::new(document, now)));
            }
        }
    }
    Ok(previewed.finish(&preview))
}

pub fn from_file(path: &Path, default_database: &str, mut preview: Preview, now: i64) -> Result<Previewed> {
    let collections = parse_documents(&read_text(path)?).with_context(|| format!("cannot read {}", path.display()))?;
    let mut previewed = Previewed::default();
    while preview.next_pass()?.is_some() {
        for (key, documents) in &collections {
            let (database, name) = key.split_once('.').unwrap_or((default_database, key));
            let collection = Collection { database, name, is_default_database: database == default_database };
            documents.iter().for_each(|document| {
                previewed.feed(&mut preview, &collection, &Document::new(document.as_bytes(), now))
            });
        }
    }
    Ok(previewed.finish(&preview))
}

fn parse_documents(text: &str) -> Result<Vec<(String, Vec<RawDocumentBuf>)>> {
    const SHAPE: &str = r#"expected JSON such as {"cards": [{"_id": "c1"}]}"#;
    let collections: Map<String, Value> = serde_json::from_str(text).context(SHAPE)?;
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
    collections.into_iter().map(collection).collect()
}
