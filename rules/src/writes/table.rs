//! What may be written through one table of a device.

use std::{fmt, sync::Arc};

use serde_json::{Map, Value as Json};

use super::{
    column::WriteColumn,
    condition::{Check, WriteCondition},
    mapping::to_json,
    streamed::Streamed,
    value_type::ValueType,
};
use crate::{
    eval::{Context, RequestValues},
    ir::Expr,
    value::{Value, clock::Shift, time::write_date},
    view::View,
};

pub struct WriteTable {
    pub name: String,
    /// Of the default database.
    pub collection: String,
    pub id: ValueType,
    pub columns: Vec<WriteColumn>,
    /// Columns that older apps still send, and that are dropped.
    pub retired: Vec<String>,
    pub set: Vec<SetField>,
    /// An action that is not here is never allowed.
    pub conditions: Vec<(Action, WriteCondition)>,
    pub checks: Vec<Check>,
    /// Whether the team's hook is asked about each transaction that writes here.
    pub has_hook: bool,
    pub streamed: Streamed,
    /// Empty unless an insert could give its user the documents that name its id.
    pub(crate) children: Vec<ChildLinks>,
}

/// How other documents name those of a table.
pub struct ChildLinks {
    /// Gives a document's `_id` as its children have it.
    pub(crate) id: Arc<View>,
    /// Those of `WriteRules::lookups` that find children by it.
    pub(crate) lookups: Vec<usize>,
}

/// A field that the server gives a new document.
pub struct SetField {
    pub field: String,
    /// `None` follows the value.
    pub value_type: Option<ValueType>,
    pub(crate) value: SetValue,
    pub text: String,
    /// Whether it is also given at each update that changes something.
    pub is_stamp: bool,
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

    /// The conditions of its actions and of its checks, each with its key in the rule.
    pub(crate) fn all_conditions(&self) -> impl Iterator<Item = (&'static str, &WriteCondition)> {
        let of_actions = self.conditions.iter().map(|(action, condition)| (action.name(), condition));
        of_actions.chain(self.checks.iter().map(|check| ("checks", &check.condition)))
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
    pub fn evaluate(&self, claims: &Map<String, Json>, now_ms: i64) -> Option<Json> {
        let expr = match &self.value {
            SetValue::Now(shift) => {
                let mut text = Vec::new();
                write_date(shift.apply_ms(now_ms), b' ', true, &mut text);
                return String::from_utf8(text).ok().map(Json::from);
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
