//! MongoDB filters that narrow a collection to the documents which may match a value.
//!
//! The language matches by text and number, so one value stands for several BSON values: `"65f0…"` for a string and an
//! ObjectId, 1 for `true`. A filter lists them all, in forms that an index serves. It may match more, as under a
//! collation or inside arrays, since the evaluator has the last word. Values appear only as scalars under `$in`.

use std::collections::BTreeSet;

use bson::{Binary, Bson, DateTime, Decimal128, Regex, Timestamp, Uuid, cstr, doc, oid::ObjectId, spec::BinarySubtype};
use serde_json::{Number, Value as Json};

use super::mapping::Mapping;
use crate::{
    ir::{Branch, Expr, Form},
    value::{
        Value,
        json::{self, Step},
    },
};

/// Besides documents, these read as JSON objects.
const OBJECT_LIKE: [&str; 4] = ["regex", "javascript", "javascriptWithScope", "dbPointer"];

/// Where in a document a value is read.
pub(super) struct Place {
    /// With dots between its steps.
    path: String,
    /// Whether the value is any element of what is there.
    pub is_element: bool,
    /// Whether it is cast to text.
    is_cast: bool,
}

impl Place {
    pub fn of(expr: &Expr, branch: &Branch) -> Option<Self> {
        if let Some([operand]) = expr.arguments_of("::text") {
            return Some(Self { is_cast: true, ..Self::of(operand, branch)? });
        }
        match expr {
            Expr::Element { slot, is_key: false } => {
                let source = &branch.loops.iter().find(|each| each.slot == *slot)?.source.expr;
                Some(Self { path: path(source)?, is_element: true, is_cast: false })
            }
            Expr::Call(Form::Extract(how), _) if how.as_json => None,
            _ => Some(Self { path: path(expr)?, is_element: false, is_cast: false }),
        }
    }

    /// Whether MongoDB takes the name for one field.
    pub fn is_plain(name: &str) -> bool {
        !name.is_empty() && !name.starts_with('$') && !name.contains(['.', '\0'])
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    /// `None` if any document may match.
    pub fn filter<'v>(&self, values: impl IntoIterator<Item = &'v Json>) -> Option<bson::Document> {
        let mut forms = Forms::default();
        for value in values {
            if self.is_cast {
                forms.add_cast_to(value.as_str()?)?;
            }
            match value {
                // Without `fixed_json_extract`, a null inside JSON reads as this text.
                Json::String(text) if text == "null" && (self.is_element || self.path.contains('.')) => return None,
                Json::String(text) => forms.add_text(text),
                Json::Number(number) => forms.add_number(number)?,
                _ => return None,
            }
            if self.is_element && (value.is_number() || self.is_cast) {
                forms.add_types(&["string"]);
            }
        }
        if self.is_element {
            forms.add_holders_of_elements();
        }
        let mut sides = forms.into_filters(&self.path);
        // A step on the way may be JSON text, which MongoDB cannot look into. The path is then missing to it.
        let unreadable = [&["string", "symbol"][..], &OBJECT_LIKE].concat();
        for (end, _) in self.path.match_indices('.') {
            sides.push(doc! { &self.path: null, &self.path[..end]: { "$type": unreadable.clone() } });
        }
        Some(any(sides))
    }
}

/// Matches at least the documents whose field reads as one of these row ids, but for timestamps and fractions.
pub fn id_filter<'t>(field: &str, ids: impl IntoIterator<Item = &'t str>) -> bson::Document {
    let mut forms = Forms::default();
    for id in ids {
        forms.add_text(id);
        if let Ok(integer) = id.parse::<i64>() {
            forms.values.push(integer.into());
        }
        if let Ok(bytes) = hex::decode(id) {
            forms.values.push(Binary { subtype: BinarySubtype::Generic, bytes }.into());
        }
    }
    // No `_id` is an array, and asking for one would forgo the index.
    forms.types.retain(|name| *name == "object");
    any(forms.into_filters(field))
}

fn path(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Field { name, .. } if Place::is_plain(name) => Some(name.clone()),
        Expr::Call(Form::Extract(how), sides) => {
            json::steps(sides[1].as_text()?, *how).ok()?.iter().try_fold(path(&sides[0])?, |path, step| match step {
                Step::Key(key) if Place::is_plain(key) && key.parse::<usize>().is_err() => {
                    Some(format!("{path}.{key}"))
                }
                _ => None,
            })
        }
        _ => None,
    }
}

