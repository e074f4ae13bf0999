//! Comparisons and truth, with a note of each result that is an accident of types.
//!
//! SQL sorts all text after all numbers, and takes most text for false. So `'1' >= 5` and `NOT 'true'` both hold, which
//! no author means. Such a result keeps its SQL value, and leaves a *doubt* in the context. `AND` and `OR` drop a doubt
//! that their result does not depend on. A condition that holds with a doubt left withholds the row and reports it.
//!
//! With `level: "1"`, `level >= 5 OR open` sends an open document, and withholds and reports any other.
//! `level >= 5 AND open` reports only an open one, since no other would have been sent.

use std::cmp::Ordering;

use serde_json::Value as Json;

use super::{
    context::Context,
    side::{Origin, Side},
};
use crate::{
    ir::Expr,
    value::{
        Comparison, Fault, Raw, Value, decimal,
        json::{self, Numbers},
    },
};

const ORDERED: &str = "text is ordered against a number; store a number, or write `CAST(… AS numeric)`";
const COUNTS_AS_FALSE: &str =
    "text or binary data counts as false; store a boolean, or write `… IS NULL` to ask whether there is a value";
const SPELLED: &str = "a boolean is compared with the text that spells it; write `true` for one, and `'true'` for text";
const IN_ARRAY: &str = "an array is compared with a value that it holds; to look inside, write `value NOT IN array`";
const QUOTED: &str = "`->` gives text with its JSON quotes; write `->>`";

