//! Reads the JSON of devices.

use std::borrow::Cow;

use serde_json::Value as Json;

use crate::limits::VALUES_MAX;

/// Nesting ends at 128 levels.
pub fn parse(text: &str) -> serde_json::Result<Json> {
    sakia_rules::read_json(&mend_surrogates(text), VALUES_MAX)
}

/// Equal for values that differ only in the order of keys.
pub fn canonical(mut json: Json) -> String {
    json.sort_all_objects();
    json.to_string()
}

/// Replaces the escape of half a surrogate pair by that of U+FFFD. An app gets one when it cuts text inside an emoji.
pub fn mend_surrogates(text: &str) -> Cow<'_, str> {
    let unit = |at: usize| u16::from_str_radix(text.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let mut mended = Cow::Borrowed(text);
    let mut at = 0;
    while let Some(skipped) = text.as_bytes().iter().skip(at).position(|byte| *byte == b'\\') {
        at += skipped;
        at += match unit(at) {
            Some(0xd800..0xdc00) if matches!(unit(at + 6), Some(0xdc00..0xe000)) => 12,
            Some(0xd800..0xe000) => {
                mended.to_mut().replace_range(at..at + 6, "\\ufffd");
                6
            }
            _ => 2,
        };
    }
    mended
}
