//! The indexes that write rules need, for `plan`, `check` and the log at start-up.

use sakia_rules::Rules;
use sakia_source::Settings;
use sakia_uploads::Uploader;

/// A warning for each index to create. Uploads work without them, so a failure to list them is only a warning too.
pub async fn missing_indexes(settings: &Settings, rules: &Rules) -> Vec<String> {
    let Some(rules) = rules.writes().filter(|rules| !rules.lookups.is_empty()) else { return Vec::new() };
    match Uploader::new(settings).missing_indexes(rules).await {
        Ok(missing) => missing.iter().map(ToString::to_string).collect(),
        Err(fault) => vec![format!("cannot tell whether indexes serve the subqueries of write rules: {fault}")],
    }
}
