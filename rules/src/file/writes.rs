//! The shape of the `writes` section.

use std::collections::HashSet;

use super::{ACCEPT_DANGER, Entry, FileReader, find};
use crate::{
    collection::OWN_PREFIX,
    diagnostic::{Note, Span},
    sql::{self, Sql},
    writes::{Action, ValueType, WriteColumn},
    yaml::Content,
};

const ENTRIES_MAX: usize = 2000;
const TABLE_KEYS: [&str; 12] = [
    "collection",
    "id",
    "columns",
    "retired",
    "set",
    "stamp",
    "insert",
    "update",
    "delete",
    "checks",
    "hook",
    ACCEPT_DANGER,
];

pub(crate) struct WriteDefinition {
    pub name: String,
    pub collection: String,
    /// Of the collection's name.
    pub span: Span,
    pub accepts_danger: bool,
    pub id: ValueType,
    pub columns: Vec<WriteColumn>,
    pub retired: Vec<String>,
    /// Those under `set` and those under `stamp`.
    pub set: Vec<SetDefinition>,
    pub conditions: Vec<(Action, Sql)>,
    pub checks: Vec<CheckDefinition>,
    pub has_hook: bool,
}

pub(crate) struct CheckDefinition {
    pub test: Sql,
    pub message: String,
}

pub(crate) struct SetDefinition {
    pub field: String,
    pub value_type: Option<ValueType>,
    pub value: Sql,
    pub is_stamp: bool,
}

