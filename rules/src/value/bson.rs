//! Raw BSON to SQL values and to JSON. The bytes are read here, not by the `bson` crate, whose reader checks every
//! name and string for UTF-8 on the way: a row is checked once, when it is whole.

use std::borrow::Cow;

use super::{
    escape::{Place, separate, write_escaped, write_hex, write_member_name, write_string},
    fault::Fault,
    json::{self, Elements, Numbers},
    scalar::Value,
    time::write_date,
};

/// MongoDB stores at most 180 levels.
const DEPTH_MAX: usize = 200;

const DOUBLE: u8 = 0x01;
const STRING: u8 = 0x02;
const DOCUMENT: u8 = 0x03;
const ARRAY: u8 = 0x04;
const BINARY: u8 = 0x05;
const UNDEFINED: u8 = 0x06;
const OBJECT_ID: u8 = 0x07;
const BOOLEAN: u8 = 0x08;
const DATE: u8 = 0x09;
const NULL: u8 = 0x0a;
const REGEX: u8 = 0x0b;
const DB_POINTER: u8 = 0x0c;
const CODE: u8 = 0x0d;
const SYMBOL: u8 = 0x0e;
const CODE_WITH_SCOPE: u8 = 0x0f;
const INT32: u8 = 0x10;
const TIMESTAMP: u8 = 0x11;
const INT64: u8 = 0x12;
const DECIMAL: u8 = 0x13;
const MAX_KEY: u8 = 0x7f;
const MIN_KEY: u8 = 0xff;

/// How BSON values read.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Format {
    pub iso_dates: bool,
    pub whole_seconds: bool,
    pub json_booleans: bool,
    /// Whether a blob inside a document is hex text, and not left out. Only ids are written so.
    pub hex_blobs: bool,
}

pub(crate) fn damaged() -> Fault {
    "the document is not valid BSON".into()
}

fn length_at(bytes: &[u8]) -> Option<usize> {
    usize::try_from(i32::from_le_bytes(*bytes.first_chunk()?)).ok()
}

fn split_name(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let end = bytes.iter().position(|byte| *byte == 0)?;
    Some((&bytes[..end], &bytes[end + 1..]))
}

/// The content of the string that the bytes start with, and what follows it.
fn split_string(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (string, rest) = bytes.get(4..)?.split_at_checked(length_at(bytes)?)?;
    Some((string.strip_suffix(&[0])?, rest))
}

fn split_value(kind: u8, bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    bytes.split_at_checked(match kind {
        STRING | SYMBOL | CODE => return split_string(bytes),
        UNDEFINED | NULL | MIN_KEY | MAX_KEY => 0,
        BOOLEAN => 1,
        INT32 => 4,
        DOUBLE | DATE | TIMESTAMP | INT64 => 8,
        OBJECT_ID => 12,
        DECIMAL => 16,
        DOCUMENT | ARRAY | CODE_WITH_SCOPE => length_at(bytes)?,
        BINARY => length_at(bytes)? + 5,
        DB_POINTER => length_at(bytes)? + 16,
        REGEX => bytes.len() - split_name(split_name(bytes)?.1)?.1.len(),
        _ => return None,
    })
}

/// The name and the value that the bytes start with, and what follows them.
#[inline]
fn split_member(bytes: &[u8]) -> Option<(&[u8], Raw<'_>, &[u8])> {
    let (&kind, after) = bytes.split_first()?;
    let (name, after) = split_name(after)?;
    let (bytes, after) = split_value(kind, after)?;
    Some((name, Raw { kind, bytes }, after))
}

pub(crate) fn for_each_member<'a>(
    document: &'a [u8],
    mut visit: impl FnMut(&'a [u8], Raw<'a>) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let body = document.get(4..).filter(|_| length_at(document) == Some(document.len()));
    let mut rest = body.and_then(|body| body.strip_suffix(&[0])).ok_or_else(damaged)?;
    while !rest.is_empty() {
        let (name, raw, after) = split_member(rest).ok_or_else(damaged)?;
        visit(name, raw)?;
        rest = after;
    }
    Ok(())
}

/// One BSON value, whose length suits its kind. A string comes without its length and terminator.
#[derive(Clone, Copy)]
pub(crate) struct Raw<'a> {
    kind: u8,
    pub bytes: &'a [u8],
}

impl<'a> Raw<'a> {
    fn fixed<const N: usize>(self) -> [u8; N] {
        self.bytes.first_chunk().copied().unwrap_or([0; N])
    }

    fn is_uuid(self) -> bool {
        self.bytes.len() == 21 && self.bytes[4] == 4
    }

    pub fn is_object_id(self) -> bool {
        self.kind == OBJECT_ID
    }

    pub fn is_null(self) -> bool {
        matches!(self.kind, UNDEFINED | NULL | MIN_KEY | MAX_KEY)
    }

    pub fn is_blob(self) -> bool {
        self.kind == BINARY && !self.is_uuid()
    }

