//! Whether MongoDB's user may do what the write rules allow, and the config has the hook that they ask for.

use std::collections::BTreeMap;
use std::sync::Arc;

use sakia_rules::writes::WriteRules;
use sakia_source::{Settings, Source};
use sakia_storage::Storage;

use super::missing_indexes;
use crate::config::Config;

/// Names every right that is missing, and the cure.
pub async fn missing_rights(settings: &Settings, rules: &WriteRules) -> Result<Option<String>, sakia_source::Error> {
    let privileges = Source::connect(settings).privileges().await?;
    let mut missing: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for need in sakia_uploads::needs(rules, &settings.database) {
        if !privileges.allows(need.action, need.database, need.collection) {
            missing.entry(format!("{}.{}", need.database, need.collection)).or_default().push(need.action);
        }
    }
    let missing: Vec<_> = missing.iter().map(|(name, actions)| format!("{} on {name}", actions.join(", "))).collect();
    let cure = format!(
        "Grant it the role readWrite on {} (on Atlas, under Database Access), or name another user under uploads.username and uploads.password",
        settings.database
    );
    Ok((!missing.is_empty()).then(|| format!("MongoDB's user lacks {}. {cure}", missing.join("; "))))
}

/// Names a table whose uploads would wait for ever, and the cure.
pub fn missing_hook(config: &Config, rules: &WriteRules) -> Option<String> {
    let table = rules.tables.iter().find(|table| table.has_hook && config.hook.is_none())?;
    Some(format!(
        "`{}` has `hook: true`, but the config has no hook. Set uploads.hook.url and uploads.hook.secret",
        table.name
    ))
}

/// For the newest stored rules. Downloads work without these rights and indexes, so a start goes on.
pub async fn warn_of_missing_needs(config: Arc<Config>, storage: Storage) {
    let Ok((active, next)) = storage.inspect().current_deployments().await else { return };
    let rules = next.or(active).and_then(|deployment| sakia_rules::compile_stored(&deployment.rules).rules);
    let Some(writes) = rules.as_ref().and_then(|rules| rules.writes()) else { return };
    let fault = match &config.uploads {
        Some(settings) => missing_rights(settings, writes).await.unwrap_or_else(|error| Some(error.to_string())),
        None => Some("the config names no MongoDB under replication.connections".into()),
    };
    if let Some(fault) = fault.or_else(|| missing_hook(&config, writes)) {
        tracing::error!("uploads will fail: {fault}");
    } else if let Some((settings, rules)) = config.source.as_ref().zip(rules.as_ref()) {
        missing_indexes(settings, rules).await.iter().for_each(|warning| tracing::warn!("{warning}"));
    }
}
