//! Where a document stands under a limit, as bytes that sort as its values do. They are stored, so a change here needs
//! a new `EVALUATOR`.

use super::context::Context;
use crate::{
    ir::Limit,
    value::{Fault, Raw, Value},
};

/// A longer text or blob is ordered by its start, since Postgres bounds the length of a key.
const VALUE_BYTES_MAX: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rank {
    /// A hash of the values after `BY`.
    pub group: [u8; 16],
    /// Of one group's documents, those with the lowest are kept. None is the start of another.
    pub order: Vec<u8>,
}

pub(crate) fn rank<'a>(context: &Context<'a>, limit: &'a Limit) -> Result<Rank, Fault> {
    let mut order = Vec::with_capacity(64);
    for value in &limit.group {
        write(&context.evaluate(&value.expr).map_err(|fault| value.blame(fault))?, usize::MAX, &mut order);
    }
    let hash = blake3::hash(&order);
    order.clear();

    let mut descends_last = false;
    for (value, descends) in &limit.order {
        let start = order.len();
        write(&context.evaluate(&value.expr).map_err(|fault| value.blame(fault))?, VALUE_BYTES_MAX, &mut order);
        reverse_if(*descends, &mut order[start..]);
        descends_last = *descends;
    }
    let start = order.len();
    write(&id(context, context.field("_id"))?, VALUE_BYTES_MAX, &mut order);
    reverse_if(descends_last, &mut order[start..]);
    Ok(Rank { group: std::array::from_fn(|at| hash.as_bytes()[at]), order })
}

/// The bytes of an ObjectId sort as its text does, and are half as long.
fn id<'a>(context: &Context<'a>, id: Option<Raw<'a>>) -> Result<Value<'a>, Fault> {
    match id {
        Some(id) if id.is_object_id() => Ok(Value::Blob(id.bytes.into())),
        Some(id) => id.to_value(context.format),
        None => Ok(Value::Null),
    }
}

fn reverse_if(descends: bool, bytes: &mut [u8]) {
    if descends {
        bytes.iter_mut().for_each(|byte| *byte = !*byte);
    }
}

/// NULL comes first, then numbers, text and blobs, as in `Value::compare`.
fn write(value: &Value, bytes_max: usize, out: &mut Vec<u8>) {
    match value {
        Value::Integer(integer) => {
            let nearest = *integer as f64;
            write_number(nearest, (i128::from(*integer) - nearest as i128) as i16, out);
        }
        // The sum turns -0 into 0.
        Value::Real(real) if !real.is_nan() => write_number(real + 0.0, 0, out),
        Value::Text(text) => write_bytes(2, text.as_bytes(), bytes_max, out),
        Value::Blob(bytes) => write_bytes(3, bytes, bytes_max, out),
        _ => out.push(0),
    }
}

/// `rest` is what a large integer loses as a real.
fn write_number(real: f64, rest: i16, out: &mut Vec<u8>) {
    let bits = real.to_bits();
    out.push(1);
    out.extend_from_slice(&if real < 0.0 { !bits } else { bits | 1 << 63 }.to_be_bytes());
    out.extend_from_slice(&(rest as u16 ^ 1 << 15).to_be_bytes());
}

/// A zero ends the bytes, so 0 and 1 inside them become two bytes each.
fn write_bytes(tag: u8, bytes: &[u8], bytes_max: usize, out: &mut Vec<u8>) {
    let escaped = bytes.iter().flat_map(|byte| if *byte < 2 { [Some(1), Some(byte + 1)] } else { [Some(*byte), None] });
    out.push(tag);
    out.extend(escaped.flatten().take(bytes_max));
    out.push(0);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_sort_as_values_do_in_both_directions() {
        let numbers = [f64::NEG_INFINITY, -1.5, -0.0, 0.0, 0.5, 1.0, 2f64.powi(53), 2f64.powi(63), f64::INFINITY];
        let integers = [i64::MIN, i64::MIN + 1, -2, 0, 1, 1 << 53, (1 << 53) + 1, i64::MAX - 1, i64::MAX];
        let texts = ["", "\0", "\0a", "\u{1}", "\u{2}", "a", "a\0", "ab", "é"];
        let mut values: Vec<Value> = numbers.map(Value::Real).into();
        values.extend(integers.map(Value::Integer));
        values.extend(texts.map(|text| Value::Text(text.into())));
        values.extend(texts.map(|text| Value::Blob(text.as_bytes().into())));
        let bytes = |value: &Value, descends| {
            let mut out = Vec::new();
            write(value, VALUE_BYTES_MAX, &mut out);
            reverse_if(descends, &mut out);
            out
        };
        for a in &values {
            assert!(bytes(&Value::Null, false) < bytes(a, false));
            for b in &values {
                assert_eq!(Some(bytes(a, false).cmp(&bytes(b, false))), a.compare(b), "{a:?} {b:?}");
                assert_eq!(Some(bytes(b, true).cmp(&bytes(a, true))), a.compare(b), "{a:?} {b:?}");
            }
        }
    }
}