    /// Whether the value is text that BSON does not store as such, and that JSON needs no escapes for.
    pub fn is_spelled(self) -> bool {
        matches!(self.kind, OBJECT_ID | DATE | DECIMAL) || (self.kind == BINARY && self.is_uuid())
    }

    pub fn is_container(self) -> bool {
        matches!(self.kind, DOCUMENT | ARRAY | REGEX | CODE | CODE_WITH_SCOPE | DB_POINTER)
    }

    pub fn is_decimal(self) -> bool {
        self.kind == DECIMAL
    }

    pub fn is_array(self) -> bool {
        self.kind == ARRAY
    }

    /// `None` for any other type.
    pub fn as_boolean(self) -> Option<bool> {
        (self.kind == BOOLEAN).then(|| self.bytes != [0])
    }

    /// The members of a document or an array, up to any damage. Other values have none.
    pub fn members(self) -> impl Iterator<Item = (&'a [u8], Self)> + Clone {
        let mut rest = self.bytes.get(4..).filter(|_| matches!(self.kind, DOCUMENT | ARRAY)).unwrap_or_default();
        std::iter::from_fn(move || {
            let (name, raw, after) = split_member(rest)?;
            rest = after;
            Some((name, raw))
        })
    }

    /// The member of a document by its name, or of an array by its index. Of several with one name, the last counts.
    pub fn member(self, name: &str) -> Option<Self> {
        self.members().filter(|(own, _)| *own == name.as_bytes()).last().map(|(_, raw)| raw)
    }

    /// Writes the text of a value that `is_spelled`.
    pub fn spell(self, format: Format, out: &mut Vec<u8>) {
        match self.kind {
            OBJECT_ID => write_hex(self.bytes, out),
            DATE => {
                let separator = if format.iso_dates { b'T' } else { b' ' };
                write_date(i64::from_le_bytes(self.fixed()), separator, !format.whole_seconds, out);
                out.push(b'Z');
            }
            DECIMAL => out.extend_from_slice(bson::Decimal128::from_bytes(self.fixed()).to_string().as_bytes()),
            _ => {
                for group in [5..9, 9..11, 11..13, 13..15, 15..21] {
                    write_hex(&self.bytes[group], out);
                    out.push(b'-');
                }
                out.pop();
            }
        }
    }

