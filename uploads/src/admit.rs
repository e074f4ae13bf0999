//! What can be said of an operation without reading MongoDB.

use bson::Bson;
use sakia_rules::writes::{Action, ValueType, WriteRules, WriteTable};
use serde_json::Value as Json;

use crate::{
    limits::ID_BYTES_MAX,
    refused::{Code, Refused, quoted},
    request::{Operation, Verb},
    value,
};

/// An operation that may change something, on a listed table.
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
    let changing = operations.iter().enumerate().filter(|(_, operation)| !changes_nothing(rules, operation));
    changing.map(|(index, operation)| step(rules, index, operation)).collect()
}

/// Such an operation needs no right. Only its own text decides that, so the answer tells nothing of stored values.
fn changes_nothing(rules: &WriteRules, operation: &Operation) -> bool {
    let table = rules.table(&operation.table);
    match operation.verb {
        Verb::Patch => operation.data.is_empty(),
        Verb::Put => {
            let is_writable = |name: &str| table.is_some_and(|table| table.writable(name).is_some());
            let mut columns = operation.data.iter();
            operation.is_of_known_row()
                && columns.all(|(name, sent)| operation.leaves(name, table) || sent.is_null() && !is_writable(name))
        }
        Verb::Delete => false,
    }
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
    step.check_streams(None)?;
    // A PUT may carry a column that its device was sent. Only the document can tell whether it has changed.
    let may_be_unchanged = |name: &str| operation.verb == Verb::Put && table.streamed.always_sends(name);
    if let Some((name, _)) = step.unlisted().find(|(name, _)| !may_be_unchanged(name)) {
        return Err(step.not_listed(name));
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
    /// The columns that it may change although the rule does not list them.
    pub fn unlisted(&self) -> impl Iterator<Item = (&String, &Json)> {
        let Self { operation, table, .. } = *self;
        operation.data.iter().filter(move |(name, sent)| {
            let is_ignored = match operation.verb {
                Verb::Put => sent.is_null() || operation.leaves(name, Some(table)),
                Verb::Patch => false,
                Verb::Delete => true,
            };
            table.column(name).is_none() && !table.sets(name) && !is_ignored
        })
    }

    pub fn not_listed(&self, name: &str) -> Refused {
        let why = format!("the write rule does not list the column {}", quoted(name));
        self.refused(Code::Unauthorized, "columns", &why)
    }

    /// Refuses a write to a column, or with `None` to the table, that would not go where the streams read.
    pub fn check_streams(&self, column: Option<&str>) -> Result<(), Refused> {
        match self.table.streamed.mismatches.iter().find(|mismatch| mismatch.column.as_deref() == column) {
            Some(mismatch) => Err(self.refused(Code::UnclassifiedError, "streams", &mismatch.message)),
            None => Ok(()),
        }
    }

    /// The fields that it gives a value through columns that no stream sends.
    pub fn unsent_fields(&self) -> impl Iterator<Item = &str> {
        let Self { operation, table, .. } = *self;
        let given = operation.data.iter().filter(|(_, sent)| operation.verb != Verb::Put || !sent.is_null());
        let columns = given.filter_map(|(name, _)| table.writable(name));
        columns.filter(|column| !table.streamed.ever_sends(&column.name)).map(|column| column.field.as_str())
    }

    /// Whether it would count twice if it were applied twice.
    pub fn adds_to_counter(&self) -> bool {
        let mut columns = self.operation.data.keys().filter_map(|name| self.table.writable(name));
        columns.any(|column| {
            let mut types = column.inner.iter().map(|(_, inner)| *inner).chain([column.value_type]);
            self.operation.previous.contains_key(&column.name) && types.any(|each| each == ValueType::Counter)
        })
    }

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

    /// In the team's own words, which an app shows as they are.
    pub fn told(&self, part: &str, message: &str) -> Refused {
        Refused { message: message.to_owned(), ..self.refused(Code::InvalidData, part, "") }
    }

    pub fn invalid(&self, why: &str) -> Refused {
        self.refused(Code::InvalidData, "types", why)
    }
}
