//! Rules and deployments in the shapes that the reference service's tools read.

use std::collections::BTreeMap;
use std::fmt::Display;

use sakia_rules::{Audit, Compiled, Diagnostic, Rules, ViewKind};
use sakia_source::{PostImages, Source};
use sakia_storage::{Deployment, DeploymentState, Problem};
use serde_json::{Value, json};

use super::{State, slot_name};
use crate::deploy::audit;
use crate::deploy::survey::{Table, post_image_command, samples, survey, tables};
use crate::observe::health::{Health, iso_time};

const SKIPPED_LISTED_MAX: usize = 100;

pub fn fatal(message: impl Display) -> Value {
    json!({ "level": "fatal", "message": message.to_string() })
}

fn warning(message: impl Display) -> Value {
    json!({ "level": "warning", "message": message.to_string() })
}

pub fn connection(state: &State, slot_name: &str) -> Value {
    let (id, tag) = state.config.source.as_ref().map_or(("default", "default"), |source| (&source.id, &source.tag));
    json!({ "id": id, "tag": tag, "slot_name": slot_name })
}

/// The status of a rule text, tried on sampled documents.
pub async fn validation(state: &State, text: &str) -> Value {
    let mut compiled = audit::compile(state.source.as_ref(), text).await;
    // If the source cannot be read, the status says so.
    if let (Some(source), Some(rules)) = (&state.source, &compiled.rules)
        && let Ok(samples) = samples(source, rules).await
    {
        let mut audit = Audit::new(rules);
        for sample in &samples {
            sample.documents().for_each(|document| audit.count(&sample.collection(), &document));
        }
        compiled.warn([rules.check_samples(&samples), audit.warnings()].concat());
    }
    status_of(state, state.source.as_ref(), text, &compiled).await
}

/// Without a `source`, the tables are listed unchecked.
async fn status_of(state: &State, source: Option<&Source>, text: &str, compiled: &Compiled) -> Value {
    let located = |mut error: Value, Diagnostic { span, .. }: &Diagnostic| {
        // The tools that read these are JavaScript.
        let offset = |byte| text.get(..byte).unwrap_or(text).encode_utf16().count();
        error["location"] = json!({ "start_offset": offset(span.start), "end_offset": offset(span.end) });
        error
    };
    let mut errors: Vec<Value> = compiled.errors.iter().map(|error| located(fatal(error), error)).collect();
    errors.extend(compiled.warnings.iter().map(|found| located(warning(found), found)));
    let Some(rules) = &compiled.rules else { return json!({ "errors": errors, "connections": [] }) };
    let (tables, failure) = describe_tables(state, source, rules).await;
    let tables: Vec<Value> = tables.into_iter().flat_map(|(_, described)| described).collect();
    errors.extend(failure.map(fatal));
    errors.extend(tables.iter().filter_map(|table| table["errors"].as_array()).flatten().cloned());
    let mut connection = connection(state, "");
    connection["initial_replication_done"] = false.into();
    connection["tables"] = tables.into();
    json!({ "errors": errors, "connections": [connection] })
}

/// The status of its rules, and of their replication.
pub async fn deployment(
    state: &State,
    source: Option<&Source>,
    deployment: &Deployment,
) -> Result<Value, sakia_storage::Error> {
    let (status, skipped) =
        (state.storage.inspect().status().await?, state.storage.inspect().problems(SKIPPED_LISTED_MAX).await?);
    let mut report = status_of(state, source, &deployment.rules, &sakia_rules::compile_stored(&deployment.rules)).await;
    let health = Health::of(&status);
    let is_active = deployment.state == DeploymentState::Active;
    if let Some(connection) = report["connections"].get_mut(0) {
        connection["slot_name"] = slot_name(deployment.version).into();
        connection["initial_replication_done"] = is_active.into();
        connection["replication_lag_seconds"] = health.lag_seconds.into();
        if let (true, Some(lsn), Some(at_ms)) = (is_active, &status.checkpoint_lsn, status.checkpoint_at_ms) {
            connection["last_lsn"] = lsn.as_str().into();
            connection["last_checkpoint_ts"] = iso_time(at_ms).into();
            connection["last_keepalive_ts"] = iso_time(status.committed_at_ms).into();
        }
    }
    if let Value::Array(errors) = &mut report["errors"] {
        errors.extend(health.stall.map(fatal));
        errors.extend(status.report.warnings.iter().map(warning));
        errors.extend(
            skipped
                .iter()
                .map(|Problem { collection, id, reason }| warning(format!("Skipped {collection} {id}: {reason}"))),
        );
    }
    report["skipped_documents"] = json!({ "count": status.problems, "documents": skipped });
    Ok(report)
}

