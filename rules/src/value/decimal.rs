//! The exact order of numbers that are spelled in decimal digits, as a decimal128 is. A real would round its 34 digits.

use std::cmp::Ordering;

use super::scalar::Value;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Magnitude {
    /// The place of the first digit: 1 for `5.00`, and -1 for `0.05`.
    place: i64,
    /// The first and the last are not zero.
    digits: Vec<u8>,
}

/// Whether the whole text spells a number, or one of the special values of a decimal128.
pub(crate) fn is_number(text: &str) -> bool {
    matches!(text, "NaN" | "Infinity" | "-Infinity") || (!text.is_empty() && Value::number_length(text) == text.len())
}

/// Both must be [numbers](is_number). NaN has no place in the order.
pub(crate) fn compare(left: &str, right: &str) -> Option<Ordering> {
    let (left_sign, left) = parse(left)?;
    let (right_sign, right) = parse(right)?;
    Some(left_sign.cmp(&right_sign).then_with(|| match left_sign {
        Ordering::Less => right.cmp(&left),
        Ordering::Equal => Ordering::Equal,
        Ordering::Greater => left.cmp(&right),
    }))
}

/// How the number compares with zero, and its size.
fn parse(text: &str) -> Option<(Ordering, Magnitude)> {
    let sign = if text.starts_with('-') { Ordering::Less } else { Ordering::Greater };
    let unsigned = match text.trim_start_matches(['+', '-']) {
        "NaN" => return None,
        "Infinity" => return Some((sign, Magnitude { place: i64::MAX, digits: Vec::new() })),
        unsigned => unsigned,
    };
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = [whole, fraction].concat();
    let significant = all.trim_start_matches('0');
    let place = i64::from(exponent.parse::<i32>().ok()?) + significant.len() as i64 - fraction.len() as i64;
    let digits = significant.trim_end_matches('0').as_bytes().to_vec();
    Some((if digits.is_empty() { Ordering::Equal } else { sign }, Magnitude { place, digits }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_ordered_by_value_however_they_are_spelled() {
        let ascending: [&[&str]; 11] = [
            &["-Infinity"],
            &["-500.00", "-5E+2"],
            &["-0.05"],
            &["0", "-0", "0.00", "0E-6176"],
            &["1e-7", "0.0000001"],
            &["0.1", ".10", "+0.1"],
            &["0.1000000000000000000000000000000001"],
            &["5", "5.00", "005"],
            &["100", "1E+2"],
            &["9.999E+6144"],
            &["Infinity"],
        ];
        let ranked = ascending.iter().enumerate().flat_map(|(rank, texts)| texts.iter().map(move |text| (rank, *text)));
        for (left_rank, left) in ranked.clone() {
            assert!(is_number(left) && compare(left, "NaN").is_none(), "{left}");
            for (right_rank, right) in ranked.clone() {
                assert_eq!(compare(left, right), Some(left_rank.cmp(&right_rank)), "{left} and {right}");
            }
        }
        assert!(!["", "-", "5 apples", "2025-03-09"].into_iter().any(is_number));
    }
}
