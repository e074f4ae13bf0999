//! The functions and operators that need nothing but the values of all their arguments.

use std::{cmp::Ordering, ops::RangeInclusive};

use base64::Engine;
use serde_json::Value as Json;

use super::{fault::Fault, geometry::Geometry, json, scalar::Value, time};

/// Bounds what one call may build.
const TEXT_BYTES_MAX: usize = 64 << 20;
const LIKE_STEPS_MAX: usize = 100_000_000;

/// What the planner puts around each comparison of a check, so that NULL passes.
pub(crate) const NOT_FALSE: &str = "NOT FALSE";

type Outcome = Result<Value<'static>, Fault>;

pub(crate) struct Function {
    /// A query can call those that start with a lower-case letter. View identities depend on it.
    pub name: &'static str,
    pub arity: RangeInclusive<usize>,
    body: Body,
}

enum Body {
    /// Any NULL argument makes the result NULL.
    Strict(fn(&[Value]) -> Outcome),
    Total(fn(&[Value]) -> Outcome),
    Comparison(Comparison),
}

/// An operator that the evaluator computes itself, since it needs more of its operands than their values.
#[derive(Clone, Copy)]
pub(crate) enum Comparison {
    Not,
    NotFalse,
    Equal,
    NotEqual,
    Is,
    Order(fn(Ordering) -> bool),
    Between,
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Function {
    pub fn comparison(&self) -> Option<Comparison> {
        if let Body::Comparison(comparison) = self.body { Some(comparison) } else { None }
    }

    /// It must not be a [comparison](Self::comparison).
    pub fn call(&self, arguments: &[Value]) -> Outcome {
        let result = match self.body {
            Body::Strict(_) if arguments.iter().any(Value::is_null) => return Ok(Value::Null),
            Body::Strict(body) | Body::Total(body) => body(arguments)?,
            Body::Comparison(_) => unreachable!("the evaluator computes comparisons"),
        };
        bounded(result.size()).map(|()| result)
    }

    /// Whether an ordinary value can be of the wrong form for it.
    pub fn may_fail(&self) -> bool {
        ["json_a", "json_k", "json_r", "st_", "uuid_"].iter().any(|prefix| self.name.starts_with(prefix))
    }
}

const fn strict(name: &'static str, arity: RangeInclusive<usize>, body: fn(&[Value]) -> Outcome) -> Function {
    Function { name, arity, body: Body::Strict(body) }
}

const fn total(name: &'static str, arity: RangeInclusive<usize>, body: fn(&[Value]) -> Outcome) -> Function {
    Function { name, arity, body: Body::Total(body) }
}

const fn comparison(name: &'static str, operands: usize, comparison: Comparison) -> Function {
    Function { name, arity: operands..=operands, body: Body::Comparison(comparison) }
}

pub(crate) static FUNCTIONS: &[Function] = &[
    comparison("=", 2, Comparison::Equal),
    comparison("!=", 2, Comparison::NotEqual),
    comparison("<", 2, Comparison::Order(Ordering::is_lt)),
    comparison("<=", 2, Comparison::Order(Ordering::is_le)),
    comparison(">", 2, Comparison::Order(Ordering::is_gt)),
    comparison(">=", 2, Comparison::Order(Ordering::is_ge)),
    comparison("NOT", 1, Comparison::Not),
    comparison(NOT_FALSE, 1, Comparison::NotFalse),
    comparison("IS", 2, Comparison::Is),
    comparison("BETWEEN", 3, Comparison::Between),
    strict("LIKE", 2..=3, like),
    strict("+", 2..=2, |a| arithmetic(&a[0], &a[1], i64::checked_add, |x, y| x + y)),
    strict("-", 2..=2, |a| arithmetic(&a[0], &a[1], i64::checked_sub, |x, y| x - y)),
    strict("*", 2..=2, |a| arithmetic(&a[0], &a[1], i64::checked_mul, |x, y| x * y)),
    strict("/", 2..=2, |a| arithmetic(&a[0], &a[1], i64::checked_div, |x, y| if y == 0.0 { f64::NAN } else { x / y })),
    strict("%", 2..=2, remainder),
    strict("NEGATE", 1..=1, |a| arithmetic(&Value::Integer(0), &a[0], i64::checked_sub, |x, y| x - y)),
    strict("&", 2..=2, |a| Ok(Value::Integer(a[0].to_i64() & a[1].to_i64()))),
    strict("|", 2..=2, |a| Ok(Value::Integer(a[0].to_i64() | a[1].to_i64()))),
    strict("~", 1..=1, |a| Ok(Value::Integer(!a[0].to_i64()))),
    strict("<<", 2..=2, |a| Ok(shift_left(a[0].to_i64(), a[1].to_i64()))),
    strict(">>", 2..=2, |a| Ok(shift_left(a[0].to_i64(), a[1].to_i64().saturating_neg()))),
    strict("||", 2..=2, |a| Ok([a[0].to_text(), a[1].to_text()].concat().into())),
    strict("::text", 1..=1, |a| Ok(a[0].to_text().into_owned().into())),
    strict("::integer", 1..=1, |a| Ok(a[0].to_integer())),
    strict("::real", 1..=1, |a| Ok(Value::Real(a[0].to_real()))),
    strict("::numeric", 1..=1, |a| Ok(a[0].to_numeric())),
    strict("::blob", 1..=1, |a| Ok(Value::Blob(a[0].to_bytes().into_owned().into()))),
    total("typeof", 1..=1, |a| Ok(Value::Text(type_name(&a[0]).into()))),
    total("nullif", 2..=2, |a| Ok(if a[0].equals(&a[1]) { Value::Null } else { a[0].owned() })),
    strict("abs", 1..=1, |a| {
        Ok(match a[0] {
            Value::Integer(integer) if integer != i64::MIN => Value::Integer(integer.abs()),
            _ => Value::Real(a[0].to_real().abs()),
        })
    }),
    strict("round", 1..=2, |a| Ok(Value::Real(round(a[0].to_real(), a.get(1).map_or(0, Value::to_i64))))),
    strict("upper", 1..=1, |a| Ok(a[0].to_text().to_uppercase().into())),
    strict("lower", 1..=1, |a| Ok(a[0].to_text().to_lowercase().into())),
    strict("length", 1..=1, |a| match &a[0] {
        Value::Blob(bytes) => Ok(count(bytes.len())),
        other => Ok(count(other.to_text().chars().count())),
    }),
    strict("instr", 2..=2, instr),
    strict("substring", 2..=3, substring),
    strict("substr", 2..=3, |a| match &a[0] {
        Value::Blob(bytes) => Ok(Value::Blob(bytes[window(bytes.len(), a)].to_vec().into())),
        _ => substring(a),
    }),
    strict("trim", 1..=2, |a| Ok(a[0].to_text().trim_matches(trimmed(a)).to_owned().into())),
    strict("ltrim", 1..=2, |a| Ok(a[0].to_text().trim_start_matches(trimmed(a)).to_owned().into())),
    strict("rtrim", 1..=2, |a| Ok(a[0].to_text().trim_end_matches(trimmed(a)).to_owned().into())),
    strict("replace", 3..=3, replace),
    total("hex", 1..=1, |a| Ok(hex::encode_upper(a[0].to_bytes()).into())),
    total("base64", 1..=1, |a| Ok(base64::engine::general_purpose::STANDARD.encode(a[0].to_bytes()).into())),
    strict("uuid_blob", 1..=1, uuid_blob),
    total("json_valid", 1..=1, |a| Ok(json::parse(&a[0]).is_ok().into())),
    // The planner applies a path.
    strict("json_array_length", 1..=2, |a| Ok(count(json::parse(&a[0])?.as_array().map_or(0, Vec::len)))),
    strict("json_keys", 1..=1, |a| match json::parse(&a[0])? {
        Json::Object(members) => Ok(members.into_iter().map(|(key, _)| key).collect::<Json>().to_string().into()),
        _ => Err("`json_keys` needs a JSON object".into()),
    }),
    strict("json_remove", 2..=usize::MAX, |a| json::remove(&a[0], &a[1..])),
    strict("unixepoch", 1..=10, |a| Ok(time::unixepoch(a))),
    strict("datetime", 1..=10, |a| Ok(time::datetime(a))),
    strict("st_x", 1..=1, |a| Ok(Geometry::read(&a[0])?.coordinate(0))),
    strict("st_y", 1..=1, |a| Ok(Geometry::read(&a[0])?.coordinate(1))),
    strict("st_astext", 1..=1, |a| Ok(Geometry::read(&a[0])?.to_text().into())),
    strict("st_asgeojson", 1..=1, |a| Ok(Geometry::read(&a[0])?.to_geojson().into())),
];

fn bounded(bytes: usize) -> Result<(), Fault> {
    match bytes > TEXT_BYTES_MAX {
        true => Err(format!("an expression builds text past the limit of {} MiB", TEXT_BYTES_MAX >> 20)),
        false => Ok(()),
    }
}

fn count(number: usize) -> Value<'static> {
    Value::Integer(number as i64)
}

fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Missing | Value::Null => "null",
        Value::Integer(_) => "integer",
        Value::Real(_) => "real",
        Value::Text(_) => "text",
        Value::Blob(_) => "blob",
    }
}

/// Integers that overflow become reals.
fn arithmetic(left: &Value, right: &Value, exact: fn(i64, i64) -> Option<i64>, real: fn(f64, f64) -> f64) -> Outcome {
    let left = left.to_numeric();
    let right = right.to_numeric();
    if let (Value::Integer(left), Value::Integer(right)) = (&left, &right)
        && let Some(result) = exact(*left, *right)
    {
        return Ok(Value::Integer(result));
    }
    let result = real(left.to_real(), right.to_real());
    Ok(if result.is_nan() { Value::Null } else { Value::Real(result) })
}

fn remainder(arguments: &[Value]) -> Outcome {
    let left = arguments[0].to_numeric();
    let right = arguments[1].to_numeric();
    Ok(match (&left, &right) {
        _ if right.to_i64() == 0 => Value::Null,
        (Value::Integer(left), Value::Integer(right)) => Value::Integer(left.wrapping_rem(*right)),
        _ => Value::Real(left.to_i64().wrapping_rem(right.to_i64()) as f64),
    })
}

fn shift_left(value: i64, by: i64) -> Value<'static> {
    Value::Integer(match by {
        64.. => 0,
        0.. => value << by,
        _ => value >> by.unsigned_abs().min(63),
    })
}

