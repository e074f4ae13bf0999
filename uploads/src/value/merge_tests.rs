//! Several devices edit one `json` column while offline, and upload in turn.

use std::collections::BTreeSet;

use bson::{Bson, bson, oid::ObjectId};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use sakia_rules::Rules;
use serde_json::{Value as Json, json};

use super::{
    plain,
    tests::{rules, synced, written},
};

fn read(rules: &Rules, stored: &Bson) -> Json {
    serde_json::from_str(synced(rules, stored).as_str().unwrap()).unwrap()
}

#[test]
fn arrays_and_geometries_merge_as_the_manual_says() {
    let point = |x: u8, y: u8| json!({ "type": "Point", "coordinates": [x, y] });
    let line = |points: Json| json!({ "type": "LineString", "coordinates": points });
    // Previous, stored, sent, and the result.
    let cases = [
        json!([point(1, 2), point(3, 2), point(1, 4), point(1, 4)]),
        json!([line(json!([[1, 1]])), line(json!([[1, 1], [2, 2]])), line(json!([[3, 3]])), line(json!([[3, 3]]))]),
        json!([[1, 2], [3, 2], [1, 4], [1, 4]]),
        json!([null, [1, 2], [3, 4], [3, 4]]),
        json!([[], [1], [2], [1, 2]]),
        json!([["a", "b"], ["a", "b", "c"], ["b", "d"], ["b", "c", "d"]]),
        json!([["a", "b"], ["a", "x"], ["a", "y"], ["a", "y"]]),
        json!([["a", "b"], ["a", "x"], ["a"], ["a", "x"]]),
        json!([["a", "b"], ["a", "b", "c"], ["a", "x"], ["a", "x", "c"]]),
        json!([["a"], ["a", "c"], ["c"], ["c"]]),
        json!([["a", "b", "c"], ["c", "b", "a"], ["a", "x", "c", "y"], ["c", "x", "a", "y"]]),
        json!([["a", "b"], ["x", "a", "y", "b"], ["b", "a"], ["x", "b", "a", "y"]]),
        json!([["no", "no", "no"], ["yes", "no", "no"], ["no", "no", "yes"], ["yes", "no", "yes"]]),
        json!([["a", "a"], ["a"], ["a", "a", "b"], ["a", "b"]]),
        json!([[{ "t": "a" }], [{ "t": "a", "on": 1 }], [{ "t": "b" }], [{ "t": "b" }]]),
        json!([[{ "id": 1 }], [{ "id": 1, "a": 1 }], [{ "id": 1, "b": 1 }], [{ "id": 1, "a": 1, "b": 1 }]]),
        json!([[{ "id": 1 }], [], [{ "id": 1, "b": 1 }], []]),
        json!([[{ "id": 1 }], [{ "id": 1, "a": 1 }], [], []]),
        json!([[], [{ "id": 1, "a": 1 }], [{ "id": 1, "b": 1 }], [{ "id": 1, "a": 1, "b": 1 }]]),
        json!([[{ "id": 1 }], [{ "id": 2 }], [{ "id": 3 }], [{ "id": 2 }, { "id": 3 }]]),
    ];
    let rules = rules("", "v: json");
    for case in cases {
        let [previous, stored, sent, expected] = [0, 1, 2, 3].map(|at| json!({ "deep": [{ "id": 1, "v": case[at] }] }));
        assert_eq!(written(&rules, &plain(&stored), Some(&previous), &sent), Ok(plain(&expected)), "{case}");
    }
}

/// Makes documents and edits in which every written value is unique, so that each can be traced to its author.
struct Author {
    random: StdRng,
    last: u32,
}

impl Author {
    fn fresh(&mut self) -> u32 {
        self.last += 1;
        self.last
    }

    fn word(&mut self) -> String {
        format!("w{}", self.fresh())
    }

    fn pair(&mut self) -> Json {
        json!([self.fresh(), self.fresh()])
    }

    /// A node has each kind of value that merges. Its steps are nodes again.
    fn node(&mut self, depth: usize) -> Bson {
        let tags: Vec<_> = (0..self.random.random_range(0..4)).map(|_| self.word()).collect();
        // Two devices cannot remove all steps, so the third one's new step has siblings.
        let count = if depth == 0 { 0 } else { self.random.random_range(3..5) };
        let steps: Vec<_> = (0..count).map(|_| self.node(depth - 1)).collect();
        bson!({
            "_id": ObjectId::from_parts(self.fresh(), [0; 5], [0; 3]),
            "name": self.word(),
            "done": false,
            "pin": { "type": "Point", "coordinates": plain(&self.pair()) },
            "size": plain(&self.pair()),
            "tags": tags,
            "steps": steps,
        })
    }

