//! The stored documents that a new one would become the parent of, and whose they are.

use bson::{Bson, RawDocument};
use serde_json::{Map, Value as Json};

use super::{
    condition::Writer,
    table::{SetField, SetValue, WriteTable},
    write_rules::WriteRules,
};
use crate::{collection::Collection, eval::Output, ir::Expr, value::Document};

impl WriteTable {
    pub fn has_children(&self) -> bool {
        self.children.iter().any(|links| !links.lookups.is_empty())
    }

    /// The lookups that find a document's children, each with its key.
    pub fn child_keys(&self, collection: &Collection, document: &Document) -> Vec<(usize, String)> {
        let mut keys = Vec::new();
        for links in &self.children {
            let mut output = Output::default();
            links.id.evaluate(collection, document, &mut output);
            for row in output.rows() {
                keys.extend(links.lookups.iter().map(|lookup| (*lookup, row.parameters.to_owned())));
            }
        }
        keys
    }
}

impl WriteRules {
    /// Whether a write rule takes the document for this user's own, by what the document itself says: a field under
    /// `set` or `stamp` holds her id, or a condition holds for her, with no subquery, and not for another user.
    pub fn is_own(&self, writer: Writer, raw: &RawDocument, now: i64) -> bool {
        let has_her_id = |set: &SetField| {
            let stored = raw.get(&set.field).ok().flatten().and_then(|value| Bson::try_from(value).ok());
            let stored = stored.and_then(|value| self.mapping.id(&value)).map(Json::from);
            matches!(&set.value, SetValue::Expr(expr) if expr.any(Expr::is_user_id))
                && stored.is_some_and(|stored| set.evaluate(writer.claims, 0) == Some(stored))
        };
        let is_hers_alone = |table: &WriteTable| {
            let document = Document::new(raw.as_bytes(), now);
            let mut stranger: Map<String, Json> = writer.claims.clone();
            stranger.insert("sub".into(), "\0".into());
            table.conditions.iter().any(|(_, condition)| {
                let holds = |claims| condition.holds(Writer { claims, ..writer }, &document, &mut |_, _| None);
                holds(writer.claims) == Ok(true) && holds(&stranger) == Ok(false)
            })
        };
        let mut tables = self.tables.iter().filter(|table| table.collection == writer.collection.name);
        writer.collection.is_default_database
            && tables.any(|table| table.set.iter().any(has_her_id) || is_hers_alone(table))
    }
}
