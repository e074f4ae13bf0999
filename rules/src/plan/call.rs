//! Calls of functions, those that read the request among them.

use std::ops::RangeInclusive;

use super::{
    planner::{Planner, Role},
    scope::{Columns, Scope},
};
use crate::{
    diagnostic::{Note, Span, closest},
    ir::{Expr, Extract, Form, Origin, Part},
    sql::{Name, Node, WINDOW_FORM, habits},
    value::{FUNCTIONS, Value, json},
};

const STREAM_REQUEST: [&str; 7] = [
    "auth.user_id",
    "auth.parameter",
    "auth.parameters",
    "connection.parameter",
    "connection.parameters",
    "subscription.parameter",
    "subscription.parameters",
];
const BUCKET_REQUEST: [&str; 4] = ["request.user_id", "request.jwt", "request.parameter", "request.parameters"];

impl Planner<'_> {
    fn has_arity(
        &mut self,
        scope: &Scope,
        span: &Span,
        name: &str,
        given: usize,
        arity: RangeInclusive<usize>,
    ) -> bool {
        let wanted = match (*arity.start(), *arity.end()) {
            _ if arity.contains(&given) => return true,
            (1, 1) => "1 argument".to_owned(),
            (min, usize::MAX) => format!("at least {min} arguments"),
            (min, max) if min == max => format!("{min} arguments"),
            (min, max) => format!("{min} to {max} arguments"),
        };
        let note = Note::new(span, format!("`{name}` takes {wanted}, not {given}"));
        self.error(scope.sql, if ["datetime", "unixepoch"].contains(&name) { note.hint(WINDOW_FORM) } else { note });
        false
    }

    pub fn call(&mut self, scope: &Scope, span: &Span, name: &Name, arguments: &[Node]) -> Expr {
        let mut arguments = self.expressions(scope, arguments);
        let Some((form, arity)) = self.find_function(scope, name) else { return Expr::NULL };
        if !self.has_arity(scope, span, &name.text, arguments.len(), arity) {
            return Expr::NULL;
        }
        if form == Form::JsonObject && arguments.len() % 2 == 1 {
            let note = Note::new(span, "`json_object` takes a value for each key");
            return self.error(scope.sql, note.hint("write `json_object('city', address ->> 'city')`"));
        }
        let is_malformed = |path: &str| json::steps(&json::removal_path(path), Extract::PATH).is_err();
        if name.text == "json_remove" && arguments[1..].iter().filter_map(Expr::as_text).any(is_malformed) {
            let note = Note::new(span, "`json_remove` takes paths that start with `$`");
            return self.error(scope.sql, note.hint("write `json_remove(profile, '$.phone', '$.cards[*].number')`"));
        }
        if name.text == "json_array_length" && arguments.len() == 2 {
            arguments = vec![Expr::Call(self.extract(true, true), arguments)];
        }
        let call = Expr::Call(form, arguments);
        self.note_clock_use(scope.sql, span, &call);
        call
    }

    fn find_function(&mut self, scope: &Scope, name: &Name) -> Option<(Form, RangeInclusive<usize>)> {
        let special = [
            ("ifnull", Form::Coalesce, 2..=2),
            ("coalesce", Form::Coalesce, 2..=usize::MAX),
            ("iif", Form::Case, 3..=3),
            ("json_object", Form::JsonObject, 2..=usize::MAX),
            ("json_extract", self.extract(false, true), 2..=2),
        ];
        let callable = FUNCTIONS.iter().filter(|function| function.name.starts_with(char::is_lowercase));
        let all =
            callable.map(|function| (function.name, Form::Function(function), function.arity.clone())).chain(special);
        if let Some((_, form, arity)) = all.clone().find(|(known, ..)| *known == name.text) {
            return Some((form, arity));
        }
        let note = Note::new(&name.span, format!("unknown function `{}`", name.text));
        let note = match (name.text.as_str(), closest(&name.text, all.map(|(known, ..)| known))) {
            ("random", _) => note.hint("a document must give the same rows whenever it is read"),
            ("json_each", _) => note.hint("it is a table: `value IN (SELECT value FROM json_each(…))`"),
            (name, _) if let Some(hint) = habits::function(name) => note.hint(hint),
            (_, Some(known)) => note.hint(format!("did you mean `{known}`?")),
            _ => note,
        };
        self.error(scope.sql, note);
        None
    }

    pub fn qualified_call(
        &mut self,
        scope: &Scope,
        span: &Span,
        [namespace, name]: [&Name; 2],
        arguments: &[Node],
    ) -> Expr {
        let mut arguments = self.expressions(scope, arguments);
        let full = format!("{}.{}", namespace.text, name.text);
        let is_of_table = ["table_suffix", "table_name", "schema"].contains(&name.text.as_str());
        let known: &[&str] = if self.query.role == Role::Stream { &STREAM_REQUEST } else { &BUCKET_REQUEST };
        if !is_of_table && !known.contains(&full.as_str()) {
            let note = Note::new(span, format!("unknown function `{full}`"));
            let note = match habits::function(&full).filter(|_| self.query.role == Role::Stream) {
                Some(hint) => note.hint(hint),
                None => note.suggest(&full, known.iter().copied()),
            };
            return self.error(scope.sql, note);
        }
        let arity = usize::from(name.text == "parameter");
        if !self.has_arity(scope, span, &full, arguments.len(), arity..=arity) {
            return Expr::NULL;
        }
        if is_of_table {
            return self.collection_part(scope, span, namespace, &name.text);
        }
        let origin = match (namespace.text.as_str(), name.text.as_str()) {
            ("auth", _) | (_, "jwt") => Origin::Claims,
            ("subscription", _) => Origin::Subscription,
            _ => Origin::Connection,
        };
        let expr = match arguments.pop() {
            None if name.text == "user_id" => Expr::UserId,
            None => Expr::Request(origin),
            Some(Expr::Literal(Value::Text(key))) if namespace.text == "request" && !key.starts_with('$') => {
                Expr::Member(origin, key.into_owned())
            }
            Some(key) => Expr::Call(self.extract(false, false), vec![Expr::Request(origin), key]),
        };
        self.request_value(scope, span, expr)
    }

    pub fn request_value(&mut self, scope: &Scope, span: &Span, expr: Expr) -> Expr {
        if self.query.role != Role::Data {
            return expr;
        }
        let note = Note::new(span, "a data query cannot read the request");
        self.error(scope.sql, note.hint("select the value under `parameters`, and compare with `bucket.name` here"))
    }

    fn collection_part(&mut self, scope: &Scope, span: &Span, table: &Name, function: &str) -> Expr {
        let table = match self.relation(scope, table).map(|relation| &relation.columns) {
            Some(Columns::Table(table)) => *table,
            Some(Columns::Named(_)) => {
                return self.error(scope.sql, Note::new(&table.span, format!("`{}` is not a collection", table.text)));
            }
            _ => return Expr::NULL,
        };
        let pattern = &self.query.tables[table].pattern;
        let part = match function {
            "schema" => Part::Database,
            "table_name" => Part::NameFrom(0),
            _ => Part::NameFrom(pattern.name.len()),
        };
        if function == "table_suffix" && !pattern.is_prefix {
            self.warn(scope.sql, Note::new(span, "the suffix is always empty, as the table has no wildcard"));
        }
        Expr::Collection { table, part }
    }
}
