//! Refuses a write rule that lets a user give herself a right.
//!
//! A subquery grants by the fields that it reads. In `list IN (SELECT list FROM seats WHERE person = auth.user_id() AND
//! role = 'editor')`, whoever sets the `list` or the `role` of her seat decides what she gets. So each way to insert or
//! update a seat must tie those two to the token, to a lookup or to constants. A check
//! can do that as well, and can tie them to their old values.
//!
//! Two things are no right. One is the field that names the member, here `person`, so that members may invite. The other
//! is any field of a parent that is joined by its `_id`, since it only takes its own children along. That a new
//! parent has none is seen to by `orphans.rs`.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    diagnostic::{Note, Notes},
    eval::Context,
    file::{ACCEPT_DANGER, WriteDefinition},
    ir::{Branch, Expr, Form, Path, Window, path_of, reads_token},
    rules::Rules,
    sql::quote,
    ties::{Lookup, Ties, always, paths},
    value::{NOT_FALSE, json::EACH},
    view::View,
    writes::{Action, WriteCondition, WriteRules, WriteTable},
};

/// How subqueries grant by one part of a collection's documents.
#[derive(Default)]
struct Right<'r> {
    /// A stream or a write rule that grants by it.
    grantor: String,
    /// Whether its value is matched with other values, as a list's id is, and not merely tested.
    is_matched: bool,
    /// Whether some subquery grants only the rows that its document leads to, and not the same rows to all who pass.
    is_per_row: bool,
    tests: Vec<&'r Expr>,
}

pub(crate) fn check(rules: &Rules, definitions: &[WriteDefinition], refusals: &mut Notes) {
    let Some(writes) = &rules.writes else { return };
    let views: Vec<_> = rules.views.iter().map(AsRef::as_ref).collect();
    let lookups: Vec<&View> = writes.lookups.iter().map(|lookup| lookup.view()).collect();
    let mut grantors = Vec::new();
    for stream in &rules.streams {
        let name = format!("the stream `{}`", stream.name);
        grantors.extend(stream.grants.iter().map(|grant| (name.clone(), Ties::of(&grant.resolver, &views))));
    }
    for table in &writes.tables {
        for (action, condition) in table.all_conditions() {
            let name = format!("`{}.{action}`", table.name);
            grantors.extend(condition.grants.iter().map(|grant| (name.clone(), Ties::of(&grant.resolver, &lookups))));
        }
    }
    for (table, definition) in writes.tables.iter().zip(definitions).filter(|(_, own)| !own.accepts_danger) {
        for (path, right) in rights(&table.collection, &grantors).iter().filter(|(path, _)| is_settable(table, path)) {
            let ties = |condition: &WriteCondition| {
                let judge = Judge { table, path, right };
                condition.grants.iter().all(|way| judge.is_tied(&Ties::of(&way.resolver, &lookups)))
            };
            let is_open = |action: &Action| {
                let mut checks = table.checks.iter().filter(|check| match action {
                    Action::Insert => check.applies_to_insert(),
                    _ => check.applies_to_update(|field| field == path[0]),
                });
                !table.condition(*action).is_none_or(ties) && !checks.any(|check| ties(&check.condition))
            };
            let open: Vec<_> = [Action::Insert, Action::Update].into_iter().filter(is_open).map(Action::name).collect();
            if !open.is_empty() {
                refusals.add(note(definition, path, right, &open.join("` and `")));
            }
        }
    }
}

/// Whether each way to insert ties the `_id`, as `_id = auth.user_id()` does, so that a device cannot choose it freely.
pub(crate) fn ties_id(writes: &WriteRules, table: &WriteTable) -> bool {
    let lookups: Vec<&View> = writes.lookups.iter().map(|lookup| lookup.view()).collect();
    let judge = Judge { table, path: &vec!["_id".to_owned()], right: &Right { is_matched: true, ..Right::default() } };
    let checks = table.checks.iter().filter(|check| check.applies_to_insert()).map(|check| &check.condition);
    let mut conditions = table.condition(Action::Insert).into_iter().chain(checks);
    conditions.any(|condition| condition.grants.iter().all(|way| judge.is_tied(&Ties::of(&way.resolver, &lookups))))
}

