//! The part of the rules' tables that an SDK can hold, and a warning for all else.

use std::collections::{BTreeMap, BTreeSet};

use sakia::client_names::{self, COLUMNS_MAX};
use sakia_rules::{ClientTable, ColumnType};

#[derive(Default)]
pub struct Schema {
    pub tables: Vec<Table>,
    pub warnings: Vec<String>,
}

pub struct Table {
    pub name: String,
    pub columns: Vec<Column>,
}

pub struct Column {
    pub name: String,
    pub kind: ColumnType,
    pub tracks_previous: bool,
}

impl Schema {
    pub fn new(tables: BTreeMap<String, ClientTable>) -> Self {
        let mut schema = Self::default();
        // SQLite ignores the case of a name.
        let mut taken = BTreeSet::new();
        for (name, table) in tables {
            if client_names::is_table(&name) && taken.insert(name.to_ascii_lowercase()) {
                schema.add(name, table);
            } else {
                schema
                    .warnings
                    .push(format!("SDKs cannot hold the table `{name}`, so it is left out: rename it with AS"));
            }
        }
        schema
    }

    fn add(&mut self, name: String, table: ClientTable) {
        if table.lacks_samples {
            self.warnings.push(format!("no document was sampled for `{name}`, so it may lack columns of its `*`"));
        }
        let mut taken = BTreeSet::new();
        let mut columns = Vec::new();
        for (column_name, column) in table.columns {
            let path = format!("{name}.{column_name}");
            if !client_names::is_column(&column_name) || !taken.insert(column_name.to_ascii_lowercase()) {
                self.warnings
                    .push(format!("SDKs cannot hold the column `{path}`, so it is left out: rename it with AS"));
                continue;
            }
            if column.kind.is_none() {
                self.warnings.push(format!("no value was seen for `{path}`, so it is text"));
            }
            let kind = column.kind.unwrap_or(ColumnType::Text);
            columns.push(Column { name: column_name, kind, tracks_previous: column.is_merged });
        }
        if columns.len() > COLUMNS_MAX {
            columns.truncate(COLUMNS_MAX);
            self.warnings.push(format!("`{name}` has only its first {COLUMNS_MAX} columns, which is the SDKs' limit"));
        }
        self.tables.push(Table { name, columns });
    }
}
