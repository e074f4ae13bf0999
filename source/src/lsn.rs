//! Places in the source's history.
//!
//! An LSN is 16 hex digits of cluster time, then optionally `|` and a resume token's hex. Byte order is event order,
//! and a bare time sorts before every token of that time. LSNs compare only within one source epoch.

use std::{fmt, str::FromStr};

/// A cluster time: seconds in the high half, an increment in the low half.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub u64);

impl Time {
    pub fn seconds(self) -> u32 {
        (self.0 >> 32) as u32
    }

    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    /// MongoDB calls tokens opaque, so this reads only the time, and refuses a prefix that it does not know.
    pub fn of_token(token: &[u8]) -> Result<Self, BadLsn> {
        token.strip_prefix(b"82").and_then(|rest| Self::from_hex(rest.get(..16)?)).ok_or(BadLsn)
    }

    fn from_hex(digits: &[u8]) -> Option<Self> {
        let push = |time: u64, digit: &u8| Some(time << 4 | u64::from(upper_hex_digit(*digit)?));
        (digits.len() == 16).then(|| digits.iter().try_fold(0, push).map(Self))?
    }
}

fn upper_hex_digit(digit: u8) -> Option<u8> {
    match digit {
        b'0'..=b'9' => Some(digit - b'0'),
        b'A'..=b'F' => Some(digit - b'A' + 10),
        _ => None,
    }
}

/// The derived order equals the byte order of the text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lsn {
    time: Time,
    token: Option<String>,
}

impl Lsn {
    /// The place before every event of `time`.
    pub fn before(time: Time) -> Self {
        Self { time, token: None }
    }

    pub fn from_token(token: &[u8]) -> Result<Self, BadLsn> {
        let text = token.iter().map(|&digit| upper_hex_digit(digit).map(|_| char::from(digit)));
        Ok(Self { time: Time::of_token(token)?, token: Some(text.collect::<Option<String>>().ok_or(BadLsn)?) })
    }

    pub fn time(&self) -> Time {
        self.time
    }

    pub fn token(&self) -> Option<&str> {
        self.token.as_deref()
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:016X}", self.time.0)?;
        self.token.iter().try_for_each(|token| write!(out, "|{token}"))
    }
}

impl FromStr for Lsn {
    type Err = BadLsn;

    fn from_str(text: &str) -> Result<Self, BadLsn> {
        let (time, token) = text.split_once('|').map_or((text, None), |(time, token)| (time, Some(token)));
        let time = Time::from_hex(time.as_bytes()).ok_or(BadLsn)?;
        let lsn = token.map_or(Ok(Self::before(time)), |token| Self::from_token(token.as_bytes()))?;
        if lsn.time == time { Ok(lsn) } else { Err(BadLsn) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadLsn;

impl fmt::Display for BadLsn {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("not a cluster time or resume token of a known form")
    }
}

impl std::error::Error for BadLsn {}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    /// Few distinct times, so that ties are common.
    fn time() -> impl Strategy<Value = u64> {
        prop_oneof![0..4u64, (0..4u64).prop_map(|seconds| seconds << 32), any::<u64>()]
    }

    /// A time and the bytes behind it in a token. MongoDB orders events as this tuple is ordered.
    fn place() -> impl Strategy<Value = (u64, Option<Vec<u8>>)> {
        (time(), proptest::option::of(proptest::collection::vec(any::<u8>(), 0..40)))
    }

    fn lsn((time, rest): &(u64, Option<Vec<u8>>)) -> Lsn {
        match rest {
            None => Lsn::before(Time(*time)),
            Some(rest) => Lsn::from_token(format!("82{time:016X}{}", hex::encode_upper(rest)).as_bytes()).unwrap(),
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn byte_order_is_event_order(a in place(), b in place()) {
            prop_assert_eq!(lsn(&a).to_string().cmp(&lsn(&b).to_string()), a.cmp(&b));
            prop_assert_eq!(lsn(&a).cmp(&lsn(&b)), a.cmp(&b));
        }

        #[test]
        fn text_round_trips(place in place()) {
            prop_assert_eq!(lsn(&place).to_string().parse(), Ok(lsn(&place)));
        }

        #[test]
        fn a_token_lies_between_its_bare_time_and_the_next(time in 0..u64::MAX, rest in any::<Vec<u8>>()) {
            let full = lsn(&(time, Some(rest))).to_string();
            prop_assert!(Lsn::before(Time(time)).to_string() < full);
            prop_assert!(full < Lsn::before(Time(time).next()).to_string());
        }
    }

    #[test]
    fn other_forms_are_refused() {
        let time = "0000000100000002";
        for text in ["", "12", "000000010000000é", "+000000100000002", "000000010000000a"] {
            assert_eq!(text.parse::<Lsn>(), Err(BadLsn), "{text}");
        }
        for token in ["", "830000000100000002", "820000000100000003", "820000000100000002zz"] {
            assert_eq!(format!("{time}|{token}").parse::<Lsn>(), Err(BadLsn), "{token}");
        }
    }
}