fn note(table: &WriteDefinition, path: &Path, right: &Right, actions: &str) -> Note {
    let message = format!(
        "a user can give herself rights through `{}`: {} grants by its `{}`, which `{actions}` lets her set freely",
        table.name,
        right.grantor,
        path.join(".")
    );
    let field = quote(&path[0]);
    let tie = if right.is_matched { format!("{field} IN (SELECT …)") } else { format!("{field} = 'a constant'") };
    let hint = format!(
        "take it out of `columns`, or tie it to the token, a lookup or constants, as in `{tie}`, or with the check \
         `{field} = old.{field}`; if it is meant, set `{ACCEPT_DANGER}: true` on the table"
    );
    Note::new(&table.span, message).hint(hint)
}

fn is_settable(table: &WriteTable, path: &Path) -> bool {
    table.columns.iter().any(|column| column.field == path[0]) && !table.sets(&path[0])
}

fn rights<'r>(collection: &str, grantors: &[(String, Ties<'r>)]) -> BTreeMap<Path, Right<'r>> {
    let mut rights = BTreeMap::<Path, Right>::new();
    let mut members = BTreeSet::new();
    for (grantor, ties) in grantors {
        for (at, lookup) in ties.lookups.iter().enumerate().filter(|(_, lookup)| lookup.reads(collection)) {
            let toward_rows = ties.toward_rows(at);
            let links: Vec<_> = lookup.columns.iter().filter(|(_, variable)| toward_rows.contains(variable)).collect();
            if links.iter().any(|(link, _)| matches!(&link.expr, Expr::Field { name, .. } if name == "_id")) {
                continue;
            }
            let naming_member = match lookup.variables().any(|variable| ties.user.contains(&variable)) {
                true => ties.user.clone(),
                false => &ties.reached_by_token(Some(at)) - &toward_rows,
            };
            let mut add = |path: Path, test: Option<&'r Expr>| {
                let right =
                    rights.entry(path).or_insert_with(|| Right { grantor: grantor.clone(), ..Right::default() });
                right.is_matched |= test.is_none();
                right.is_per_row |= !links.is_empty();
                right.tests.extend(test);
            };
            for (column, variable) in &lookup.columns {
                let read = paths(&column.expr, lookup.branch);
                if ties.user.contains(variable) {
                    // It may still be matched in another subquery, as in one for the profiles of fellow members.
                    members.extend(read);
                } else if !naming_member.contains(variable) {
                    read.into_iter().for_each(|path| add(path, None));
                }
            }
            for test in lookup.branch.tests() {
                paths(&test.expr, lookup.branch).into_iter().for_each(|path| add(path, Some(&test.expr)));
            }
        }
    }
    rights.retain(|path, _| !members.contains(path));
    rights
}

/// Judges the ways to write one part of a table's documents.
struct Judge<'r> {
    table: &'r WriteTable,
    path: &'r Path,
    right: &'r Right<'r>,
}

