//! JSON to BSON, with the types that JSON cannot carry.
//!
//! A value takes its type from the first of these: the stored value, if it is unchanged; the rule; the value that it
//! replaces, or else its siblings, if that type suits it; JSON itself. Keys are only ever keys: `{"$oid": …}` is an
//! object.

use std::collections::VecDeque;

use bson::{Bson, Document};
use sakia_rules::writes::{Mapping, ValueType};
use serde_json::{Map, Value as Json};

use super::{
    align::{Elements, take_most_alike, unmatched},
    scalar,
    shape::Shape,
    siblings,
};
use crate::limits::DEPTH_MAX;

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
        (None, Json::Number(number)) if !number.is_i64() && scalar::convert(sent, ValueType::Double).is_err() => {
            Err("holds a whole number that is too large to be stored exactly".into())
        }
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

/// A scalar, in the type of the one that it replaces, or else of its siblings.
pub fn leaf(sent: &Json, replaced: Option<&Bson>, shape: &Shape) -> Bson {
    let as_replaced = replaced.and_then(siblings::type_of).and_then(|value_type| scalar::adopt(sent, value_type));
    as_replaced.or_else(|| shape.like_siblings(sent)).unwrap_or_else(|| plain(sent))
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
    // A new array has nothing to match, and matching is most of the work.
    if stored.is_empty() {
        return items.iter().map(|item| restore(item, None, &shape)).collect::<Result<_, _>>().map(Bson::Array);
    }
    let read: Vec<Json> = stored.iter().map(|element| shape.read(element).unwrap_or_default()).collect();
    let (own, earlier) = (Elements::new(items, &shape), Elements::new(&read, &shape));
    let matches = own.matches(&earlier);
    let mut replaced: VecDeque<usize> = unmatched(&matches, stored.len()).into();
    replaced.retain(|was| !earlier.identities[*was].is_id());

    let mut array = Vec::with_capacity(items.len());
    for ((item, identity), matched) in items.iter().zip(&own.identities).zip(matches) {
        let may_be_edited = !identity.is_id() && (item.is_object() || item.is_array());
        let version = matched.or_else(|| may_be_edited.then(|| take_most_alike(item, &read, &mut replaced)).flatten());
        array.push(restore(item, version.map(|was| &stored[was]), &shape)?);
    }
    Ok(Bson::Array(array))
}
