//! The rights that write rules need in MongoDB.

use std::collections::BTreeSet;

use sakia_rules::writes::{Action, WriteRules};

use super::{receipt::RECEIPTS, rejections::REJECTIONS};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NeededRight<'a> {
    pub database: &'a str,
    pub collection: &'a str,
    /// As MongoDB's privileges name it.
    pub action: &'static str,
}

pub fn needs<'a>(rules: &'a WriteRules, database: &'a str) -> BTreeSet<NeededRight<'a>> {
    let mut needs = BTreeSet::new();
    let mut add = |database, collection, actions: &[&'static str]| {
        needs.extend(actions.iter().map(|action| NeededRight { database, collection, action }));
    };
    add(database, RECEIPTS, &["find", "insert", "remove", "createIndex"]);
    add(database, REJECTIONS, &["find", "insert", "update", "remove", "createIndex"]);
    for table in &rules.tables {
        for (action, _) in &table.conditions {
            let name = if *action == Action::Delete { "remove" } else { action.name() };
            add(database, &table.collection, &["find", name]);
        }
    }
    for pattern in rules.lookups.iter().map(|lookup| lookup.collection()) {
        add(pattern.database.as_deref().unwrap_or(database), &pattern.name, &["find"]);
    }
    needs
}