impl Judge<'_> {
    fn is_tied(&self, way: &Ties) -> bool {
        let reached = way.reached_by_token(None);
        // A lookup that neither the token nor a test narrows only shows that the value exists.
        let is_narrowed = |variable: &usize| {
            let narrows =
                |lookup: &Lookup| lookup.variables().any(|own| own == *variable) && lookup.branch.tests().count() > 0;
            reached.contains(variable) || way.lookups.iter().any(narrows)
        };
        let ties = |(branch, variables): &(&Branch, &[usize])| {
            branch.keys.iter().zip(*variables).any(|(key, variable)| self.is_it(&key.expr) && is_narrowed(variable))
                || branch.tests().any(|test| always(&test.expr, &|test| self.is_confined_by(test, branch)))
        };
        way.requests.iter().any(ties) || (0..way.lookups.len()).any(|at| self.is_held(way, at))
    }

    /// Whether the expression is the value itself, or all of a field around it, at most cast or in another case.
    fn is_it(&self, expr: &Expr) -> bool {
        match expr {
            Expr::Call(Form::Coalesce, choices) => self.is_it(&choices[0]),
            Expr::Call(Form::Function(function), arguments) => {
                let keeps = matches!(function.name, "lower" | "upper" | "datetime" | "unixepoch");
                (keeps || function.name.starts_with("::")) && self.is_it(&arguments[0])
            }
            _ => !expr.reads_old() && self.has_its_path(expr),
        }
    }

    fn has_its_path(&self, expr: &Expr) -> bool {
        path_of(expr, &[]).is_some_and(|own| self.path.starts_with(&own) && !own.contains(&EACH.to_owned()))
    }

    fn is_confined_by(&self, test: &Expr, branch: &Branch) -> bool {
        let is_fixed = |side: &Expr| {
            let is_its_old_value = side.reads_old() && self.has_its_path(side);
            is_its_old_value
                || !paths(side, branch).iter().any(|path| path[0] == "_id" || is_settable(self.table, path))
        };
        let compares = |sides: &[Expr]| {
            sides.iter().any(|side| self.is_it(side)) && sides.iter().all(|side| self.is_it(side) != is_fixed(side))
        };
        let is_tested = !self.right.is_matched;
        match test {
            Expr::Window(window) => is_tested && self.has_latest_time(window),
            Expr::Call(Form::InList | Form::In(_), sides) => self.is_it(&sides[0]) && compares(sides),
            Expr::Call(Form::Function(function), sides) => match function.name {
                "=" | "IS" => compares(sides),
                // A comparison with another field, or with an old value, passes anything where that is NULL.
                NOT_FALSE => {
                    let is_alone =
                        !test.reads_old() && paths(test, branch).iter().all(|own| self.path.starts_with(own));
                    is_alone && self.is_confined_by(&sides[0], branch)
                }
                "LIKE" => compares(sides) && (is_tested || branch.reads(test, reads_token)),
                "<" | "<=" | ">" | ">=" | "BETWEEN" => is_tested && compares(sides),
                "!=" => is_tested && compares(sides) && self.excludes_right(test),
                "NOT" => {
                    let is_excluded = || self.is_confined_by(&sides[0], branch) && self.excludes_right(test);
                    is_tested && (self.is_it(&sides[0]) || is_excluded())
                }
                _ => is_tested && self.is_it(test),
            },
            _ => is_tested && self.is_it(test),
        }
    }

    /// `until < datetime('now', '+30 days')` bounds a grant, and `until > datetime('now')` does not.
    fn has_latest_time(&self, window: &Window) -> bool {
        let is_at = |at: usize| window.operands[at].time.as_ref().is_some_and(|time| self.is_it(time));
        if window.comparison.name.starts_with('>') { is_at(1) } else { window.comparison.name != "!=" && is_at(0) }
    }

    /// Whether a negation names a constant that a subquery tests for, as `role != 'admin'` may.
    fn excludes_right(&self, negation: &Expr) -> bool {
        let is_named = |constant: &Expr| {
            matches!(constant, Expr::Literal(_)) && *constant != Expr::NULL && negation.any(|own| own == constant)
        };
        self.right.tests.iter().any(|test| test.any(is_named))
    }

    /// Whether this lookup admits only those who pass every test of the value already, as when admins appoint admins.
    fn is_held(&self, way: &Ties, at: usize) -> bool {
        let lookup = &way.lookups[at];
        let has = |variables: BTreeSet<usize>| lookup.variables().any(|variable| variables.contains(&variable));
        let passes_all = |name: &Expr, constant: &Expr| {
            let Expr::Literal(value) = constant else { return false };
            let context = Context::default().supposing(name, value.borrowed());
            self.right.tests.iter().all(|test| !test.reads_elements() && context.is_certain(test))
        };
        let requires_it = |test: &Expr| match test {
            Expr::Call(form, sides) if *form == Form::InList || test.arguments_of("=").is_some() => {
                path_of(&sides[0], &[]).as_ref() == Some(self.path)
                    && sides[1..].iter().all(|constant| passes_all(&sides[0], constant))
            }
            _ => false,
        };
        !self.right.is_matched
            && lookup.reads(&self.table.collection)
            && has(way.reached_by_token(Some(at)))
            && (has(way.toward_rows(at)) || !self.right.is_per_row)
            && lookup.branch.tests().any(|test| always(&test.expr, &requires_it))
    }
}
