//! The `writes` section, compiled.

use std::collections::BTreeMap;

use super::{lookup::LiveLookup, mapping::Mapping, table::WriteTable};
use crate::ir::Input;

pub struct WriteRules {
    /// In the order of the file.
    pub tables: Vec<WriteTable>,
    /// All that conditions look up, and then those that find orphans. Each is named by its index.
    pub lookups: Vec<LiveLookup>,
    pub mapping: Mapping,
    pub(crate) streamed_from: BTreeMap<String, String>,
}

impl WriteRules {
    /// Differs if the table's rule does, or a CTE that it uses.
    pub fn fingerprint(&self, name: &str) -> Option<String> {
        let table = self.table(name)?;
        let set: Vec<_> = table.set.iter().map(|set| (&set.field, set.value_type, &set.text, set.is_stamp)).collect();
        let messages: Vec<_> = table.checks.iter().map(|check| &check.message).collect();
        let WriteTable { collection, id, columns, retired, has_hook, .. } = table;
        let mut text = format!("{:?}", (collection, id, columns, retired, set, messages, has_hook));
        for (action, condition) in table.all_conditions() {
            text += &format!("{:?}", (action, &condition.text));
            for step in condition.grants.iter().flat_map(|grant| &grant.resolver.steps) {
                match &step.input {
                    Input::Lookup { view, .. } => text += &hex::encode(self.lookups[*view].view().identity()),
                    Input::Request(branch) => {
                        text.extend(branch.filters.iter().chain(&branch.keys).map(|part| &*part.text))
                    }
                }
            }
        }
        Some(text)
    }

    /// Where a device's table has its documents, also if no write rule lists it.
    pub fn collection_of(&self, table: &str) -> Option<&str> {
        self.table(table).map(|table| &table.collection).or(self.streamed_from.get(table)).map(String::as_str)
    }

    /// The tables that are written to a collection, or filled from it. One may come twice.
    pub fn tables_of<'r>(&'r self, collection: &'r str) -> impl Iterator<Item = &'r str> {
        let names = self.tables.iter().map(|table| &table.name).chain(self.streamed_from.keys());
        names.map(String::as_str).filter(move |table| self.collection_of(table) == Some(collection))
    }

    pub fn table(&self, name: &str) -> Option<&WriteTable> {
        self.tables.iter().find(|table| table.name == name)
    }
}