    /// Changes each part of the node at most once, so that a tag's replacement is not also a removal and an addition.
    fn edit(&mut self, node: &mut Json, rules: &Rules) {
        for step in node["steps"].as_array_mut().unwrap() {
            self.edit(step, rules);
        }
        match self.random.random_range(0..10) {
            0 => node["name"] = self.word().into(),
            1 => node["done"] = 1.into(),
            2 => node["pin"]["coordinates"][self.random.random_range(0..2)] = self.fresh().into(),
            3 => node["size"][self.random.random_range(0..2)] = self.fresh().into(),
            _ => {}
        }
        for list in ["tags", "steps"] {
            let items = node[list].as_array_mut().unwrap();
            let at = self.random.random_range(0..=items.len());
            match (self.random.random_range(0..8), list) {
                (0, "tags") => items.insert(at, self.word().into()),
                (0, _) if !items.is_empty() => items.insert(at, read(rules, &self.node(0))),
                (1, _) if at < items.len() => _ = items.remove(at),
                (2, _) => items.shuffle(&mut self.random),
                (3, "tags") if at < items.len() => items[at] = self.word().into(),
                _ => {}
            }
        }
    }
}

/// The tags of a list, or the ids of its steps.
fn names(list: &Json) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|item| item.get("_id").unwrap_or(item).as_str().unwrap()).collect()
}

fn step<'j>(node: &'j Json, id: &str) -> Option<&'j Json> {
    node["steps"].as_array().unwrap().iter().find(|step| step["_id"] == id)
}

/// The names that both lists have, in the order of the first.
fn shared<'j>(own: &[&'j str], other: &[&str]) -> Vec<&'j str> {
    own.iter().copied().filter(|name| other.contains(name)).collect()
}

/// Holds one upload to the table of merges in the manual.
fn check(previous: &Json, stored: &Json, sent: &Json, merged: &Json) {
    if stored == previous {
        return assert_eq!(merged, sent);
    }
    for key in ["_id", "name", "done", "pin", "size"] {
        assert_eq!(merged[key], if sent[key] == previous[key] { &stored[key] } else { &sent[key] }.clone(), "{key}");
    }
    for list in ["tags", "steps"] {
        let [before, now, own, result] = [previous, stored, sent, merged].map(|node| names(&node[list]));
        assert_eq!(result.iter().collect::<BTreeSet<_>>().len(), result.len(), "something doubles");
        let added = |side: &[&str], name: &&str| side.contains(name) && !before.contains(name);
        let is_due = |name: &&str| added(&own, name) || added(&now, name) || now.contains(name) && own.contains(name);
        assert!(result.iter().all(is_due), "something is back, or nobody wrote it");
        let lost: Vec<_> = now.iter().chain(&own).filter(|name| is_due(name) && !result.contains(name)).collect();
        // Only the earlier of two replacements of one tag gives way.
        let is_replaced = |name: &&str| !now.contains(name) && !own.contains(name);
        let may_lose_one = list == "tags" && before.iter().any(is_replaced) && own.iter().any(|name| added(&own, name));
        assert!(lost.is_empty() || may_lose_one && lost.len() == 1 && added(&now, lost[0]), "{lost:?} is lost");

        let leading = if shared(&own, &before) == shared(&before, &own) { &now } else { &own };
        assert_eq!(shared(&result, leading), shared(leading, &result), "the order has changed");
    }
    for own in merged["steps"].as_array().unwrap() {
        match [previous, stored, sent].map(|node| step(node, own["_id"].as_str().unwrap())) {
            [Some(previous), Some(stored), Some(sent)] => check(previous, stored, sent, own),
            [_, stored, sent] => assert_eq!(Some(own), stored.or(sent)),
        }
    }
}

fn check_types(node: &Bson) {
    let node = node.as_document().unwrap();
    assert!(node.get_object_id("_id").is_ok() && node.get_bool("done").is_ok(), "{node}");
    node.get_array("steps").unwrap().iter().for_each(check_types);
}

#[test]
fn random_edits_of_two_and_three_devices_store_only_what_somebody_wrote() {
    let rules = rules("", "v: json");
    for seed in 0..200 {
        let mut author = Author { random: StdRng::seed_from_u64(seed), last: 0 };
        let mut stored = author.node(1 + seed as usize % 2);
        let previous = read(&rules, &stored);
        for _ in 0..2 + seed / 2 % 2 {
            let mut sent = previous.clone();
            author.edit(&mut sent, &rules);
            let before = read(&rules, &stored);
            stored = written(&rules, &stored, Some(&previous.to_string().into()), &sent.to_string().into()).unwrap();
            let merged = read(&rules, &stored);
            let held = std::panic::catch_unwind(|| check(&previous, &before, &sent, &merged));
            assert!(held.is_ok(), "seed {seed}\nprevious {previous}\nstored {before}\nsent {sent}\nmerged {merged}");
            check_types(&stored);
        }
    }
}
