//! SQL values: their casts, their order, and their two spellings in JSON.

use std::{borrow::Cow, cmp::Ordering};

use super::escape::write_string;

/// 2⁶³, the first real past the integers.
const INTEGER_END: f64 = 9_223_372_036_854_775_808.0;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Value<'a> {
    /// A field that the document lacks. It is NULL, but for being left out of a row.
    Missing,
    Null,
    Integer(i64),
    Real(f64),
    Text(Cow<'a, str>),
    Blob(Cow<'a, [u8]>),
}

impl From<bool> for Value<'_> {
    fn from(value: bool) -> Self {
        Self::Integer(value.into())
    }
}

impl From<String> for Value<'_> {
    fn from(value: String) -> Self {
        Self::Text(value.into())
    }
}

impl Value<'_> {
    /// An integer if the real is whole and fits.
    pub fn whole(real: f64) -> Self {
        let fits = real.fract() == 0.0 && (-INTEGER_END..INTEGER_END).contains(&real);
        if fits { Self::Integer(real as i64) } else { Self::Real(real) }
    }

    /// A real, unless that could round the integer and so make it match another.
    pub fn real_if_exact(integer: i64) -> Self {
        if integer.unsigned_abs() <= 1 << 53 { Self::Real(integer as f64) } else { Self::Integer(integer) }
    }

    /// The length of the number that the text starts with.
    pub fn number_length(text: &str) -> usize {
        let bytes = text.as_bytes();
        let digits = |from: usize| from + bytes[from..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        let sign = |at: usize| at + usize::from(matches!(bytes.get(at), Some(b'+' | b'-')));
        let mut end = digits(sign(0));
        if bytes.get(end) == Some(&b'.') {
            end = digits(end + 1);
        }
        if !bytes[..end].iter().any(u8::is_ascii_digit) {
            return 0;
        }
        if matches!(bytes.get(end), Some(b'e' | b'E')) && digits(sign(end + 1)) > sign(end + 1) {
            end = digits(sign(end + 1));
        }
        end
    }

    /// The number that the text starts with, or 0.
    pub fn parse_number(text: &str) -> Value<'static> {
        let text = text.trim_ascii_start();
        let number = &text[..Self::number_length(text)];
        number.parse().map(Value::Integer).or_else(|_| number.parse().map(Value::Real)).unwrap_or(Value::Integer(0))
    }

    pub fn borrowed(&self) -> Value<'_> {
        match self {
            Self::Text(text) => Value::Text(Cow::Borrowed(text)),
            Self::Blob(bytes) => Value::Blob(Cow::Borrowed(bytes)),
            other => other.clone(),
        }
    }

    pub fn owned(&self) -> Value<'static> {
        match self {
            Self::Missing => Value::Missing,
            Self::Null => Value::Null,
            Self::Integer(_) | Self::Real(_) => self.to_numeric(),
            Self::Text(text) => Value::Text(text.to_string().into()),
            Self::Blob(bytes) => Value::Blob(bytes.to_vec().into()),
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Missing | Self::Null)
    }

    pub fn is_true(&self) -> bool {
        match self {
            Self::Integer(integer) => *integer != 0,
            Self::Real(real) => *real != 0.0 && !real.is_nan(),
            Self::Text(_) => self.to_integer() != Value::Integer(0),
            _ => false,
        }
    }

    /// The bytes of a text or blob.
    pub fn size(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Blob(bytes) => bytes.len(),
            _ => 0,
        }
    }

    /// Empty for NULL.
    pub fn to_text(&self) -> Cow<'_, str> {
        match self {
            Self::Missing | Self::Null => "".into(),
            Self::Integer(integer) => integer.to_string().into(),
            Self::Real(real) => ryu_js::Buffer::new().format(*real).to_owned().into(),
            Self::Text(text) => Cow::Borrowed(text),
            Self::Blob(bytes) => String::from_utf8_lossy(bytes),
        }
    }

    /// Empty for NULL.
    pub fn to_bytes(&self) -> Cow<'_, [u8]> {
        match self {
            Self::Blob(bytes) => Cow::Borrowed(bytes),
            Self::Text(text) => text.as_bytes().into(),
            other => other.to_text().into_owned().into_bytes().into(),
        }
    }

    pub fn to_numeric(&self) -> Value<'static> {
        match self {
            Self::Integer(integer) => Value::Integer(*integer),
            Self::Real(real) => Value::Real(*real),
            other => Self::parse_number(&other.to_text()),
        }
    }

    pub fn to_real(&self) -> f64 {
        match self.to_numeric() {
            Value::Integer(integer) => integer as f64,
            Value::Real(real) => real,
            _ => 0.0,
        }
    }

    /// Rounds down. The result stays a real if it does not fit.
    pub fn to_integer(&self) -> Value<'static> {
        match self {
            Self::Integer(integer) => Value::Integer(*integer),
            Self::Real(real) => Value::whole(real.floor()),
            other => Self::parse_number(other.to_text().split(['.', 'e', 'E']).next().unwrap_or_default()),
        }
    }

    /// Rounds towards zero and saturates.
    pub fn to_i64(&self) -> i64 {
        match self {
            Self::Integer(integer) => *integer,
            Self::Real(real) => *real as i64,
            other => other.to_integer().to_i64(),
        }
    }

    /// Numbers, then text, then blobs. NULL and NaN have no place in the order.
    pub fn compare(&self, other: &Value) -> Option<Ordering> {
        let rank = |value: &Value| match value {
            Value::Missing | Value::Null => None,
            Value::Real(real) if real.is_nan() => None,
            Value::Integer(_) | Value::Real(_) => Some(0),
            Value::Text(_) => Some(1),
            Value::Blob(_) => Some(2),
        };
        match (self, other) {
            (Self::Integer(left), Value::Integer(right)) => Some(left.cmp(right)),
            (Self::Real(left), Value::Real(right)) => left.partial_cmp(right),
            (Self::Integer(left), Value::Real(right)) => match (*left as f64).partial_cmp(right)? {
                // The conversion may have rounded.
                Ordering::Equal => Some(i128::from(*left).cmp(&(*right as i128))),
                unequal => Some(unequal),
            },
            (Self::Real(_), Value::Integer(_)) => other.compare(self).map(Ordering::reverse),
            (Self::Text(left), Value::Text(right)) => Some(left.cmp(right)),
            (Self::Blob(left), Value::Blob(right)) => Some(left.cmp(right)),
            _ => Some(rank(self)?.cmp(&rank(other)?)),
        }
    }

    pub fn equals(&self, other: &Value) -> bool {
        self.compare(other) == Some(Ordering::Equal)
    }

    /// Writes the value as a row holds it.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        match self {
            Self::Integer(integer) => out.extend_from_slice(itoa::Buffer::new().format(*integer).as_bytes()),
            Self::Real(real) if real.is_finite() => {
                let mut buffer = ryu_js::Buffer::new();
                let text = buffer.format_finite(*real);
                out.extend_from_slice(text.as_bytes());
                if !text.contains(['.', 'e']) {
                    out.extend_from_slice(b".0");
                }
            }
            Self::Text(text) => write_string(text.as_bytes(), out),
            _ => out.extend_from_slice(b"null"),
        }
    }

    /// Writes JSON that is the same for exactly the values that match this one. False if it matches nothing.
    pub fn write_key(&self, out: &mut Vec<u8>) -> bool {
        match self {
            Self::Integer(_) | Self::Text(_) => self.write_json(out),
            Self::Real(real) if real.is_finite() => Value::whole(*real).write_json(out),
            _ => return false,
        }
        true
    }
}
