//! What a set of rules finds in the source, for checks, plans and diagnostics.

use std::collections::BTreeMap;

use bytes::Bytes;
use sakia_rules::{CollectionPattern, Rules, Sample, View, ViewKind};
use sakia_source::{Collection, Error, Feed, Pattern, Source};

/// How many documents of a collection the rules are tried on.
pub(super) const SAMPLE_DOCUMENTS: i32 = 1000;
const SAMPLE_BYTES_MAX: usize = 8 << 20;

/// One name in a FROM clause.
pub struct Table {
    pub pattern: Pattern,
    pub feeds_buckets: bool,
    pub feeds_lookups: bool,
    /// Empty until [`survey`] has looked.
    pub collections: Vec<Collection>,
}

impl Table {
    /// As the rules spell it.
    pub fn name(&self) -> String {
        format!("{}{}", self.pattern.name, if self.pattern.is_prefix { "%" } else { "" })
    }

    pub fn absence(&self) -> String {
        format!(
            "{}.{} matches no collection. Views and time series cannot be synced",
            self.pattern.database,
            self.name()
        )
    }
}

/// The names that the views read, each once.
pub fn tables<'a>(views: impl IntoIterator<Item = &'a View>, default_database: &str) -> Vec<Table> {
    let mut tables = BTreeMap::new();
    for view in views {
        for pattern in view.patterns().iter().map(|pattern| qualify(pattern, default_database)) {
            let new =
                Table { pattern: pattern.clone(), feeds_buckets: false, feeds_lookups: false, collections: Vec::new() };
            let table = tables.entry(pattern).or_insert(new);
            match view.kind() {
                ViewKind::Bucket => table.feeds_buckets = true,
                ViewKind::Lookup | ViewKind::Parent => table.feeds_lookups = true,
            }
        }
    }
    tables.into_values().collect()
}

/// Fills in the collections that each table stands for.
pub async fn survey(source: &Source, tables: &mut [Table]) -> Result<(), Error> {
    let patterns: Vec<Pattern> = tables.iter().map(|table| table.pattern.clone()).collect();
    let found = source.collections(&patterns).await?;
    for table in tables {
        // As the rules match, whose wildcards pass over MongoDB's own collections.
        let Pattern { database, name, is_prefix } = table.pattern.clone();
        let pattern = CollectionPattern { database: Some(database), name, is_prefix };
        table.collections = found.iter().filter(|one| pattern.matches(&in_rules(source, one))).cloned().collect();
    }
    Ok(())
}

pub fn in_source(source: &Source, pattern: &CollectionPattern) -> Pattern {
    qualify(pattern, &source.settings().database)
}

fn qualify(CollectionPattern { database, name, is_prefix }: &CollectionPattern, default_database: &str) -> Pattern {
    let database = database.as_deref().unwrap_or(default_database).to_owned();
    Pattern { database, name: name.clone(), is_prefix: *is_prefix }
}

pub fn in_rules<'a>(source: &Source, collection: &'a Collection) -> sakia_rules::Collection<'a> {
    let (database, name) = (&collection.namespace.database, &collection.namespace.name);
    sakia_rules::Collection { database, name, is_default_database: *database == source.settings().database }
}

/// The collections that the patterns stand for.
pub async fn matching(source: &Source, patterns: &[CollectionPattern]) -> Result<Vec<Collection>, Error> {
    let wanted: Vec<_> = patterns.iter().map(|pattern| in_source(source, pattern)).collect();
    let mut found = source.collections(&wanted).await?;
    found.retain(|each| patterns.iter().any(|pattern| pattern.matches(&in_rules(source, each))));
    Ok(found)
}

/// Every collection of the databases that the rules name, with documents for those that they read.
pub async fn samples(source: &Source, rules: &Rules) -> Result<Vec<Sample>, Error> {
    let patterns = rules.patterns();
    let whole = |pattern| Pattern { name: String::new(), is_prefix: true, ..in_source(source, pattern) };
    let mut samples = Vec::new();
    for found in source.collections(&patterns.iter().map(whole).collect::<Vec<_>>()).await? {
        let collection = in_rules(source, &found);
        let mut sample = Sample {
            database: collection.database.to_owned(),
            name: collection.name.to_owned(),
            is_default_database: collection.is_default_database,
            now: jiff::Timestamp::now().as_second(),
            documents: Vec::new(),
        };
        if patterns.iter().any(|pattern| pattern.matches(&collection)) {
            let mut bytes = 0;
            let keep = |document: &bson::RawDocument| {
                if bytes < SAMPLE_BYTES_MAX {
                    bytes += document.as_bytes().len();
                    sample.documents.push(document.as_bytes().to_vec());
                }
            };
            source.sample(&found.namespace, SAMPLE_DOCUMENTS, keep).await?;
        }
        samples.push(sample);
    }
    Ok(samples)
}

/// How an operator turns post-images on.
pub fn post_image_command(collection: &Collection) -> String {
    let name = serde_json::Value::from(collection.namespace.name.as_str());
    format!("db.runCommand({{ collMod: {name}, changeStreamPreAndPostImages: {{ enabled: true }} }})")
}

/// A collection's documents, and `None` at their end. MongoDB reads each page while the one before is looked at.
pub async fn pages(source: &Source, collection: &Collection) -> Result<Feed<Option<Vec<Bytes>>>, Error> {
    let mut scan = source.scan(collection, None).await?;
    Ok(Feed::spawn(async move |outlet| {
        while let Some(page) = scan.next().await? {
            outlet.send(Some(page)).await;
        }
        outlet.send(None).await;
        Ok(())
    }))
}
