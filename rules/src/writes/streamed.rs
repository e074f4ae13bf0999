//! How the streams fill a table that devices write to.
//!
//! A device edits what it was sent, so a write is right only if it goes back the way that the row came. With
//! `SELECT name AS title`, a rule that writes `title` to the field `title` would leave a stray field and lose the
//! edit. Such a [`Mismatch`] refuses new rules. Under rules that are already in force, it refuses the write.

use std::sync::Arc;

use serde_json::Value as Json;

use super::{column::WriteColumn, mapping::to_json, value_type::ValueType};
use crate::{
    collection::{Collection, CollectionPattern},
    eval::Context,
    ir::{Column, Expr, Form, Projection, Star},
    sql::quote,
    value::{
        Document, Extract, Format,
        json::{self, Step},
    },
    view::View,
};

pub struct Streamed {
    /// The queries that give rows to the table.
    queries: Vec<(CollectionPattern, Projection)>,
    format: Format,
    pub mismatches: Vec<Mismatch>,
    hidden: Vec<(String, Hidden)>,
}

/// A stream reads something else than the write rule writes.
#[derive(PartialEq)]
pub struct Mismatch {
    /// `None` if it concerns every write to the table.
    pub column: Option<String>,
    pub message: String,
    pub hint: String,
}

/// Part of a `json` column that a stream leaves out.
#[derive(Clone, PartialEq)]
pub struct Hidden {
    pub part: Part,
    /// Whether another stream sends it, so that some devices have it.
    pub is_sent_elsewhere: bool,
}

#[derive(Clone, PartialEq)]
pub enum Part {
    /// What `json_remove` takes out. The last step is a key, and earlier ones may be indexes.
    At(Vec<String>),
    /// The keys that `json_object` does not pick.
    AllBut(Vec<String>),
}

impl Streamed {
    pub(crate) fn new(table: &str, views: &[Arc<View>], format: Format) -> Self {
        let mut queries = Vec::new();
        for query in views.iter().flat_map(|view| view.queries()) {
            let Some(projection) = query.projection() else { continue };
            match &projection.table {
                Some(name) if name == table => queries.push((query.pattern.clone(), projection.clone())),
                // Under a wildcard with no alias, each collection fills the table of its own name.
                None if query.pattern.names(table) => {
                    let own = CollectionPattern { name: table.to_owned(), is_prefix: false, ..query.pattern.clone() };
                    queries.push((own, projection.clone()));
                }
                _ => {}
            }
        }
        Self { queries, format, mismatches: Vec::new(), hidden: Vec::new() }
    }

    /// Notes where the streams read another collection, or take the row's id from something else than `_id`.
    pub(crate) fn compare_rows(&mut self, table: &str, collection: &str) {
        for (pattern, projection) in &self.queries {
            let id = projection.columns.iter().find(|column| column.name == "id");
            let (message, hint) = if pattern.is_prefix || pattern.name != collection {
                (
                    format!("a stream fills `{table}` from `{pattern}`, but its writes would go to `{collection}`"),
                    "name that collection under `collection`. A table that is written can have only one",
                )
            } else if let Some(id) = id.filter(|id| !is_document_id(&id.value.expr)) {
                (
                    format!("a stream takes the id of `{table}` from `{}`, but writes go by `_id`", id.value.text),
                    "select `_id AS id`, and that value as another column",
                )
            } else {
                continue;
            };
            add(&mut self.mismatches, Mismatch { column: None, message, hint: hint.to_owned() });
        }
    }

    /// Notes where the streams rename or compute the column, and what they hide of it.
    pub(crate) fn compare_column(&mut self, table: &str, column: &WriteColumn) {
        let (field, value_type) = (&column.field, column.value_type);
        let mut hidden_by_each = Vec::new();
        for ((_, projection), name) in
            self.queries.iter().flat_map(|query| column.names().map(move |name| (query, name)))
        {
            let is_former = *name != column.name;
            let Some(selected) = projection.columns.iter().find(|selected| selected.name == *name) else {
                hidden_by_each.extend((!is_former && projection.star_covers(name.as_bytes())).then(Vec::new));
                continue;
            };
            let source = source(&selected.value.expr);
            let (message, hint) = match source.filter(|(_, parts)| parts.is_empty() || value_type == ValueType::Json) {
                Some((read, parts)) if read == field => {
                    hidden_by_each.push(parts);
                    continue;
                }
                Some((read, _)) => (
                    format!("a stream reads `{table}.{name}` from `{read}`, but its writes would go to `{field}`"),
                    match is_former {
                        true => format!(
                            "select `{} AS {}`, so that older apps read what they write",
                            quote(field),
                            quote(name)
                        ),
                        false => format!("write `{name}: {{ field: {read}, type: {value_type} }}`"),
                    },
                ),
                None => (
                    format!("a stream computes `{table}.{name}`, so a write to it would garble the field `{field}`"),
                    "take it out of `columns`, or select the field as it is and compute under another name".to_owned(),
                ),
            };
            add(&mut self.mismatches, Mismatch { column: Some(column.name.clone()), message, hint });
        }
        for part in hidden_by_each.iter().flatten() {
            let is_sent_elsewhere = hidden_by_each.iter().any(|parts| !parts.contains(part));
            add(&mut self.hidden, (column.name.clone(), Hidden { part: part.clone(), is_sent_elsewhere }));
        }
    }

