//! One column of an operation to the value of its field.

use bson::{Bson, RawDocumentBuf, doc};
use sakia_rules::writes::{Hidden, Mapping, ValueType, WriteColumn};
use serde_json::Value as Json;

use super::{align::Elements, hidden, merge, restore, rounding, scalar, shape::Shape, siblings::Siblings};
use crate::json;

/// A column's rule, and how devices get to see it.
#[derive(Clone, Copy)]
pub struct Column<'r> {
    pub rule: &'r WriteColumn,
    /// Whether any stream sends it.
    pub is_sent: bool,
    pub hidden: &'r [&'r Hidden],
    pub mapping: Mapping,
}

impl Column<'_> {
    /// `None` if the field stays as it is. A missing field is stored as null.
    pub fn write(self, stored: &Bson, previous: Option<&Json>, sent: &Json) -> Result<Option<Bson>, String> {
        let value_type = self.rule.value_type;
        let read = self.mapping.column(stored);
        let previous = previous.filter(|_| value_type.merges());
        // A right guess at what no device has must not pass where a wrong one is refused.
        let is_secret = !self.hidden.is_empty() || value_type == ValueType::Counter && !self.is_sent;
        let known = previous.or((!is_secret).then_some(&read));
        if known.is_some_and(|known| is_unchanged(known, sent, Some(value_type))) {
            return Ok(None);
        }
        if value_type != ValueType::Double && previous.into_iter().chain([sent]).any(rounding::may_be_rounded) {
            return Err("has a number past 2^53, which JavaScript may have rounded. Send it as a string".into());
        }
        let value = match value_type {
            ValueType::Json => self.json(stored, &read, previous, sent)?,
            ValueType::Counter => {
                let sum = match previous {
                    Some(previous) => merge::add_difference(&read, previous, sent)?,
                    None if read.is_null() => sent.clone(),
                    None => return Err(format!("is {UNTRACKED_COUNTER}")),
                };
                let number = scalar::convert(&sum, ValueType::Counter)?;
                restore::leaf(&self.mapping.column(&number), Some(stored), &Shape::plain(self.mapping))
            }
            _ => scalar::convert(sent, value_type)?,
        };
        Ok(Some(value).filter(|value| !is_identical(value, stored)))
    }

    fn json(self, stored: &Bson, read: &Json, previous: Option<&Json>, sent: &Json) -> Result<Bson, String> {
        let siblings = Siblings::of(stored);
        let shape = Shape::new(&self.rule.inner, &siblings, self.mapping);
        let mut sent = unpack(sent)?;
        // Text that is no JSON has no parts to merge.
        let previous = previous.and_then(|previous| unpack(previous).ok());
        let is_tracked = previous.is_some();
        let mut now = match (unpack(read), stored) {
            (Ok(now), _) => now,
            (Err(_), Bson::Document(_) | Bson::Array(_)) if is_tracked || !self.hidden.is_empty() => {
                return Err("holds too much in MongoDB to be merged".into());
            }
            (Err(_), _) => read.clone(),
        };
        let mut previous = previous.unwrap_or_default();
        // An earlier edit on the device may have rounded the previous value too.
        rounding::undo(&mut previous, &now)?;
        rounding::undo(&mut sent, if is_tracked { &previous } else { &now })?;
        // A stream hides parts of a field that holds JSON as text, too.
        let parsed = (stored.as_str().is_some() && !self.hidden.is_empty()).then(|| restore::plain(&now));
        let paths = hidden::take_out(self.hidden, [&mut now, &mut previous, &mut sent], &shape)?;
        if !is_tracked && changes_counter(&now, &sent, &shape) {
            return Err(format!("holds {UNTRACKED_COUNTER}"));
        }
        let merged = if is_tracked { merge::merge(&now, &previous, &sent, &shape)? } else { sent };
        let mut new = restore::restore(&merged, Some(stored), &shape)?;
        for path in &paths {
            hidden::put_back(path, (parsed.as_ref().unwrap_or(stored), &now), (&mut new, &merged), &shape)?;
        }
        Ok(new)
    }
}

const UNTRACKED_COUNTER: &str = "a counter, which needs its previous value in order to change. \
    Give the device's table `trackPrevious`, use sakia's connector, and call its `signIn`";

/// Whether a stored counter is sent with another value.
fn changes_counter(stored: &Json, sent: &Json, shape: &Shape) -> bool {
    match (stored, sent) {
        _ if !shape.has_counters() => false,
        (Json::Object(stored), Json::Object(sent)) => sent
            .iter()
            .any(|(key, sent)| stored.get(key).is_some_and(|stored| changes_counter(stored, sent, &shape.member(key)))),
        (Json::Array(stored), Json::Array(sent)) => {
            let shape = shape.element();
            let origins = Elements::new(sent, &shape).origins(&Elements::new(stored, &shape));
            sent.iter()
                .zip(origins)
                .any(|(sent, was)| was.is_some_and(|was| changes_counter(&stored[was], sent, &shape)))
        }
        _ => {
            shape.value_type() == Some(ValueType::Counter)
                && !stored.is_null()
                && shape.fingerprint(stored) != shape.fingerprint(sent)
        }
    }
}

/// A value under `set`.
pub fn given(sent: &Json, value_type: Option<ValueType>, mapping: Mapping) -> Result<Bson, String> {
    match value_type {
        None => Ok(restore::plain(sent)),
        Some(ValueType::Json) => restore::restore(&unpack(sent)?, None, &Shape::plain(mapping)),
        Some(value_type) => scalar::convert(sent, value_type),
    }
}

/// Whether `sent` is one of the forms in which an SDK sends the column's value `read`. An unlisted column has no type.
pub fn is_unchanged(read: &Json, sent: &Json, value_type: Option<ValueType>) -> bool {
    let is_text = value_type == Some(ValueType::String);
    match (read, sent) {
        (Json::Number(number), Json::String(text)) if is_text => number.to_string() == *text,
        (Json::Number(_), Json::String(_)) => {
            scalar::number(sent).is_some_and(|sent| scalar::is_same(read, &sent.into()))
        }
        // The device's table casts the text to its numeric column.
        (Json::String(_), Json::Number(_)) if !is_text => is_unchanged(sent, read, value_type),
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
