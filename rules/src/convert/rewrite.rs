//! One query of an old edition, respelled for edition 3. Text that needs no change is kept as it was written.

use crate::{
    diagnostic::{Note, Notes, Span},
    sql::{Column, Kind, Name, Node, Operator, Select, Source, Sql, quote},
    value::Value,
};

/// The old behaviours that the file relies on, and that only a config flag can keep.
#[derive(Default)]
pub(super) struct Needs {
    pub star: bool,
    pub json_extract: bool,
    pub errors: bool,
}

pub(super) enum Parameter {
    /// SQL that can stand as an operand.
    Value(String),
    /// A column of the CTE.
    Column,
}

/// What surrounds an expression.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// Only `AND` and `OR`, so NULL is as good as false.
    Condition,
    Value,
    /// Something that tells an integer from an equal real.
    Arithmetic,
}

pub(super) struct Rewriter<'a> {
    sql: &'a Sql,
    select: &'a Select,
    is_fixed: bool,
    needs: &'a mut Needs,
    errors: &'a mut Notes,
    parameters: &'a [(String, Parameter)],
    /// The CTE to test with `IN`.
    set: Option<&'a str>,
    /// The CTE is joined instead, so fields need their table.
    is_joined: bool,
    is_under_or: bool,
}

impl<'a> Rewriter<'a> {
    pub fn new(sql: &'a Sql, select: &'a Select, is_fixed: bool, needs: &'a mut Needs, errors: &'a mut Notes) -> Self {
        Self { sql, select, is_fixed, needs, errors, parameters: &[], set: None, is_joined: false, is_under_or: false }
    }

    /// Gives the bucket parameters their meaning. Returns whether the CTE must be joined, as `bucket`.
    pub fn bind(&mut self, parameters: &'a [(String, Parameter)], cte: Option<&'a str>) -> bool {
        self.parameters = parameters;
        let mut uses = 0;
        let mut comparisons = 0;
        for condition in &self.select.conditions {
            walk(condition, &mut |node| {
                uses += usize::from(self.is_column(node));
                comparisons += usize::from(self.compared_with_column(node).is_some());
            });
        }
        self.is_joined = cte.is_some() && (uses != 1 || comparisons != 1);
        self.set = cte.filter(|_| !self.is_joined);
        self.is_joined
    }