    pub fn hidden(&self, column: &str) -> Vec<&Hidden> {
        self.hidden.iter().filter(|(name, _)| name == column).map(|(_, hidden)| hidden).collect()
    }

    /// Whether a stream fills the table from another database than this one. The rules do not know the default.
    pub fn reads_other_database(&self, default: &str) -> bool {
        self.queries.iter().any(|(pattern, _)| pattern.database.as_ref().is_some_and(|name| name != default))
    }

    /// Whether a `*` lets a document's field `id` become the id of its row.
    pub fn may_take_id_from_field(&self) -> bool {
        self.queries.iter().any(|(_, projection)| {
            let gives_way = |column: &Column| column.is_before_star && projection.star == Some(Star::All);
            let is_fixed = projection.columns.iter().any(|column| column.name == "id" && !gives_way(column));
            projection.star_covers(b"id") && !is_fixed
        })
    }

    /// Whether any device gets this column.
    pub fn ever_sends(&self, column: &str) -> bool {
        self.queries.iter().any(|(_, projection)| selected(projection, column).is_some())
    }

    /// Whether a query names this column, rather than passing on a field by `*`.
    pub(crate) fn names(&self, column: &str) -> bool {
        self.projections().any(|projection| projection.columns.iter().any(|own| own.name == column))
    }

    pub(crate) fn projections(&self) -> impl Iterator<Item = &Projection> {
        self.queries.iter().map(|(_, projection)| projection)
    }

    /// Whether every device that has a row has this column of it.
    pub fn always_sends(&self, column: &str) -> bool {
        !self.queries.is_empty() && self.queries.iter().all(|(_, projection)| selected(projection, column).is_some())
    }

    /// The column as devices get it for this document. `None` unless all streams agree on it.
    pub fn value(&self, column: &str, collection: &Collection, document: &Document) -> Option<Json> {
        let mut values = self.queries.iter().map(|(_, projection)| {
            let expr = selected(projection, column)?;
            Some(to_json(&Context::of_document(collection, document, self.format).evaluate(&expr).ok()?))
        });
        let first = values.next()??;
        values.all(|other| other.as_ref() == Some(&first)).then_some(first)
    }
}

fn add<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}

fn selected(projection: &Projection, name: &str) -> Option<Expr> {
    match projection.columns.iter().find(|column| column.name == name) {
        Some(column) => Some(column.value.expr.clone()).filter(|expr| !expr.reads_elements()),
        None => projection.star_covers(name.as_bytes()).then(|| Expr::Field { table: 0, name: name.to_owned() }),
    }
}

fn is_document_id(expr: &Expr) -> bool {
    let uncast = expr.arguments_of("::text").map_or(expr, |arguments| &arguments[0]);
    matches!(uncast, Expr::Field { name, .. } if name == "_id")
}

/// The field that the expression passes on, and the parts that it leaves out. `None` if it computes anything.
fn source(expr: &Expr) -> Option<(&str, Vec<Part>)> {
    match expr {
        Expr::Field { name, .. } => Some((name, Vec::new())),
        Expr::Call(Form::JsonObject, arguments) => {
            let picks: Vec<_> = arguments.as_chunks().0.iter().map(pick).collect::<Option<_>>()?;
            let (field, _) = *picks.first()?;
            let keys = picks.iter().map(|(_, key)| (*key).to_owned()).collect();
            picks.iter().all(|(own, _)| *own == field).then(|| (field, vec![Part::AllBut(keys)]))
        }
        _ => {
            let (whole, paths) = expr.arguments_of("json_remove")?.split_first()?;
            let (field, mut parts) = source(whole)?;
            for path in paths {
                // Without one of its elements, an array has other indexes on the device than in MongoDB.
                let ends_in_key = |keys: &Vec<String>| keys.last().is_some_and(|key| key.parse::<usize>().is_err());
                parts.push(Part::At(keys(path, Extract::PATH).filter(ends_in_key)?));
            }
            Some((field, parts))
        }
    }
}

/// The field and the key, if this pair of `json_object` copies a member under its own name.
fn pick([key, value]: &[Expr; 2]) -> Option<(&str, &str)> {
    let key = key.as_text()?;
    let Expr::Call(Form::Extract(how), sides) = value else { return None };
    let [Expr::Field { name, .. }, path] = &sides[..] else { return None };
    (keys(path, *how)? == [key]).then_some((name, key))
}

fn keys(path: &Expr, how: Extract) -> Option<Vec<String>> {
    let key = |step: Step| if let Step::Key(key) = step { Some(key.to_owned()) } else { None };
    json::steps(path.as_text()?, how).ok()?.into_iter().map(key).collect()
}
