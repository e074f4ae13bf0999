//! Syntax to expressions: names are resolved, and the edition's meaning of each operator is fixed.

use std::ops::RangeInclusive;

use super::{
    planner::{Planner, Role},
    scope::{Columns, Relation, Scope},
};
use crate::{
    diagnostic::{Note, Span, closest},
    ir::{Condition, Elements, Expr, Extract, Form, Mention, Origin, Part},
    sql::{Kind, Name, Node, Operator},
    value::{FUNCTIONS, Value},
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
    pub fn worded(&mut self, scope: &Scope, node: &Node) -> Condition {
        Condition { expr: self.expression(scope, node), text: scope.words(&node.span) }
    }

    pub fn expression(&mut self, scope: &Scope, node: &Node) -> Expr {
        let expr = self.nested(1, scope.sql, &node.span, |planner| match &*node.kind {
            Kind::Literal(value) => {
                planner.spend(value.size() / 64, scope.sql, &node.span);
                Expr::Literal(value.clone())
            }
            Kind::Field { table, name } => planner.field(scope, table.as_ref(), name),
            Kind::Call { namespace: None, name, arguments } => planner.call(scope, &node.span, name, arguments),
            Kind::Call { namespace: Some(namespace), name, arguments } => {
                planner.qualified_call(scope, &node.span, [namespace, name], arguments)
            }
            Kind::Operation(operator, operands) => planner.operation(scope, *operator, operands),
            Kind::Subquery(_) | Kind::Exists(_) => planner.misplaced_subquery(scope, &node.span),
        });
        expr.unwrap_or(Expr::NULL)
    }

    pub fn misplaced_subquery(&mut self, scope: &Scope, span: &Span) -> Expr {
        let note = Note::new(span, "a subquery or CTE can only grant rows, in a condition that is not negated");
        self.error(scope.sql, note.hint("write `value IN (SELECT …)`, and combine conditions with `AND` and `OR`"))
    }

    fn expressions(&mut self, scope: &Scope, nodes: &[Node]) -> Vec<Expr> {
        nodes.iter().map(|node| self.expression(scope, node)).collect()
    }

    /// How `IN` and `&&` take a value apart.
    pub fn elements(&self) -> Elements {
        match self.config.legacy_errors {
            true => Elements::Array,
            false => Elements::JsonEach { is_fixed: self.config.fixed_json_extract },
        }
    }

    fn extract(&self, as_json: bool, needs_dollar: bool) -> Form {
        Form::Extract(Extract { as_json, is_fixed: self.config.fixed_json_extract, needs_dollar })
    }

    fn operation(&mut self, scope: &Scope, operator: Operator, operands: &[Node]) -> Expr {
        let sets = match operator {
            Operator::In | Operator::NotIn => &operands[1..],
            Operator::Overlap => operands,
            _ => &[],
        };
        if let Some(set) = sets.iter().find(|set| self.is_relation(set)) {
            return self.misplaced_subquery(scope, &set.span);
        }
        let mut operands = self.expressions(scope, operands);
        let form = match operator {
            Operator::Function(name) => return Expr::function(name, operands),
            Operator::Not => return Expr::function("NOT", operands),
            Operator::Equal => return Expr::function("=", operands),
            Operator::NotEqual if self.config.edition == 3 => return Expr::function("=", operands).not(),
            Operator::NotEqual => return Expr::function("!=", operands),
            Operator::NotIn => return Expr::Call(Form::In(Elements::Array), operands).not(),
            Operator::Plus => return operands.swap_remove(0),
            Operator::And => Form::And,
            Operator::Or => Form::Or,
            Operator::In => Form::In(self.elements()),
            Operator::InList => Form::InList,
            Operator::Overlap => Form::Overlap(self.elements()),
            Operator::Arrow { as_json } => self.extract(as_json, false),
            Operator::Case => Form::Case,
            Operator::CaseOf => Form::CaseOf,
        };
        Expr::Call(form, operands)
    }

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
        self.error(scope.sql, Note::new(span, format!("`{name}` takes {wanted}, not {given}")));
        false
    }

    fn call(&mut self, scope: &Scope, span: &Span, name: &Name, arguments: &[Node]) -> Expr {
        let mut arguments = self.expressions(scope, arguments);
        let Some((form, arity)) = self.find_function(scope, name) else { return Expr::NULL };
        if !self.has_arity(scope, span, &name.text, arguments.len(), arity) {
            return Expr::NULL;
        }
        let is_now = arguments[0] == Expr::Literal(Value::Text("now".into()));
        if is_now && ["datetime", "unixepoch"].contains(&name.text.as_str()) {
            let note = Note::new(span, "this is always NULL, as rules cannot read the clock");
            self.warn(scope.sql, note.hint("have a job set a field such as `expired`, and test that"));
        }
        if name.text == "json_array_length" && arguments.len() == 2 {
            arguments = vec![Expr::Call(self.extract(true, true), arguments)];
        }
        Expr::Call(form, arguments)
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
            ("random" | "now", _) => note.hint("a document must give the same rows whenever it is read"),
            ("json_each", _) => note.hint("it is a table: `value IN (SELECT value FROM json_each(…))`"),
            (_, Some(known)) => note.hint(format!("did you mean `{known}`?")),
            _ => note,
        };
        self.error(scope.sql, note);
        None
    }

    fn qualified_call(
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
            return self.error(scope.sql, note.suggest(&full, known.iter().copied()));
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

    fn request_value(&mut self, scope: &Scope, span: &Span, expr: Expr) -> Expr {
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

    pub fn relation<'s>(&mut self, scope: &'s Scope, name: &Name) -> Option<&'s Relation> {
        let all = relations(scope);
        let found = all.clone().find(|relation| relation.name.as_ref() == Some(&name.text));
        if found.is_none() {
            let note = Note::new(&name.span, format!("unknown table `{}`", name.text));
            let note = match name.text.as_str() {
                "bucket" => note.hint("only the data queries of a bucket definition have bucket parameters"),
                "auth" | "token_parameters" | "user_parameters" | "subscription" | "connection" => {
                    note.hint("a stream reads the request with calls, such as `auth.parameter('name')`")
                }
                _ => match closest(&name.text, all.filter_map(|relation| relation.name.as_deref())) {
                    Some(known) => note.hint(format!("did you mean `{known}`?")),
                    None => note.hint(format!("to read inside a field, write `{} ->> 'key'`", name.text)),
                },
            };
            self.error(scope.sql, note);
        }
        found
    }

    fn field(&mut self, scope: &Scope, table: Option<&Name>, name: &Name) -> Expr {
        let is_table = |table: &Name| relations(scope).any(|relation| relation.name.as_ref() == Some(&table.text));
        self.spend(name.text.len() / 64, scope.sql, &name.span);
        let relation = match table {
            Some(table) if self.query.role != Role::Stream && !is_table(table) => {
                let origin = match table.text.as_str() {
                    "bucket" if self.query.role == Role::Data => return Expr::Parameter(name.text.clone()),
                    "token_parameters" => Origin::TokenParameters,
                    "user_parameters" => Origin::Connection,
                    _ => return self.relation(scope, table).map_or(Expr::NULL, |_| Expr::NULL),
                };
                self.check_case(scope.sql, name);
                let is_user = origin == Origin::TokenParameters && name.text == "user_id";
                let expr = if is_user { Expr::UserId } else { Expr::Member(origin, name.text.clone()) };
                return self.request_value(scope, &table.span, expr);
            }
            Some(table) => self.relation(scope, table),
            None => self.only_relation(scope, &name.span),
        };
        match relation.map(|relation| &relation.columns) {
            Some(Columns::Table(table)) => self.table_field(scope, *table, name),
            Some(Columns::Named(columns)) => self.column(scope, columns, name),
            _ => Expr::NULL,
        }
    }

    /// What an unqualified field or `*` belongs to.
    pub fn only_relation<'s>(&mut self, scope: &'s Scope, span: &Span) -> Option<&'s Relation> {
        let written = &scope.sql.text[span.clone()];
        let note = match (&scope.relations[..], scope.outer) {
            ([only], _) => return Some(only),
            ([], Some(outer)) if std::ptr::eq(outer.sql, scope.sql) => return self.only_relation(outer, span),
            ([], _) => Note::new(span, format!("`{written}` needs a table, and this query has no `FROM`")),
            ([first, ..], _) => Note::new(span, format!("`{written}` could belong to any of several tables"))
                .hint(format!("name its table, as in `{}.{written}`", first.name.as_deref().unwrap_or("table"))),
        };
        self.error(scope.sql, note);
        None
    }

    fn table_field(&mut self, scope: &Scope, table: usize, name: &Name) -> Expr {
        self.check_case(scope.sql, name);
        let pattern = &self.query.tables[table].pattern;
        if name.text == "_table_suffix" && pattern.is_prefix && self.config.edition < 3 {
            return Expr::Collection { table, part: Part::NameFrom(pattern.name.len()) };
        }
        self.mentions.insert(Mention::new(scope.sql.in_file(&name.span), pattern, Some(&name.text)));
        Expr::Field { table, name: name.text.clone() }
    }

    fn column(&mut self, scope: &Scope, columns: &[(String, Condition)], name: &Name) -> Expr {
        let Some((_, Condition { expr, .. })) = columns.iter().rfind(|(known, _)| *known == name.text) else {
            let note = Note::new(&name.span, format!("this table has no column `{}`", name.text));
            return self.error(scope.sql, note.suggest(&name.text, columns.iter().map(|(known, _)| known.as_str())));
        };
        let copy = |planner: &mut Self| planner.spend(expr.weight(), scope.sql, &name.span).then(|| expr.clone());
        self.nested(expr.depth() - 1, scope.sql, &name.span, copy).flatten().unwrap_or(Expr::NULL)
    }
}

/// Innermost first.
fn relations<'s>(scope: &'s Scope) -> impl Iterator<Item = &'s Relation> + Clone {
    std::iter::successors(Some(scope), |scope| scope.outer).flat_map(|scope| &scope.relations)
}
