//! Plans the checks of write rules.
//!
//! A check is a write condition that fails only where SQL would call it false. The planner has pushed each `NOT` down
//! to the comparisons, so it is enough to let each of those pass NULL. `size > 0 AND kind IN kinds` becomes
//! `(size > 0) IS NOT FALSE AND (kind IS NULL OR kind IN kinds)`.
//!
//! NULL does not pass in two places, where it would let anyone around the check. A token cannot meet
//! `auth.parameter('role') = 'admin'` by lacking the claim, and a user cannot meet `role = old.role` by way of NULL.

use std::collections::BTreeSet;

use super::{
    claims::find_claims,
    formula::{Atom, Formula},
    planner::Planner,
    scope::Scope,
};
use crate::{
    collection::CollectionPattern,
    diagnostic::Note,
    file::{CheckDefinition, WriteDefinition},
    ir::{Branch, Condition, Expr, Form, Lacking, lacking, path_of},
    sql::{Node, quote},
    value::NOT_FALSE,
    writes::Check,
};

impl Planner<'_> {
    pub(super) fn check(
        &mut self,
        pattern: &CollectionPattern,
        table: &WriteDefinition,
        CheckDefinition { test: sql, message }: &CheckDefinition,
    ) -> Option<Check> {
        let (scope, node) = self.open_written(pattern, sql)?;
        self.query.is_check = true;
        let condition = self.write_condition(pattern, &scope, node);
        let (mut fields, mut old_fields) = (BTreeSet::new(), BTreeSet::new());
        for part in condition.branches().flat_map(Branch::conditions) {
            part.expr.walk(&mut |expr| match expr {
                Expr::Field { name, .. } => _ = fields.insert(name.clone()),
                Expr::Old(name) => _ = old_fields.insert(name.clone()),
                _ => {}
            });
        }
        if let Some((message, hint)) = slip(table, &fields, &old_fields) {
            self.refuse(sql, Note::new(&node.span, message).hint(hint));
        }
        Some(Check { condition, message: message.clone(), fields, reads_old: !old_fields.is_empty() })
    }

    /// Whether a condition in this scope is part of a check, and not of one of its subqueries.
    pub(super) fn is_check_itself(&self, scope: &Scope) -> bool {
        self.query.is_check && scope.outer.is_none() && self.query.open_ctes.is_empty()
    }

    /// `value IS NULL`, if the value is the document's and a check looks it up.
    pub(super) fn null_in_check(&self, scope: &Scope, node: &Node, value: &Expr) -> Option<Formula> {
        let is_of_document = value.any(|expr| matches!(expr, Expr::Field { .. } | Expr::Old(_)));
        (self.is_check_itself(scope) && is_of_document)
            .then(|| Formula::atom(Atom::Test(Condition { expr: is_null(value), text: scope.words(&node.span) })))
    }
}

/// One comparison of a check, which may be negated.
pub(super) fn as_check(test: Expr) -> Expr {
    let negated = test.arguments_of("NOT").map(|inner| &inner[0]);
    if let Some(sides @ [left, right]) = negated.unwrap_or(&test).arguments_of("=")
        && left.reads_old() != right.reads_old()
        && path_of(left, &[]).is_some_and(|path| Some(path) == path_of(right, &[]))
    {
        let is_same = Expr::function("IS", sides.to_vec());
        return if negated.is_some() { is_same.not() } else { is_same };
    }
    // These are never NULL.
    if negated.is_some() || test.arguments_of("IS").is_some() {
        return test;
    }
    let mut claims = Vec::new();
    find_claims(&test, &mut claims);
    let needed = claims.into_iter().filter(|claim| lacking(&test, claim) == Lacking::Null);
    let mut parts: Vec<_> = needed.map(|claim| is_null(claim).not()).collect();
    let passes = Expr::function(NOT_FALSE, vec![test]);
    if parts.is_empty() {
        return passes;
    }
    parts.push(passes);
    Expr::Call(Form::And, parts)
}

fn is_null(value: &Expr) -> Expr {
    Expr::function("IS", vec![value.clone(), Expr::NULL])
}

/// Why a check that reads these fields would let through what it is meant to refuse, and the cure.
fn slip(table: &WriteDefinition, fields: &BTreeSet<String>, old_fields: &BTreeSet<String>) -> Option<(String, String)> {
    let columns = table.columns.iter().map(|column| column.field.as_str());
    let written: Vec<_> = columns.chain(table.set.iter().map(|set| set.field.as_str())).chain(["_id"]).collect();
    let is_unwritten = |name: &&String| !written.contains(&name.as_str());
    for name in fields.union(old_fields).filter(is_unwritten) {
        if let Some(column) = table.columns.iter().find(|column| column.names().any(|own| own == name)) {
            let message = format!("a check reads the document's fields, and `{name}` is a column of the device");
            return Some((message, format!("write `{}`", quote(&column.field))));
        }
    }
    let constant = match old_fields.is_empty() {
        true => fields.first().filter(|_| fields.iter().all(|name| is_unwritten(&name))),
        false => fields.intersection(old_fields).find(is_unwritten),
    }?;
    let message = format!("no write to `{}` changes `{constant}`, so this check would never refuse one", table.name);
    let hint =
        format!("mend the name, or write only `old.{}` to test the stored document at each update", quote(constant));
    Some((message, hint))
}
