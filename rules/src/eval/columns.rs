//! The `data` and the id of one row.

use xxhash_rust::xxh3::xxh3_64;

use super::context::Context;
use crate::{
    ir::{Column, Projection, Star},
    value::{
        Document, Fault, Format, Raw, Value,
        escape::{separate, write_string},
    },
};

/// Writes rows, as text that is not yet known to be UTF-8.
#[derive(Default)]
pub(super) struct Columns {
    pub data: Vec<u8>,
    pub id: Vec<u8>,
    /// A sum over the columns, so that their order does not count.
    pub digest: u64,
}

impl Columns {
    pub fn write<'a>(
        &mut self,
        context: &Context<'a>,
        document: &Document<'a>,
        projection: &'a Projection,
    ) -> Result<(), Fault> {
        context.check_hiding(&projection.guards)?;
        let mut id = Cell::Value(Value::Missing);
        self.digest = 0;
        self.data.clear();
        self.data.push(b'{');
        for column in &projection.columns {
            let cell = cell(context, column, projection).map_err(|fault| column.value.blame(fault))?;
            self.add(column.name.as_bytes(), &cell, context.format)?;
            if column.name == "id" {
                id = cell;
            }
        }
        if projection.star.is_some() {
            for (name, raw) in document.fields() {
                let is_column = projection.columns.iter().any(|column| column.name.as_bytes() == *name);
                if !is_column && projection.star_covers(name) {
                    self.add(name, &Cell::Raw(*raw), context.format)?;
                    if *name == b"id" {
                        id = Cell::Raw(*raw);
                    }
                }
            }
        }
        self.data.push(b'}');
        self.write_id(&id, document, context.format)
    }

    #[inline]
    fn add(&mut self, name: &[u8], cell: &Cell, format: Format) -> Result<(), Fault> {
        if cell.is_left_out() {
            return Ok(());
        }
        separate(&mut self.data);
        let start = self.data.len();
        write_string(name, &mut self.data);
        self.data.push(b':');
        match cell {
            Cell::Raw(raw) => raw.write_field(format, &mut self.data)?,
            Cell::Value(value) => value.write_json(&mut self.data),
        }
        self.digest = self.digest.wrapping_add(xxh3_64(&self.data[start..]));
        Ok(())
    }

    /// A device keeps one row for each id, so a row that has none takes the document's.
    fn write_id(&mut self, id: &Cell, document: &Document, format: Format) -> Result<(), Fault> {
        self.id.clear();
        match id {
            _ if id.is_null() => match document.get("_id") {
                Some(own) => self.id.extend(own.to_id(Format { whole_seconds: false, ..format })?.as_bytes()),
                None => return Ok(()),
            },
            Cell::Raw(raw) if raw.is_spelled() => raw.spell(format, &mut self.id),
            Cell::Raw(raw) => self.id.extend(raw.to_id(format)?.as_bytes()),
            Cell::Value(Value::Blob(bytes)) => self.id.extend(hex::encode(bytes).as_bytes()),
            Cell::Value(value) => self.id.extend(value.to_text().as_bytes()),
        }
        Ok(())
    }
}

/// The content of a column. A bare field goes from BSON to JSON without becoming a value.
enum Cell<'a> {
    Raw(Raw<'a>),
    Value(Value<'a>),
}

impl<'a> Cell<'a> {
    fn is_left_out(&self) -> bool {
        match self {
            Self::Raw(raw) => raw.is_blob(),
            Self::Value(value) => matches!(value, Value::Missing | Value::Blob(_)),
        }
    }

    fn is_null(&self) -> bool {
        match self {
            Self::Raw(raw) => raw.is_null(),
            Self::Value(value) => value.is_null(),
        }
    }
}

fn cell<'a>(context: &Context<'a>, column: &'a Column, projection: &Projection) -> Result<Cell<'a>, Fault> {
    let own = match context.raw(&column.value.expr) {
        Some(raw) => Cell::Raw(raw),
        None => Cell::Value(context.evaluate(&column.value.expr)?),
    };
    let gives_way = column.is_before_star
        && projection.star_covers(column.name.as_bytes())
        && (projection.star == Some(Star::All) || own.is_null());
    let field = gives_way.then(|| context.field(&column.name)).flatten().filter(|raw| !raw.is_blob());
    Ok(field.map_or(own, Cell::Raw))
}