/// What a rule text defines and reads.
pub async fn info(state: &State, compiled: &Compiled) -> Value {
    let Some(rules) = &compiled.rules else {
        return json!({ "valid": false, "errors": compiled.errors.iter().map(ToString::to_string).collect::<Value>() });
    };
    let (tables, _) = describe_tables(state, state.source.as_ref(), rules).await;
    let mut data_tables = BTreeMap::<String, Vec<Value>>::new();
    for view in rules.views().iter().filter(|view| view.kind() == ViewKind::Bucket) {
        for pattern in view.patterns() {
            data_tables
                .entry(pattern.to_string())
                .or_default()
                .push(json!({ "query": format!("stream {}", view.label()) }));
        }
    }
    let mut source_tables = Vec::new();
    for (table, mut described) in tables {
        let mut entry =
            json!({ "schema": table.pattern.database, "pattern": table.name(), "wildcard": table.pattern.is_prefix });
        match table.pattern.is_prefix {
            true => entry["tables"] = described.into(),
            false => entry["table"] = described.pop().into(),
        }
        source_tables.push(entry);
    }
    let definitions: Value = rules.streams().iter().map(|stream| format!("stream {}", stream.name)).collect();
    json!({ "valid": true, "bucket_definitions": definitions, "data_tables": data_tables, "source_tables": source_tables })
}

/// Each table with an entry for each of its collections, and why the source could not be asked.
async fn describe_tables(
    state: &State,
    source: Option<&Source>,
    rules: &Rules,
) -> (Vec<(Table, Vec<Value>)>, Option<sakia_source::Error>) {
    let settings = state.config.source.as_ref();
    let mut tables = tables(rules.views().iter().map(AsRef::as_ref), settings.map_or("", |source| &source.database));
    let failure = match source {
        Some(source) => survey(source, &mut tables).await.err(),
        None => None,
    };
    let post_images = settings.filter(|_| source.is_some() && failure.is_none()).map(|source| source.post_images);
    let described = tables.into_iter().map(|table| {
        let entries = describe_table(&table, post_images);
        (table, entries)
    });
    (described.collect(), failure)
}

/// `post_images` is absent if the source was not asked.
fn describe_table(table: &Table, post_images: Option<PostImages>) -> Vec<Value> {
    let entry = |name: &str, error: Option<Value>| {
        let mut entry = json!({
            "schema": table.pattern.database,
            "name": name,
            "replication_id": ["_id"],
            "data_queries": table.feeds_buckets,
            "parameter_queries": table.feeds_lookups,
            "errors": Vec::from_iter(error),
        });
        if table.pattern.is_prefix {
            entry["pattern"] = table.name().into();
        }
        entry
    };
    if table.collections.is_empty() {
        return vec![entry(&table.name(), post_images.map(|_| warning(table.absence())))];
    }
    let entries = table.collections.iter().map(|collection| {
        let namespace = &collection.namespace;
        let error = match post_images.filter(|_| !collection.has_post_images) {
            Some(PostImages::ReadOnly) => {
                Some(fatal(format!("{namespace} has no post-images. Run {}", post_image_command(collection))))
            }
            Some(PostImages::AutoConfigure) => {
                Some(warning(format!("{namespace} has no post-images yet. sakia will turn them on")))
            }
            _ => None,
        };
        entry(&namespace.name, error)
    });
    entries.collect()
}