    fn parameter(&self, node: &Node) -> Option<&'a Parameter> {
        let Kind::Field { table: Some(table), name } = &*node.kind else { return None };
        let found = self.parameters.iter().find(|(known, _)| table.text == "bucket" && *known == name.text);
        found.map(|(_, parameter)| parameter)
    }

    fn is_column(&self, node: &Node) -> bool {
        matches!(self.parameter(node), Some(Parameter::Column))
    }

    /// The `x` of `x = bucket.name`, where that parameter comes from the CTE.
    fn compared_with_column<'n>(&self, node: &'n Node) -> Option<&'n Node> {
        let Kind::Operation(Operator::Equal, sides) = &*node.kind else { return None };
        (0..2).find(|side| self.is_column(&sides[1 - side])).map(|side| &sides[side])
    }

    fn text(&self, span: &Span) -> &'a str {
        &self.sql.text[span.clone()]
    }

    /// The name that qualifies the fields of the query's table.
    fn table_name(&self) -> Option<&'a Name> {
        let table = self.select.from.first()?;
        match &table.source {
            Source::Named { name, .. } | Source::Function { name, .. } => table.alias.as_ref().or(Some(name)),
            Source::Subquery(_) => None,
        }
    }

    fn qualifier(&self) -> &'a str {
        self.table_name().map_or("", |name| self.text(&name.span))
    }

    fn is_of_table(&self, table: Option<&Name>) -> bool {
        let is_request = |name: &str| ["token_parameters", "user_parameters"].contains(&name);
        table
            .is_none_or(|table| !is_request(&table.text) || self.table_name().is_some_and(|own| own.text == table.text))
    }

    pub fn reads_table(&self, node: &Node) -> bool {
        let mut reads = false;
        walk(node, &mut |node| {
            reads |= match &*node.kind {
                Kind::Field { table, .. } => self.is_of_table(table.as_ref()),
                Kind::Call { namespace: Some(namespace), .. } => namespace.text != "request",
                _ => false,
            }
        });
        reads
    }

    pub fn columns(&mut self) -> String {
        let select = self.select;
        let column = |column: &Column| match column {
            Column::Star { table, except, span } => {
                self.needs.star = true;
                let star = match table {
                    None if self.is_joined => format!("{}.*", self.qualifier()),
                    _ => self.text(span).into(),
                };
                let except: Vec<_> = except.iter().map(|name| quote(&name.text)).collect();
                if except.is_empty() { star } else { format!("{star} EXCEPT ({})", except.join(", ")) }
            }
            Column::Value { node, alias } => match (self.node(node, Place::Value), alias, &*node.kind) {
                (value, Some(alias), _) => format!("{value} AS {}", self.text(&alias.span)),
                (value, _, Kind::Field { name, .. }) if name.text == "_table_suffix" => {
                    format!("{value} AS _table_suffix")
                }
                (value, ..) => value,
            },
        };
        select.columns.iter().map(column).collect::<Vec<_>>().join(", ")
    }

    pub fn table(&mut self) -> String {
        let Some(table) = self.select.from.first() else { return String::new() };
        let source = match &table.source {
            Source::Function { arguments, .. } => {
                self.needs.json_extract = true;
                self.splice(&table.span, arguments, |this, argument| this.node(argument, Place::Value))
            }
            _ => self.text(&table.span).to_owned(),
        };
        table.alias.as_ref().map_or(source.clone(), |alias| format!("{source} AS {}", self.text(&alias.span)))
    }

    /// `FROM` and `WHERE`.
    pub fn tail(&mut self) -> String {
        let from = self.select.from.first().map(|_| format!("FROM {}", self.table()));
        let condition = self.select.conditions.first().map(|condition| format!("WHERE {}", self.condition(condition)));
        from.into_iter().chain(condition).collect::<Vec<_>>().join(" ")
    }

    pub fn condition(&mut self, node: &Node) -> String {
        self.node(node, Place::Condition)
    }

    /// A condition that can stand beside `AND`.
    pub fn conjunct(&mut self, node: &Node) -> String {
        let text = self.condition(node);
        if matches!(*node.kind, Kind::Operation(Operator::Or, _)) && !is_grouped(node) {
            format!("({text})")
        } else {
            text
        }
    }

    pub fn exactly(&mut self, node: &Node) -> String {
        self.node(node, Place::Value)
    }

    /// A value that can stand beside any operator.
    pub fn operand(&mut self, node: &Node) -> String {
        let text = self.exactly(node);
        match &*node.kind {
            Kind::Operation(Operator::Arrow { .. }, _) => text,
            Kind::Operation(..) => format!("({text})"),
            _ => text,
        }
    }

    /// The text of `span`, with each of `children` respelled.
    fn splice(
        &mut self,
        span: &Span,
        children: &[Node],
        mut respell: impl FnMut(&mut Self, &Node) -> String,
    ) -> String {
        let mut text = String::new();
        let mut at = span.start;
        // Literals never change, and those that the parser implies have no text of their own.
        for child in children.iter().filter(|child| !matches!(*child.kind, Kind::Literal(_))) {
            text += self.text(&(at..child.span.start));
            text += &respell(self, child);
            at = child.span.end;
        }
        text + self.text(&(at..span.end))
    }

    fn node(&mut self, node: &Node, place: Place) -> String {
        match &*node.kind {
            Kind::Literal(_) => self.text(&node.span).to_owned(),
            Kind::Field { table, name } => self.field(node, table.as_ref(), name, place),
            Kind::Call { namespace: Some(namespace), name, arguments } if namespace.text == "request" => {
                self.request(&name.text, arguments.first(), place)
            }
            Kind::Call { namespace, name, arguments } => {
                self.needs.json_extract |=
                    name.text == "json_extract" || (namespace.is_some() && name.text == "parameter");
                self.needs.errors |=
                    self.is_under_or && ["json_", "st_", "uuid_"].iter().any(|kind| name.text.starts_with(kind));
                let place =
                    if name.text == "typeof" || place == Place::Arithmetic { Place::Arithmetic } else { Place::Value };
                self.splice(&node.span, arguments, |this, argument| this.node(argument, place))
            }
            Kind::Operation(operator, operands) => self.operation(node, *operator, operands, place),
            Kind::Subquery(select) | Kind::Exists(select) => {
                let mut inner = Rewriter::new(self.sql, select, self.is_fixed, self.needs, self.errors);
                let before = node.span.start..select.span.start;
                let after = select.span.end..node.span.end;
                let query = format!("SELECT {} {}", inner.columns(), inner.tail());
                format!("{}{query}{}", self.text(&before), self.text(&after))
            }
        }
    }

    fn operation(&mut self, node: &Node, operator: Operator, operands: &[Node], place: Place) -> String {
        if let Some((set, value)) = self.set.zip(self.compared_with_column(node)) {
            return format!("{} IN {set}", self.operand(value));
        }
        let was_under_or = self.is_under_or;
        self.is_under_or |= matches!(operator, Operator::Or | Operator::Not);
        let inner = match operator {
            Operator::And | Operator::Or if place == Place::Condition => place,
            Operator::Function("+" | "-" | "*" | "/" | "%") => Place::Arithmetic,
            _ if place == Place::Arithmetic => place,
            _ => Place::Value,
        };
        let is_plain_array = |set: &Node| match &*set.kind {
            Kind::Literal(Value::Text(text)) => text.starts_with('[') && !text.contains("null"),
            kind => matches!(kind, Kind::Subquery(_)),
        };
        match operator {
            Operator::Arrow { .. } => {
                self.needs.json_extract = true;
                self.needs.errors |= was_under_or;
            }
            Operator::In => self.needs.errors |= !is_plain_array(&operands[1]),
            Operator::NotIn | Operator::Overlap => self.needs.errors = true,
            _ => {}
        }
        let is_comparison = matches!(operator, Operator::Equal | Operator::In | Operator::InList | Operator::NotIn);
        let text = match operator {
            Operator::NotEqual => self.not_equal(&operands[0], &operands[1], place),
            _ => self.splice(&node.span, operands, |this, operand| match this.parameter(operand) {
                Some(parameter) if is_comparison => this.parameter_value(operand, parameter),
                _ => this.node(operand, inner),
            }),
        };
        self.is_under_or = was_under_or;
        text
    }

    /// The old `!=` is NULL if a side is, and the new one is then true.
    fn not_equal(&mut self, left: &Node, right: &Node, place: Place) -> String {
        let is_constant = matches!(&*right.kind, Kind::Literal(value) if !value.is_null());
        let left = self.operand(left);
        let right = self.operand(right);
        match place == Place::Condition && is_constant {
            true => format!("({left} != {right} AND {left} IS NOT NULL)"),
            false => format!("(({left} = {right}) = false)"),
        }
    }

    fn parameter_value(&self, node: &Node, parameter: &Parameter) -> String {
        match parameter {
            Parameter::Value(value) => value.clone(),
            Parameter::Column => self.text(&node.span).to_owned(),
        }
    }

    fn field(&mut self, node: &Node, table: Option<&Name>, name: &Name, place: Place) -> String {
        if let Some(parameter) = self.parameter(node) {
            return format!("{} = 1", self.parameter_value(node, parameter));
        }
        let is_wildcard =
            |table: &crate::sql::Table| matches!(&table.source, Source::Named { name, .. } if name.text.ends_with('%'));
        match table.map(|table| table.text.as_str()) {
            Some("token_parameters") if !self.is_of_table(table) && name.text == "user_id" => "auth.user_id()".into(),
            Some(origin) if !self.is_of_table(table) => {
                self.member(origin == "token_parameters", &name.text, &name.span, place)
            }
            _ if name.text == "_table_suffix" && self.select.from.iter().any(is_wildcard) => {
                format!("{}.table_suffix()", self.qualifier())
            }
            None if self.is_joined => format!("{}.{}", self.qualifier(), quote(&name.text)),
            _ => self.text(&node.span).to_owned(),
        }
    }

    fn request(&mut self, function: &str, key: Option<&Node>, place: Place) -> String {
        match (function, key) {
            ("user_id", _) => "auth.user_id()".into(),
            ("jwt", _) => "auth.parameters()".into(),
            (_, None) => "connection.parameters()".into(),
            (_, Some(key)) => match &*key.kind {
                Kind::Literal(Value::Text(text)) if !text.starts_with('$') => {
                    self.member(false, text, &key.span, place)
                }
                _ => {
                    self.needs.json_extract = true;
                    format!("connection.parameter({})", self.exactly(key))
                }
            },
        }
    }

    /// One key of the token's or the connection's parameters, where JSON null is NULL and a whole number an integer.
    fn member(&mut self, is_of_token: bool, key: &str, span: &Span, place: Place) -> String {
        let is_word = key.chars().all(|character| character.is_alphanumeric() || character == '_');
        if key.contains('"') {
            self.errors.add(self.sql.place(Note::new(span, "no JSON path can name a key that holds a double quote")));
        }
        let step = if is_word { key.to_owned() } else { format!("\"{}\"", key.replace('\'', "''")) };
        let (source, path) = match is_of_token {
            true => ("auth", format!("$.parameters.{step}")),
            false => ("connection", if is_word { step } else { format!("$.{step}") }),
        };
        let value = match self.is_fixed {
            true => format!("{source}.parameter('{path}')"),
            false => format!("({source}.parameters() -> '{path}' ->> '$')"),
        };
        match place {
            Place::Arithmetic => format!("iif({value} = {value}::integer, {value}::integer, {value})"),
            _ => value,
        }
    }
}

fn is_grouped(node: &Node) -> bool {
    matches!(&*node.kind, Kind::Operation(_, operands) if node.span.start < operands[0].span.start)
}

fn walk(node: &Node, visit: &mut impl FnMut(&Node)) {
    visit(node);
    if let Kind::Operation(_, children) | Kind::Call { arguments: children, .. } = &*node.kind {
        children.iter().for_each(|child| walk(child, visit));
    }
}