impl<'a> Context<'a> {
    pub(super) fn side(&self, expr: &'a Expr) -> Result<Side<'a>, Fault> {
        Ok(Side { value: self.evaluate(expr)?, origin: Origin::Expr(expr) })
    }

    pub(super) fn is_true(&self, expr: &'a Expr) -> Result<bool, Fault> {
        let value = self.evaluate(expr)?;
        let is_true = value.is_true();
        if !is_true && says_something(&value) {
            self.note_doubt(COUNTS_AS_FALSE);
        }
        Ok(is_true)
    }

    pub(super) fn compare(&self, comparison: Comparison, operands: &'a [Expr]) -> Result<Value<'a>, Fault> {
        let side = |at: usize| self.side(&operands[at]);
        let holds = match comparison {
            Comparison::Not => Some(!self.is_true(&operands[0])?),
            Comparison::NotFalse => Some(self.evaluate(&operands[0]).map(|value| value.is_null() || value.is_true())?),
            Comparison::Equal => self.equality(&side(0)?, &side(1)?)?,
            Comparison::NotEqual => self.equality(&side(0)?, &side(1)?)?.map(|is_equal| !is_equal),
            Comparison::Is => {
                let (left, right) = (side(0)?, side(1)?);
                // `IS TRUE` and `IS FALSE` ask for exactly 1 and 0, so the text `'true'` is neither beyond doubt.
                let is_equal =
                    if spells(&left.value, &right.value) { Some(false) } else { self.equality(&left, &right)? };
                Some(is_equal.unwrap_or(left.value.is_null() && right.value.is_null()))
            }
            Comparison::Order(holds) => self.order(&side(0)?, &side(1)?).map(holds),
            Comparison::Between => {
                let (value, low, high) = (side(0)?, side(1)?, side(2)?);
                self.order(&value, &low).zip(self.order(&value, &high)).map(|(low, high)| low.is_ge() && high.is_le())
            }
        };
        Ok(holds.map_or(Value::Null, Value::from))
    }

    /// `None` if either is NULL.
    pub(super) fn equality(&self, left: &Side<'a>, right: &Side<'a>) -> Result<Option<bool>, Fault> {
        let Some(order) = left.value.compare(&right.value) else { return Ok(None) };
        if order.is_eq() {
            return Ok(Some(true));
        }
        let is_numeric = |side: &Side<'a>| side.is_number() || self.is_decimal(side);
        if (left.text().is_some() || right.text().is_some()) && is_numeric(left) && is_numeric(right) {
            return Ok(as_numbers(left, right).map(Ordering::is_eq));
        }
        self.doubt_difference(left, right)?;
        self.doubt_difference(right, left)?;
        Ok(Some(false))
    }

    fn order(&self, left: &Side<'a>, right: &Side<'a>) -> Option<Ordering> {
        let order = left.value.compare(&right.value)?;
        let has_decimal = self.is_decimal(left) || self.is_decimal(right);
        let spells_number = |side: &Side| side.is_number() || side.text().is_some_and(decimal::is_number);
        if has_decimal && spells_number(left) && spells_number(right) {
            return as_numbers(left, right);
        }
        if has_decimal || (left.is_number() && right.text().is_some()) || (left.text().is_some() && right.is_number()) {
            self.note_doubt(ORDERED);
        }
        Some(order)
    }

    fn is_decimal(&self, side: &Side<'a>) -> bool {
        let raw = || match side.origin {
            Origin::Expr(expr) => self.bson(expr),
            Origin::Element(raw) => raw,
        };
        side.text().is_some_and(decimal::is_number) && !self.is_lenient && raw().is_some_and(Raw::is_decimal)
    }

    /// Notes a doubt if `own` is only another form of `other`, from which it differs.
    fn doubt_difference(&self, own: &Side<'a>, other: &Side<'a>) -> Result<(), Fault> {
        let Some(text) = own.text() else { return Ok(()) };
        if spells(&own.value, &other.value) {
            self.note_doubt(SPELLED);
        } else if text.starts_with('[') && self.array_holds(&own.value, &other.value)? {
            self.note_doubt(IN_ARRAY);
        } else if own.is_json() && json::parse(&own.value).is_ok_and(|json| stands_for(&json, &other.value)) {
            self.note_doubt(QUOTED);
        }
        Ok(())
    }

    fn array_holds(&self, array: &Value, value: &Value) -> Result<bool, Fault> {
        self.spend(array.size() / 16)?;
        // A search spares most arrays the parsing, unless JSON may write the value in another way.
        let is_verbatim = |text: &str| {
            !text.contains(|char: char| char.is_control() || char == '"' || char == '\\') && boolean(text).is_none()
        };
        if matches!(value, Value::Text(text) if is_verbatim(text) && !array.to_text().contains(&**text)) {
            return Ok(false);
        }
        self.spend(array.size())?;
        Ok(matches!(json::parse(array), Ok(Json::Array(items)) if items.iter().any(|item| stands_for(item, value))))
    }
}

fn as_numbers(left: &Side, right: &Side) -> Option<Ordering> {
    decimal::compare(&left.value.to_text(), &right.value.to_text())
}

/// Whether the JSON is a single value that equals this one, or is the same boolean in another form.
fn stands_for(json: &Json, value: &Value) -> bool {
    if json.is_array() || json.is_object() {
        return false;
    }
    let own = json::to_value(json, Numbers::AsWritten);
    own.equals(value) || spells(&own, value) || spells(value, &own)
}

fn spells(text: &Value, flag: &Value) -> bool {
    matches!(text, Value::Text(text) if boolean(text).is_some_and(|spelled| flag.equals(&spelled.into())))
}

fn boolean(text: &str) -> Option<bool> {
    [("true", true), ("false", false)].into_iter().find(|(word, _)| text.eq_ignore_ascii_case(word)).map(|pair| pair.1)
}

/// For a value that counts as false: whether it is more than a way to write "no" or "nothing".
fn says_something(value: &Value) -> bool {
    match value {
        Value::Text(text) => {
            let text = text.trim_ascii();
            let is_zero = decimal::is_number(text) && decimal::compare(text, "0") == Some(Ordering::Equal);
            !is_zero && !["", "false", "null", "[]", "{}"].iter().any(|nothing| text.eq_ignore_ascii_case(nothing))
        }
        Value::Blob(bytes) => !bytes.is_empty(),
        _ => false,
    }
}
