//! Which values of a request the token vouches for. A client can send any parameter, but cannot forge a claim.

use super::{
    expr::{Expr, Form, Origin},
    query::Branch,
};

/// Claims that every token has, and that say nothing of what its user may see.
const COMMON_CLAIMS: [&str; 7] = ["sub", "aud", "iss", "exp", "iat", "nbf", "jti"];
/// The role that some providers give everyone who has signed in.
const COMMON_ROLE: &str = "authenticated";

/// For one node of an expression.
pub(crate) fn reads_token(expr: &Expr) -> bool {
    matches!(expr, Expr::UserId | Expr::Request(Origin::Claims) | Expr::Member(Origin::TokenParameters, _))
}

fn reads_client(expr: &Expr) -> bool {
    matches!(expr, Expr::Request(origin) | Expr::Member(origin, _)
        if matches!(origin, Origin::Connection | Origin::Subscription))
}

/// Whether the node reads a claim that only some tokens have.
fn reads_own_claim(expr: &Expr) -> bool {
    matches!(expr, Expr::Member(Origin::TokenParameters, _))
        || expr.claim_name().is_some_and(|name| !COMMON_CLAIMS.contains(&name))
}

impl Expr {
    pub fn is_user_id(&self) -> bool {
        *self == Self::UserId || self.claim_name() == Some("sub")
    }

    /// It is empty if an expression computes it.
    fn claim_name(&self) -> Option<&str> {
        let Self::Call(Form::Extract(_), sides) = self else { return None };
        let name = sides[1].as_text().unwrap_or_default();
        (sides[0] == Self::Request(Origin::Claims)).then(|| name.strip_prefix("$.").unwrap_or(name))
    }
}

impl Branch {
    /// Whether some node passes the test, in the expression or in the arrays whose elements it reads.
    pub fn reads(&self, expr: &Expr, test: impl Fn(&Expr) -> bool) -> bool {
        let mut inputs = vec![expr];
        for each in self.loops.iter().rev() {
            let is_element = |expr: &Expr| matches!(expr, Expr::Element { slot, .. } if *slot == each.slot);
            if inputs.iter().any(|input| input.any(is_element)) {
                inputs.push(&each.source.expr);
            }
        }
        inputs.into_iter().any(|input| input.any(&test))
    }

    pub fn is_chosen_by_client(&self, expr: &Expr) -> bool {
        self.reads(expr, reads_client)
    }

    /// Whether the value comes from the token, so that a client cannot make it another user's.
    pub fn is_vouched_for(&self, value: &Expr) -> bool {
        if !self.is_chosen_by_client(value) {
            return self.reads(value, reads_token);
        }
        let is_safe = |part: &Expr| !self.is_chosen_by_client(part) || self.is_vouched_for(part);
        match value {
            Expr::Element { slot, .. } => {
                self.loops.iter().any(|each| each.slot == *slot && self.is_vouched_for(&each.source.expr))
            }
            // The client picks a part of a claim, or adds a part to one.
            Expr::Call(Form::Extract(_), sides) => self.is_vouched_for(&sides[0]),
            Expr::Call(Form::Function(function), sides) if function.name == "||" => {
                sides.iter().any(|side| self.is_vouched_for(side))
            }
            Expr::Call(Form::Case, arguments) => {
                let (arms, otherwise) = arguments.as_chunks::<2>();
                self.reads(value, reads_token)
                    && arms.iter().all(|[when, then]| self.is_gate(when, &[then]) || is_safe(then))
                    && otherwise.iter().all(is_safe)
            }
            Expr::Call(_, arguments) => arguments.iter().all(is_safe),
            _ => false,
        }
    }

    /// Whether the test lets only some tokens through, or confines the `chosen` values to those that the token has.
    /// `auth.parameter('role') = 'admin'` is a gate, and `auth.user_id() IS NOT NULL` is none.
    pub fn is_gate(&self, test: &Expr, chosen: &[&Expr]) -> bool {
        let (sides, is_order) = match test {
            Expr::Call(Form::And, parts) => return parts.iter().any(|part| self.is_gate(part, chosen)),
            Expr::Call(Form::Or | Form::Branches, parts) => return parts.iter().all(|part| self.is_gate(part, chosen)),
            Expr::Call(Form::InList | Form::In(_) | Form::Overlap(_), sides) => (sides, false),
            Expr::Call(Form::Function(function), sides) => match function.name {
                "=" | "IS" | "LIKE" => (sides, false),
                "<" | "<=" | ">" | ">=" | "BETWEEN" => (sides, true),
                _ => return self.is_entitlement(test),
            },
            _ => return self.is_entitlement(test),
        };
        let is_common = |side: &Expr| *side == Expr::NULL || matches!(side.as_text(), Some(COMMON_ROLE | "%"));
        let Some(claim) = sides.iter().find(|side| self.is_vouched_for(side)) else { return false };
        let others: Vec<_> = sides.iter().filter(|side| *side != claim).collect();
        match others.iter().find(|side| self.is_chosen_by_client(side)) {
            Some(own) => {
                let is_confined = |value: &&Expr| value.any(|part| part == *own) || own.any(|part| part == *value);
                chosen.is_empty() || chosen.iter().any(is_confined)
            }
            None if others.is_empty() || others.iter().any(|side| is_common(side)) => false,
            None => self.is_entitlement(claim) || (claim.is_user_id() && !is_order),
        }
    }

    /// Whether the value is a claim that only some tokens have, and not merely a fact about one, such as its presence.
    fn is_entitlement(&self, value: &Expr) -> bool {
        let is_about =
            |expr: &Expr| ["NOT", "!=", "length", "typeof"].iter().any(|name| expr.arguments_of(name).is_some());
        self.is_vouched_for(value) && self.reads(value, reads_own_claim) && !value.any(is_about)
    }
}
