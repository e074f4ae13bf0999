//! Finds the comparisons with `'now'` in a view's filters.
//!
//! Anywhere else `'now'` is text that is no time, and gives NULL. The planner refuses that in new rules.

use super::{
    expr::{Expr, Form, Operand, Window},
    query::Branch,
};
use crate::value::{Function, NOT_FALSE, clock::Shift};

const COMPARISONS: [&str; 7] = ["=", "!=", "<", "<=", ">", ">=", "BETWEEN"];
const TIME_FUNCTIONS: [&str; 2] = ["datetime", "unixepoch"];

/// Turns the branch's comparisons with `'now'` into windows.
pub(crate) fn start_clock(branch: &mut Branch) {
    for filters in [&mut branch.filters, &mut branch.element_filters] {
        filters.iter_mut().for_each(|filter| open_windows(&mut filter.expr));
        // Windows go last, so that a document which another filter keeps out is never due.
        filters.sort_by_cached_key(|filter| filter.expr.any(|expr| matches!(expr, Expr::Window(_))));
    }
}

fn open_windows(expr: &mut Expr) {
    match expr {
        Expr::Call(Form::Function(test), parts) if matches!(test.name, "NOT" | NOT_FALSE) => {
            open_windows(&mut parts[0])
        }
        Expr::Call(Form::Function(comparison), sides) => {
            if let Some(window) = window(comparison, sides) {
                *expr = Expr::Window(window);
            }
        }
        Expr::Call(Form::And | Form::Or | Form::Branches, parts) => parts.iter_mut().for_each(open_windows),
        _ => {}
    }
}

fn window(comparison: &'static Function, sides: &[Expr]) -> Option<Window> {
    // The first side is compared with each of the others, and never the clock with itself.
    if !COMPARISONS.contains(&comparison.name) || sides[0].is_now() == sides[1..].iter().any(Expr::is_now) {
        return None;
    }
    let operands = sides.iter().map(Expr::to_operand).collect::<Option<_>>()?;
    let takes_numbers = sides.iter().filter(|side| side.is_now()).all(|side| side.arguments_of("unixepoch").is_some());
    Some(Window { comparison, operands, takes_numbers })
}

impl Expr {
    /// The function's name, its time and its modifiers.
    pub fn as_time_call(&self) -> Option<(&'static str, &Self, &[Self])> {
        TIME_FUNCTIONS.into_iter().find_map(|name| {
            let (time, modifiers) = self.arguments_of(name)?.split_first()?;
            Some((name, time, modifiers))
        })
    }

    /// Whether this is `datetime('now', …)` or `unixepoch('now', …)`.
    pub fn is_now(&self) -> bool {
        self.as_time_call().is_some_and(|(_, time, _)| time.is_word("now"))
    }

    /// Whether this compares `'now'` with something else, or is the negation of that.
    pub fn is_window(&self) -> bool {
        match self {
            Self::Call(Form::Function(not), parts) if not.name == "NOT" => parts[0].is_window(),
            Self::Call(Form::Function(comparison), sides) => window(comparison, sides).is_some(),
            _ => false,
        }
    }

    pub fn is_word(&self, word: &str) -> bool {
        self.as_text().is_some_and(|text| text.eq_ignore_ascii_case(word))
    }

    /// `None` if it has a modifier that is unknown, or is no literal.
    pub fn to_operand(&self) -> Option<Operand> {
        let Some((name, time, modifiers)) = self.as_time_call() else {
            return Some(Operand { time: Some(self.clone()), shift: Shift::default() });
        };
        let shift = |modifiers: &[Self]| Shift::parse(modifiers.iter().map(Self::as_text).collect::<Option<Vec<_>>>()?);
        if self.is_now() {
            return Some(Operand { time: None, shift: shift(modifiers)? });
        }
        // The function itself knows only the modifiers that say how to read a time.
        let (epoch, modifiers) =
            modifiers.split_at(modifiers.iter().take(1).filter(|m| m.is_word("unixepoch")).count());
        let fraction = modifiers.iter().find(|modifier| modifier.is_word("subsec") || modifier.is_word("subsecond"));
        let arguments = [time].into_iter().chain(epoch).chain(fraction).cloned().collect();
        Some(Operand { time: Some(Self::function(name, arguments)), shift: shift(modifiers)? })
    }
}
