//! Values that are no container. Kotlin and Swift may send any of them as a string.

use bson::{Bson, DateTime, Decimal128, Uuid, oid::ObjectId};
use sakia_rules::writes::{Mapping, ValueType};
use serde_json::{Number, Value as Json};

use super::rounding;

/// Null suits every type.
pub fn convert(sent: &Json, value_type: ValueType) -> Result<Bson, String> {
    let converted = match value_type {
        _ if sent.is_null() => Some(Bson::Null),
        ValueType::String => text(sent).map(Bson::from),
        ValueType::Int => integer(sent).and_then(|integer| i32::try_from(integer).ok()).map(Bson::from),
        ValueType::Long => integer(sent).map(Bson::from),
        ValueType::Double => double(sent).map(Bson::from),
        ValueType::Decimal => text(sent).and_then(|text| decimal(&text)).map(Bson::from),
        ValueType::Bool => boolean(sent).map(Bson::from),
        ValueType::Date => sent.as_str().and_then(Mapping::parse_date).map(|time| DateTime::from_millis(time).into()),
        ValueType::ObjectId => sent.as_str().and_then(|text| ObjectId::parse_str(text).ok()).map(Bson::from),
        ValueType::Uuid => sent.as_str().and_then(|text| Uuid::parse_str(text).ok()).map(Bson::from),
        ValueType::Counter => integer(sent).map(|integer| smallest(&integer.into())).or(double(sent).map(Bson::from)),
        ValueType::Json => None,
    };
    converted.ok_or_else(|| format!("must be {}", form(value_type)))
}

/// A value inside JSON in a type that no rule declares. Unlike [`convert`], it keeps text and numbers apart.
pub fn adopt(sent: &Json, value_type: ValueType) -> Option<Bson> {
    use ValueType::{Bool, Date, Decimal, Double, Int, Long, ObjectId, String, Uuid};
    let suits = match sent {
        Json::String(_) => matches!(value_type, String | Decimal | Date | ObjectId | Uuid),
        Json::Number(_) => matches!(value_type, Int | Long | Double | Decimal | Bool),
        _ => false,
    };
    suits.then(|| convert(sent, value_type).ok()).flatten()
}

/// A number must be spelled as it reads, or two rows would be one document.
pub fn id(text: &str, value_type: ValueType) -> Option<Bson> {
    let is_number = matches!(value_type, ValueType::Int | ValueType::Long);
    let is_exact = !is_number || text.parse::<i64>().is_ok_and(|integer| integer.to_string() == text);
    convert(&text.into(), value_type).ok().filter(|_| is_exact)
}

pub fn form(value_type: ValueType) -> &'static str {
    match value_type {
        ValueType::String => "text",
        ValueType::Int => "a whole number of 32 bits",
        ValueType::Long => "a whole number of 64 bits",
        ValueType::Double => "a number that a double holds exactly",
        ValueType::Counter => "a number",
        ValueType::Decimal => "a decimal number of at most 34 digits",
        ValueType::Bool => "0, 1, true or false",
        ValueType::Date => "a date such as 2026-03-09T07:05:03Z",
        ValueType::ObjectId => "an ObjectId of 24 hex digits",
        ValueType::Uuid => "a UUID",
        ValueType::Json => "JSON",
    }
}

pub fn smallest(number: &Number) -> Bson {
    match number.as_i64() {
        Some(integer) => i32::try_from(integer).map_or(Bson::Int64(integer), Bson::Int32),
        None => number.as_f64().map_or(Bson::Null, Bson::Double),
    }
}

pub fn number(sent: &Json) -> Option<Number> {
    match sent {
        Json::Number(number) => Some(number.clone()),
        Json::String(text) => {
            text.parse::<i64>().map(Number::from).ok().or_else(|| Number::from_f64(text.parse().ok()?))
        }
        _ => None,
    }
}

/// Past 2⁵³ a real may have been rounded.
pub fn integer(sent: &Json) -> Option<i64> {
    let number = number(sent)?;
    let is_exact = |real: &f64| real.fract() == 0.0 && real.abs() <= (1u64 << 53) as f64;
    number.as_i64().or_else(|| number.as_f64().filter(is_exact).map(|real| real as i64))
}

/// As SQLite compares: 3 and 3.0 are the same.
pub fn is_same(left: &Json, right: &Json) -> bool {
    left == right || left.is_number() && right.is_number() && integer(left).is_some() && integer(left) == integer(right)
}

/// SQLite does not turn a number into text for a text column of a view, so an SDK can queue one.
fn text(sent: &Json) -> Option<String> {
    match sent {
        Json::String(text) => Some(text.clone()),
        Json::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

fn double(sent: &Json) -> Option<f64> {
    number(sent).filter(|number| number.as_i128().is_none_or(rounding::fits_double))?.as_f64()
}

fn decimal(text: &str) -> Option<Decimal128> {
    text.is_ascii().then(|| text.parse().ok()).flatten()
}

fn boolean(sent: &Json) -> Option<bool> {
    match sent {
        Json::Bool(value) => Some(*value),
        Json::String(text) if let Ok(value) = text.parse() => Some(value),
        _ => integer(sent).filter(|integer| matches!(integer, 0 | 1)).map(|integer| integer == 1),
    }
}
