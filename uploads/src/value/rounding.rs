//! Whole numbers past 2⁵³, which JavaScript rounds when it parses JSON: 9007199254740993 comes back as …992.

use std::collections::{HashMap, HashSet};

use serde_json::Value as Json;

const EXACT_MAX: u128 = 1 << 53;

/// The digits that JavaScript writes for this number.
fn rounded(integer: i128) -> i128 {
    (integer as f64).to_string().parse().unwrap_or(integer)
}

fn large_integer(value: &Json) -> Option<i128> {
    value.as_number()?.as_i128().filter(|integer| integer.unsigned_abs() >= EXACT_MAX)
}

/// Whether JavaScript could have written this JSON number in place of another.
pub fn may_be_rounded(value: &Json) -> bool {
    large_integer(value).is_some_and(|integer| rounded(integer) == integer)
}

/// Whether a double holds the number, or reads back with its digits.
pub fn fits_double(integer: i128) -> bool {
    integer as f64 as i128 == integer || rounded(integer) == integer
}

/// Puts back the digits of each number of `original` that an app has rounded while it edited something else.
pub fn undo(edited: &mut Json, original: &Json) -> Result<(), String> {
    let mut exact: HashMap<i128, HashSet<i128>> = HashMap::new();
    collect(original, &mut exact);
    if exact.is_empty() { Ok(()) } else { put_back(edited, &exact) }
}

fn collect(value: &Json, exact: &mut HashMap<i128, HashSet<i128>>) {
    match value {
        Json::Array(items) => items.iter().for_each(|item| collect(item, exact)),
        Json::Object(members) => members.values().for_each(|member| collect(member, exact)),
        _ if let Some(integer) = large_integer(value) => _ = exact.entry(rounded(integer)).or_default().insert(integer),
        _ => {}
    }
}

fn put_back(value: &mut Json, exact: &HashMap<i128, HashSet<i128>>) -> Result<(), String> {
    match value {
        Json::Array(items) => items.iter_mut().try_for_each(|item| put_back(item, exact))?,
        Json::Object(members) => members.values_mut().try_for_each(|member| put_back(member, exact))?,
        _ => {
            let Some((sent, originals)) = large_integer(value).and_then(|sent| exact.get_key_value(&sent)) else {
                return Ok(());
            };
            match originals.iter().collect::<Vec<_>>()[..] {
                _ if originals.contains(sent) => {}
                [original] => *value = serde_json::json!(original),
                _ => return Err("holds a 64-bit number that the app has rounded. Parse its JSON exactly".into()),
            }
        }
    }
    Ok(())
}
