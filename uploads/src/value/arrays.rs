//! Merges two sides' changes to one array.
//!
//! Each side is aligned with the previous version, which gives every element a key that both sides share. What a key
//! holds afterwards, and where it stands, are then decided apart:
//!
//! ```text
//! previous [a, b, c]    stored [c, b, a] reorders    sent [a, x, c, y] replaces b and adds y    merged [c, x, a, y]
//! ```

use std::collections::{HashMap, HashSet};

use serde_json::Value as Json;

use super::{
    align::{Elements, Identity},
    shape::Shape,
};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key<'e> {
    /// An index of the previous version.
    Old(usize),
    /// An addition, and how many equal ones come before it. So what both sides add is added once.
    New(&'e Identity, usize),
}

/// One side's version of the array.
struct Side<'e> {
    keys: Vec<Key<'e>>,
    elements: HashMap<Key<'e>, (&'e Json, &'e Identity)>,
}

/// Merges the stored, previous and sent versions of one element.
type MergeElement = fn(&Json, &Json, &Json, &Shape) -> Result<Json, String>;

/// `versions` are the stored, the previous and the sent one.
pub fn merge(versions: [&[Json]; 3], shape: &Shape, merge_element: MergeElement) -> Result<Json, String> {
    let shape = shape.element();
    let [stored, previous, sent] = versions.map(|values| Elements::new(values, &shape));
    // In a list of distinct values, such as tags, one side's replacement may be the value that the other has added.
    let is_set = [&stored, &previous, &sent]
        .iter()
        .all(|version| version.identities.iter().collect::<HashSet<_>>().len() == version.values.len());
    let [stored, sent] = [&stored, &sent].map(|version| Side::new(version, &previous));

    let mut merged = Vec::new();
    let mut seen = HashSet::new();
    for key in if sent.is_reordered() { order(&sent, &stored) } else { order(&stored, &sent) } {
        let (before, was) = match key {
            Key::Old(at) => (&previous.values[at], Some(&previous.identities[at])),
            Key::New(..) => (&Json::Null, None),
        };
        let (value, identity) = match (stored.elements.get(&key).copied(), sent.elements.get(&key).copied()) {
            (Some((now, _)), Some((own, id))) if id.is_id() => (merge_element(now, before, own, &shape)?, id),
            (_, Some((own, identity))) if Some(identity) != was => (own.clone(), identity),
            (Some((now, identity)), own) if own.is_some() || Some(identity) != was => (now.clone(), identity),
            // One side has removed it, and the other has put nothing else in its place.
            _ => continue,
        };
        if !is_set || seen.insert(identity) {
            merged.push(value);
        }
    }
    Ok(merged.into())
}

impl<'e> Side<'e> {
    fn new(version: &'e Elements, previous: &Elements) -> Self {
        let mut added: HashMap<&Identity, usize> = HashMap::new();
        let key = |(origin, identity): (Option<usize>, &'e Identity)| {
            origin.map(Key::Old).unwrap_or_else(|| {
                Key::New(identity, *added.entry(identity).and_modify(|earlier| *earlier += 1).or_default())
            })
        };
        let keys: Vec<_> = version.origins(previous).into_iter().zip(&version.identities).map(key).collect();
        let elements = keys.iter().copied().zip(version.values.iter().zip(&version.identities)).collect();
        Self { keys, elements }
    }

    fn is_reordered(&self) -> bool {
        !self.keys.iter().filter_map(|key| if let Key::Old(at) = key { Some(at) } else { None }).is_sorted()
    }
}

/// The keys of both sides, in the order of `leading`. A key that only `other` has follows its neighbour there, and
/// one that was appended stays at the end.
fn order<'e>(leading: &Side<'e>, other: &Side<'e>) -> Vec<Key<'e>> {
    let is_old = |key: &Key| matches!(key, Key::Old(_));
    let (inner, appended) = other.keys.split_at(other.keys.iter().rposition(is_old).map_or(0, |at| at + 1));
    let is_shared = |key: &Key| leading.elements.contains_key(key);
    let mut followers: HashMap<Option<Key>, Vec<Key>> = HashMap::new();
    let mut neighbour = None;
    for key in inner {
        if is_shared(key) { neighbour = Some(*key) } else { followers.entry(neighbour).or_default().push(*key) }
    }
    let mut keys = followers.remove(&None).unwrap_or_default();
    for key in &leading.keys {
        keys.push(*key);
        keys.extend(followers.remove(&Some(*key)).unwrap_or_default());
    }
    keys.extend(appended.iter().filter(|key| !is_shared(key)));
    keys
}
