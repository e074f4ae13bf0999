//! A row as it is shown.

use sakia_sync::refusal::excerpt;
use serde::de::{MapAccess, Visitor};
use serde::{Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

const VALUE_BYTES_SHOWN: usize = 2048;

#[derive(Serialize)]
pub struct ShownRow {
    pub table: String,
    pub id: String,
    /// Values stay JSON text, since a browser would round large integers.
    columns: Vec<(String, String)>,
}

impl ShownRow {
    /// `data` is the row's JSON, which is how the rules give it and how it is stored.
    pub fn new(table: &str, id: &str, data: &str) -> Self {
        let columns = serde_json::Deserializer::from_str(data).deserialize_map(Columns).unwrap_or_default();
        Self { table: table.into(), id: id.into(), columns }
    }
}

/// Keeps the columns' order.
struct Columns;

impl<'de> Visitor<'de> for Columns {
    type Value = Vec<(String, String)>;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a row")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut row: A) -> Result<Self::Value, A::Error> {
        let mut columns = Vec::new();
        while let Some((name, value)) = row.next_entry::<_, &RawValue>()? {
            let json = value.get();
            let shortened = || Value::from(excerpt(json.trim_start_matches('"'))).to_string();
            columns.push((name, if json.len() <= VALUE_BYTES_SHOWN { json.to_owned() } else { shortened() }));
        }
        Ok(columns)
    }
}
