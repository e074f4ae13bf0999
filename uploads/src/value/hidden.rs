//! The parts of a `json` column that streams leave out. They survive each write, and a device cannot change them.
//!
//! They are taken out of every version before the merge, and the stored ones are put back after it. Stored
//! `{city: "Oslo", rating: 2}` with `rating` hidden, and sent `{city: "Rome"}`, give `{city: "Rome", rating: 2}`.

use std::collections::BTreeSet;

use bson::{Bson, Document};
use sakia_rules::writes::{Hidden, Part};
use serde_json::Value as Json;

use super::{align::Elements, shape::Shape};
use crate::json;

type Path = Vec<String>;

/// Takes the hidden parts out of the three versions, and gives their paths.
///
/// A part that another stream sends stays in if the device shows that it has it, as its owner's device does.
pub fn take_out(
    hidden: &[&Hidden],
    [stored, previous, sent]: [&mut Json; 3],
    shape: &Shape,
) -> Result<Vec<Path>, String> {
    let mut taken = Vec::new();
    for Hidden { part, is_sent_elsewhere } in hidden {
        if let Part::AllBut(picked) = part {
            [&mut *previous, &mut *sent].into_iter().for_each(|version| unpack_members(picked, version, stored));
        }
        for path in paths(part, [stored, previous, sent]) {
            let shape = path.iter().fold(shape.clone(), |shape, key| shape.member(key));
            let [now, before, own] = [&mut *stored, &mut *previous, &mut *sent]
                .map(|version| holder(version, &path)?.get(path.last()?).map(|part| shape.fingerprint(part)));
            if *is_sent_elsewhere && (now.is_none() || now == before || now == own) {
                continue;
            }
            if own.is_some() && own != before {
                return Err("has a part that a stream hides, which this device cannot change".into());
            }
            for version in [&mut *stored, &mut *previous, &mut *sent] {
                holder(version, &path).zip(path.last()).map(|(members, key)| members.shift_remove(key));
            }
            taken.push(path);
        }
    }
    Ok(taken)
}

/// `json_object` with `->>` gives a device a nested object or array as text.
fn unpack_members(picked: &[String], version: &mut Json, stored: &Json) {
    for key in picked.iter().filter(|key| stored[key].is_object() || stored[key].is_array()) {
        if let Some(Ok(nested)) = version[key].as_str().map(json::parse) {
            version[key] = nested;
        }
    }
}

fn paths(part: &Part, versions: [&Json; 3]) -> Vec<Path> {
    match part {
        Part::At(path) => vec![path.clone()],
        Part::AllBut(picked) => {
            let keys = versions.into_iter().filter_map(Json::as_object).flat_map(|members| members.keys());
            let others: BTreeSet<_> = keys.filter(|key| !picked.contains(key)).collect();
            others.into_iter().map(|key| vec![key.clone()]).collect()
        }
    }
}

/// The object in which the path's last key would be.
fn holder<'j>(value: &'j mut Json, path: &[String]) -> Option<&'j mut serde_json::Map<String, Json>> {
    let enter = |value: &'j mut Json, step: &String| match value {
        Json::Array(items) => items.get_mut(step.parse::<usize>().ok()?),
        other => other.get_mut(step),
    };
    path.split_last()?.1.iter().try_fold(value, enter)?.as_object_mut()
}

/// Copies the part at `path` from `stored` to `new`. `visible` and `merged` are those two without hidden parts.
pub fn put_back(
    path: &[String],
    (stored, visible): (&Bson, &Json),
    (new, merged): (&mut Bson, &Json),
    shape: &Shape,
) -> Result<(), String> {
    if path.iter().try_fold(stored, enter).is_none() {
        return Ok(());
    }
    let Some((step, rest)) = path.split_first() else {
        new.clone_from(stored);
        return Ok(());
    };
    if let (Bson::Document(_), Bson::Null) = (stored, &new) {
        *new = Document::new().into();
    }
    match (stored, new, visible, merged) {
        (Bson::Document(stored), Bson::Document(new), ..) if let Some(member) = stored.get(step) => {
            let place = new.entry(step.clone()).or_insert(Bson::Null);
            put_back(rest, (member, &visible[step]), (place, &merged[step]), &shape.member(step))?;
            // MongoDB compares documents by the order of their keys too.
            let mut members = std::mem::take(new);
            new.extend(stored.keys().filter_map(|key| Some((key.clone(), members.remove(key)?))));
            new.extend(members);
            Ok(())
        }
        (Bson::Array(stored), Bson::Array(new), Json::Array(visible), Json::Array(merged))
            if let Ok(at) = step.parse()
                && stays(at, visible, merged, &shape.element()) =>
        {
            put_back(rest, (&stored[at], &visible[at]), (&mut new[at], &merged[at]), &shape.element())
        }
        _ => Err("has a part that a stream hides, which this write would move or remove".into()),
    }
}

fn enter<'b>(value: &'b Bson, step: &String) -> Option<&'b Bson> {
    match value {
        Bson::Array(items) => items.get(step.parse::<usize>().ok()?),
        other => other.as_document()?.get(step),
    }
}

/// At another index, the stream would no longer hide the element's part.
fn stays(at: usize, visible: &[Json], merged: &[Json], element: &Shape) -> bool {
    Elements::new(merged, element).origins(&Elements::new(visible, element)).get(at) == Some(&Some(at))
}
