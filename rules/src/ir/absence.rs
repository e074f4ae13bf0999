//! What a condition comes to when one claim or field is absent, as far as the rules alone tell.

use super::expr::{Expr, Form};
use crate::value::{NOT_FALSE, Value};

/// What an expression gives for a token or a document that lacks one value.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lacking {
    Null,
    False,
    True,
    Unknown,
}

pub(crate) fn lacking(expr: &Expr, absent: &Expr) -> Lacking {
    use Lacking::{False, Null, True, Unknown};

    let Expr::Call(form, arguments) = expr else { return if expr == absent { Null } else { Unknown } };
    if expr == absent {
        return Null;
    }
    let each: Vec<_> = arguments.iter().map(|argument| lacking(argument, absent)).collect();
    let fails = |outcome: &Lacking| matches!(outcome, Null | False);
    match form {
        Form::Function(function) => match (function.name, &each[..]) {
            ("NOT", [Null | False]) => True,
            ("NOT", [True]) => False,
            (NOT_FALSE, [Null]) => True,
            ("IS", [Null, _] | [_, Null]) => truth(arguments.contains(&Expr::NULL)),
            ("IS" | "=", [known @ (True | False), _]) if let Expr::Literal(other) = &arguments[1] => {
                truth(Value::from(*known == True).equals(other))
            }
            ("typeof", _) | ("nullif", [Unknown, _]) => Unknown,
            _ if each.contains(&Null) => Null,
            _ => Unknown,
        },
        Form::Extract(_) | Form::In(_) | Form::Overlap(_) if each.contains(&Null) => Null,
        Form::InList if each[0] == Null || each[1..] == [Null] => Null,
        Form::And if each.iter().any(fails) => False,
        Form::And if each.iter().all(|outcome| *outcome == True) => True,
        Form::Or | Form::Branches if each.contains(&True) => True,
        Form::Or | Form::Branches if each.iter().all(fails) => False,
        Form::Coalesce => each.into_iter().find(|outcome| *outcome != Null).unwrap_or(Null),
        Form::Case => {
            let arm = (0..each.len() - 1).step_by(2).find(|when| !fails(&each[*when]));
            let result = arm.map_or(each.len() - 1, |when| when + 1);
            match &arguments[result] {
                _ if arm.is_some_and(|when| each[when] == Unknown) => Unknown,
                Expr::Literal(Value::Integer(integer @ (0 | 1))) => truth(*integer == 1),
                _ => each[result],
            }
        }
        _ => Unknown,
    }
}

fn truth(holds: bool) -> Lacking {
    if holds { Lacking::True } else { Lacking::False }
}