/// Halves go away from zero.
fn round(real: f64, digits: i64) -> f64 {
    let digits = digits.clamp(0, 30) as usize;
    // Formatting rounds the exact value, but sends an exact half to the even side.
    let is_half = (real * 2f64.powi(digits as i32)).fract().abs() == 0.5;
    let nudged = if real > 0.0 { real.next_up() } else { real.next_down() };
    format!("{:.digits$}", if is_half { nudged } else { real }).parse().unwrap_or(real)
}

fn instr(arguments: &[Value]) -> Outcome {
    let before = match arguments {
        [Value::Blob(bytes), Value::Blob(part)] => memchr::memmem::find(bytes, part),
        _ => {
            let text = arguments[0].to_text();
            text.find(&*arguments[1].to_text()).map(|at| text[..at].chars().count())
        }
    };
    Ok(count(before.map_or(0, |before| before + 1)))
}

/// What `substr(x, start, n)` takes from `length` items. A negative `start` counts from the end, a negative `n` takes
/// the items before `start`, and 0 is the place before the first item.
fn window(length: usize, arguments: &[Value]) -> std::ops::Range<usize> {
    let integer = |value: &Value| i128::from(value.to_integer().to_i64());
    let length = length as i128;
    let start = integer(&arguments[1]);
    let from = if start < 0 { length + start } else { start - 1 };
    let to = arguments.get(2).map_or(length.max(from), |count| from + integer(count));
    from.min(to).clamp(0, length) as usize..from.max(to).clamp(0, length) as usize
}

fn substring(arguments: &[Value]) -> Outcome {
    let text = arguments[0].to_text();
    let window = window(text.chars().count(), arguments);
    Ok(text.chars().skip(window.start).take(window.len()).collect::<String>().into())
}

fn trimmed(arguments: &[Value]) -> impl Fn(char) -> bool {
    let mut characters: Vec<char> = arguments.get(1).map_or(" ".into(), Value::to_text).chars().collect();
    characters.sort_unstable();
    move |character| characters.binary_search(&character).is_ok()
}

fn replace(arguments: &[Value]) -> Outcome {
    let text = arguments[0].to_text();
    let old = arguments[1].to_text();
    let new = arguments[2].to_text();
    if old.is_empty() {
        return Ok(text.into_owned().into());
    }
    bounded(text.matches(&*old).count().saturating_mul(new.len()))?;
    Ok(text.replace(&*old, &new).into())
}

/// Ignores the case of ASCII letters.
fn like(arguments: &[Value]) -> Outcome {
    let text = arguments[0].to_text();
    let pattern = arguments[1].to_text();
    let escape = arguments.get(2).map(|escape| escape.to_text().parse::<char>()).transpose();
    let escape = escape.map_err(|_| "`ESCAPE` needs a single character")?;
    let mut text = text.chars();
    let mut pattern = pattern.chars();
    // The pattern after the last `%`, and the text that this `%` has not swallowed.
    let mut retry = None;
    for _ in 0..LIKE_STEPS_MAX {
        let same = |wanted: char, found: Option<char>| found.is_some_and(|found| found.eq_ignore_ascii_case(&wanted));
        let goes_on = match pattern.next() {
            Some(next) if Some(next) == escape => pattern.next().is_some_and(|wanted| same(wanted, text.next())),
            Some('%') => {
                retry = Some((pattern.clone(), text.clone()));
                true
            }
            Some('_') => text.next().is_some(),
            Some(wanted) => same(wanted, text.next()),
            None if text.as_str().is_empty() => return Ok(true.into()),
            None => false,
        };
        if !goes_on {
            let Some((after, rest)) = &mut retry else { return Ok(false.into()) };
            if rest.next().is_none() {
                return Ok(false.into());
            }
            pattern = after.clone();
            text = rest.clone();
        }
    }
    Err("a `LIKE` pattern takes too long to match".into())
}

fn uuid_blob(arguments: &[Value]) -> Outcome {
    let text = arguments[0].to_text();
    let is_grouped = text.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
    let is_valid = |bytes: &Vec<u8>| {
        ((1..=8).contains(&(bytes[6] >> 4)) && bytes[8] >> 6 == 2) || *bytes == [0; 16] || *bytes == [0xff; 16]
    };
    let bytes = is_grouped.then(|| hex::decode(text.replace('-', "")).ok()).flatten().filter(is_valid);
    bytes.map(|bytes| Value::Blob(bytes.into())).ok_or_else(|| "`uuid_blob` needs a UUID".into())
}
