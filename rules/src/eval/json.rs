//! JSON text as the operators see it: paths, elements, and how it is written afresh.

use serde_json::{Map, Value as Json};

use super::{Fault, Value};
use crate::plan::{Elements, Extract};

/// How the numbers in a JSON value read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Numbers {
    AsWritten,
    Reals,
}

pub(super) fn write_string(text: &[u8], out: &mut Vec<u8>) {
    out.reserve(text.len() + 2);
    out.push(b'"');
    let mut rest = text;
    while let Some(at) = find_escape(rest) {
        out.extend_from_slice(&rest[..at]);
        match rest[at] {
            byte @ (b'"' | b'\\') => out.extend_from_slice(&[b'\\', byte]),
            0x08 => out.extend_from_slice(b"\\b"),
            0x0c => out.extend_from_slice(b"\\f"),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            b'\t' => out.extend_from_slice(b"\\t"),
            byte => {
                out.extend_from_slice(b"\\u00");
                write_hex(&[byte], out);
            }
        }
        rest = &rest[at + 1..];
    }
    out.extend_from_slice(rest);
    out.push(b'"');
}

/// The first byte that a JSON string cannot hold, found eight bytes at a time.
fn find_escape(text: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::MAX / 0xff;
    let find = |word: &[u8; 8], start: usize| {
        let word = u64::from_le_bytes(*word);
        // Sets the top bit of the first byte below `limit`. Bits above that one may be wrong.
        let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word & (ONES * 0x80);
        let found = below(word, 0x20) | below(word ^ (ONES * 0x22), 1) | below(word ^ (ONES * 0x5c), 1);
        (found != 0).then(|| start + found.trailing_zeros() as usize / 8)
    };
    let Some(last) = text.last_chunk() else {
        return text.iter().position(|byte| matches!(byte, ..0x20 | b'"' | b'\\'));
    };
    let mut words = text.as_chunks().0.iter().enumerate();
    words.find_map(|(index, word)| find(word, index * 8)).or_else(|| find(last, text.len() - 8))
}

pub(super) fn write_hex(bytes: &[u8], out: &mut Vec<u8>) {
    const DIGITS: &[u8; 16] = b"0123456789abcdef";
    let start = out.len();
    out.resize(start + bytes.len() * 2, 0);
    for (pair, byte) in out[start..].as_chunks_mut::<2>().0.iter_mut().zip(bytes) {
        *pair = [DIGITS[usize::from(byte >> 4)], DIGITS[usize::from(byte & 15)]];
    }
}

pub(super) fn parse(value: &Value) -> Result<Json, Fault> {
    serde_json::from_str(&value.to_text()).map_err(|error| format!("a value is not JSON ({error})"))
}

fn write(json: &Json, numbers: Numbers, out: &mut Vec<u8>) {
    match json {
        Json::Null => out.extend_from_slice(b"null"),
        Json::Bool(value) => out.extend_from_slice(if *value { b"true" } else { b"false" }),
        Json::Number(_) => to_value(json, numbers, true).write_json(out),
        Json::String(text) => write_string(text.as_bytes(), out),
        Json::Array(items) => {
            out.push(b'[');
            for item in items {
                separate(out);
                write(item, numbers, out);
            }
            out.push(b']');
        }
        Json::Object(members) => write_object(members, numbers, out),
    }
}

fn write_object(members: &Map<String, Json>, numbers: Numbers, out: &mut Vec<u8>) {
    out.push(b'{');
    for (key, value) in members {
        write_member_name(key.as_bytes(), out);
        write(value, numbers, out);
    }
    out.push(b'}');
}

/// Writes a comma, unless a container has only just been opened.
pub(super) fn separate(out: &mut Vec<u8>) {
    if !matches!(out.last(), Some(b'[' | b'{')) {
        out.push(b',');
    }
}

pub(super) fn write_member_name(name: &[u8], out: &mut Vec<u8>) {
    separate(out);
    write_string(name, out);
    out.push(b':');
}

fn written(write: impl FnOnce(&mut Vec<u8>)) -> Value<'static> {
    let mut out = Vec::new();
    write(&mut out);
    String::from_utf8(out).map_or(Value::Null, Value::from)
}

