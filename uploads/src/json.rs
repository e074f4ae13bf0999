//! Reads the JSON of devices.

use serde_json::Value as Json;

use crate::limits::VALUES_MAX;

/// Nesting ends at 128 levels.
pub fn parse(text: &str) -> serde_json::Result<Json> {
    sakia_rules::read_json(text, VALUES_MAX)
}

/// Equal for values that differ only in the order of keys.
pub fn canonical(mut json: Json) -> String {
    json.sort_all_objects();
    json.to_string()
}
