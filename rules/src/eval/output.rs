//! A document to the rows of a view.

use std::ops::Range;

use super::{
    Context, Document, Fault, Value,
    bson::{Raw, damaged},
    json::{separate, write_member_name},
};
use crate::{
    Collection, View,
    plan::{Branch, Column, Condition, Projection, Query, Star, Yields},
};

/// What one document may yield in one view.
const ROWS_MAX: usize = 10_000;
const BYTES_MAX: usize = 64 << 20;
/// A row travels in a BSON document of at most 16 MiB.
const ROW_BYTES_MAX: usize = 15 << 20;

/// One row in one bucket, or one entry of a lookup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row<'a> {
    /// A JSON array: the values that name the bucket, or that are looked up. Values that match give equal text.
    pub parameters: &'a str,
    /// Empty in a lookup.
    pub table: &'a str,
    /// Empty in a lookup.
    pub id: &'a str,
    /// A JSON object of the columns. In a lookup, a JSON array of the results.
    pub data: &'a str,
}

#[derive(Clone, Default)]
struct Content {
    table: Range<usize>,
    id: Range<usize>,
    data: Range<usize>,
}

/// An arena for rows. Reused from one document to the next, it stops allocating.
#[derive(Default)]
pub struct Output {
    text: String,
    rows: Vec<(Range<usize>, Content)>,
    problems: Vec<String>,
    /// Text being written, which is not yet known to be UTF-8.
    draft: Vec<u8>,
    nested: Vec<u8>,
}

/// What the document has yielded in the view so far.
#[derive(Clone, Copy, Default)]
struct Yielded {
    rows: usize,
    bytes: usize,
    is_too_much: bool,
}

impl View {
    /// Appends the document's rows in rule order. A row may repeat.
    pub fn evaluate(&self, collection: &Collection, document: &Document, output: &mut Output) {
        let mut context = Context::of_document(collection, document, self.format);
        let (first, mut yielded) = (output.rows.len(), Yielded::default());
        for query in self.queries.iter().filter(|query| query.pattern.matches(collection)) {
            output.add_query(&mut context, query, &query.branches, &mut yielded);
            if yielded.is_too_much {
                return output.rows.truncate(first);
            }
        }
    }
}

impl Output {
    pub fn clear(&mut self) {
        self.text.clear();
        self.rows.clear();
        self.problems.clear();
    }

