//! How BSON values read on a device, for those who turn them back.

use bson::{Bson, RawBson, RawDocumentBuf, cstr};
use serde_json::Value as Json;

use crate::value::{
    Document, Format, Raw, Value,
    escape::Place,
    time::{parse_iso, write_date},
};

#[derive(Clone, Copy)]
pub struct Mapping(pub(crate) Format);

impl Mapping {
    /// The value of a column that passes the field on. A column that is left out reads as null.
    pub fn column(self, value: &Bson) -> Json {
        read(value, |raw| Some(to_json(&raw.to_value(self.0).ok()?))).unwrap_or_default()
    }

    /// The JSON text that stands for the value inside a document or array.
    pub fn nested(self, value: &Bson) -> Option<String> {
        read(value, |raw| {
            let mut text = Vec::new();
            raw.write_nested(self.0, Place::Alone, 0, &mut text).ok()?;
            String::from_utf8(text).ok()
        })
    }

    /// The id of the row that a document with this `_id` gives.
    pub fn id(self, id: &Bson) -> Option<String> {
        read(id, |raw| Some(raw.to_id(self.0).ok()?.into_owned()))
    }

    /// Whether a document's member of this value is left out of its JSON text.
    pub fn hides(value: &Bson) -> bool {
        *value == Bson::Undefined
            || matches!(value, Bson::Binary(_)) && read(value, |raw| Some(raw.is_blob())) == Some(true)
    }

    /// Milliseconds since 1970, from the text that the date functions take. Unlike them it refuses 31 February.
    pub fn parse_date(text: &str) -> Option<i64> {
        let day = text.split(['T', ' ']).next()?;
        let mut written = Vec::new();
        write_date(parse_iso(day)?, b'T', false, &mut written);
        let day_of_month = written.split(|byte| *byte == b'T').next()?.last_chunk::<2>()?;
        parse_iso(text).filter(|_| day.as_bytes().ends_with(day_of_month))
    }
}

fn read<T>(value: &Bson, reader: impl FnOnce(Raw) -> Option<T>) -> Option<T> {
    let mut holder = RawDocumentBuf::new();
    holder.append(cstr!("v"), RawBson::try_from(value.clone()).ok()?);
    reader(Document::new(holder.as_bytes(), 0).get("v")?)
}

pub(super) fn to_json(value: &Value) -> Json {
    match value {
        Value::Integer(integer) => Json::from(*integer),
        Value::Real(real) => Json::from(*real),
        Value::Text(text) => Json::from(&**text),
        Value::Missing | Value::Null | Value::Blob(_) => Json::Null,
    }
}
