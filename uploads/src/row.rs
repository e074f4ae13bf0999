//! What one operation changes in the fields of its document.
//!
//! A PUT with previous values is a whole row that was saved over the device's own. It changes only the columns that
//! differ from those, as a PATCH would. Its nulls are the connector's reading of what the user cleared, so none of
//! them causes a refusal: where one would, the field stays.

use std::collections::{BTreeMap, BTreeSet};

use bson::{Bson, Document, RawDocument};
use sakia_rules::writes::Mapping;

use crate::{
    admit::Step,
    fields,
    refused::{Code, Refused},
    request::Verb,
    value::Column,
};

/// Mongoose saves an element by its index only if this field is still as it was loaded.
const VERSION_KEY: &str = "__v";

/// How a field is cleared. Each way is tried only after MongoDB has refused the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Clearing {
    /// Mongoose would put its default into a missing field.
    #[default]
    Null,
    Remove,
    /// A PATCH still removes it.
    KeepInPut,
}

/// By collection and field.
#[derive(Default)]
pub struct Clearings(BTreeMap<(String, String), Clearing>);

impl Clearings {
    fn get(&self, step: &Step, field: &str) -> Clearing {
        self.0.get(&(step.table.collection.clone(), field.to_owned())).copied().unwrap_or_default()
    }

    /// Moves on to the next way for the nulls in the row that MongoDB has refused. False if none is left to try.
    ///
    /// `blamed` are the fields that MongoDB has named. If it has named none, any null may be the cause.
    pub fn give_way(&mut self, refused: &Step, steps: &[Step], blamed: &[String]) -> bool {
        let is_same_row =
            |step: &&Step| step.table.collection == refused.table.collection && step.read_id == refused.read_id;
        let mut next = BTreeMap::new();
        for step in steps.iter().filter(is_same_row) {
            let nulls = step.operation.data.iter().filter(|(_, sent)| sent.is_null());
            for column in nulls.filter_map(|(name, _)| step.table.writable(name)) {
                let way = match self.get(step, &column.field) {
                    _ if !blamed.is_empty() && !blamed.contains(&column.field) => continue,
                    Clearing::Null => Clearing::Remove,
                    Clearing::Remove if step.operation.verb == Verb::Put => Clearing::KeepInPut,
                    _ => continue,
                };
                next.insert((step.table.collection.clone(), column.field.clone()), way);
            }
        }
        let has_moved = !next.is_empty();
        self.0.extend(next);
        has_moved
    }
}

#[derive(Clone)]
pub struct FieldChange<'r> {
    pub field: &'r str,
    /// `None` removes the field.
    pub value: Option<Bson>,
    /// Whether it is a null in a PUT.
    pub is_optional: bool,
    pub moves_elements: bool,
}

/// `stored` is `None` for a new document.
pub fn changes<'r>(
    step: &Step<'r>,
    stored: Option<&RawDocument>,
    mapping: Mapping,
    clearings: &Clearings,
) -> Result<Vec<FieldChange<'r>>, Refused> {
    let Step { operation, table, .. } = *step;
    let mut changes = Vec::new();
    for (name, sent) in &operation.data {
        let Some(rule) = table.writable(name) else { continue };
        let (old, previous) = match stored {
            Some(_) if operation.leaves(name, Some(table)) => continue,
            Some(stored) => {
                (fields::get(stored, &rule.field).map_err(|_| unreadable(step))?, operation.previous.get(name))
            }
            None => (Bson::Null, None),
        };
        let is_optional = operation.verb == Verb::Put && sent.is_null();
        let column =
            Column { rule, is_sent: table.streamed.ever_sends(name), hidden: &table.streamed.hidden(name), mapping };
        let new = match (step.check_streams(Some(name)), column.write(&old, previous, sent)) {
            (Ok(()), Ok(Some(new))) => new,
            (Ok(()), Ok(None)) => continue,
            _ if is_optional => continue,
            (Err(refused), _) => return Err(refused),
            (_, Err(why)) => return Err(step.invalid(&format!("the column `{name}` {why}"))),
        };
        let moves_elements = moves_elements(&old, &new);
        let value = match (new, clearings.get(step, &rule.field)) {
            (Bson::Null, Clearing::KeepInPut) if is_optional => continue,
            (Bson::Null, Clearing::Remove | Clearing::KeepInPut) => None,
            (new, _) => Some(new),
        };
        changes.push(FieldChange { field: &rule.field, value, is_optional, moves_elements });
    }
    Ok(changes)
}

/// The fields to set and those to remove, with Mongoose's version raised where Mongoose would raise it.
pub fn update(changes: &[FieldChange], stored: &RawDocument) -> (Document, Vec<String>) {
    let (mut set, mut unset) = (Document::new(), Vec::new());
    if changes.iter().any(|change| change.moves_elements) {
        let raised = match fields::get(stored, VERSION_KEY) {
            Ok(Bson::Int32(version)) => Some(version.checked_add(1).map_or(Bson::Int64(1 << 31), Bson::Int32)),
            Ok(Bson::Int64(version)) => Some(version.wrapping_add(1).into()),
            Ok(Bson::Double(version)) => Some((version + 1.0).into()),
            _ => None,
        };
        set.extend(raised.map(|version| (VERSION_KEY.to_owned(), version)));
    }
    for FieldChange { field, value, .. } in changes {
        match value {
            Some(value) => _ = set.insert(*field, value),
            None => {
                set.remove(field);
                unset.push((*field).to_owned());
            }
        }
    }
    (set, unset)
}

/// Whether an index of some array may now name another element. An edit inside an element that has an id moves none.
fn moves_elements(old: &Bson, new: &Bson) -> bool {
    fn id(element: &Bson) -> Option<&Bson> {
        element.as_document().and_then(|members| members.get("_id").or(members.get("id")))
    }
    fn member<'b>(value: &'b Bson, key: &str) -> &'b Bson {
        value.as_document().and_then(|members| members.get(key)).unwrap_or(&Bson::Null)
    }
    match (old, new) {
        (Bson::Array(old), Bson::Array(new)) => {
            let differs =
                |(old, new)| old != new && (id(old).is_none() || id(old) != id(new) || moves_elements(old, new));
            old.len() != new.len() || old.iter().zip(new).any(differs)
        }
        (Bson::Array(_), _) | (_, Bson::Array(_)) => true,
        _ => {
            let keys = [old, new].into_iter().filter_map(Bson::as_document).flat_map(Document::keys);
            keys.collect::<BTreeSet<_>>().into_iter().any(|key| moves_elements(member(old, key), member(new, key)))
        }
    }
}

pub fn unreadable(step: &Step) -> Refused {
    step.refused(Code::UnclassifiedError, "mongodb", "the stored document has a key that is not UTF-8")
}