    pub fn rows(&self) -> impl ExactSizeIterator<Item = Row<'_>> {
        let text = |range: &Range<usize>| &self.text[range.clone()];
        self.rows.iter().map(move |(parameters, Content { table, id, data })| Row {
            parameters: text(parameters),
            table: text(table),
            id: text(id),
            data: text(data),
        })
    }

    /// Why rows were withheld.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }

    pub(crate) fn add_branch<'a>(&mut self, context: &mut Context<'a>, query: &'a Query, branch: &'a Branch) {
        self.add_query(context, query, std::slice::from_ref(branch), &mut Yielded::default());
    }

    fn add_query<'a>(
        &mut self,
        context: &mut Context<'a>,
        query: &'a Query,
        branches: &'a [Branch],
        yielded: &mut Yielded,
    ) {
        if context.document.is_some_and(|(_, document)| document.is_damaged) {
            return self.report(damaged());
        }
        let mut shared = None;
        for branch in branches {
            let (first, before) = (self.rows.len(), *yielded);
            let outcome =
                context.run(branch, &mut |context| self.add_row(context, query, branch, &mut shared, yielded));
            if let Some(fault) = context.passed_fault.take() {
                self.report(fault);
            }
            if let Err(fault) = outcome {
                self.report(fault);
                self.rows.truncate(first);
                if yielded.is_too_much {
                    return;
                }
                *yielded = before;
            }
        }
    }

    fn report(&mut self, fault: Fault) {
        if !self.problems.contains(&fault) {
            self.problems.push(fault);
        }
    }

    /// `shared` keeps a row's text for the other buckets that it goes to.
    fn add_row<'a>(
        &mut self,
        context: &Context<'a>,
        query: &'a Query,
        branch: &'a Branch,
        shared: &mut Option<Content>,
        yielded: &mut Yielded,
    ) -> Result<(), Fault> {
        let Some(parameters) = self.add_keys(context, &branch.keys)? else { return Ok(()) };
        let content = match (&query.yields, &*shared) {
            (_, Some(content)) => content.clone(),
            (Yields::Results(results), _) => match self.add_keys(context, results)? {
                Some(data) => Content { data, ..Content::default() },
                None => {
                    self.text.truncate(parameters.start);
                    return Ok(());
                }
            },
            (Yields::Rows(projection), _) => {
                let content = self.add_content(context, projection)?;
                *shared = (!projection.reads_elements).then(|| content.clone());
                content
            }
        };
        let bytes = parameters.len() + content.table.len() + content.id.len() + content.data.len();
        self.rows.push((parameters, content));
        yielded.rows += 1;
        yielded.bytes += bytes;
        let excess = if bytes > ROW_BYTES_MAX {
            format!("a row larger than the limit of {} MiB", ROW_BYTES_MAX >> 20)
        } else if yielded.rows > ROWS_MAX {
            format!("more than the limit of {ROWS_MAX} rows")
        } else if yielded.bytes > BYTES_MAX {
            format!("more than the limit of {} MiB of rows, counted over all its buckets", BYTES_MAX >> 20)
        } else {
            return Ok(());
        };
        yielded.is_too_much = true;
        Err(format!("the document yields {excess}"))
    }

    /// Adds a JSON array of keys, unless one of them matches nothing.
    fn add_keys<'a>(&mut self, context: &Context<'a>, keys: &'a [Condition]) -> Result<Option<Range<usize>>, Fault> {
        self.draft.clear();
        self.draft.push(b'[');
        for key in keys {
            separate(&mut self.draft);
            if !context.write_key(key, &mut self.draft)? {
                return Ok(None);
            }
        }
        self.draft.push(b']');
        Ok(Some(self.add_draft()))
    }

    /// Bytes that are not UTF-8 become U+FFFD.
    fn add_draft(&mut self) -> Range<usize> {
        let start = self.text.len();
        match str::from_utf8(&self.draft) {
            Ok(text) => self.text.push_str(text),
            Err(_) => self.text.push_str(&String::from_utf8_lossy(&self.draft)),
        }
        start..self.text.len()
    }

    fn add_text(&mut self, text: &str) -> Range<usize> {
        self.text.push_str(text);
        self.text.len() - text.len()..self.text.len()
    }

    fn add_content<'a>(&mut self, context: &Context<'a>, projection: &'a Projection) -> Result<Content, Fault> {
        let Some((collection, document)) = context.document else { return Ok(Content::default()) };
        let (format, mut id) = (context.format, Cell::Value(Value::Null));
        self.draft.clear();
        self.draft.push(b'{');
        for column in &projection.columns {
            let cell = cell(context, column, projection.star).map_err(|fault| column.value.blame(fault))?;
            if cell.is_left_out() {
                continue;
            }
            write_member_name(column.name.as_bytes(), &mut self.draft);
            match &cell {
                Cell::Raw(raw) => raw.write_field(format, &mut self.nested, &mut self.draft)?,
                Cell::Value(value) => value.write_json(&mut self.draft),
            }
            if column.name == "id" {
                id = cell;
            }
        }
        if let Some(star) = projection.star {
            for (name, raw) in &document.fields {
                let is_column = projection.columns.iter().any(|column| column.name.as_bytes() == *name);
                if !is_column && star.covers(name) && !raw.is_blob() {
                    write_member_name(name, &mut self.draft);
                    raw.write_field(format, &mut self.nested, &mut self.draft)?;
                    if *name == b"id" {
                        id = Cell::Raw(*raw);
                    }
                }
            }
        }
        self.draft.push(b'}');
        let data = self.add_draft();
        let id = match id {
            Cell::Raw(raw) if raw.is_spelled() => {
                self.draft.clear();
                raw.spell(format, &mut self.draft);
                self.add_draft()
            }
            other => match other.into_value(context)? {
                Value::Integer(integer) => self.add_text(itoa::Buffer::new().format(integer)),
                value => self.add_text(&value.to_text()),
            },
        };
        Ok(Content { table: self.add_text(projection.table.as_deref().unwrap_or(collection.name)), id, data })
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

    fn into_value(self, context: &Context) -> Result<Value<'a>, Fault> {
        match self {
            Self::Raw(raw) => raw.to_value(context.format),
            Self::Value(value) => Ok(value),
        }
    }
}

fn cell<'a>(context: &Context<'a>, column: &'a Column, star: Option<Star>) -> Result<Cell<'a>, Fault> {
    let own = match context.raw(&column.value.expr) {
        Some(raw) => Cell::Raw(raw),
        None => Cell::Value(context.evaluate(&column.value.expr)?),
    };
    let gives_way = column.is_before_star
        && star.is_some_and(|star| star.covers(column.name.as_bytes()) && (star == Star::All || own.is_null()));
    let field = gives_way.then(|| context.field(&column.name)).flatten().filter(|raw| !raw.is_blob());
    Ok(field.map_or(own, Cell::Raw))
}
