//! JSON to BSON, with the types that JSON cannot carry.
//!
//! A value takes its type from the first of these: the stored value, if it is unchanged; the rule; the value that it
//! replaces, if it then reads as it was sent; JSON itself. Keys are only ever keys: `{"$oid": …}` is an object.

use std::collections::{HashMap, VecDeque};

use bson::{Bson, Document};
use sakia_rules::writes::{Mapping, ValueType};
use serde_json::{Map, Value as Json};

use super::{scalar, shape::Shape};
use crate::limits::DEPTH_MAX;

/// How many of an array's replaced elements are tried as the earlier version of a changed one.
const VERSIONS_TRIED: usize = 16;

pub fn restore(sent: &Json, stored: Option<&Bson>, shape: &Shape) -> Result<Bson, String> {
    if let Some(stored) = stored.filter(|stored| reads_as(stored, sent, shape)) {
        return Ok(stored.clone());
    }
    match (shape.value_type(), sent) {
        (Some(ValueType::Counter), Json::Number(_)) => Ok(leaf(sent, stored, shape)),
        (Some(value_type), _) => scalar::convert(sent, value_type).map_err(|why| format!("holds a value that {why}")),
        (None, Json::Object(_) | Json::Array(_)) if shape.depth() >= DEPTH_MAX => {
            Err(format!("nests deeper than the limit of {DEPTH_MAX} levels"))
        }
        (None, Json::Object(members)) => object(members, stored.and_then(Bson::as_document), shape),
        (None, Json::Array(items)) => array(items, stored.and_then(Bson::as_array).map_or(&[], Vec::as_slice), shape),
        (None, _) => Ok(leaf(sent, stored, shape)),
    }
}

/// With no types but JSON's own.
pub fn plain(sent: &Json) -> Bson {
    match sent {
        Json::Null => Bson::Null,
        Json::Bool(value) => Bson::Boolean(*value),
        Json::Number(number) => scalar::smallest(number),
        Json::String(text) => Bson::String(text.clone()),
        Json::Array(items) => Bson::Array(items.iter().map(plain).collect()),
        Json::Object(members) => {
            Bson::Document(members.iter().map(|(key, value)| (key.clone(), plain(value))).collect())
        }
    }
}

/// A scalar, in the type of the one that it replaces where that loses nothing.
pub fn leaf(sent: &Json, replaced: Option<&Bson>, shape: &Shape) -> Bson {
    let value_type = match replaced {
        Some(Bson::Boolean(_)) => ValueType::Bool,
        Some(Bson::Int64(_)) => ValueType::Long,
        Some(Bson::Double(_)) => ValueType::Double,
        Some(Bson::Decimal128(_)) => ValueType::Decimal,
        Some(Bson::DateTime(_)) => ValueType::Date,
        Some(Bson::ObjectId(_)) => ValueType::ObjectId,
        Some(Bson::Binary(_)) => ValueType::Uuid,
        _ => return plain(sent),
    };
    scalar::convert(sent, value_type).ok().filter(|alike| reads_as(alike, sent, shape)).unwrap_or_else(|| plain(sent))
}

fn reads_as(stored: &Bson, sent: &Json, shape: &Shape) -> bool {
    shape.read(stored).is_some_and(|read| scalar::is_same(&read, sent))
}

/// Members keep their stored order, and those that no device sees survive.
fn object(members: &Map<String, Json>, stored: Option<&Document>, shape: &Shape) -> Result<Bson, String> {
    let stays = |(key, value): &(&String, &Bson)| members.contains_key(*key) || Mapping::hides(value);
    let kept = stored.into_iter().flatten().filter(stays);
    let mut document: Document = kept.map(|(key, value)| (key.clone(), value.clone())).collect();
    for (key, member) in members {
        let value = restore(member, document.get(key), &shape.member(key))?;
        document.insert(key, value);
    }
    Ok(Bson::Document(document))
}

/// An element that has only moved keeps its types.
fn array(items: &[Json], stored: &[Bson], shape: &Shape) -> Result<Bson, String> {
    let shape = shape.element();
    let read: Vec<Json> = stored.iter().map(|element| shape.read(element).unwrap_or_default()).collect();
    let mut places: HashMap<String, VecDeque<usize>> = HashMap::new();
    for (at, element) in read.iter().enumerate() {
        places.entry(shape.fingerprint(element)).or_default().push_back(at);
    }
    let equals: Vec<_> = items.iter().map(|item| places.get_mut(&shape.fingerprint(item))?.pop_front()).collect();
    let mut replaced: VecDeque<usize> = places.into_values().flatten().collect();
    replaced.make_contiguous().sort_unstable();

    let mut array = Vec::with_capacity(items.len());
    for (item, equal) in items.iter().zip(equals) {
        let version = match item {
            _ if equal.is_some() => equal,
            Json::Object(_) | Json::Array(_) => take_version(item, &read, &mut replaced),
            Json::Null => None,
            _ => Some(0),
        };
        array.push(restore(item, version.and_then(|at| stored.get(at)), &shape)?);
    }
    Ok(Bson::Array(array))
}

/// The replaced element that has most in common with `item`, if any has anything.
fn take_version(item: &Json, read: &[Json], replaced: &mut VecDeque<usize>) -> Option<usize> {
    let shared = |other: &Json| match (item, other) {
        (Json::Object(own), Json::Object(other)) => {
            let has_other_id = ["_id", "id"].iter().any(|key| own.get(*key) != other.get(*key));
            if has_other_id { 0 } else { own.iter().filter(|(key, value)| other.get(*key) == Some(value)).count() }
        }
        (Json::Array(_), Json::Array(_)) => 1,
        _ => 0,
    };
    let scores = replaced.iter().take(VERSIONS_TRIED).map(|at| shared(&read[*at])).enumerate();
    let (place, _) = scores.rev().filter(|(_, score)| *score > 0).max_by_key(|(_, score)| *score)?;
    replaced.remove(place)
}
