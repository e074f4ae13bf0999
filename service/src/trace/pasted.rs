//! Names and ids as people copy them from a log, a shell or a chat.

use bson::oid::ObjectId;
use bson::{Bson, Uuid};

const QUOTES: [(char, char); 5] = [('"', '"'), ('\'', '\''), ('`', '`'), ('“', '”'), ('‘', '’')];

/// Removes the spaces around the text, including those of zero width.
pub fn trimmed(text: &str) -> &str {
    text.trim_matches(|character: char| character.is_whitespace() || matches!(character, '\u{200b}' | '\u{feff}'))
}

/// Removes the spaces and quotes around the text.
pub fn bare(text: &str) -> &str {
    let text = trimmed(text);
    let quoted = QUOTES.iter().find_map(|(open, close)| text.strip_prefix(*open)?.strip_suffix(*close));
    quoted.map_or(text, trimmed)
}

/// Each `_id` that the text could stand for, the most literal first. On a device, all of them are text.
pub fn id_readings(text: &str) -> Vec<Bson> {
    let listed = trimmed(text).trim_end_matches(',');
    let argument = ["ObjectId(", "UUID(", "Long("].iter().find_map(|call| listed.strip_prefix(call)?.strip_suffix(')'));
    let inner = bare(argument.unwrap_or(listed));
    let as_json = |text| Bson::try_from(serde_json::from_str::<serde_json::Value>(text).ok()?).ok();
    let candidates = [
        argument.is_none().then(|| Bson::from(text)),
        argument.is_none().then(|| Bson::from(trimmed(text))),
        as_json(listed).filter(|json| json.as_str().is_some()),
        ObjectId::parse_str(inner).ok().map(Bson::from),
        Uuid::parse_str(inner).ok().map(Bson::from),
        argument.is_none().then(|| Bson::from(inner)),
        as_json(inner),
    ];
    let mut readings = Vec::new();
    for reading in candidates.into_iter().flatten() {
        if !readings.contains(&reading) {
            readings.push(reading);
        }
    }
    readings
}

#[cfg(test)]
mod tests {
    use bson::bson;

    use super::*;

    #[test]
    fn an_id_is_read_as_typed_first_and_then_without_what_was_copied_along() {
        let hex = "65a1b2c3d4e5f60718293a4b";
        let object_id = ObjectId::parse_str(hex).unwrap();
        for (typed, expected) in [
            ("a".into(), bson!(["a"])),
            (" a\u{200b}\n".into(), bson!([" a\u{200b}\n", "a"])),
            ("“a”".into(), bson!(["“a”", "a"])),
            ("'a',".into(), bson!(["'a',", "a"])),
            ("7".into(), bson!(["7", 7])),
            ("Long('7')".into(), bson!([7])),
            (hex.into(), bson!([hex, object_id])),
            (format!("ObjectId('{hex}') "), bson!([object_id])),
            (r#"{"a":1}"#.into(), bson!([r#"{"a":1}"#, { "a": 1 }])),
        ] {
            assert_eq!(Bson::from(id_readings(&typed)), expected, "{typed}");
        }
    }
}
