//! What a set of rules finds in the source, for diagnostics, plans and `test-connection`.

use std::collections::BTreeMap;

use sakia_rules::{CollectionPattern, View, ViewKind};
use sakia_source::{Collection, Error, Pattern, Source};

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
        for CollectionPattern { database, name, is_prefix } in view.patterns() {
            let database = database.as_deref().unwrap_or(default_database).to_owned();
            let pattern = Pattern { database, name: name.clone(), is_prefix: *is_prefix };
            let new =
                Table { pattern: pattern.clone(), feeds_buckets: false, feeds_lookups: false, collections: Vec::new() };
            let table = tables.entry(pattern).or_insert(new);
            match view.kind() {
                ViewKind::Bucket => table.feeds_buckets = true,
                ViewKind::Lookup => table.feeds_lookups = true,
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
        table.collections = found.iter().filter(|one| table.pattern.matches(&one.namespace)).cloned().collect();
    }
    Ok(())
}

/// How an operator turns post-images on.
pub fn post_image_command(collection: &Collection) -> String {
    let name = serde_json::Value::from(collection.namespace.name.as_str());
    format!("db.runCommand({{ collMod: {name}, changeStreamPreAndPostImages: {{ enabled: true }} }})")
}
