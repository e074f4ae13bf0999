//! The `writes` section, compiled.

use super::{lookup::LiveLookup, mapping::Mapping, table::WriteTable};
use crate::ir::Input;

pub struct WriteRules {
    /// In the order of the file.
    pub tables: Vec<WriteTable>,
    /// All that conditions look up. They name each by its index.
    pub lookups: Vec<LiveLookup>,
    pub mapping: Mapping,
}

impl WriteRules {
    /// Differs if the table's rule does, or a CTE that it uses.
    pub fn fingerprint(&self, name: &str) -> Option<String> {
        let table = self.table(name)?;
        let set: Vec<_> = table.set.iter().map(|set| (&set.field, set.value_type, &set.text)).collect();
        let mut text = format!("{:?}", (&table.collection, table.id, &table.columns, set));
        for (action, condition) in &table.conditions {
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

    pub fn table(&self, name: &str) -> Option<&WriteTable> {
        self.tables.iter().find(|table| table.name == name)
    }
}
