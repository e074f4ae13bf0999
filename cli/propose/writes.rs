//! The write rules of one collection.

use super::names;
use super::shape::{Field, Kind, Kinds, Shape};
use super::tie::is_user;
use super::yaml::{Block, scalar};
use crate::client_names;

const ID_TYPES: [&str; 5] = ["string", "objectId", "uuid", "int", "long"];

/// Lets the owner write. `None` if the samples do not tell the type of the owner or of `_id`.
pub fn for_owner(shape: &Shape, table: &str, owner: &Field) -> Option<Block> {
    let owner_type = type_name(&owner.kinds).filter(|_| is_writable_name(&owner.name))?;
    let mut rule = head(shape, table, Some(owner))?;
    let mut set = Block::default();
    match owner_type {
        "string" => set.entry(&owner.name, "auth.user_id()"),
        _ => set.line(format!("{}: {{ value: auth.user_id(), type: {owner_type} }}", scalar(&owner.name))),
    }
    rule.nest("set", set);
    rule.line("insert: true");
    rule.entry("update", &is_user(owner));
    rule.entry("delete", &is_user(owner));
    Some(rule)
}

/// Has the types, and allows nothing until someone writes the conditions.
pub fn for_nobody(shape: &Shape, table: &str) -> Option<Block> {
    let mut rule = head(shape, table, None)?;
    for operation in ["insert", "update", "delete"] {
        rule.line(format!("{operation}: false"));
    }
    Some(rule)
}

fn head(shape: &Shape, table: &str, owner: Option<&Field>) -> Option<Block> {
    let mut rule = Block::default();
    if table != shape.collection {
        rule.entry("collection", &shape.collection);
    }
    let id_type = type_name(&shape.fields.get("_id")?.kinds).filter(|name| ID_TYPES.contains(name))?;
    rule.entry("id", id_type);

    let mut columns = Block::default();
    for field in shape.fields.values() {
        let is_owner = owner.is_some_and(|owner| owner.name == field.name);
        if !is_owner && !field.holds_secret && is_writable_name(&field.name) && !field.name.starts_with('_') {
            columns.append(column(field));
        }
    }
    if columns.has_only_comments() {
        let mut suggestion = Block::default();
        suggestion.nest("columns", columns);
        rule.append(suggestion.commented_out());
    } else {
        rule.nest("columns", columns);
    }
    Some(rule)
}

fn column(field: &Field) -> Block {
    let name = scalar(&field.name);
    let mut lines = Block::default();
    match type_name(&field.kinds) {
        None => lines.line(format!("# {name}: string # The samples show no one type that a device can write.")),
        Some(type_name) if names::is_privilege(&field.name) => {
            lines.line(format!("# {name}: {type_name} # It looks like something for a server to decide."));
        }
        Some(type_name) => {
            lines.entry(&field.name, type_name);
            for (path, kinds) in &field.inner {
                if let Some(type_name) = inner_type_name(kinds) {
                    lines.entry(&format!("{}.{path}", field.name), type_name);
                }
            }
        }
    }
    lines
}

fn is_writable_name(field: &str) -> bool {
    client_names::is_column(field) && !field.starts_with('$')
}

/// Only the types that JSON does not tell.
fn inner_type_name(kinds: &Kinds) -> Option<&'static str> {
    type_name(kinds).filter(|name| !["string", "int", "json"].contains(name))
}

/// The one type of write rules that holds every value seen.
fn type_name(kinds: &Kinds) -> Option<&'static str> {
    Some(match Vec::from_iter(kinds.iter().copied())[..] {
        [Kind::String] => "string",
        [Kind::Int] => "int",
        [Kind::Long] | [Kind::Int, Kind::Long] => "long",
        [Kind::Double] | [Kind::Int | Kind::Long, Kind::Double] | [Kind::Int, Kind::Long, Kind::Double] => "double",
        [Kind::Decimal] => "decimal",
        [Kind::Bool] => "bool",
        [Kind::Date] => "date",
        [Kind::ObjectId] => "objectId",
        [Kind::Uuid] => "uuid",
        [Kind::Object | Kind::Array] | [Kind::Object, Kind::Array] => "json",
        _ => return None,
    })
}
