//! What may be written through one table of a device.

use std::fmt;

use serde_json::{Map, Value as Json};

use super::{condition::WriteCondition, mapping::to_json, streamed::Streamed, value_type::ValueType};
use crate::{
    eval::{Context, RequestValues},
    ir::Expr,
    value::{Value, clock::Shift, time::datetime},
};

pub struct WriteTable {
    pub name: String,
    /// Of the default database.
    pub collection: String,
    pub id: ValueType,
    pub columns: Vec<WriteColumn>,
    pub set: Vec<SetField>,
    /// An action that is not here is never allowed.
    pub conditions: Vec<(Action, WriteCondition)>,
    pub streamed: Streamed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WriteColumn {
    pub name: String,
    pub field: String,
    pub value_type: ValueType,
    /// The types of values inside JSON, by path. Of several that fit a value, the first holds.
    pub inner: Vec<(Vec<String>, ValueType)>,
}

/// A field that the server gives a new document.
pub struct SetField {
    pub field: String,
    /// `None` follows the value.
    pub value_type: Option<ValueType>,
    pub(crate) value: SetValue,
    pub text: String,
}

pub(crate) enum SetValue {
    /// Reads only the token.
    Expr(Expr),
    Now(Shift),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Insert,
    Update,
    Delete,
}

impl Action {
    pub const ALL: [Self; 3] = [Self::Insert, Self::Update, Self::Delete];

    pub fn name(self) -> &'static str {
        match self {
            Self::Insert => "insert",
            Self::Update => "update",
            Self::Delete => "delete",
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl WriteTable {
    pub fn condition(&self, action: Action) -> Option<&WriteCondition> {
        self.conditions.iter().find(|(own, _)| *own == action).map(|(_, condition)| condition)
    }

    pub fn column(&self, name: &str) -> Option<&WriteColumn> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// The column, unless the server gives its field.
    pub fn writable(&self, name: &str) -> Option<&WriteColumn> {
        self.column(name).filter(|column| !self.sets(&column.field))
    }

    pub fn sets(&self, field: &str) -> bool {
        self.set.iter().any(|set| set.field == field)
    }
}

impl SetField {
    /// As a device would send it. `None` if the token gives no value, as when it lacks a claim.
    pub fn evaluate(&self, claims: &Map<String, Json>, now: i64) -> Option<Json> {
        let expr = match &self.value {
            SetValue::Now(shift) => {
                let time = [Value::Integer(shift.apply(now)), Value::Text("unixepoch".into())];
                return Some(to_json(&datetime(&time)));
            }
            SetValue::Expr(expr) => expr,
        };
        let none = Map::new();
        let mut context = Context::default();
        context.request = Some(RequestValues { claims, connection: &none, subscription: &none });
        let value = match context.evaluate(expr).ok()? {
            Value::Real(real) => Value::whole(real),
            other => other,
        };
        Some(to_json(&value)).filter(|json| !json.is_null() || *expr == Expr::NULL)
    }
}