    /// Text that is not UTF-8 is a fault here, since mending it could make different values match.
    pub fn to_value(self, format: Format) -> Result<Value<'a>, Fault> {
        const NOT_UTF8: &str = "a field holds text that is not valid UTF-8";
        Ok(match self.kind {
            STRING | SYMBOL => Value::Text(str::from_utf8(self.bytes).map_err(|_| NOT_UTF8)?.into()),
            INT32 => Value::Integer(i32::from_le_bytes(self.fixed()).into()),
            INT64 => Value::Integer(i64::from_le_bytes(self.fixed())),
            DOUBLE => Value::whole(f64::from_le_bytes(self.fixed())),
            BOOLEAN => Value::from(self.bytes != [0]),
            TIMESTAMP => {
                let time = u64::from_le_bytes(self.fixed());
                i64::try_from(time).map_or(Value::Real(time as f64), Value::Integer)
            }
            _ if self.is_null() => Value::Null,
            // The old binary subtype repeats its length.
            BINARY if self.is_blob() => {
                Value::Blob(self.bytes.get(if self.bytes[4] == 2 { 9 } else { 5 }..).ok_or_else(damaged)?.into())
            }
            _ => {
                let mut text = Vec::with_capacity(self.bytes.len() * 2);
                match self.is_spelled() {
                    true => self.spell(format, &mut text),
                    false => self.write_nested(format, Place::Alone, 0, &mut text)?,
                }
                Value::from(String::from_utf8(text).map_err(|_| NOT_UTF8)?)
            }
        })
    }

    /// The value as a row's id. Unlike a cast to text it drops nothing, or distinct documents would be one row.
    pub fn to_id(self, format: Format) -> Result<Cow<'a, str>, Fault> {
        Ok(match (self.kind, self.to_value(Format { hex_blobs: true, ..format })?) {
            (MIN_KEY, _) => "MinKey".into(),
            (MAX_KEY, _) => "MaxKey".into(),
            (_, Value::Null) => "null".into(),
            (_, Value::Text(text)) => text,
            (_, Value::Blob(bytes)) => hex::encode(bytes).into(),
            (_, number) => number.to_text().into_owned().into(),
        })
    }

    /// Writes a field as a row holds it.
    pub fn write_field(self, format: Format, out: &mut Vec<u8>) -> Result<(), Fault> {
        if matches!(self.kind, STRING | SYMBOL) {
            write_string(self.bytes, out);
        } else if self.is_spelled() {
            self.write_quoted(format, out);
        } else if self.is_container() {
            out.push(b'"');
            self.write_nested(format, Place::InString, 0, out)?;
            out.push(b'"');
        } else {
            self.to_value(format)?.write_json(out);
        }
        Ok(())
    }

    pub fn write_quoted(self, format: Format, out: &mut Vec<u8>) {
        out.push(b'"');
        self.spell(format, out);
        out.push(b'"');
    }

    /// Writes the value as it stands inside JSON text.
    pub fn write_nested(self, format: Format, place: Place, depth: usize, out: &mut Vec<u8>) -> Result<(), Fault> {
        if depth > DEPTH_MAX {
            return Err(format!("a field nests deeper than the limit of {DEPTH_MAX} levels"));
        }
        match self.kind {
            DOCUMENT | ARRAY => {
                let is_array = self.kind == ARRAY;
                out.push(if is_array { b'[' } else { b'{' });
                for_each_member(self.bytes, |name, raw| {
                    if is_array {
                        separate(out);
                    } else if raw.kind == UNDEFINED || (raw.is_blob() && !format.hex_blobs) {
                        return Ok(());
                    } else {
                        place.write_member_name(name, out);
                    }
                    raw.write_nested(format, place, depth + 1, out)
                })?;
                out.push(if is_array { b']' } else { b'}' });
            }
            CODE | CODE_WITH_SCOPE | REGEX | DB_POINTER if place == Place::InString => {
                let mut text = Vec::new();
                self.write_nested(format, Place::Alone, depth, &mut text)?;
                write_escaped(&text, out);
            }
            CODE | CODE_WITH_SCOPE => {
                let (code, scope) = match self.kind {
                    CODE => (self.bytes, Raw { kind: NULL, bytes: &[] }),
                    _ => {
                        let (code, bytes) = self.bytes.get(4..).and_then(split_string).ok_or_else(damaged)?;
                        (code, Raw { kind: DOCUMENT, bytes })
                    }
                };
                out.extend_from_slice(b"{\"code\":");
                write_string(code, out);
                write_member_name(b"scope", out);
                scope.write_nested(format, place, depth + 1, out)?;
                out.push(b'}');
            }
            _ => self.write_leaf(format, place, out)?,
        }
        Ok(())
    }

    fn write_leaf(self, format: Format, place: Place, out: &mut Vec<u8>) -> Result<(), Fault> {
        match self.kind {
            STRING | SYMBOL => place.write_string(self.bytes, out),
            BOOLEAN if format.json_booleans => {
                out.extend_from_slice(if self.bytes == [0] { b"false" } else { b"true" })
            }
            DOUBLE => match f64::from_le_bytes(self.fixed()) {
                real if real.is_finite() => out.extend_from_slice(ryu_js::Buffer::new().format_finite(real).as_bytes()),
                _ => out.extend_from_slice(b"null"),
            },
            REGEX => {
                out.push(b'{');
                for (name, text) in [&b"pattern"[..], b"options"].into_iter().zip(self.bytes.split(|byte| *byte == 0)) {
                    write_member_name(name, out);
                    write_string(text, out);
                }
                out.push(b'}');
            }
            DB_POINTER => {
                let (namespace, bytes) = split_string(self.bytes).ok_or_else(damaged)?;
                let (database, collection) = match namespace.split(|byte| *byte == b'.').collect::<Vec<_>>()[..] {
                    [database, collection] => (Some(database), collection),
                    _ => (None, namespace),
                };
                out.extend_from_slice(b"{\"collection\":");
                write_string(collection, out);
                write_member_name(b"oid", out);
                Raw { kind: OBJECT_ID, bytes }.write_quoted(format, out);
                if let Some(database) = database {
                    write_member_name(b"db", out);
                    write_string(database, out);
                }
                out.extend_from_slice(b",\"fields\":{}}");
            }
            _ if self.is_spelled() => {
                place.write_quote(out);
                self.spell(format, out);
                place.write_quote(out);
            }
            _ if self.is_blob() && format.hex_blobs => place.write_string(self.to_id(format)?.as_bytes(), out),
            _ => self.to_value(format)?.write_json(out),
        }
        Ok(())
    }

    /// For an array, what `json::elements` gives for its JSON text, without going through that text.
    pub fn elements(self, format: Format, how: Elements) -> Result<Option<Vec<[Value<'a>; 2]>>, Fault> {
        if self.kind != ARRAY {
            return Ok(None);
        }
        let mut elements = Vec::new();
        for_each_member(self.bytes, |_, raw| {
            let value = match raw.to_value(format)? {
                text if raw.is_container() => json::to_value(&json::parse(&text)?, Numbers::Reals),
                Value::Integer(integer) if raw.kind != BOOLEAN || !format.json_booleans => {
                    Value::real_if_exact(integer)
                }
                Value::Real(real) if real.is_finite() => Value::Real(real),
                value @ (Value::Integer(_) | Value::Text(_)) => value,
                _ if how.keeps_null() => Value::Null,
                _ => Value::Text("null".into()),
            };
            elements.push([Value::Integer(elements.len() as i64), value]);
            Ok(())
        })?;
        Ok(Some(elements))
    }
}
