//! Syntax to expressions: names are resolved, and the edition's meaning of each operator is fixed.

use super::{
    planner::{Planner, Role},
    scope::{Columns, NamedColumn, Relation, Scope},
};
use crate::{
    diagnostic::{Note, Span, closest},
    ir::{Condition, Elements, Expr, Extract, Form, Mention, Origin, Part},
    repair::{Subject, Usage},
    sql::{Kind, Name, Node, Operator},
};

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
        let expr = expr.unwrap_or(Expr::NULL);
        self.note_claim(scope.sql, &node.span, &expr);
        self.check_paths(scope.sql, node, &expr);
        expr
    }

    pub fn misplaced_subquery(&mut self, scope: &Scope, span: &Span) -> Expr {
        let note = Note::new(span, "a subquery or CTE can only grant rows, in a condition that is not negated");
        self.error(scope.sql, note.hint("write `value IN (SELECT …)`, and combine conditions with `AND` and `OR`"))
    }

    pub fn expressions(&mut self, scope: &Scope, nodes: &[Node]) -> Vec<Expr> {
        nodes.iter().map(|node| self.expression(scope, node)).collect()
    }

    /// How `IN` and `&&` take a value apart.
    pub fn elements(&self) -> Elements {
        match self.config.legacy_errors {
            true => Elements::Array,
            false => Elements::JsonEach { is_fixed: self.config.fixed_json_extract },
        }
    }

    pub fn extract(&self, as_json: bool, needs_dollar: bool) -> Form {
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

    pub fn relation<'s>(&mut self, scope: &'s Scope, name: &Name) -> Option<&'s Relation> {
        let all = relations(scope);
        let found = name.find_in(all.clone(), |relation| relation.name.as_deref());
        if found.is_none() {
            let note = Note::new(&name.span, format!("unknown table `{}`", name.text));
            let note = match name.text.as_str() {
                "bucket" => note.hint("only the data queries of a bucket definition have bucket parameters"),
                "old" if self.query.written_table.is_some() => note.hint("only a test under `checks` can read `old`"),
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
            Some(table) if self.query.role != Role::Stream && self.is_namespace(table) && !is_table(table) => {
                let origin = match table.text.as_str() {
                    "bucket" => return Expr::Parameter(name.text.clone()),
                    "token_parameters" => Origin::TokenParameters,
                    _ => Origin::Connection,
                };
                self.check_case(scope.sql, name, Subject::Other);
                let is_user = origin == Origin::TokenParameters && name.text == "user_id";
                let expr = if is_user { Expr::UserId } else { Expr::Member(origin, name.text.clone()) };
                return self.request_value(scope, &table.span, expr);
            }
            Some(table) if self.query.is_check && table.text == "old" && !is_table(table) => {
                self.table_field(scope, 0, name);
                return Expr::Old(name.text.clone());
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

    fn is_namespace(&self, name: &Name) -> bool {
        matches!(
            (name.text.as_str(), self.query.role),
            ("token_parameters" | "user_parameters", _) | ("bucket", Role::Data)
        )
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
        self.check_case(scope.sql, name, Subject::Field(self.query.tables[table].pattern.clone()));
        let pattern = &self.query.tables[table].pattern;
        if name.text == "_table_suffix" && pattern.is_prefix && self.config.edition < 3 {
            return Expr::Collection { table, part: Part::NameFrom(pattern.name.len()) };
        }
        self.mentions.insert(Mention::new(scope.sql.in_file(&name.span), pattern, Some(&name.text)));
        self.note_name(scope.sql, &name.span, table, &name.text, Usage::Value);
        Expr::Field { table, name: name.text.clone() }
    }

    pub fn find_column<'c>(
        &mut self,
        scope: &Scope,
        columns: &'c [NamedColumn],
        name: &Name,
    ) -> Option<&'c NamedColumn> {
        let found = name.find_in(columns.iter().rev(), |column| Some(&column.name));
        if found.is_none() {
            let note = Note::new(&name.span, format!("this table has no column `{}`", name.text));
            self.error(scope.sql, note.suggest(&name.text, columns.iter().map(|column| column.name.as_str())));
        }
        found
    }

    fn column(&mut self, scope: &Scope, columns: &[NamedColumn], name: &Name) -> Expr {
        let Some(column) = self.find_column(scope, columns, name) else { return Expr::NULL };
        let expr = &column.value.expr;
        let copy = |planner: &mut Self| planner.spend(expr.weight(), scope.sql, &name.span).then(|| expr.clone());
        self.nested(expr.depth() - 1, scope.sql, &name.span, copy).flatten().unwrap_or(Expr::NULL)
    }
}

/// Innermost first.
fn relations<'s>(scope: &'s Scope) -> impl Iterator<Item = &'s Relation> + Clone {
    std::iter::successors(Some(scope), |scope| scope.outer).flat_map(|scope| &scope.relations)
}
