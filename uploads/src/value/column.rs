//! One column of an operation to the value of its field.

use bson::{Bson, RawDocumentBuf, doc};
use sakia_rules::writes::{Mapping, ValueType, WriteColumn};
use serde_json::Value as Json;

use super::{merge, restore, scalar, shape::Shape};
use crate::json;

/// `None` if the field stays as it is. A missing field is stored as null.
pub fn write(
    column: &WriteColumn,
    stored: &Bson,
    previous: Option<&Json>,
    sent: &Json,
    mapping: Mapping,
) -> Result<Option<Bson>, String> {
    let read = mapping.column(stored);
    let previous = previous.filter(|_| column.value_type.merges());
    if is_unchanged(previous.unwrap_or(&read), sent, column.value_type) {
        return Ok(None);
    }
    let shape = Shape::new(&column.inner, mapping);
    let value = match column.value_type {
        _ if sent.is_null() => Bson::Null,
        ValueType::Json => {
            let sent = unpack(sent)?;
            let merged = match (previous.and_then(|previous| unpack(previous).ok()), stored) {
                (Some(previous), Bson::Document(_) | Bson::Array(_)) => {
                    let now = unpack(&read).map_err(|_| "holds too much in MongoDB to be merged")?;
                    merge::merge(&now, &previous, &sent, &shape)?
                }
                (Some(previous), _) if let Ok(now) = unpack(&read) => merge::merge(&now, &previous, &sent, &shape)?,
                // Text that is no JSON has no parts to merge.
                _ => sent,
            };
            restore::restore(&merged, Some(stored), &shape)?
        }
        ValueType::Counter => {
            let sum = previous.map(|previous| merge::add_difference(&read, previous, sent)).transpose()?;
            let number = scalar::convert(sum.as_ref().unwrap_or(sent), ValueType::Counter)?;
            restore::leaf(&mapping.column(&number), Some(stored), &shape)
        }
        value_type => scalar::convert(sent, value_type)?,
    };
    Ok(Some(value).filter(|value| !is_identical(value, stored)))
}

/// A value under `set`.
pub fn given(sent: &Json, value_type: Option<ValueType>, mapping: Mapping) -> Result<Bson, String> {
    match value_type {
        None => Ok(restore::plain(sent)),
        Some(ValueType::Json) => restore::restore(&unpack(sent)?, None, &Shape::new(&[], mapping)),
        Some(value_type) => scalar::convert(sent, value_type),
    }
}

/// Whether `sent` is one of the forms in which an SDK sends the column's value `read`.
fn is_unchanged(read: &Json, sent: &Json, value_type: ValueType) -> bool {
    match (read, sent) {
        (Json::Number(number), Json::String(text)) if value_type == ValueType::String => number.to_string() == *text,
        (Json::Number(_), Json::String(_)) => {
            scalar::number(sent).is_some_and(|sent| scalar::is_same(read, &sent.into()))
        }
        (Json::String(text), Json::Object(_) | Json::Array(_)) => json::parse(text).is_ok_and(|read| read == *sent),
        _ => scalar::is_same(read, sent),
    }
}

/// A JSON column is text on the device. Older SDKs nest it.
fn unpack(value: &Json) -> Result<Json, String> {
    match value {
        Json::String(text) => json::parse(text).map_err(|error| format!("must be JSON ({error})")),
        nested => Ok(nested.clone()),
    }
}

/// Unlike `==`, it holds for NaN.
fn is_identical(left: &Bson, right: &Bson) -> bool {
    let bytes = |value: &Bson| RawDocumentBuf::try_from(doc! { "v": value }).ok();
    left.element_type() == right.element_type() && bytes(left).is_some_and(|left| Some(left) == bytes(right))
}
