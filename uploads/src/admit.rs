//! What can be said of an operation without reading MongoDB.

use bson::Bson;
use sakia_rules::writes::{Action, WriteRules, WriteTable};

use crate::{
    limits::ID_BYTES_MAX,
    refused::{Code, Refused, quoted},
    request::{Operation, Verb},
    value,
};

/// An operation on a listed table, with listed columns.
pub struct Step<'a> {
    pub index: usize,
    pub operation: &'a Operation,
    pub table: &'a WriteTable,
    /// The `_id` of a new document, if the row's id is of the table's type.
    pub new_id: Option<Bson>,
    /// How `new_id` reads, which for a UUID in capitals is not as it was sent.
    pub read_id: String,
}

pub fn admit<'a>(rules: &'a WriteRules, operations: &'a [Operation]) -> Result<Vec<Step<'a>>, Refused> {
    operations.iter().enumerate().map(|(index, operation)| step(rules, index, operation)).collect()
}

fn step<'a>(rules: &'a WriteRules, index: usize, operation: &'a Operation) -> Result<Step<'a>, Refused> {
    let table = rules.table(&operation.table).ok_or_else(|| Refused {
        error_code: Code::Unauthorized,
        rule: "unlisted table".into(),
        message: format!("{}: no write rule lists this table", row(operation)),
        operation_index: Some(index),
    })?;
    let new_id = value::id(&operation.id, table.id);
    let read_id = new_id.as_ref().and_then(|id| rules.mapping.id(id)).unwrap_or_else(|| operation.id.clone());
    let step = Step { index, operation, table, new_id, read_id };

    let actions: &[Action] = match operation.verb {
        Verb::Put => &[Action::Insert, Action::Update],
        Verb::Patch => &[Action::Update],
        Verb::Delete => &[Action::Delete],
    };
    if actions.iter().all(|action| table.condition(*action).is_none()) {
        return Err(step.forbidden(actions[0]));
    }
    let is_unlisted = |name: &&String| table.column(name).is_none() && !table.sets(name);
    if let Some(name) = operation.data.keys().find(is_unlisted).filter(|_| operation.verb != Verb::Delete) {
        let why = format!("the write rule does not list the column {}", quoted(name));
        return Err(step.refused(Code::Unauthorized, "columns", &why));
    }
    if operation.id.len() > ID_BYTES_MAX {
        return Err(step.invalid(&format!("the id is longer than the limit of {ID_BYTES_MAX} bytes")));
    }
    Ok(step)
}

fn row(operation: &Operation) -> String {
    format!("Row {} of table {}", quoted(&operation.id), quoted(&operation.table))
}

impl Step<'_> {
    /// `part` names what refused, within the table's rule.
    pub fn refused(&self, error_code: Code, part: &str, why: &str) -> Refused {
        Refused {
            error_code,
            rule: format!("{}.{part}", self.table.name),
            message: format!("{}: {why}", row(self.operation)),
            operation_index: Some(self.index),
        }
    }

    /// The words do not tell whether a PUT met a document.
    pub fn forbidden(&self, action: Action) -> Refused {
        let why = match self.operation.verb {
            Verb::Put => "the `insert` or `update` rule does not allow this write".to_owned(),
            Verb::Patch | Verb::Delete => format!("the `{action}` rule does not allow this write"),
        };
        self.refused(Code::Unauthorized, action.name(), &why)
    }

    pub fn invalid(&self, why: &str) -> Refused {
        self.refused(Code::InvalidData, "types", why)
    }
}
