//! Which element of an array became which, between two of its versions.
//!
//! An element with an `_id` or an `id` is known by that. Any other is known by its value, and a value that is new
//! replaces one that has gone from the same gap between the elements that stayed. From `[a, b, c]` to `[a, x, c, y]`,
//! `x` replaces `b`, and `y` is added.

use std::collections::{HashMap, VecDeque};

use serde_json::Value as Json;

use super::shape::Shape;

/// How many candidates are compared with an element, which keeps the work linear.
const CANDIDATES_MAX: usize = 16;

/// What an element is known by.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Identity {
    Id(String),
    Value(String),
}

impl Identity {
    /// `shape` is that of the element.
    pub fn of(element: &Json, shape: &Shape) -> Self {
        let id = ["_id", "id"].into_iter().find_map(|key| Some((key, element.get(key).filter(|id| !id.is_null())?)));
        match id {
            Some((key, id)) => Self::Id(shape.member(key).fingerprint(id)),
            None => Self::Value(shape.fingerprint(element)),
        }
    }

    pub fn is_id(&self) -> bool {
        matches!(self, Self::Id(_))
    }
}

/// One version of an array.
pub struct Elements<'j> {
    pub values: &'j [Json],
    pub identities: Vec<Identity>,
}

impl<'j> Elements<'j> {
    pub fn new(values: &'j [Json], element: &Shape) -> Self {
        Self { values, identities: values.iter().map(|value| Identity::of(value, element)).collect() }
    }

    /// For each element, the index of the same one in `earlier`.
    pub fn matches(&self, earlier: &Elements) -> Vec<Option<usize>> {
        let (own, theirs) = (&self.identities, &earlier.identities);
        // Equal elements are told apart by their place: counted from the start, or else from the end.
        let mut matches = vec![None; own.len()];
        if own.len() == theirs.len() {
            (0..own.len()).filter(|at| own[*at] == theirs[*at]).for_each(|at| matches[at] = Some(at));
        } else {
            let start = own.iter().zip(theirs).take_while(|(own, theirs)| own == theirs).count();
            (0..start).for_each(|at| matches[at] = Some(at));
            let from_end = (start..own.len()).rev().zip((start..theirs.len()).rev());
            from_end.take_while(|(at, was)| own[*at] == theirs[*was]).for_each(|(at, was)| matches[at] = Some(was));
        }
        let mut free: HashMap<&Identity, VecDeque<usize>> = HashMap::new();
        for was in unmatched(&matches, theirs.len()) {
            free.entry(&theirs[was]).or_default().push_back(was);
        }
        for (found, identity) in matches.iter_mut().zip(own).filter(|(found, _)| found.is_none()) {
            *found = free.get_mut(identity).and_then(VecDeque::pop_front);
        }
        matches
    }

    /// For each element, the index of the one in `earlier` that it is, or that it replaces.
    pub fn origins(&self, earlier: &Elements) -> Vec<Option<usize>> {
        let mut origins = self.matches(earlier);
        // A gap is named by the element of `earlier` that comes before it and has stayed.
        let mut gaps: HashMap<Option<usize>, (VecDeque<usize>, Vec<usize>)> = HashMap::new();
        let (mut gap, mut next) = (None, 0);
        for was in unmatched(&origins, earlier.values.len()) {
            if was > next {
                gap = Some(was - 1);
            }
            next = was + 1;
            if !earlier.identities[was].is_id() {
                gaps.entry(gap).or_default().0.push_back(was);
            }
        }
        gap = None;
        for (at, origin) in origins.iter().enumerate() {
            gap = origin.or(gap);
            if origin.is_none() && !self.identities[at].is_id() {
                gaps.entry(gap).or_default().1.push(at);
            }
        }
        for (mut gone, mut new) in gaps.into_values() {
            if gone.len() != new.len() {
                new.retain(|at| {
                    origins[*at] = take_most_alike(&self.values[*at], earlier.values, &mut gone);
                    origins[*at].is_none()
                });
            }
            // Where more have gone than have come, nothing tells which was replaced, and an addition is never lost.
            if gone.len() <= new.len() {
                gone.into_iter().zip(new).for_each(|(was, at)| origins[at] = Some(was));
            }
        }
        origins
    }
}

/// The indexes below `count` that are not among the matches, in order.
pub fn unmatched(matches: &[Option<usize>], count: usize) -> Vec<usize> {
    let mut is_matched = vec![false; count];
    matches.iter().flatten().for_each(|was| is_matched[*was] = true);
    (0..count).filter(|was| !is_matched[*was]).collect()
}

/// Takes the candidate that has most in common with `element`, if any has anything. Candidates index `earlier`.
pub fn take_most_alike(element: &Json, earlier: &[Json], candidates: &mut VecDeque<usize>) -> Option<usize> {
    let scores = candidates.iter().take(CANDIDATES_MAX).map(|was| likeness(element, &earlier[*was])).enumerate();
    let (place, _) = scores.rev().filter(|(_, score)| *score > 0).max_by_key(|(_, score)| *score)?;
    candidates.remove(place)
}

fn likeness(left: &Json, right: &Json) -> usize {
    match (left, right) {
        (Json::Object(left), Json::Object(right)) => {
            left.iter().filter(|(key, value)| right.get(*key) == Some(value)).count()
        }
        (Json::Array(left), Json::Array(right)) => 1 + left.iter().zip(right).filter(|(a, b)| a == b).count(),
        (Json::String(left), Json::String(right)) => {
            let shared = left.bytes().zip(right.bytes()).take_while(|(a, b)| a == b).count();
            if 2 * shared > left.len().min(right.len()) { shared } else { 0 }
        }
        _ => 0,
    }
}
