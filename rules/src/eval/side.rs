//! An operand of a comparison, with where its value came from.

use crate::{
    ir::{Expr, Form},
    value::{Raw, Value},
};

pub(super) struct Side<'a> {
    pub value: Value<'a>,
    pub origin: Origin<'a>,
}

/// A decimal reads as text, so only the BSON behind a value tells the two apart.
pub(super) enum Origin<'a> {
    Expr(&'a Expr),
    Element(Option<Raw<'a>>),
}

impl<'a> Side<'a> {
    pub fn element(value: Value<'a>, raw: Option<Raw<'a>>) -> Self {
        Self { value, origin: Origin::Element(raw) }
    }

    pub fn text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text) } else { None }
    }

    pub fn is_number(&self) -> bool {
        matches!(self.value, Value::Integer(_) | Value::Real(_))
    }

    pub fn is_json(&self) -> bool {
        matches!(self.origin, Origin::Expr(Expr::Call(Form::Extract(how), _)) if how.as_json)
    }
}
