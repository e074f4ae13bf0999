//! The tables that the rules fill on a device. MongoDB has no schema, so samples tell what `*` is, and each type.

use std::collections::{BTreeMap, BTreeSet};

use bson::{RawDocument, spec::ElementType};

use crate::{
    eval::Context,
    ir::{Column, Expr, Projection},
    rules::Rules,
    schema::Sample,
    value::{Document, Value},
    view::View,
    writes::{ValueType, WriteTable},
};

/// SQLite casts a column to its type, so a later one here holds every value of the earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ColumnType {
    Integer,
    Real,
    Text,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClientTable {
    /// By name. `id` is not among them, since every table has it.
    pub columns: BTreeMap<String, ClientColumn>,
    /// Whether a query selects `*` from a collection of which no document was sampled.
    pub lacks_samples: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClientColumn {
    /// `None` if no value was seen.
    pub kind: Option<ColumnType>,
    /// Whether write rules merge an upload with the stored value, for which they need the previous one.
    pub is_merged: bool,
}

impl Rules {
    /// By name.
    pub fn client_tables(&self, samples: &[Sample]) -> BTreeMap<String, ClientTable> {
        let mut tables = BTreeMap::<String, ClientTable>::new();
        for view in &self.views {
            for query in view.queries() {
                let Some(projection) = query.projection() else { continue };
                let read: Vec<_> =
                    samples.iter().filter(|sample| query.pattern.matches(&sample.collection())).collect();
                let unsampled = Sample { name: query.pattern.to_string(), ..Sample::default() };
                for sample in if read.is_empty() { vec![&unsampled] } else { read } {
                    let name = projection.table.as_ref().unwrap_or(&sample.name);
                    tables.entry(name.clone()).or_default().add_query(view, projection, sample);
                }
            }
        }
        for written in self.writes.iter().flat_map(|writes| &writes.tables) {
            tables.entry(written.name.clone()).or_default().add_writes(written);
        }
        tables
    }
}

impl ClientTable {
    fn add_query(&mut self, view: &View, projection: &Projection, sample: &Sample) {
        let fields = field_types(sample);
        for column in &projection.columns {
            let kind = match &column.value.expr {
                Expr::Field { name, .. } => fields.get(name.as_str()).copied().flatten(),
                _ if projection.reads_elements => None,
                _ => computed_type(view, column, sample, &fields),
            };
            self.add_column(&column.name, kind);
        }
        if projection.star.is_some() {
            self.lacks_samples |= sample.documents.is_empty();
            let is_replaced = |name: &str| projection.columns.iter().any(|own| own.name == name && !own.is_before_star);
            for (name, kind) in &fields {
                // `_id` would only repeat `id`.
                if projection.star_covers(name.as_bytes()) && *name != "_id" && !is_replaced(name) {
                    self.add_column(name, *kind);
                }
            }
        }
    }

    /// A device may write columns, and whole tables, that it is never sent.
    fn add_writes(&mut self, written: &WriteTable) {
        for rule in &written.columns {
            let column = self.columns.entry(rule.name.clone()).or_default();
            column.is_merged = rule.value_type.merges();
            let kind = match rule.value_type {
                // It has the type of what is stored.
                ValueType::Counter => column.kind.unwrap_or(ColumnType::Integer),
                ValueType::Int | ValueType::Long | ValueType::Bool => ColumnType::Integer,
                ValueType::Double => ColumnType::Real,
                _ => ColumnType::Text,
            };
            column.kind = column.kind.max(Some(kind));
        }
    }

    fn add_column(&mut self, name: &str, kind: Option<ColumnType>) {
        if name != "id" {
            let column = self.columns.entry(name.to_owned()).or_default();
            column.kind = column.kind.max(kind);
        }
    }
}

type FieldTypes<'a> = BTreeMap<&'a str, Option<ColumnType>>;

/// From BSON's types rather than the rows, in which the double 3.0 is the integer 3.
fn field_types(sample: &Sample) -> FieldTypes<'_> {
    let mut fields = FieldTypes::new();
    for document in sample.documents.iter().filter_map(|bytes| RawDocument::from_bytes(bytes).ok()) {
        for (name, value) in document.iter().map_while(Result::ok) {
            let kind = match value.element_type() {
                ElementType::Null | ElementType::Undefined | ElementType::MinKey | ElementType::MaxKey => None,
                ElementType::Int32 | ElementType::Int64 | ElementType::Boolean | ElementType::Timestamp => {
                    Some(ColumnType::Integer)
                }
                ElementType::Double => Some(ColumnType::Real),
                _ => Some(ColumnType::Text),
            };
            let seen = fields.entry(name.as_str()).or_default();
            *seen = kind.max(*seen);
        }
    }
    fields
}

fn computed_type(view: &View, column: &Column, sample: &Sample, fields: &FieldTypes) -> Option<ColumnType> {
    let collection = sample.collection();
    let type_in = |bytes: &[u8]| {
        let document = Document::new(bytes, sample.now);
        match Context::of_document(&collection, &document, view.format()).evaluate(&column.value.expr).ok()? {
            Value::Integer(_) => Some(ColumnType::Integer),
            Value::Real(_) => Some(ColumnType::Real),
            Value::Text(_) => Some(ColumnType::Text),
            _ => None,
        }
    };
    // An empty document is enough for a constant.
    let empty = bson::RawDocumentBuf::new().into_bytes();
    let seen = match sample.documents.as_slice() {
        [] => type_in(&empty)?,
        documents => documents.iter().filter_map(|bytes| type_in(bytes)).max()?,
    };
    let mut read = BTreeSet::new();
    column.value.expr.walk(&mut |expr| {
        if let Expr::Field { name, .. } = expr {
            read.extend(fields.get(name.as_str()).copied().flatten());
        }
    });
    // The sampled doubles may all have been whole.
    Some(if read.contains(&ColumnType::Real) { seen.max(ColumnType::Real) } else { seen })
}
