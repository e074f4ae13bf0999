//! The source's collections and fields, from samples.

use std::collections::BTreeSet;

use axum::extract;
use sakia_source::{Error, Pattern, Source};
use serde_json::{Value, json};

use super::{Answer, State, data, source, unavailable};

pub async fn describe(state: extract::State<State>) -> Answer {
    let source = source(&state)?;
    let settings = source.settings();
    let mut schemas = Vec::new();
    for database in source.databases().await.map_err(unavailable)? {
        match tables(source, &database).await {
            // Any privilege gets a database listed, even one that allows no reading.
            Err(error) if error.is_unauthorized() && database != settings.database => {}
            tables => schemas.push(json!({ "name": database, "tables": tables.map_err(unavailable)? })),
        }
    }
    Ok(data(json!({
        "connections": [{ "id": settings.id, "tag": settings.tag, "schemas": schemas }],
        "defaultConnectionTag": settings.tag,
        "defaultSchema": settings.database,
    })))
}

async fn tables(source: &Source, database: &str) -> Result<Vec<Value>, Error> {
    let mut collections =
        source.collections(&[Pattern { database: database.into(), name: String::new(), is_prefix: true }]).await?;
    collections.sort_by(|a, b| a.namespace.cmp(&b.namespace));
    let mut tables = Vec::new();
    for namespace in collections.iter().map(|collection| &collection.namespace) {
        // The second is what the reference service leaves behind.
        if !namespace.name.starts_with("system.") && namespace.name != "_powersync_checkpoints" {
            let columns: Value =
                source.fields(namespace).await?.iter().map(|(name, types)| column(name, types)).collect();
            tables.push(json!({ "name": namespace.name, "columns": columns }));
        }
    }
    Ok(tables)
}

fn column(name: &str, types: &BTreeSet<&str>) -> Value {
    let bit = |kind: &&str| match *kind {
        "Null" | "MinKey" | "MaxKey" => 0,
        "Binary" => 1,
        "Integer" | "Long" | "Boolean" | "Timestamp" => 4,
        "Double" => 8,
        _ => 2,
    };
    let sqlite_type = types.iter().map(bit).fold(0, |all, one| all | one);
    let names = Vec::from_iter(types.iter().copied()).join(" | ");
    json!({ "name": name, "sqlite_type": sqlite_type, "internal_type": names, "type": names, "pg_type": names })
}
