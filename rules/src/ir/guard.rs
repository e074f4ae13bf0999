//! Finds the *guards* of a plan: the names of fields for which rows or fields are sent when they are missing.
//!
//! In `NOT is_private`, `deleted IS NULL` and `* EXCEPT (secret)`, a slip in the name is valid and hides nothing. Only
//! documents can show it, so the plan keeps each guard where the evaluator and an [`Audit`](crate::Audit) find it.
//! `ifnull(name, …)` says that the author expects the name to be missing, and makes it no guard.
//!
//! Guards follow from the plan, so two views with one identity have the same ones.

use std::{collections::BTreeSet, mem, sync::Arc};

use super::{
    absence::{Lacking, lacking},
    expr::{Expr, Form, Guard, Guarded, Path, Watched},
    query::{Branch, Column, Loop, Projection},
    window::start_clock,
};
use crate::value::{
    Extract, NOT_FALSE, Value,
    json::{self, EACH, Step},
};

/// In one test. Each takes a walk of the whole test to judge.
const GUARDS_MAX: usize = 32;

impl Branch {
    /// Readies the filters for evaluation. A view's identity is taken before this.
    pub fn finish(&mut self) {
        start_clock(self);
        watch(self);
    }
}

/// Wraps each test of the branch that has guards.
fn watch(branch: &mut Branch) {
    let known = Arc::new(names_in(branch.conditions().map(|condition| &condition.expr), &branch.loops));
    for filter in branch.filters.iter_mut().chain(&mut branch.element_filters) {
        watch_test(&mut filter.expr, &branch.loops, &known);
    }
}

fn watch_test(test: &mut Expr, loops: &[Loop], known: &Arc<BTreeSet<String>>) {
    if let Expr::Call(Form::And | Form::Or | Form::Branches, sides) = test {
        return sides.iter_mut().for_each(|side| watch_test(side, loops, known));
    }
    let may_hold = ["NOT", NOT_FALSE].iter().any(|name| test.arguments_of(name).is_some())
        || matches!(test, Expr::Call(Form::Case | Form::CaseOf, _));
    let mut guards = Vec::new();
    for (name, path) in required_names(test, loops) {
        let outcome = lacking(test, name);
        if outcome == Lacking::True || (outcome == Lacking::Unknown && may_hold) {
            let first_step = path.iter().rposition(|step| step == EACH).map_or(0, |each| each + 1);
            let subject = Guarded::Rows { name: name.clone(), may_be_text: is_matched(test, name) };
            guards.push(Guard { path, first_step, subject, known: known.clone() });
        }
    }
    if !guards.is_empty() {
        *test = Expr::Watched(Box::new(Watched { test: mem::replace(test, Expr::NULL), guards }));
    }
}

/// Whether the name is a bare field that is tested for equality with more than NULL.
fn is_matched(test: &Expr, name: &Expr) -> bool {
    let is_match = |expr: &Expr| {
        let sides = match expr {
            Expr::Call(Form::Function(function), sides) if matches!(function.name, "=" | "IS" | "LIKE") => &sides[..],
            Expr::Call(Form::InList | Form::CaseOf, sides) => sides,
            Expr::Call(Form::In(_), sides) => return sides[0] == *name,
            _ => return false,
        };
        sides.contains(name) && sides.iter().any(|side| side != name && !matches!(side, Expr::Literal(_)))
    };
    matches!(name, Expr::Field { .. }) && test.any(is_match)
}

impl Projection {
    pub fn find_guards(&self) -> Vec<Guard> {
        let mut known = names_in(self.columns.iter().map(|column| &column.value.expr), &[]);
        known.extend(self.columns.iter().map(|column| &column.name).chain(&self.except).cloned());
        let mut hidden: Vec<_> = self.except.iter().map(|name| (vec![name.clone()], 0)).collect();
        let mut choosing = Vec::new();
        for Column { name, value, is_before_star } in &self.columns {
            if value.expr.is_mask() && !is_before_star && self.star_covers(name.as_bytes()) {
                hidden.push((vec![name.clone()], 0));
            }
            value.expr.walk(&mut |expr| {
                hidden.extend(removed_paths(expr));
                choosing.extend(masking_names(expr));
            });
        }
        known.extend(hidden.iter().flat_map(|(path, _)| path).cloned());
        let known = Arc::new(known);
        let hidden = hidden.into_iter().map(|(path, first_step)| (path, first_step, known.clone()));
        let all = hidden.chain(choosing.into_iter().map(|path| (path, 0, Arc::default())));
        all.map(|(path, first_step, known)| Guard { path, first_step, subject: Guarded::Field, known }).collect()
    }
}