/// What `->>` gives. `is_fixed` is the flag `fixed_json_extract`.
pub(super) fn to_value(json: &Json, numbers: Numbers, is_fixed: bool) -> Value<'static> {
    match json {
        Json::Null if is_fixed => Value::Null,
        Json::Bool(value) => Value::from(*value),
        Json::Number(number) => match number.as_i64() {
            Some(integer) if numbers == Numbers::Reals => Value::real_if_exact(integer),
            Some(integer) => Value::Integer(integer),
            None => number.as_f64().map_or(Value::Null, Value::Real),
        },
        Json::String(text) => Value::from(text.clone()),
        _ => written(|out| write(json, numbers, out)),
    }
}

pub(super) fn request_text(members: &Map<String, Json>) -> Value<'static> {
    written(|out| write_object(members, Numbers::Reals, out))
}

pub(super) enum Step<'a> {
    /// An object's key, or an array's index.
    Key(&'a str),
    FromEnd(usize),
}

pub(super) fn steps(path: &str, how: Extract) -> Result<Vec<Step<'_>>, Fault> {
    let (first, rest) = match path.strip_prefix('$').filter(|rest| rest.is_empty() || rest.starts_with(['.', '['])) {
        Some(rest) => (None, rest),
        None if how.needs_dollar => return Err("a JSON path must start with `$`".into()),
        None if how.is_fixed => return Ok(vec![Step::Key(path)]),
        None => {
            let (key, rest) = split_key(path);
            (Some(key), rest)
        }
    };
    // Brackets and quotes that do not form a step are part of a key.
    let plain = || path.split('.').skip(usize::from(first.is_none())).map(Step::Key).collect();
    match later_steps(rest, first.map(Step::Key).into_iter().collect()) {
        None if path.starts_with("$[") => Err("a JSON path is malformed".into()),
        steps => Ok(steps.unwrap_or_else(plain)),
    }
}

fn split_key(path: &str) -> (&str, &str) {
    path.split_at(path.find(['.', '[']).unwrap_or(path.len()))
}

fn later_steps<'p>(mut rest: &'p str, mut steps: Vec<Step<'p>>) -> Option<Vec<Step<'p>>> {
    while !rest.is_empty() {
        let step;
        (step, rest) = if let Some(quoted) = rest.strip_prefix(".\"") {
            quoted.split_once('"').map(|(key, rest)| (Step::Key(key), rest))?
        } else if let Some((key, rest)) = rest.strip_prefix('.').map(split_key) {
            (Step::Key(key), rest)
        } else {
            let (index, rest) = rest.strip_prefix('[')?.split_once(']')?;
            let count = index.strip_prefix("#-").unwrap_or(index).parse().ok()?;
            (if index.starts_with('#') { Step::FromEnd(count) } else { Step::Key(index) }, rest)
        };
        steps.push(step);
    }
    Some(steps)
}

pub(super) fn find<'j>(json: &'j Json, steps: &[Step]) -> Option<&'j Json> {
    steps.iter().try_fold(json, |json, step| match (json, step) {
        (Json::Object(members), Step::Key(key)) => members.get(*key),
        (Json::Array(items), Step::Key(key)) => items.get(key.parse::<usize>().ok()?),
        (Json::Array(items), Step::FromEnd(count)) => items.get(items.len().checked_sub(*count)?),
        _ => None,
    })
}

pub(super) fn extracted(found: Option<&Json>, numbers: Numbers, how: Extract) -> Value<'static> {
    match found {
        None => Value::Null,
        Some(Json::Null) if how.as_json && !how.is_fixed => Value::Null,
        Some(json) if how.as_json => written(|out| write(json, numbers, out)),
        Some(json) => to_value(json, numbers, how.is_fixed),
    }
}

/// The `key` and `value` of each element.
pub(super) fn elements(source: &Value, how: Elements) -> Result<Vec<[Value<'static>; 2]>, Fault> {
    let json = match source {
        Value::Missing | Value::Null => return Ok(Vec::new()),
        Value::Text(_) => parse(source),
        _ => Err("a number or blob stands where a JSON array is expected".into()),
    };
    let value = |json| to_value(json, Numbers::Reals, how.keeps_null());
    Ok(match (&json, how) {
        (Ok(Json::Array(items)), _) => (0..).zip(items).map(|(at, item)| [Value::Integer(at), value(item)]).collect(),
        (_, Elements::ArrayOrNothing) => Vec::new(),
        (Err(fault), _) => return Err(fault.clone()),
        (_, Elements::Array) => return Err("a value is not a JSON array".into()),
        (Ok(Json::Object(members)), _) => members.iter().map(|(key, item)| [key.clone().into(), value(item)]).collect(),
        (Ok(scalar), _) => vec![[Value::Null, value(scalar)]],
    })
}
