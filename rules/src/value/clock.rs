//! The modifiers of `datetime('now', …)`, and the search for the second at which a comparison with it turns.
//!
//! Times are whole seconds since 1970, in UTC.

use std::cmp::Ordering;

use super::time::{civil_from_days, days_from_civil};

const DAY: i64 = 86_400;
/// Over the 400 years in which the calendar repeats.
const MEAN_MONTH: i64 = 2_629_746;
/// The end of the year 9999. What would happen after it never does.
pub(crate) const TIME_MAX: i64 = 253_402_300_799;

/// As in SQLite.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Modifier {
    Seconds(i64),
    /// A day that the month lacks runs over into the next: 31 March less a month is 3 March.
    Months(i64),
    StartOfDay,
    StartOfMonth,
    StartOfYear,
    /// On to this day of the week, where 0 is Sunday.
    Weekday(i64),
}

impl Modifier {
    fn parse(text: &str) -> Option<Self> {
        let text = text.to_ascii_lowercase();
        match text.split_ascii_whitespace().collect::<Vec<_>>()[..] {
            // The clock has no fraction to show.
            ["subsec" | "subsecond"] => Some(Self::Seconds(0)),
            ["start", "of", "day"] => Some(Self::StartOfDay),
            ["start", "of", "month"] => Some(Self::StartOfMonth),
            ["start", "of", "year"] => Some(Self::StartOfYear),
            ["weekday", day] => day.parse().ok().filter(|day| (0..7).contains(day)).map(Self::Weekday),
            [count, unit] => Self::span(count.parse().ok()?, unit.strip_suffix('s').unwrap_or(unit)),
            _ => None,
        }
    }

    fn span(count: f64, unit: &str) -> Option<Self> {
        let seconds = |each: i64| Self::Seconds((count * each as f64).round() as i64);
        let months = |each: i64| (count.fract() == 0.0).then_some(Self::Months((count * each as f64) as i64));
        let modifier = match unit {
            _ if !count.is_finite() => None,
            "second" => Some(seconds(1)),
            "minute" => Some(seconds(60)),
            "hour" => Some(seconds(3600)),
            "day" => Some(seconds(DAY)),
            "month" => months(1),
            "year" => months(12),
            _ => None,
        };
        modifier.filter(|modifier| (-TIME_MAX..TIME_MAX).contains(&modifier.mean_step()))
    }

    fn apply(self, time: i64) -> i64 {
        let days = time.div_euclid(DAY);
        match self {
            Self::Seconds(seconds) => time + seconds,
            Self::Months(count) => {
                let (year, month, day) = civil_from_days(days);
                let months = year * 12 + month - 1 + count;
                days_from_civil(months.div_euclid(12), months.rem_euclid(12) + 1, day) * DAY + time.rem_euclid(DAY)
            }
            Self::StartOfDay => days * DAY,
            Self::StartOfMonth => {
                let (year, month, _) = civil_from_days(days);
                days_from_civil(year, month, 1) * DAY
            }
            Self::StartOfYear => days_from_civil(civil_from_days(days).0, 1, 1) * DAY,
            // 1970 began on a Thursday.
            Self::Weekday(weekday) => time + (weekday - (days + 4)).rem_euclid(7) * DAY,
        }
    }

    /// Names the stretch of time around `time` within which a later input never gives an earlier result.
    fn stretch(self, time: i64) -> i64 {
        match self {
            Self::Months(_) => Self::StartOfMonth.apply(time),
            Self::Weekday(_) => Self::StartOfDay.apply(time),
            _ => 0,
        }
    }

    fn mean_step(self) -> i64 {
        match self {
            Self::Seconds(seconds) => seconds,
            Self::Months(count) => count.saturating_mul(MEAN_MONTH),
            _ => 0,
        }
    }

    /// How far the step that it takes can be from `mean_step`.
    fn slack(self) -> i64 {
        DAY * match self {
            Self::Seconds(_) => 0,
            Self::StartOfDay => 1,
            Self::Months(_) | Self::Weekday(_) => 7,
            Self::StartOfMonth => 31,
            Self::StartOfYear => 366,
        }
    }
}

/// Modifiers, applied in turn.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Shift(Vec<Modifier>);

impl Shift {
    /// `None` if one is no modifier.
    pub fn parse<'t>(modifiers: impl IntoIterator<Item = &'t str>) -> Option<Self> {
        modifiers.into_iter().map(Modifier::parse).collect::<Option<_>>().map(Self)
    }

    pub fn apply(&self, time: i64) -> i64 {
        self.0.iter().fold(time, |time, modifier| modifier.apply(time))
    }

    /// For a time in milliseconds, whose fraction stays unless it is moved to the start of something.
    pub fn apply_ms(&self, time_ms: i64) -> i64 {
        let is_start =
            |each: &Modifier| matches!(each, Modifier::StartOfDay | Modifier::StartOfMonth | Modifier::StartOfYear);
        let fraction = if self.0.iter().any(is_start) { 0 } else { time_ms.rem_euclid(1000) };
        self.apply(time_ms.div_euclid(1000)).saturating_mul(1000).saturating_add(fraction)
    }

    /// How `fixed` compares with the shifted `now`.
    pub fn order(&self, fixed: f64, now: i64) -> Ordering {
        fixed.partial_cmp(&(self.apply(now) as f64)).unwrap_or(Ordering::Equal)
    }

    /// The first second after `now` at which `holds` says otherwise of [`Self::order`].
    pub fn next_turn(&self, fixed: f64, now: i64, holds: impl Fn(Ordering) -> bool) -> Option<i64> {
        // The shifted time can pass `fixed` only within the slack of this second.
        let step: i64 = self.0.iter().map(|modifier| modifier.mean_step()).sum();
        let crossing = fixed.clamp(-1e15, 1e15).floor() as i64 - step;
        let slack = 1 + self.0.iter().map(|modifier| modifier.slack()).sum::<i64>();
        let end = TIME_MAX.min(crossing + slack);

        let at_first = holds(self.order(fixed, now));
        let mut time = now.max(crossing - slack);
        while time < end {
            let order = self.order(fixed, time);
            time = first_where(time, end, |later| self.order(fixed, later) != order || self.falls_back(time, later));
            if holds(self.order(fixed, time)) != at_first {
                return Some(time);
            }
        }
        None
    }

    /// Whether the shifted time may jump backwards between these two.
    fn falls_back(&self, mut earlier: i64, mut later: i64) -> bool {
        self.0.iter().any(|modifier| {
            let differs = modifier.stretch(earlier) != modifier.stretch(later);
            earlier = modifier.apply(earlier);
            later = modifier.apply(later);
            differs
        })
    }
}

/// The first time after `low` from which on `holds` is true, or else `high`.
fn first_where(mut low: i64, mut high: i64, holds: impl Fn(i64) -> bool) -> i64 {
    while high - low > 1 {
        let middle = low.midpoint(high);
        if holds(middle) { high = middle } else { low = middle }
    }
    high
}
