//! The write rule of one collection.
//!
//! A device may never choose whose a document is. The owner comes from the token, and a reference is writable only
//! under the condition that the user reads what it refers to, so nobody moves a document into another tenant.

use super::names;
use super::owners::{Owners, is_user};
use super::readers::Database;
use super::shape::{Field, Kind, Kinds, Shape};
use super::yaml::{Block, scalar};
use crate::client_names;

const ID_TYPES: [&str; 5] = ["string", "objectId", "uuid", "int", "long"];

pub struct WriteRule {
    /// Holds for the documents that a user may write.
    pub condition: String,
    /// The fields that a device may set.
    pub columns: Vec<String>,
    pub(super) lines: Block,
}

impl WriteRule {
    /// `fields` and `readers` are those of the stream. The error says why no rule is proposed.
    pub(super) fn propose(
        shape: &Shape,
        table: &str,
        fields: &[&Field],
        readers: &str,
        database: &Database,
    ) -> Result<Self, String> {
        let owner = owner(shape)?;
        let mut lines = Block::default();
        if table != shape.collection {
            lines.entry("collection", &shape.collection);
        }
        lines.entry("id", id_type(shape)?);

        let mut conditions = Vec::from_iter(owner.map(is_user));
        let mut columns = Vec::new();
        let mut listing = Block::default();
        let is_owner = |field: &Field| owner.is_some_and(|owner| owner.name == field.name);
        for field in fields.iter().filter(|field| !is_owner(field) && is_writable_name(&field.name)) {
            let through = database.readers_through(shape, field).map(|through| through.condition);
            // A document without the reference could never meet a condition on it.
            let tie = through.filter(|condition| shape.always_has(field) || condition == readers);
            match column_type(field, tie.is_some(), database) {
                Ok(type_name) => {
                    list(&mut listing, field, type_name);
                    columns.push(field.name.clone());
                    conditions.extend(tie);
                }
                Err(why) => {
                    let type_name = type_name(&field.kinds).unwrap_or("string");
                    listing.line(format!("# {}: {type_name} # {why}.", scalar(&field.name)));
                }
            }
        }
        if owner.is_none() && !conditions.iter().any(|condition| condition == readers) {
            return Err("no field that a device can write says whose a new document is".to_owned());
        }
        if columns.is_empty() {
            return Err("none of its fields seems to be a user's to set".to_owned());
        }
        lines.nest("columns", listing);
        if let Some(owner) = owner {
            lines.nest("set", set_to_user(owner)?);
        }
        let condition = conditions.join(" AND ");
        match &conditions[usize::from(owner.is_some())..] {
            [] => lines.line("insert: true"),
            references => lines.entry("insert", &references.join(" AND ")),
        }
        lines.entry("update", &condition);
        if database.is_followed(shape) {
            lines.line("# No delete: its children would stay behind in MongoDB. Mark it as deleted instead.");
        } else {
            lines.entry("delete", &condition);
        }
        Ok(Self { condition, columns, lines })
    }
}

/// `None` if the documents belong to whoever reads their parent.
fn owner(shape: &Shape) -> Result<Option<&Field>, &'static str> {
    let grants_access = names::members_of(&shape.collection).is_some() || names::is_tenant(&shape.collection);
    match Owners::of(shape) {
        Some(Owners::Account(_)) => Err("an account holds what sign-in and other rules trust"),
        _ if grants_access => Err("its documents decide who may read others"),
        _ if names::is_private(&shape.collection) => Err("its name suggests credentials or an audit trail"),
        _ if names::is_server_record(&shape.collection) => Err("its name suggests records that a server keeps"),
        Some(Owners::Many(_)) => Err("its documents have members and no owner"),
        owners => Ok(owners.and_then(Owners::owner)),
    }
}

fn id_type(shape: &Shape) -> Result<&'static str, &'static str> {
    let kinds = shape.fields.get("_id").map(|id| &id.kinds).ok_or("no sample has an `_id`")?;
    match type_name(kinds) {
        Some(name) if ID_TYPES.contains(&name) => Ok(name),
        _ if kinds.len() > 1 => Err("its `_id`s are of mixed types"),
        _ => Err("its `_id`s are of a type that a device cannot make"),
    }
}

fn set_to_user(owner: &Field) -> Result<Block, String> {
    let mut set = Block::default();
    match type_name(&owner.kinds) {
        _ if !is_writable_name(&owner.name) => return Err(format!("no write rule can set `{}`", owner.name)),
        None => return Err(format!("the values of `{}` are of mixed types", owner.name)),
        Some("string") => set.entry(&owner.name, "auth.user_id()"),
        Some(other) => set.line(format!("{}: {{ value: auth.user_id(), type: {other} }}", scalar(&owner.name))),
    }
    Ok(set)
}

/// The error says why a device should not set the field. `is_tied` says whether a condition will guard it.
fn column_type(field: &Field, is_tied: bool, database: &Database) -> Result<&'static str, &'static str> {
    let type_name = type_name(&field.kinds).ok_or("The samples show no one type that a device can write")?;
    let is_reference = names::is_reference(&field.name) || database.parent(field).is_some();
    if is_tied {
        Ok(type_name)
    } else if is_reference {
        Err("It refers to a user or another document, so it needs a condition")
    } else if names::is_privilege(&field.name) {
        Err("It looks like something for a server to decide")
    } else {
        Ok(type_name)
    }
}

fn list(listing: &mut Block, field: &Field, type_name: &str) {
    listing.entry(&field.name, type_name);
    for (path, kinds) in &field.inner {
        if let Some(type_name) = inner_type_name(kinds) {
            listing.entry(&format!("{}.{path}", field.name), type_name);
        }
    }
}

fn is_writable_name(field: &str) -> bool {
    client_names::is_column(field) && !field.starts_with(['$', '_'])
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
