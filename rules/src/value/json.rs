//! JSON text as the operators see it: paths, elements, and how it is written afresh.

use serde_json::{Map, Value as Json};

use super::{
    escape::{separate, write_member_name, write_string},
    fault::Fault,
    read_json::read_json,
    scalar::Value,
};

/// How a value is taken apart.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Elements {
    JsonEach {
        is_fixed: bool,
    },
    /// Anything but an array or NULL is a fault.
    Array,
    ArrayOrNothing,
}

impl Elements {
    /// Otherwise a JSON null reads as the text `null`.
    pub fn keeps_null(self) -> bool {
        self != Self::JsonEach { is_fixed: false }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Extract {
    /// `->` rather than `->>`.
    pub as_json: bool,
    /// The flag `fixed_json_extract`.
    pub is_fixed: bool,
    pub needs_dollar: bool,
}

impl Extract {
    /// A path that starts with `$`, to JSON text.
    pub const PATH: Self = Self { as_json: true, is_fixed: true, needs_dollar: true };
}

/// How the numbers in a JSON value read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Numbers {
    AsWritten,
    Reals,
}

pub(crate) fn parse(value: &Value) -> Result<Json, Fault> {
    read_json(&value.to_text(), usize::MAX).map_err(|error| format!("a value is not JSON ({error})"))
}

fn write(json: &Json, numbers: Numbers, out: &mut Vec<u8>) {
    match json {
        Json::Null => out.extend_from_slice(b"null"),
        Json::Bool(value) => out.extend_from_slice(if *value { b"true" } else { b"false" }),
        Json::Number(_) => to_value(json, numbers).write_json(out),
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

fn written(write: impl FnOnce(&mut Vec<u8>)) -> Value<'static> {
    let mut out = Vec::new();
    write(&mut out);
    String::from_utf8(out).map_or(Value::Null, Value::from)
}

/// What `->>` gives under `fixed_json_extract`.
pub(crate) fn to_value(json: &Json, numbers: Numbers) -> Value<'static> {
    match json {
        Json::Null => Value::Null,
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

pub(crate) fn request_text(members: &Map<String, Json>) -> Value<'static> {
    written(|out| write_object(members, Numbers::Reals, out))
}

pub(crate) enum Step<'a> {
    /// An object's key, or an array's index.
    Key(&'a str),
    FromEnd(usize),
}

impl Step<'_> {
    /// The place that it names in an array of this length.
    fn index(&self, length: usize) -> Option<usize> {
        let index = match self {
            Self::Key(key) => key.parse().ok()?,
            Self::FromEnd(count) => length.checked_sub(*count)?,
        };
        (index < length).then_some(index)
    }
}

pub(crate) fn steps(path: &str, how: Extract) -> Result<Vec<Step<'_>>, Fault> {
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
        let (step, after) = if let Some(quoted) = rest.strip_prefix(".\"") {
            quoted.split_once('"').map(|(key, rest)| (Step::Key(key), rest))?
        } else if let Some((key, rest)) = rest.strip_prefix('.').map(split_key) {
            (Step::Key(key), rest)
        } else {
            let (index, rest) = rest.strip_prefix('[')?.split_once(']')?;
            let count = index.strip_prefix("#-").unwrap_or(index).parse().ok()?;
            (if index.starts_with('#') { Step::FromEnd(count) } else { Step::Key(index) }, rest)
        };
        steps.push(step);
        rest = after;
    }
    Some(steps)
}

pub(crate) fn find<'j>(json: &'j Json, steps: &[Step]) -> Option<&'j Json> {
    steps.iter().try_fold(json, |json, step| match (json, step) {
        (Json::Object(members), Step::Key(key)) => members.get(*key),
        (Json::Array(items), step) => items.get(step.index(items.len())?),
        _ => None,
    })
}

pub(crate) fn extracted(found: Option<&Json>, numbers: Numbers, how: Extract) -> Value<'static> {
    match found {
        None => Value::Null,
        Some(Json::Null) if how.as_json && !how.is_fixed => Value::Null,
        Some(json) if how.as_json => written(|out| write(json, numbers, out)),
        Some(Json::Null) if !how.is_fixed => Value::Text("null".into()),
        Some(json) => to_value(json, numbers),
    }
}

/// The `key` and `value` of each element.
pub(crate) fn elements(source: &Value, how: Elements) -> Result<Vec<[Value<'static>; 2]>, Fault> {
    let json = match source {
        Value::Missing | Value::Null => return Ok(Vec::new()),
        Value::Text(_) => parse(source),
        _ => Err("a number or blob stands where a JSON array is expected".into()),
    };
    let value = |json: &Json| match json {
        Json::Null if !how.keeps_null() => Value::Text("null".into()),
        _ => to_value(json, Numbers::Reals),
    };
    Ok(match (&json, how) {
        (Ok(Json::Array(items)), _) => (0..).zip(items).map(|(at, item)| [Value::Integer(at), value(item)]).collect(),
        (_, Elements::ArrayOrNothing) => Vec::new(),
        (Err(fault), _) => return Err(fault.clone()),
        (_, Elements::Array) => return Err("a value is not a JSON array".into()),
        (Ok(Json::Object(members)), _) => members.iter().map(|(key, item)| [key.clone().into(), value(item)]).collect(),
        (Ok(scalar), _) => vec![[Value::Null, value(scalar)]],
    })
}

/// The step of a path of `json_remove` that stands for each element or member.
pub(crate) const EACH: &str = "*";

/// Spells `[*]` as the key [`EACH`], so that [`steps`] can read a path of `json_remove`.
pub(crate) fn removal_path(path: &str) -> String {
    path.replace("[*]", ".*")
}

/// `json_remove`: the JSON without what each path finds, in turn.
pub(crate) fn remove(source: &Value, paths: &[Value]) -> Result<Value<'static>, Fault> {
    let mut json = parse(source)?;
    for path in paths {
        let path = removal_path(&path.to_text());
        let steps = steps(&path, Extract::PATH)?;
        if steps.is_empty() {
            return Ok(Value::Null);
        }
        remove_at(&mut json, &steps);
    }
    Ok(written(|out| write(&json, Numbers::AsWritten, out)))
}

/// A key that meets an array applies to each element, as in MongoDB. It would otherwise hide nothing.
fn remove_at(json: &mut Json, steps: &[Step]) {
    let Some((step, rest)) = steps.split_first() else { return };
    match (json, step) {
        (Json::Object(members), Step::Key(EACH)) if rest.is_empty() => members.clear(),
        (Json::Object(members), Step::Key(EACH)) => members.values_mut().for_each(|member| remove_at(member, rest)),
        (Json::Object(members), Step::Key(key)) if rest.is_empty() => _ = members.shift_remove(*key),
        (Json::Object(members), Step::Key(key)) => {
            members.get_mut(*key).into_iter().for_each(|member| remove_at(member, rest))
        }
        (Json::Array(items), Step::Key(EACH)) if rest.is_empty() => items.clear(),
        (Json::Array(items), Step::Key(EACH)) => items.iter_mut().for_each(|item| remove_at(item, rest)),
        (Json::Array(items), Step::Key(key)) if key.parse::<usize>().is_err() => {
            items.iter_mut().for_each(|item| remove_at(item, steps))
        }
        (Json::Array(items), step) => match step.index(items.len()) {
            Some(at) if rest.is_empty() => _ = items.remove(at),
            Some(at) => remove_at(&mut items[at], rest),
            None => {}
        },
        _ => {}
    }
}
