//! One place inside a JSON column, and the types that the rule and the stored value have there and below.

use bson::Bson;
use sakia_rules::writes::{Mapping, ValueType};
use serde_json::Value as Json;

use super::{scalar, siblings::Siblings};
use crate::json;

#[derive(Clone)]
pub struct Shape<'r> {
    /// What is left of each path that leads through here.
    paths: Vec<(&'r [String], ValueType)>,
    siblings: Option<&'r Siblings>,
    mapping: Mapping,
    depth: usize,
}

impl<'r> Shape<'r> {
    pub fn new(paths: &'r [(Vec<String>, ValueType)], siblings: &'r Siblings, mapping: Mapping) -> Self {
        let paths = paths.iter().map(|(path, value_type)| (&path[..], *value_type)).collect();
        Self { paths, siblings: Some(siblings), mapping, depth: 0 }
    }

    /// A place of which nothing is known.
    pub fn plain(mapping: Mapping) -> Self {
        Self { paths: Vec::new(), siblings: None, mapping, depth: 0 }
    }

    pub fn member(&self, key: &str) -> Self {
        self.enter(key, self.siblings.and_then(|siblings| siblings.members.get(key)))
    }

    pub fn element(&self) -> Self {
        self.enter("*", self.siblings.and_then(|siblings| siblings.elements.as_deref()))
    }

    fn enter(&self, key: &str, siblings: Option<&'r Siblings>) -> Self {
        let follow = |(path, value_type): &(&'r [String], ValueType)| {
            let (step, rest) = path.split_first()?;
            (step == key || step == "*").then_some((rest, *value_type))
        };
        let paths = self.paths.iter().filter_map(follow).collect();
        Self { paths, siblings, mapping: self.mapping, depth: self.depth + 1 }
    }

    /// Whether the rule has a counter here or below.
    pub fn has_counters(&self) -> bool {
        self.paths.iter().any(|(_, value_type)| *value_type == ValueType::Counter)
    }

    /// The scalar in the first type of its siblings that suits it.
    pub fn like_siblings(&self, sent: &Json) -> Option<Bson> {
        self.siblings?.types.iter().find_map(|value_type| scalar::adopt(sent, *value_type))
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    /// `None` where any JSON may stand.
    pub fn value_type(&self) -> Option<ValueType> {
        let own = self.paths.iter().find(|(path, _)| path.is_empty());
        own.map(|(_, value_type)| *value_type).filter(|value_type| *value_type != ValueType::Json)
    }

    /// The value as a device sees it inside JSON.
    pub fn read(&self, stored: &Bson) -> Option<Json> {
        json::parse(&self.mapping.nested(stored)?).ok()
    }

    /// Equal for a value that a device wrote and for the one that it gets back: `true` and 1, or two spellings of a date.
    pub fn fingerprint(&self, value: &Json) -> String {
        json::canonical(self.normalize(value))
    }

    fn normalize(&self, value: &Json) -> Json {
        let typed = match self.value_type() {
            Some(value_type) => scalar::convert(value, value_type).ok(),
            // Text and numbers read as they were written.
            None => self.like_siblings(value).filter(|typed| typed.as_str().is_none() && typed.as_i32().is_none()),
        };
        let typed = typed.and_then(|typed| self.read(&typed));
        match typed.as_ref().unwrap_or(value) {
            Json::Object(members) => {
                members.iter().map(|(key, member)| (key.clone(), self.member(key).normalize(member))).collect()
            }
            Json::Array(items) => {
                let element = self.element();
                items.iter().map(|item| element.normalize(item)).collect()
            }
            Json::Bool(value) => i64::from(*value).into(),
            number @ Json::Number(_) if let Some(integer) = scalar::integer(number) => integer.into(),
            other => other.clone(),
        }
    }
}
