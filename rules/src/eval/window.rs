//! Evaluates a comparison with the present time.
//!
//! Its operands are compared as times. As text, `2025-03-09T07:00` would come after `2025-03-09 23:00`, and any date
//! after any number.

use std::cmp::Ordering;

use crate::{
    ir::{Expr, Operand, Window},
    value::{
        Fault, Value,
        clock::{Shift, TIME_MAX},
        time::parse_iso,
    },
};

pub(super) struct Outcome {
    pub holds: bool,
    /// Never after the first second at which `holds` differs.
    pub next_turn: Option<i64>,
}

#[derive(Clone, Copy)]
enum Time<'w> {
    /// In seconds.
    Fixed(f64),
    Now(&'w Shift),
}

/// `None` if an operand is NULL.
pub(super) fn compare<'w>(
    window: &'w Window,
    now: i64,
    evaluate: impl Fn(&'w Expr) -> Result<Value<'w>, Fault>,
) -> Result<Option<Outcome>, Fault> {
    let mut times = [Time::Fixed(0.0); 3];
    for (place, Operand { time, shift }) in times.iter_mut().zip(&window.operands) {
        *place = match time.as_ref().map(&evaluate).transpose()? {
            None => Time::Now(shift),
            Some(value) if value.is_null() => return Ok(None),
            Some(value) => Time::Fixed(shifted(seconds(window, &value)?, shift)),
        };
    }
    let tests: &[fn(Ordering) -> bool] = match window.comparison.name {
        "=" => &[Ordering::is_eq],
        "!=" => &[Ordering::is_ne],
        "<" => &[Ordering::is_lt],
        "<=" => &[Ordering::is_le],
        ">" => &[Ordering::is_gt],
        ">=" => &[Ordering::is_ge],
        _ => &[Ordering::is_ge, Ordering::is_le],
    };
    let now = now.clamp(-TIME_MAX, TIME_MAX);
    let mut next_turn = None;
    for (test, bound) in tests.iter().zip(&times[1..]) {
        let outcome = compare_pair(times[0], *bound, *test, now);
        // The whole stays false for as long as this part does.
        if !outcome.holds {
            return Ok(Some(outcome));
        }
        next_turn = next_turn.into_iter().chain(outcome.next_turn).min();
    }
    Ok(Some(Outcome { holds: true, next_turn }))
}

fn compare_pair(left: Time, right: Time, test: fn(Ordering) -> bool, now: i64) -> Outcome {
    let moving = |fixed, shift: &Shift, test: &dyn Fn(Ordering) -> bool| Outcome {
        holds: test(shift.order(fixed, now)),
        next_turn: shift.next_turn(fixed, now, test),
    };
    match (left, right) {
        (Time::Fixed(fixed), Time::Now(shift)) => moving(fixed, shift, &test),
        (Time::Now(shift), Time::Fixed(fixed)) => moving(fixed, shift, &|order| test(order.reverse())),
        (Time::Fixed(left), Time::Fixed(right)) => {
            Outcome { holds: left.partial_cmp(&right).is_some_and(test), next_turn: None }
        }
        (Time::Now(_), Time::Now(_)) => unreachable!("a window never compares the clock with itself"),
    }
}

fn seconds(window: &Window, value: &Value) -> Result<f64, Fault> {
    match value {
        Value::Text(text) if let Some(milliseconds) = parse_iso(text) => Ok(milliseconds as f64 / 1000.0),
        Value::Integer(_) | Value::Real(_) if !window.takes_numbers => {
            Err("a number is compared with `datetime('now')`; for seconds since 1970 use `unixepoch('now')`".into())
        }
        Value::Integer(integer) => Ok(*integer as f64),
        Value::Real(real) if !real.is_nan() => Ok(*real),
        _ => Err("a value that is no time is compared with `'now'`".into()),
    }
}

fn shifted(seconds: f64, shift: &Shift) -> f64 {
    let whole = seconds.clamp(-1e15, 1e15).floor();
    seconds + (shift.apply(whole as i64) as f64 - whole)
}