impl FileReader<'_> {
    pub(super) fn writes(&mut self, entry: &Entry) -> Vec<WriteDefinition> {
        self.bounded_map(entry).iter().filter_map(|named| self.write_table(named)).collect()
    }

    fn write_table(&mut self, named: &Entry) -> Option<WriteDefinition> {
        let entries = self.record(named, &TABLE_KEYS)?;
        let mut table = WriteDefinition {
            name: named.key.to_owned(),
            collection: named.key.to_owned(),
            span: named.span.clone(),
            accepts_danger: false,
            id: ValueType::String,
            columns: Vec::new(),
            retired: Vec::new(),
            set: Vec::new(),
            conditions: Vec::new(),
            checks: Vec::new(),
            has_hook: false,
        };
        for entry in &entries {
            match entry.key {
                "collection" => {
                    table.collection.clone_from(&self.text(entry, entry.value)?.text);
                    table.span = entry.value.span.clone();
                }
                ACCEPT_DANGER => table.accepts_danger = self.boolean(entry) == Some(true),
                "id" => table.id = self.value_type(entry, &ValueType::OF_IDS).unwrap_or(table.id),
                "columns" => table.columns = self.columns(entry),
                "retired" => table.retired = self.names(entry),
                "set" | "stamp" => self.set_fields(entry, &mut table.set),
                "checks" => table.checks = self.items(entry).iter().filter_map(|item| self.check(item)).collect(),
                "hook" => table.has_hook = self.boolean(entry) == Some(true),
                _ => {}
            }
        }
        for action in Action::ALL {
            let condition = find(&entries, action.name()).and_then(|entry| self.expression(entry));
            table.conditions.extend(condition.map(|sql| (action, sql)));
        }
        self.check_collection(&table);
        self.check_names(&table, named.span);
        if table.conditions.is_empty() {
            let note = Note::new(named.span, format!("nothing can be written to `{}`", named.key));
            self.report.warnings.add(note.hint("add a condition under `insert`, `update` or `delete`"));
        }
        Some(table)
    }

    fn check_collection(&mut self, WriteDefinition { collection, span, .. }: &WriteDefinition) {
        let note = if collection.starts_with(OWN_PREFIX) || collection.starts_with("system.") {
            Note::new(span, format!("devices cannot write to `{collection}`"))
                .hint(format!("names that start with `{OWN_PREFIX}` or `system.` are reserved"))
        } else if collection.is_empty() || collection.contains(['$', '\0']) || collection.ends_with('%') {
            Note::new(span, "a write rule needs the name of one collection").hint("give it under `collection`")
        } else {
            return;
        };
        self.report.errors.add(note);
    }

    /// A name that a device sends must have one meaning.
    fn check_names(&mut self, table: &WriteDefinition, span: &Span) {
        let mut seen = HashSet::new();
        for name in table.columns.iter().flat_map(WriteColumn::names).chain(&table.retired) {
            if !seen.insert(name) {
                let note = Note::new(span, format!("`{}` lists the column `{name}` twice", table.name));
                self.report.errors.add(note.hint("a name is either a column, or under one `was`, or `retired`"));
            }
        }
    }

    fn columns(&mut self, entry: &Entry) -> Vec<WriteColumn> {
        let entries = self.bounded_map(entry);
        let mut columns: Vec<WriteColumn> = Vec::new();
        for entry in entries.iter().filter(|entry| !entry.key.contains('.')) {
            let Some(column) = self.column(entry) else { continue };
            if let Some(other) = columns.iter().find(|other| other.field == column.field) {
                let message = format!("`{}` and `{}` both write the field `{}`", other.name, column.name, column.field);
                self.report.errors.add(Note::new(entry.span, message));
            }
            columns.push(column);
        }
        for entry in entries.iter().filter(|entry| entry.key.contains('.')) {
            let mut path: Vec<_> = entry.key.split('.').map(str::to_owned).collect();
            let name = path.remove(0);
            let Some(value_type) = self.value_type(entry, &ValueType::ALL) else { continue };
            match columns.iter_mut().find(|column| column.name == name && column.value_type == ValueType::Json) {
                Some(column) if !path.iter().any(String::is_empty) => column.inner.push((path, value_type)),
                _ => self.report.errors.add(
                    Note::new(entry.span, format!("`{}` is no path inside a `json` column", entry.key))
                        .hint(format!("list `{name}: json`, and then paths such as `{name}.key` or `{name}.*`")),
                ),
            }
        }
        for column in &mut columns {
            column.inner.sort_by_key(|(path, _)| path.iter().filter(|step| *step == "*").count());
        }
        columns
    }

    fn column(&mut self, entry: &Entry) -> Option<WriteColumn> {
        let name = entry.key.to_owned();
        if !matches!(*entry.value.content, Content::Map(_)) {
            let value_type = self.value_type(entry, &ValueType::ALL)?;
            return Some(WriteColumn {
                field: self.field(entry.key, entry.span)?,
                name,
                value_type,
                inner: Vec::new(),
                was: Vec::new(),
            });
        }
        let entries = self.record(entry, &["field", "type", "was"])?;
        let value_type = self.required(entry, &entries, "type")?;
        let value_type = self.value_type(value_type, &ValueType::ALL)?;
        let field = match find(&entries, "field") {
            Some(field) => self.text(field, field.value).and_then(|name| self.field(&name.text, &field.value.span)),
            None => self.field(entry.key, entry.span),
        };
        let was = find(&entries, "was").map(|was| self.names(was)).unwrap_or_default();
        Some(WriteColumn { name, field: field?, value_type, inner: Vec::new(), was })
    }

    fn check(&mut self, item: &Entry) -> Option<CheckDefinition> {
        let entries = self.record(item, &["test", "message"])?;
        let test = self.required(item, &entries, "test").and_then(|test| self.expression(test));
        let message = self.required(item, &entries, "message")?;
        Some(CheckDefinition { message: self.text(message, message.value)?.text.clone(), test: test? })
    }

    fn set_fields(&mut self, entry: &Entry, set: &mut Vec<SetDefinition>) {
        for each in self.bounded_map(entry) {
            if set.iter().any(|other| other.field == each.key) {
                let note = Note::new(each.span, format!("`{}` is under both `set` and `stamp`", each.key));
                self.report.errors.add(note.hint("a stamp is also given at insert, so keep only that"));
            }
            set.extend(self.set_field(&each, entry.key == "stamp"));
        }
    }

    fn set_field(&mut self, entry: &Entry, is_stamp: bool) -> Option<SetDefinition> {
        let field = self.field(entry.key, entry.span)?;
        if !matches!(*entry.value.content, Content::Map(_)) {
            return Some(SetDefinition { field, value_type: None, value: self.expression(entry)?, is_stamp });
        }
        let entries = self.record(entry, &["value", "type"])?;
        let value_type = find(&entries, "type").and_then(|entry| self.value_type(entry, &ValueType::ALL));
        let value = self.required(entry, &entries, "value")?;
        Some(SetDefinition { field, value_type, value: self.expression(value)?, is_stamp })
    }

    fn field(&mut self, name: &str, span: &Span) -> Option<String> {
        let note = if name == "_id" {
            Note::new(span, "`_id` comes from the row's id").hint("give its type under the table's `id`")
        } else if name.is_empty() || name.starts_with('$') || name.contains(['.', '\0']) {
            Note::new(span, format!("`{name}` cannot be written"))
                .hint("name a top-level field, with no `.` or leading `$`")
        } else {
            return Some(name.to_owned());
        };
        self.report.errors.add(note);
        None
    }

    fn value_type(&mut self, entry: &Entry, allowed: &[ValueType]) -> Option<ValueType> {
        let name = &self.text(entry, entry.value)?.text;
        let found = allowed.iter().copied().find(|known| known.name() == name);
        if found.is_none() {
            let note = Note::new(&entry.value.span, format!("`{}` cannot have the type `{name}`", entry.key));
            self.report.errors.add(note.suggest(name, allowed.iter().map(|known| known.name())));
        }
        found
    }

    fn expression(&mut self, entry: &Entry) -> Option<Sql> {
        self.parse(entry, entry.value, sql::Grammar::Expression)
    }

    fn required<'e, 'y>(&mut self, parent: &Entry, entries: &'e [Entry<'y>], key: &str) -> Option<&'e Entry<'y>> {
        let found = find(entries, key);
        if found.is_none() {
            self.report.errors.add(Note::new(parent.span, format!("`{}` lacks `{key}`", parent.key)));
        }
        found
    }

    fn names(&mut self, entry: &Entry) -> Vec<String> {
        self.items(entry).iter().filter_map(|item| Some(self.text(item, item.value)?.text.clone())).collect()
    }

    /// The items of a list, each under the list's key.
    fn items<'y>(&mut self, entry: &Entry<'y>) -> Vec<Entry<'y>> {
        let Content::List(items) = &*entry.value.content else {
            return self.expected(entry, entry.value, "a list").unwrap_or_default();
        };
        self.bounded(entry, items.iter().map(|value| Entry { key: entry.key, span: &value.span, value }).collect())
    }

    fn bounded_map<'y>(&mut self, entry: &Entry<'y>) -> Vec<Entry<'y>> {
        let entries = self.map(entry).unwrap_or_default();
        self.bounded(entry, entries)
    }

    fn bounded<'y>(&mut self, entry: &Entry, entries: Vec<Entry<'y>>) -> Vec<Entry<'y>> {
        if entries.len() <= ENTRIES_MAX {
            return entries;
        }
        let message = format!("`{}` holds more than the limit of {ENTRIES_MAX} entries", entry.key);
        self.report.errors.add(Note::new(entry.span, message));
        Vec::new()
    }
}
