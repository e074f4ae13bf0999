//! One place inside a JSON column, and the types that the rule gives there and below.

use bson::Bson;
use sakia_rules::writes::{Mapping, ValueType};
use serde_json::Value as Json;

use super::scalar;
use crate::json;

pub struct Shape<'r> {
    /// What is left of each path that leads through here.
    paths: Vec<(&'r [String], ValueType)>,
    mapping: Mapping,
    depth: usize,
}

impl<'r> Shape<'r> {
    pub fn new(paths: &'r [(Vec<String>, ValueType)], mapping: Mapping) -> Self {
        Self { paths: paths.iter().map(|(path, value_type)| (&path[..], *value_type)).collect(), mapping, depth: 0 }
    }

    pub fn member(&self, key: &str) -> Self {
        let follow = |(path, value_type): &(&'r [String], ValueType)| {
            let (step, rest) = path.split_first()?;
            (step == key || step == "*").then_some((rest, *value_type))
        };
        Self { paths: self.paths.iter().filter_map(follow).collect(), mapping: self.mapping, depth: self.depth + 1 }
    }

    pub fn element(&self) -> Self {
        self.member("*")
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
        let typed = self.value_type().and_then(|value_type| self.read(&scalar::convert(value, value_type).ok()?));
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
