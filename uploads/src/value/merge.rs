//! Applies the difference between a device's previous and new values to what is stored now.
//!
//! The result holds only what somebody wrote. Parts that mean nothing alone, such as the numbers of a point, are never
//! mixed. Where both sides have changed one part, the device wins, since its write is the later one.

use sakia_rules::writes::ValueType;
use serde_json::{Map, Number, Value as Json};

use super::{arrays, scalar, shape::Shape};

const GEOMETRIES: [&str; 7] =
    ["Point", "MultiPoint", "LineString", "MultiLineString", "Polygon", "MultiPolygon", "GeometryCollection"];

/// A missing value is null, which counts as empty, or as 0.
pub fn merge(stored: &Json, previous: &Json, sent: &Json, shape: &Shape) -> Result<Json, String> {
    let before = shape.fingerprint(previous);
    match (stored, previous, sent) {
        _ if shape.fingerprint(sent) == before => Ok(stored.clone()),
        _ if shape.fingerprint(stored) == before => Ok(sent.clone()),
        _ if shape.value_type() == Some(ValueType::Counter) => add_difference(stored, previous, sent),
        _ if is_geometry(stored) || is_geometry(sent) => Ok(sent.clone()),
        (Json::Object(stored), Json::Object(previous), Json::Object(sent)) => objects(stored, previous, sent, shape),
        (Json::Object(stored), Json::Null, Json::Object(sent)) => objects(stored, &Map::new(), sent, shape),
        (Json::Array(stored), Json::Array(previous), Json::Array(sent)) if are_tuples(&[stored, previous, sent]) => {
            tuples(stored, previous, sent, &shape.element())
        }
        // Two devices have each set the first position.
        (Json::Array(stored), Json::Null, Json::Array(own)) if own.len() > 1 && are_tuples(&[stored, own]) => {
            tuples(stored, &vec![Json::Null; own.len()], own, &shape.element())
        }
        (Json::Array(stored), Json::Array(previous), Json::Array(sent)) => {
            arrays::merge([stored, previous, sent], shape, merge)
        }
        (Json::Array(stored), Json::Null, Json::Array(sent)) => arrays::merge([stored, &[], sent], shape, merge),
        _ => Ok(sent.clone()),
    }
}

fn is_geometry(value: &Json) -> bool {
    let has_parts = value["coordinates"].is_array() || value["geometries"].is_array();
    has_parts && value["type"].as_str().is_some_and(|name| GEOMETRIES.contains(&name))
}

/// Whether all hold only numbers, and as many of them.
fn are_tuples(versions: &[&Vec<Json>]) -> bool {
    versions.iter().all(|version| version.len() == versions[0].len() && version.iter().all(Json::is_number))
}

/// A tuple is one value, unless the rule makes each of its numbers a counter.
fn tuples(stored: &[Json], previous: &[Json], sent: &[Json], element: &Shape) -> Result<Json, String> {
    if element.value_type() != Some(ValueType::Counter) {
        return Ok(sent.into());
    }
    (0..sent.len()).map(|at| add_difference(&stored[at], &previous[at], &sent[at])).collect()
}

pub fn add_difference(stored: &Json, previous: &Json, sent: &Json) -> Result<Json, String> {
    if sent.is_null() {
        return Ok(Json::Null);
    }
    if !stored.is_null() && !stored.is_number() {
        return Err("is a counter, but MongoDB holds no int, long or double there".into());
    }
    let zero = Json::from(0);
    let terms = [stored, previous, sent].map(|term| if term.is_null() { &zero } else { term });
    let sum = match (terms.map(scalar::integer), terms.map(|term| scalar::number(term)?.as_f64())) {
        ([Some(stored), Some(previous), Some(sent)], _) => {
            i64::try_from(i128::from(stored) - i128::from(previous) + i128::from(sent)).ok().map(Number::from)
        }
        (_, [Some(stored), Some(previous), Some(sent)]) => Number::from_f64(stored - previous + sent),
        _ => return Err("must be a number, as must its previous value".into()),
    };
    sum.map(Json::Number).ok_or_else(|| "would take the counter out of range".into())
}

fn objects(
    stored: &Map<String, Json>,
    previous: &Map<String, Json>,
    sent: &Map<String, Json>,
    shape: &Shape,
) -> Result<Json, String> {
    let mut merged = stored.clone();
    merged.retain(|key, _| sent.contains_key(key) || !previous.contains_key(key));
    for (key, value) in sent {
        let shape = shape.member(key);
        let before = previous.get(key);
        if before.is_none_or(|before| shape.fingerprint(before) != shape.fingerprint(value)) {
            let now = stored.get(key).unwrap_or(&Json::Null);
            merged.insert(key.clone(), merge(now, before.unwrap_or(&Json::Null), value, &shape)?);
        }
    }
    Ok(merged.into())
}