/// What a call of `json_remove` takes out of a field, each with the number of steps that lead to its first argument.
fn removed_paths(call: &Expr) -> Vec<(Path, usize)> {
    let Some([_, paths @ ..]) = call.arguments_of("json_remove") else { return Vec::new() };
    let Some(source) = path_of(call.untrimmed(), &[]) else { return Vec::new() };
    let whole = |path: &str| Some((follow(source.clone(), &json::removal_path(path), Extract::PATH)?, source.len()));
    paths.iter().filter_map(Expr::as_text).filter_map(whole).collect()
}

/// The names whose absence makes `iif(private, NULL, email)`, or the like, give the value and not its mask.
fn masking_names(choice: &Expr) -> Vec<Path> {
    let Expr::Call(Form::Case, arguments) = choice else { return Vec::new() };
    let [when, then, otherwise] = &arguments[..] else { return Vec::new() };
    let reveals = |(name, _): &(&Expr, Path)| match lacking(when, name) {
        Lacking::Null | Lacking::False => then.is_mask() && !otherwise.is_mask(),
        Lacking::True => otherwise.is_mask() && !then.is_mask(),
        Lacking::Unknown => false,
    };
    required_names(when, &[]).into_iter().filter(reveals).map(|(_, path)| path).collect()
}

impl Expr {
    /// Whether this is a constant that people put in the place of a secret.
    pub fn is_mask(&self) -> bool {
        match self {
            Self::Literal(Value::Text(text)) => {
                let is_stars = !text.is_empty() && text.chars().all(|char| char == '*' || char == '•');
                is_stars || text.trim_matches(['[', ']', '<', '>']).eq_ignore_ascii_case("redacted")
            }
            Self::Call(Form::Function(cast), operand) if cast.name.starts_with("::") => operand[0].is_mask(),
            other => *other == Self::NULL,
        }
    }

    /// The expression without the calls of `json_remove` around it.
    pub fn untrimmed(&self) -> &Self {
        self.arguments_of("json_remove").map_or(self, |arguments| arguments[0].untrimmed())
    }
}

/// The part of the document that the expression passes on as it is.
pub(crate) fn path_of(expr: &Expr, loops: &[Loop]) -> Option<Path> {
    match expr {
        Expr::Field { name, .. } | Expr::Old(name) => Some(vec![name.clone()]),
        Expr::Element { slot, is_key: false } => {
            let source = &loops.iter().find(|each| each.slot == *slot)?.source.expr;
            Some([path_of(source, loops)?, vec![EACH.to_owned()]].concat())
        }
        Expr::Call(Form::Extract(how), sides) if let Expr::Literal(path) = &sides[1] => {
            follow(path_of(&sides[0], loops)?, &path.to_text(), *how)
        }
        _ => None,
    }
}

fn follow(mut path: Path, keys: &str, how: Extract) -> Option<Path> {
    for step in json::steps(keys, how).ok()? {
        let Step::Key(key) = step else { return None };
        path.push(key.to_owned());
    }
    Some(path)
}

/// Each part of the document that the expression reads, with the expression that reads it.
pub(crate) fn paths_in<'e>(expr: &'e Expr, loops: &[Loop]) -> Vec<(&'e Expr, Path)> {
    let mut found = Vec::new();
    collect(expr, loops, &|_| true, &mut found);
    found
}

/// The same, but only names that the expression has no default for.
fn required_names<'e>(expr: &'e Expr, loops: &[Loop]) -> Vec<(&'e Expr, Path)> {
    let mut found = Vec::new();
    collect(expr, loops, &|form| form != Form::Coalesce, &mut found);
    found.retain(|(_, path)| path.last().is_some_and(|last| last != EACH));
    found.dedup_by(|a, b| a.1 == b.1);
    found.truncate(GUARDS_MAX);
    found
}

fn collect<'e>(expr: &'e Expr, loops: &[Loop], enters: &dyn Fn(Form) -> bool, found: &mut Vec<(&'e Expr, Path)>) {
    let inner: Vec<_> = match expr {
        _ if let Some(path) = path_of(expr, loops) => return found.push((expr, path)),
        Expr::Call(form, arguments) if enters(*form) => arguments.iter().collect(),
        Expr::Window(window) => window.operands.iter().flat_map(|operand| &operand.time).collect(),
        Expr::Watched(watched) => vec![&watched.test],
        _ => return,
    };
    inner.into_iter().for_each(|inner| collect(inner, loops, enters, found));
}

fn names_in<'e>(exprs: impl Iterator<Item = &'e Expr>, loops: &[Loop]) -> BTreeSet<String> {
    exprs.flat_map(|expr| paths_in(expr, loops)).flat_map(|(_, path)| path).collect()
}
