//! Conditions to formulas. Logic is two-valued, so `NOT` can be pushed down to the tests.

use std::sync::Arc;

use super::{
    checks::as_check,
    claims::Sense,
    formula::{Atom, Formula},
    planner::{Owner, Planner, Reads, Role},
    scope::{Columns, Scope},
};
use crate::{
    diagnostic::{Note, Span},
    ir::{Condition, Elements, Expr, Form},
    sql::{Column, Kind, Node, Operator, SUBQUERY_DEPTH},
    value::Value,
};

impl Planner<'_> {
    pub fn condition(&mut self, scope: &Scope, node: &Node, sense: Sense) -> Formula {
        let formula = self.nested(1, scope.sql, &node.span, |planner| match &*node.kind {
            Kind::Operation(Operator::Not, operands) => {
                let formula = planner.condition(scope, &operands[0], sense.reversed());
                planner.widen_doubts(scope.sql, &operands[0].span, &node.span, sense);
                let before = scope.sql.text.get(node.span.start..operands[0].span.start);
                let is_infix = before.is_some_and(|text| !text.contains(char::is_alphabetic));
                match formula.as_test() {
                    // The words of `a IS NOT NULL` or `a NOT LIKE b` hold their own NOT, so none is added to them.
                    Some(test) if is_infix && matches!(formula, Formula::Atom(_)) => {
                        Formula::atom(Atom::Test(Condition { text: quoted(scope, &operands[0], sense), ..test }))
                    }
                    _ => formula,
                }
            }
            Kind::Operation(operator @ (Operator::And | Operator::Or), operands) => {
                let first = planner.query.doubts.len();
                let parts: Vec<_> = operands.iter().map(|operand| planner.condition(scope, operand, sense)).collect();
                if (*operator == Operator::And) == (sense == Sense::Plain) {
                    planner.settle_all(first, &parts);
                    Formula::All(parts)
                } else {
                    planner.settle_any(first, &parts);
                    planner.any(parts)
                }
            }
            _ => planner.leaf(scope, node, sense),
        });
        formula.unwrap_or(Formula::All(Vec::new()))
    }

    fn leaf(&mut self, scope: &Scope, node: &Node, sense: Sense) -> Formula {
        let mut parts = Vec::new();
        match (&*node.kind, sense) {
            (Kind::Exists(select), Sense::Plain) if self.allows_subquery(scope, &node.span) => {
                self.nested(SUBQUERY_DEPTH, scope.sql, &node.span, |planner| {
                    let inner = planner.open(scope.sql, select, Some(scope), &mut parts);
                    for column in &select.columns {
                        if let Column::Value { node, .. } = column {
                            planner.expression(&inner, node);
                        }
                    }
                });
            }
            (Kind::Operation(Operator::In, sides), Sense::Plain)
            | (Kind::Operation(Operator::NotIn, sides), Sense::Reversed)
                if self.is_relation(&sides[1]) =>
            {
                let sides = [self.expression(scope, &sides[0]), self.member(scope, &sides[1], &mut parts)];
                let excuse = self.null_in_check(scope, node, &sides[0]);
                parts.push(self.equality(scope, node, sides));
                if let Some(excuse) = excuse {
                    return Formula::Any(vec![excuse, Formula::All(parts)]);
                }
            }
            (Kind::Operation(Operator::Overlap, sides), Sense::Plain)
                if sides.iter().any(|side| self.is_relation(side)) =>
            {
                let sides = [self.member(scope, &sides[0], &mut parts), self.member(scope, &sides[1], &mut parts)];
                parts.push(self.equality(scope, node, sides));
            }
            _ => return self.test(scope, node, sense),
        }
        Formula::All(parts)
    }

    /// A condition without subqueries.
    fn test(&mut self, scope: &Scope, node: &Node, sense: Sense) -> Formula {
        let first = self.query.clock_uses.len();
        let expr = self.expression(scope, node);
        self.allow_window(scope.sql, node, &expr, first);
        self.check_null_comparison(scope.sql, node, sense);
        let mut expr = if sense == Sense::Reversed { expr.not() } else { expr };
        while let Some(inner) = negation(&expr).and_then(negation) {
            expr = inner.clone();
        }
        self.check_negated_modifiers(&expr, first);
        if self.is_check_itself(scope) {
            expr = as_check(expr);
        } else {
            self.doubt(scope.sql, &node.span, &expr, sense);
        }
        if !self.spans_owners(&expr) {
            return Formula::atom(Atom::Test(Condition { expr, text: quoted(scope, node, sense) }));
        }
        let mut parts = Vec::new();
        let text = scope.words(&node.span);
        let mut element = |planner: &mut Self, expr, elements| {
            planner.element(scope, &node.span, Condition { expr, text: text.clone() }, elements, &mut parts)
        };
        let sides = match expr {
            Expr::Parameter(_) => [Expr::Literal(Value::from(true)), expr],
            Expr::Call(Form::InList, mut items) => {
                let value = items.remove(0);
                self.spend(value.weight() * items.len(), scope.sql, &node.span);
                let items = items.into_iter().take(if self.query.has_failed { 0 } else { usize::MAX });
                let parts = items.map(|item| self.equality(scope, node, [value.clone(), item])).collect();
                return self.any(parts);
            }
            Expr::Call(form, sides) => match (form, <[Expr; 2]>::try_from(sides)) {
                (Form::Function(function), Ok(sides)) if function.name == "=" => sides,
                (Form::In(elements), Ok([value, array])) => {
                    let is_lenient = self.query.role == Role::Parameters && self.owner(&array) == Owner::Request;
                    [value, element(self, array, if is_lenient { Elements::ArrayOrNothing } else { elements })]
                }
                (Form::Overlap(elements), Ok(sides)) => sides.map(|side| element(self, side, elements)),
                _ => return self.cannot_split(scope, &node.span),
            },
            _ => return self.cannot_split(scope, &node.span),
        };
        parts.push(self.equality(scope, node, sides));
        Formula::All(parts)
    }

    fn spans_owners(&self, expr: &Expr) -> bool {
        matches!(self.reads(expr), Reads::Several | Reads::One(Owner::Bucket))
    }

    fn equality(&mut self, scope: &Scope, node: &Node, sides: [Expr; 2]) -> Formula {
        let text = scope.words(&node.span);
        let whole = Expr::function("=", sides.to_vec());
        if !self.spans_owners(&whole) {
            return Formula::atom(Atom::Test(Condition { expr: whole, text }));
        }
        let is_sound = |side: &Expr| matches!(side, Expr::Parameter(_)) || !self.spans_owners(side);
        if !sides.iter().all(is_sound) || self.owner(&sides[0]) == self.owner(&sides[1]) {
            return self.cannot_split(scope, &node.span);
        }
        Formula::atom(Atom::Match(sides.map(|expr| Condition { expr, text: text.clone() })))
    }

    fn cannot_split(&mut self, scope: &Scope, span: &Span) -> Formula {
        let note = match self.query.role {
            Role::Data => Note::new(span, "a bucket parameter cannot be used like this")
                .hint("write `<row value> = bucket.name` or `bucket.name IN <row array>`"),
            _ => Note::new(span, "only `=`, `IN` and `&&` can compare a row with the request or with another table")
                .hint("rows are filed by value before any client asks: keep each side to one table or to the request, and do not negate the comparison"),
        };
        self.error(scope.sql, note);
        Formula::All(Vec::new())
    }

    fn allows_subquery(&mut self, scope: &Scope, span: &Span) -> bool {
        if self.query.role != Role::Stream {
            let note = Note::new(span, "a bucket definition cannot use subqueries");
            self.error(scope.sql, note.hint("streams can: take the subquery out, run `sakia rules convert`, and put it into the stream that you get"));
        }
        self.query.role == Role::Stream
    }

    /// Whether a side of `IN` or `&&` is a subquery or CTE.
    pub fn is_relation(&self, node: &Node) -> bool {
        match &*node.kind {
            Kind::Field { table: None, name } => self.find_cte(name).is_some(),
            kind => matches!(kind, Kind::Subquery(_)),
        }
    }

    /// Any one value of a subquery, CTE or array.
    fn member(&mut self, scope: &Scope, node: &Node, parts: &mut Vec<Formula>) -> Expr {
        let columns = match &*node.kind {
            Kind::Subquery(_) if !self.allows_subquery(scope, &node.span) => Columns::Unknown,
            Kind::Subquery(select) => self.subquery(scope.sql, select, Some(scope), parts),
            Kind::Field { table: None, name } if let Some(index) = self.find_cte(name) => {
                self.cte(scope.sql, &node.span, index, parts)
            }
            _ => {
                let array = self.worded(scope, node);
                return self.element(scope, &node.span, array, self.elements(), parts);
            }
        };
        match columns {
            Columns::Named(mut columns) if columns.len() == 1 => columns.remove(0).value.expr,
            Columns::Named(columns) => {
                let note = Note::new(&node.span, format!("this must give one column, not {}", columns.len()));
                self.error(scope.sql, note.hint("pick one, as in `IN (SELECT column FROM …)`, or use a `JOIN`"))
            }
            _ => Expr::NULL,
        }
    }

    fn element(
        &mut self,
        scope: &Scope,
        span: &Span,
        array: Condition,
        how: Elements,
        parts: &mut Vec<Formula>,
    ) -> Expr {
        if self.spans_owners(&array.expr) {
            self.cannot_split(scope, span);
        }
        Expr::Element { slot: self.add_loop(array, how, parts), is_key: false }
    }

    /// An `OR`. Its sides that only test the same owner become one test, which saves branches and buckets.
    fn any(&mut self, parts: Vec<Formula>) -> Formula {
        let mut groups: Vec<(Reads, Vec<Condition>)> = Vec::new();
        let mut others = Vec::new();
        for part in parts {
            let test = part.as_test().map(|test| (self.reads(&test.expr), test));
            let Some((reads, test)) = test.filter(|(reads, _)| *reads != Reads::Several) else {
                others.push(part);
                continue;
            };
            match groups.iter_mut().find(|(known, _)| known.and(reads) != Reads::Several) {
                Some((known, tests)) => {
                    *known = known.and(reads);
                    tests.push(test);
                }
                None => groups.push((reads, vec![test])),
            }
        }
        let form = if self.config.legacy_errors { Form::Or } else { Form::Branches };
        let tests = groups.into_iter().map(|(_, tests)| Formula::atom(Atom::Test(Condition::join(form, tests))));
        let mut sides: Vec<_> = tests.chain(others).collect();
        if sides.len() == 1 { sides.remove(0) } else { Formula::Any(sides) }
    }
}

fn negation(expr: &Expr) -> Option<&Expr> {
    expr.arguments_of("NOT")?.first()
}

/// The condition as messages quote it.
fn quoted(scope: &Scope, node: &Node, sense: Sense) -> Arc<str> {
    let text = scope.words(&node.span);
    if sense == Sense::Reversed { format!("NOT ({text})").into() } else { text }
}
