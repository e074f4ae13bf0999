//! Applies the difference between a device's previous and new values to what is stored now.

use std::collections::HashMap;

use sakia_rules::writes::ValueType;
use serde_json::{Map, Number, Value as Json};

use super::{scalar, shape::Shape};

/// Where the three are not of one kind, the later write wins. Null counts as empty, or as 0.
pub fn merge(stored: &Json, previous: &Json, sent: &Json, shape: &Shape) -> Result<Json, String> {
    match (stored, previous, sent) {
        _ if shape.value_type() == Some(ValueType::Counter) => add_difference(stored, previous, sent),
        (Json::Object(stored), Json::Object(previous), Json::Object(sent)) => objects(stored, previous, sent, shape),
        (Json::Object(stored), Json::Null, Json::Object(sent)) => objects(stored, &Map::new(), sent, shape),
        (Json::Array(stored), Json::Array(previous), Json::Array(sent)) => Ok(arrays(stored, previous, sent, shape)),
        (Json::Array(stored), Json::Null, Json::Array(sent)) => Ok(arrays(stored, &[], sent, shape)),
        _ => Ok(sent.clone()),
    }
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

/// How often one element is in each array.
#[derive(Clone, Copy, Default)]
struct Counts {
    stored: usize,
    previous: usize,
    sent: usize,
}

impl Counts {
    /// Two devices that add or remove the same element do so once.
    fn merged(self) -> usize {
        let moved = (self.stored + self.sent).saturating_sub(self.previous);
        moved.clamp(self.stored.min(self.sent), self.stored.max(self.sent))
    }
}

/// If nobody else has changed the array, the device's order holds. Otherwise its additions go to the end.
fn arrays(stored: &[Json], previous: &[Json], sent: &[Json], shape: &Shape) -> Json {
    let element = shape.element();
    let prints = |items: &[Json]| items.iter().map(|item| element.fingerprint(item)).collect::<Vec<_>>();
    let [stored_prints, previous_prints, sent_prints] = [stored, previous, sent].map(prints);
    if stored_prints == previous_prints {
        return sent.into();
    }
    let mut counts: HashMap<&String, Counts> = HashMap::new();
    stored_prints.iter().for_each(|print| counts.entry(print).or_default().stored += 1);
    previous_prints.iter().for_each(|print| counts.entry(print).or_default().previous += 1);
    sent_prints.iter().for_each(|print| counts.entry(print).or_default().sent += 1);
    let mut room: HashMap<_, _> = counts.into_iter().map(|(print, counts)| (print, counts.merged())).collect();
    let mut merged = Vec::new();
    for (print, item) in stored_prints.iter().zip(stored).chain(sent_prints.iter().zip(sent)) {
        if let Some(room) = room.get_mut(print).filter(|room| **room > 0) {
            *room -= 1;
            merged.push(item.clone());
        }
    }
    merged.into()
}