fn any(mut sides: Vec<bson::Document>) -> bson::Document {
    if sides.len() == 1 {
        sides.remove(0)
    } else {
        doc! { "$or": sides }
    }
}

/// The BSON values that may read as some values.
#[derive(Default)]
struct Forms {
    values: Vec<Bson>,
    /// Dates in milliseconds, each with the second that follows it, since the rules may cut off fractions.
    seconds: Vec<i64>,
    /// Every binary value of these lengths.
    blob_lengths: BTreeSet<usize>,
    /// Every value of these types.
    types: Vec<&'static str>,
}

impl Forms {
    fn add_text(&mut self, text: &str) {
        self.values.push(text.into());
        self.values.extend(ObjectId::parse_str(text).ok().map(Bson::from));
        self.values.extend(Uuid::parse_str(text).ok().map(Bson::from));
        if text.len() < 50 && text.is_ascii() {
            self.values.extend(text.parse::<Decimal128>().ok().map(Bson::from));
        }
        match Mapping::parse_date(text).filter(|_| text.ends_with('Z')) {
            Some(time) if text.contains('.') => self.values.push(DateTime::from_millis(time).into()),
            time => self.seconds.extend(time),
        }
        if text.starts_with('[') && text.ends_with(']') {
            self.add_types(&["array"]);
        } else if text.starts_with('{') && text.ends_with('}') {
            self.add_types(&["object"]);
            self.add_types(&OBJECT_LIKE);
        }
    }

    /// The numbers and the blobs whose cast gives this text.
    fn add_cast_to(&mut self, text: &str) -> Option<()> {
        if let Ok(integer) = text.parse::<i64>() {
            self.add_number(&integer.into())?;
        } else if let Some(real) = text.parse().ok().filter(|real| Value::Real(*real).to_text() == text) {
            self.add_number(&Number::from_f64(real)?)?;
        }
        // The old binary subtype repeats its length in four more bytes.
        self.blob_lengths.extend([text.len(), text.len() + 4]);
        // Any bytes that are not UTF-8 are cast to this character.
        (!text.contains(char::REPLACEMENT_CHARACTER)).then_some(())
    }

    /// MongoDB compares its numeric types by value.
    fn add_number(&mut self, number: &Number) -> Option<()> {
        let real = number.as_f64()?;
        // Past 2⁵³ the digits of a real inside JSON are not its exact value.
        if real.abs() > (1u64 << 53) as f64 {
            self.values.push(real.into());
        }
        let Some(integer) = number.as_i64().or((real.fract() == 0.0 && real.abs() < 9e18).then_some(real as i64))
        else {
            // A decimal equals the fraction that it spells, though MongoDB tells it from the nearest double.
            self.values.extend(number.to_string().parse::<Decimal128>().ok().map(Bson::from));
            self.values.push(real.into());
            return (real < 9e18).then_some(());
        };
        self.values.push(integer.into());
        if let 0 | 1 = integer {
            self.values.push((integer == 1).into());
        }
        if integer >= 0 {
            self.values.push(Timestamp { time: (integer >> 32) as u32, increment: integer as u32 }.into());
        }
        Some(())
    }

    /// Objects and JSON text have elements too. Each prefix is one range of an index.
    fn add_holders_of_elements(&mut self) {
        self.add_types(&["object"]);
        self.add_types(&OBJECT_LIKE);
        let prefixes = [r"^\[", r"^\{", "^\"", "^ ", "^\t", "^\n", "^\r"];
        let patterns = prefixes.into_iter().filter_map(|prefix| prefix.try_into().ok());
        self.values.extend(patterns.map(|pattern| Bson::from(Regex { pattern, options: cstr!("").into() })));
    }

    fn add_types(&mut self, names: &[&'static str]) {
        self.types.extend(names);
        self.types.sort_unstable();
        self.types.dedup();
    }

    fn into_filters(self, path: &str) -> Vec<bson::Document> {
        let second =
            |start: i64| doc! { "$gte": DateTime::from_millis(start), "$lt": DateTime::from_millis(start + 1000) };
        let mut tests = vec![doc! { "$in": self.values }];
        tests.extend(self.seconds.into_iter().map(second));
        // MongoDB orders binary values by length first.
        let first = |length: usize| Binary { subtype: BinarySubtype::Generic, bytes: vec![0; length] };
        tests.extend(
            self.blob_lengths.into_iter().map(|length| doc! { "$gte": first(length), "$lt": first(length + 1) }),
        );
        tests.extend(self.types.into_iter().map(|name| doc! { "$type": name }));
        tests.into_iter().map(|test| doc! { path: test }).collect()
    }
}
