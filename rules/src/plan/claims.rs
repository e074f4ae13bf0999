//! Refuses a negation that a token would meet by lacking a claim, unless the query says that it should or should not.

use super::{
    formula::{Atom, Formula},
    planner::{Doubt, Planner},
};
use crate::{
    diagnostic::Span,
    ir::{Expr, Form, Lacking, Origin, lacking},
    repair::Loophole,
    sql::Sql,
    value::Value,
};

/// In one query. Settling takes time for each, so any more are refused as they stand.
const DOUBTS_MAX: usize = 500;

/// Whether a condition stands under an odd number of `NOT`s.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sense {
    Plain,
    Reversed,
}

impl Sense {
    pub fn reversed(self) -> Self {
        if self == Self::Plain { Self::Reversed } else { Self::Plain }
    }
}

impl Planner<'_> {
    pub fn note_claim(&mut self, sql: &Sql, span: &Span, expr: &Expr) {
        if is_claim(expr) {
            self.query.claims.push((expr.clone(), sql.one_line(span)));
        }
    }

    /// `test` is what must hold, so it is already reversed if `sense` is.
    pub fn doubt(&mut self, sql: &Sql, span: &Span, test: &Expr, sense: Sense) {
        // `NOT claim` asks whether a flag is set, and an absent flag plainly is not.
        let is_flag = matches!(test.arguments_of("NOT"), Some([flag]) if is_claim(flag));
        if is_flag || !test.any(|expr| expr.arguments_of("NOT").is_some()) {
            return;
        }
        let mut claims = Vec::new();
        find_claims(test, &mut claims);
        for claim in claims.into_iter().filter(|claim| lacking(test, claim) == Lacking::True && !asks_for(test, claim))
        {
            let Some((_, words)) = self.query.claims.iter().rfind(|(known, _)| known == claim) else { continue };
            let loophole =
                Loophole { site: sql.site(span), claim: words.clone(), is_reversed: sense == Sense::Reversed };
            match self.query.doubts.len() < DOUBTS_MAX {
                true => self.query.doubts.push(Doubt { claim: claim.clone(), loophole }),
                false => self.report.refuse_loophole(loophole),
            }
        }
    }

    /// Moves doubts from a test to the `NOT` right around it, which in `a NOT LIKE b` has no text of its own.
    pub fn widen_doubts(&mut self, sql: &Sql, from: &Span, to: &Span, sense: Sense) {
        let from = sql.site(from);
        for Doubt { loophole, .. } in self.query.doubts.iter_mut().filter(|doubt| doubt.loophole.site == from) {
            loophole.site = sql.site(to);
            loophole.is_reversed = sense == Sense::Reversed;
        }
    }

    /// Drops the doubts from `first` on, which arose in the sides of an `AND`, if one side needs the claim.
    pub fn settle_all(&mut self, first: usize, sides: &[Formula]) {
        let is_settled = |doubt: &mut Doubt| sides.iter().any(|side| needs(side, &doubt.claim));
        self.query.doubts.extract_if(first.., is_settled).for_each(drop);
    }

    /// The same for an `OR`, if one side admits a token without the claim in so many words.
    pub fn settle_any(&mut self, first: usize, sides: &[Formula]) {
        let is_settled = |doubt: &mut Doubt| sides.iter().any(|side| admits(side, &doubt.claim));
        self.query.doubts.extract_if(first.., is_settled).for_each(drop);
    }

    /// `parts` is all that must hold for a row of the query.
    pub fn refuse_doubts(&mut self, parts: &[Formula]) {
        self.settle_all(0, parts);
        self.query.doubts.drain(..).for_each(|doubt| self.report.refuse_loophole(doubt.loophole));
    }
}

/// Whether this is a part of the token that may be absent. `sub` never is.
fn is_claim(expr: &Expr) -> bool {
    match expr {
        Expr::Member(Origin::TokenParameters, _) => true,
        Expr::Call(Form::Extract(_), sides) => match &sides[0] {
            Expr::Request(Origin::Claims) => !matches!(sides[1].as_text(), Some("sub" | "$.sub")),
            source => is_claim(source),
        },
        Expr::Call(Form::Coalesce, choices) => choices.iter().all(is_claim),
        _ => false,
    }
}

pub(super) fn find_claims<'e>(expr: &'e Expr, claims: &mut Vec<&'e Expr>) {
    match expr {
        _ if claims.len() > DOUBTS_MAX || claims.contains(&expr) => {}
        _ if is_claim(expr) => claims.push(expr),
        Expr::Call(_, arguments) => arguments.iter().for_each(|argument| find_claims(argument, claims)),
        _ => {}
    }
}

/// Whether it has `claim IS NULL` or `claim IS NOT NULL` in it.
fn asks_for(expr: &Expr, claim: &Expr) -> bool {
    expr.any(|expr| matches!(expr.arguments_of("IS"), Some([value, Expr::Literal(Value::Null)]) if value == claim))
}

fn needs(formula: &Formula, claim: &Expr) -> bool {
    match formula {
        Formula::Atom(atom) => match &**atom {
            Atom::Test(test) => matches!(lacking(&test.expr, claim), Lacking::Null | Lacking::False),
            Atom::Match(sides) => sides.iter().any(|side| lacking(&side.expr, claim) == Lacking::Null),
            Atom::Table(_) | Atom::Loop(_) => false,
        },
        Formula::All(parts) => parts.iter().any(|part| needs(part, claim)),
        Formula::Any(parts) => parts.iter().all(|part| needs(part, claim)),
    }
}

fn admits(formula: &Formula, claim: &Expr) -> bool {
    match formula {
        Formula::Atom(atom) => {
            matches!(&**atom, Atom::Test(test) if asks_for(&test.expr, claim) && lacking(&test.expr, claim) == Lacking::True)
        }
        Formula::All(_) => false,
        Formula::Any(parts) => parts.iter().any(|part| admits(part, claim)),
    }
}
