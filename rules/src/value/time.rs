//! Dates as milliseconds since 1970, to and from text. BSON dates reach years that date libraries do not.

use super::scalar::Value;

const DAY: i64 = 86_400_000;
const JULIAN_DAY_OF_1970: f64 = 2_440_587.5;
/// 100 million days either side of 1970.
const MILLISECONDS_MAX: f64 = 8.64e15;
/// The calendar repeats every 400 years, counted here from 1 March 0000 so that a leap day ends its year.
const ERA_DAYS: i64 = 146_097;
const DAYS_TO_1970: i64 = 719_468;

pub(crate) fn civil_from_days(days: i64) -> (i64, i64, i64) {
    let era = (days + DAYS_TO_1970).div_euclid(ERA_DAYS);
    let day = (days + DAYS_TO_1970).rem_euclid(ERA_DAYS);
    let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
    let day = day - (365 * year + year / 4 - year / 100);
    let month = (5 * day + 2) / 153;
    (era * 400 + year + i64::from(month >= 10), (month + 2) % 12 + 1, day - (153 * month + 2) / 5 + 1)
}

pub(crate) fn days_from_civil(year: i64, month: i64, day: i64) -> i64 {
    let year = year - i64::from(month <= 2);
    let era = year.div_euclid(400);
    let year = year.rem_euclid(400);
    era * ERA_DAYS + year * 365 + year / 4 - year / 100 + (153 * ((month + 9) % 12) + 2) / 5 + day - 1 - DAYS_TO_1970
}

pub(crate) fn write_date(milliseconds: i64, separator: u8, has_fraction: bool, out: &mut Vec<u8>) {
    let (year, month, day) = civil_from_days(milliseconds.div_euclid(DAY));
    let time = milliseconds.rem_euclid(DAY);
    let pair = |number: i64| [b'0' + (number / 10) as u8, b'0' + (number % 10) as u8];
    if (0..=9999).contains(&year) {
        out.extend_from_slice([pair(year / 100), pair(year % 100)].as_flattened());
    } else {
        out.extend_from_slice(format!("{year:+07}").as_bytes());
    }
    let parts = [
        (b'-', month),
        (b'-', day),
        (separator, time / 3_600_000),
        (b':', time / 60_000 % 60),
        (b':', time / 1000 % 60),
    ];
    out.extend_from_slice(parts.map(|(before, number)| [before, pair(number)[0], pair(number)[1]]).as_flattened());
    if has_fraction {
        let [tens, ones] = pair(time % 100);
        out.extend_from_slice(&[b'.', b'0' + (time % 1000 / 100) as u8, tens, ones]);
    }
}

struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    fn eat(&mut self, any_of: &[u8]) -> Option<u8> {
        let first = self.0.first().copied().filter(|first| any_of.contains(first))?;
        self.0 = &self.0[1..];
        Some(first)
    }

    fn sign(&mut self) -> Option<i64> {
        self.eat(b"+-").map(|sign| if sign == b'-' { -1 } else { 1 })
    }

    fn number(&mut self, digits: usize, max: i64) -> Option<i64> {
        let number = (0..digits).try_fold(0, |sum, _| Some(sum * 10 + i64::from(self.eat(b"0123456789")? - b'0')))?;
        (number <= max).then_some(number)
    }
}

pub(crate) fn parse_iso(text: &str) -> Option<i64> {
    let mut cursor = Cursor(text.trim_ascii_end().as_bytes());
    let year = match cursor.sign() {
        Some(sign) => sign * cursor.number(6, 999_999)?,
        None => cursor.number(4, 9999)?,
    };
    let mut part = |max| cursor.eat(b"-").and_then(|_| cursor.number(2, max)).filter(|number| *number > 0);
    let mut time = days_from_civil(year, part(12)?, part(31)?) * DAY;
    if cursor.eat(b"T ").is_some() {
        time += cursor.number(2, 24)? * 3_600_000;
        cursor.eat(b":")?;
        time += cursor.number(2, 59)? * 60_000;
        if cursor.eat(b":").is_some() {
            time += cursor.number(2, 59)? * 1000;
            if cursor.eat(b".").is_some() {
                time += cursor.number(1, 9)? * 100;
                let mut weight = 10;
                while let Some(digit) = cursor.number(1, 9) {
                    time += digit * weight;
                    weight /= 10;
                }
            }
        }
        cursor.eat(b" ");
        if let Some(sign) = cursor.sign() {
            let hours = cursor.number(2, 23)?;
            cursor.eat(b":");
            time -= sign * (hours * 60 + if cursor.0.is_empty() { 0 } else { cursor.number(2, 59)? }) * 60_000;
        } else {
            cursor.eat(b"Zz");
        }
    }
    cursor.0.is_empty().then_some(time)
}

/// The time that the arguments of `unixepoch` or `datetime` name, and whether they ask for its fraction.
fn read(arguments: &[Value]) -> Option<(i64, bool)> {
    let (time, modifiers) = arguments.split_first()?;
    let mut modifiers = modifiers.iter().map(|modifier| modifier.to_text().to_ascii_lowercase()).peekable();
    let is_epoch = modifiers.next_if_eq("unixepoch").is_some();
    let has_fraction = modifiers.next_if(|modifier| modifier == "subsec" || modifier == "subsecond").is_some();
    if modifiers.next().is_some() {
        return None;
    }
    match time {
        Value::Text(text) if text.trim().is_empty() || Value::number_length(text.trim()) < text.trim().len() => {
            Some((parse_iso(text)?, has_fraction))
        }
        Value::Text(_) | Value::Integer(_) | Value::Real(_) => {
            let number = time.to_real();
            let milliseconds = if is_epoch { number * 1000.0 } else { (number - JULIAN_DAY_OF_1970) * DAY as f64 };
            // Rounding hides the error of a binary fraction, but must not carry whole epoch seconds upwards.
            let whole = if is_epoch && !has_fraction { milliseconds.floor() } else { milliseconds.round() };
            (whole.abs() <= MILLISECONDS_MAX).then_some((whole as i64, has_fraction))
        }
        _ => None,
    }
}

pub(crate) fn unixepoch(arguments: &[Value]) -> Value<'static> {
    match read(arguments) {
        Some((milliseconds, true)) => Value::Real(milliseconds as f64 / 1000.0),
        Some((milliseconds, false)) => Value::Integer(milliseconds.div_euclid(1000)),
        None => Value::Null,
    }
}

pub(crate) fn datetime(arguments: &[Value]) -> Value<'static> {
    let Some((milliseconds, has_fraction)) = read(arguments) else { return Value::Null };
    let mut text = Vec::new();
    write_date(milliseconds, b' ', has_fraction, &mut text);
    String::from_utf8(text).map_or(Value::Null, Value::from)
}
