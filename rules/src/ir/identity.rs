//! The canonical encoding of a plan. Its hash names stored views, so it is part of the storage format: a change here
//! rebuilds every view of every deployment.

use super::{
    expr::{Condition, Expr, Form, Origin, Part},
    query::{Branch, Limit, Query, Star, ViewKind, Yields},
};
use crate::value::{Elements, Format, Value};

/// It stays as it is when the evaluator changes: `EVALUATOR` is raised for that, and rebuilds nothing.
const ENCODING: usize = 1;

#[derive(Default)]
struct Encoder(Vec<u8>);

pub(crate) fn identity(kind: ViewKind, format: Format, queries: &[Query]) -> [u8; 32] {
    let mut encoder = Encoder::default();
    encoder.number(ENCODING);
    encoder.flags(&[kind == ViewKind::Lookup, format.iso_dates, format.whole_seconds, format.json_booleans]);
    encoder.list(queries, Encoder::query);
    if kind == ViewKind::Parent {
        encoder.bytes("parent");
    }
    blake3::hash(&encoder.0).into()
}

impl Expr {
    /// Orders expressions regardless of how the query was written.
    pub fn sort_key(&self) -> Vec<u8> {
        let mut encoder = Encoder::default();
        encoder.expr(self);
        encoder.0
    }
}

impl Encoder {
    fn number(&mut self, number: usize) -> &mut Self {
        self.0.extend_from_slice(&(number as u64).to_be_bytes());
        self
    }

    fn bytes(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.number(bytes.as_ref().len()).0.extend_from_slice(bytes.as_ref());
        self
    }

    fn flags(&mut self, flags: &[bool]) -> &mut Self {
        self.0.extend(flags.iter().map(|flag| u8::from(*flag)));
        self
    }

    fn optional(&mut self, text: Option<&str>) -> &mut Self {
        self.flags(&[text.is_some()]).bytes(text.unwrap_or_default())
    }

    fn list<T>(&mut self, items: &[T], encode: impl for<'e> Fn(&'e mut Self, &T) -> &'e mut Self) -> &mut Self {
        items.iter().fold(self.number(items.len()), encode)
    }

    fn conditions(&mut self, conditions: &[Condition]) -> &mut Self {
        self.list(conditions, |encoder, condition| encoder.expr(&condition.expr))
    }

    fn query(&mut self, Query { pattern, yields, branches, parent, limit }: &Query) -> &mut Self {
        self.optional(pattern.database.as_deref()).bytes(&pattern.name).flags(&[pattern.is_prefix]);
        if let Some(parent) = parent {
            self.bytes("follows").bytes(parent.identity);
        }
        if let Some(Limit { count, order, group }) = limit {
            self.bytes("limit").number(*count).conditions(group);
            self.list(order, |encoder, (value, descends)| encoder.expr(&value.expr).flags(&[*descends]));
        }
        if let Yields::Rows(projection) = yields
            && !projection.except.is_empty()
        {
            self.bytes("except").list(&projection.except, |encoder, name| encoder.bytes(name));
        }
        match yields {
            Yields::Results(results) => self.bytes("results").conditions(results),
            Yields::Rows(projection) => self
                .bytes("rows")
                .optional(projection.table.as_deref())
                .flags(&[projection.star.is_some(), projection.star == Some(Star::Legacy)])
                .list(&projection.columns, |encoder, column| {
                    encoder.bytes(&column.name).flags(&[column.is_before_star]).expr(&column.value.expr)
                }),
        };
        self.list(branches, |encoder, Branch { filters, loops, element_filters, keys }| {
            encoder
                .conditions(filters)
                .list(loops, |encoder, each| encoder.number(each.slot).elements(each.elements).expr(&each.source.expr))
                .conditions(element_filters)
                .conditions(keys)
        })
    }

    fn expr(&mut self, expr: &Expr) -> &mut Self {
        match expr {
            Expr::Literal(Value::Missing) => self.bytes("missing"),
            Expr::Literal(Value::Null) => self.bytes("null"),
            Expr::Literal(Value::Integer(integer)) => self.bytes("integer").bytes(integer.to_be_bytes()),
            Expr::Literal(Value::Real(real)) => self.bytes("real").bytes(real.to_be_bytes()),
            Expr::Literal(Value::Text(text)) => self.bytes("text").bytes(&**text),
            Expr::Literal(Value::Blob(bytes)) => self.bytes("blob").bytes(bytes),
            Expr::Field { name, .. } => self.bytes("field").bytes(name),
            Expr::Collection { part: Part::Database, .. } => self.bytes("database"),
            Expr::Collection { part: Part::NameFrom(at), .. } => self.bytes("collection").number(*at),
            Expr::Element { slot, is_key } => self.bytes("element").number(*slot).flags(&[*is_key]),
            Expr::Request(origin) => self.bytes("request").origin(*origin),
            Expr::Member(origin, key) => self.bytes("member").origin(*origin).bytes(key),
            Expr::UserId => self.bytes("user"),
            Expr::Old(name) => self.bytes("old").bytes(name),
            Expr::Parameter(name) => self.bytes("parameter").bytes(name),
            Expr::Call(form, arguments) => self.form(*form).list(arguments, Self::expr),
            Expr::Window(_) | Expr::Watched(_) => unreachable!("a view is named before it is finished"),
        }
    }

    fn origin(&mut self, origin: Origin) -> &mut Self {
        self.bytes(match origin {
            Origin::Claims => "claims",
            Origin::TokenParameters => "token parameters",
            Origin::Connection => "connection",
            Origin::Subscription => "subscription",
        })
    }

    fn form(&mut self, form: Form) -> &mut Self {
        match form {
            Form::Function(function) => self.bytes("function").bytes(function.name),
            Form::And => self.bytes("and"),
            Form::Or => self.bytes("or"),
            Form::Branches => self.bytes("branches"),
            Form::Succeeds => self.bytes("succeeds"),
            Form::Case => self.bytes("case"),
            Form::CaseOf => self.bytes("case of"),
            Form::Coalesce => self.bytes("coalesce"),
            Form::JsonObject => self.bytes("json object"),
            Form::InList => self.bytes("in list"),
            Form::In(elements) => self.bytes("in").elements(elements),
            Form::Overlap(elements) => self.bytes("overlap").elements(elements),
            Form::Extract(how) => self.bytes("extract").flags(&[how.as_json, how.is_fixed, how.needs_dollar]),
        }
    }

    fn elements(&mut self, elements: Elements) -> &mut Self {
        match elements {
            Elements::JsonEach { is_fixed } => self.bytes("json_each").flags(&[is_fixed]),
            Elements::Array => self.bytes("array"),
            Elements::ArrayOrNothing => self.bytes("array or nothing"),
        }
    }
}
