//! Expressions and their operators.

use super::{
    habits,
    lexer::Token,
    parser::{NO_SUMMARIES, Parsed, Parser},
    syntax::{Column, DEPTH_MAX, Kind, Node, Operator, Select, Source, too_deep},
};
use crate::{diagnostic::Note, value::Value};

/// Loosest first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Level {
    Any,
    Or,
    And,
    Not,
    Equality,
    Is,
    Order,
    Between,
    In,
    Bits,
    Sum,
    Product,
    Sign,
    Postfix,
}

impl Parser<'_> {
    /// The rest of a list whose opening bracket has been read.
    pub fn list(&mut self, close: &str) -> Parsed<Vec<Node>> {
        let items = if self.peek(0) == close { Vec::new() } else { self.separated(Self::expression)? };
        self.expect(close)?;
        Ok(items)
    }

    fn node(&self, start: usize, kind: Kind) -> Parsed<Node> {
        let depth = match &kind {
            Kind::Operation(_, children) | Kind::Call { arguments: children, .. } => deepest(children),
            Kind::Subquery(select) | Kind::Exists(select) => select_depth(select),
            _ => 0,
        };
        let span = self.since(start);
        if depth >= DEPTH_MAX {
            return Err(too_deep(&span).into());
        }
        Ok(Node { kind: Box::new(kind), span, depth: depth + 1 })
    }

    fn operation(&self, start: usize, operator: Operator, operands: Vec<Node>) -> Parsed<Node> {
        self.node(start, Kind::Operation(operator, operands))
    }

    pub fn expression(&mut self) -> Parsed<Node> {
        self.tighter_than(Level::Any)
    }

    fn tighter_than(&mut self, loosest: Level) -> Parsed<Node> {
        self.descend(1)?;
        let mut left = self.prefixed()?;
        while let Some((level, operator)) = self.infix().filter(|(level, _)| *level > loosest) {
            left = self.continued(left, level, operator)?;
        }
        self.depth -= 1;
        Ok(left)
    }

    fn infix(&self) -> Option<(Level, Operator)> {
        let function = |level, name| (level, Operator::Function(name));
        let is_negated = self.peek(0) == "not";
        Some(match self.peek(usize::from(is_negated)) {
            "between" => function(Level::Between, "BETWEEN"),
            "like" => function(Level::Between, "LIKE"),
            "in" => (Level::In, Operator::In),
            _ if is_negated => return None,
            "or" => (Level::Or, Operator::Or),
            "and" => (Level::And, Operator::And),
            "=" | "==" => (Level::Equality, Operator::Equal),
            "!=" | "<>" => (Level::Equality, Operator::NotEqual),
            "is" | "isnull" | "notnull" => function(Level::Is, "IS"),
            "&&" => (Level::Sum, Operator::Overlap),
            arrow @ ("->" | "->>") => (Level::Postfix, Operator::Arrow { as_json: arrow == "->" }),
            _ => match *self.token() {
                Token::Symbol(symbol @ ("<" | "<=" | ">" | ">=")) => function(Level::Order, symbol),
                Token::Symbol(symbol @ ("&" | "|" | "<<" | ">>")) => function(Level::Bits, symbol),
                Token::Symbol(symbol @ ("+" | "-" | "||")) => function(Level::Sum, symbol),
                Token::Symbol(symbol @ ("*" | "/" | "%")) => function(Level::Product, symbol),
                Token::Symbol("::") => function(Level::Postfix, "::"),
                _ => return None,
            },
        })
    }

    /// Reads the operator that `infix` saw, and its other operands.
    fn continued(&mut self, left: Node, level: Level, mut operator: Operator) -> Parsed<Node> {
        let start = left.span.start;
        let mut is_negated = self.eat("not");
        let word = self.peek(0);
        self.at += 1;
        let mut operands = vec![left];
        match word {
            "::" => operator = self.cast_type()?,
            "isnull" | "notnull" => {
                is_negated = word == "notnull";
                operands.push(self.node(start, Kind::Literal(Value::Null))?);
            }
            "in" => operator = self.set(&mut operands)?,
            _ => {
                is_negated |= word == "is" && self.eat("not");
                operands.push(self.tighter_than(level)?);
                if word == "between" {
                    self.expect("and")?;
                }
                // A run of AND or OR is one node, so that its length does not count as depth.
                let goes_on = |this: &mut Self| matches!(word, "and" | "or") && this.eat(word);
                let mut has_more = word == "between" || (word == "like" && self.eat("escape")) || goes_on(self);
                while has_more {
                    operands.push(self.tighter_than(level)?);
                    has_more = goes_on(self);
                }
            }
        }
        if is_negated && operator == Operator::In {
            return self.operation(start, Operator::NotIn, operands);
        }
        let node = self.operation(start, operator, operands)?;
        if is_negated { self.operation(start, Operator::Not, vec![node]) } else { Ok(node) }
    }

    /// What follows `IN`.
    fn set(&mut self, operands: &mut Vec<Node>) -> Parsed<Operator> {
        let start = self.span().start;
        let (length, close) = match (self.peek(0), self.peek(1)) {
            ("row", "(") => (2, ")"),
            ("array", "[") => (2, "]"),
            ("(", next) if next != "select" => (1, ")"),
            _ => {
                operands.push(self.tighter_than(Level::In)?);
                return Ok(Operator::In);
            }
        };
        self.at += length;
        let mut items = self.list(close)?;
        // Parentheses around one JSON array only group it, as in `x IN (tags)`.
        let is_grouping = length == 1
            && matches!(&items[..], [only] if match &*only.kind {
                Kind::Literal(value) => matches!(value, Value::Text(text) if text.trim_start().starts_with('[')),
                _ => true,
            });
        if is_grouping && let Some(mut set) = items.pop() {
            set.span = self.since(start);
            while let Some((level, operator)) = self.infix().filter(|(level, _)| *level > Level::In) {
                set = self.continued(set, level, operator)?;
            }
            operands.push(set);
            return Ok(Operator::In);
        }
        operands.append(&mut items);
        Ok(Operator::InList)
    }

    fn cast_type(&mut self) -> Parsed<Operator> {
        let casts = ["::text", "::integer", "::real", "::numeric", "::blob"];
        let name = self.any_name("a type")?;
        let cast = casts.into_iter().find(|cast| cast[2..] == name.text).ok_or_else(|| {
            let note = Note::new(&name.span, format!("unknown type `{}`", name.text));
            match habits::cast(&name.text) {
                Some(hint) => note.hint(hint),
                None => note.suggest(&name.text, casts.map(|cast| &cast[2..])),
            }
        })?;
        Ok(Operator::Function(cast))
    }

    fn prefixed(&mut self) -> Parsed<Node> {
        let start = self.span().start;
        let (level, operator) = match self.peek(0) {
            "not" => (Level::Not, Operator::Not),
            "+" => (Level::Sign, Operator::Plus),
            "-" if self.tokens[self.at + 1].0 != Token::Number => (Level::Sign, Operator::Function("NEGATE")),
            "~" => (Level::Sign, Operator::Function("~")),
            "(" => return self.parenthesized(),
            "case" => return self.case(),
            "cast" => return self.cast(),
            "exists" if self.peek(1) == "(" => return self.parenthesized(),
            _ => return self.literal_or_name(),
        };
        self.at += 1;
        let operand = self.tighter_than(level)?;
        self.operation(start, operator, vec![operand])
    }

    fn parenthesized(&mut self) -> Parsed<Node> {
        let start = self.span().start;
        let is_exists = self.eat("exists");
        self.at += 1;
        if is_exists || matches!(self.peek(0), "select" | "with") {
            let select = self.select()?;
            self.expect(")")?;
            return self.node(start, if is_exists { Kind::Exists(select) } else { Kind::Subquery(select) });
        }
        let node = self.expression()?;
        self.expect(")")?;
        Ok(Node { span: self.since(start), ..node })
    }

    fn cast(&mut self) -> Parsed<Node> {
        let start = self.span().start;
        self.at += 1;
        self.expect("(")?;
        let operand = self.expression()?;
        self.expect("as")?;
        let operator = self.cast_type()?;
        self.expect(")")?;
        self.operation(start, operator, vec![operand])
    }

    fn case(&mut self) -> Parsed<Node> {
        let start = self.span().start;
        self.at += 1;
        let mut operands = if self.peek(0) == "when" { Vec::new() } else { vec![self.expression()?] };
        let operator = if operands.is_empty() { Operator::Case } else { Operator::CaseOf };
        while operands.len() < 2 || self.peek(0) == "when" {
            for keyword in ["when", "then"] {
                self.expect(keyword)?;
                operands.push(self.expression()?);
            }
        }
        operands.push(if self.eat("else") { self.expression() } else { self.node(start, Kind::Literal(Value::Null)) }?);
        self.expect("end")?;
        self.operation(start, operator, operands)
    }

    fn literal_or_name(&mut self) -> Parsed<Node> {
        let start = self.span().start;
        let sign = if self.eat("-") { "-" } else { "" };
        let value = match (self.token(), self.peek(0)) {
            (Token::Number, _) => Value::parse_number(&format!("{sign}{}", &self.text[self.span().clone()])),
            (Token::Text(text), _) => Value::Text(text.clone().into()),
            (_, "null") => Value::Null,
            (_, word @ ("true" | "false")) => Value::from(word == "true"),
            _ => return self.field_or_call(),
        };
        self.at += 1;
        self.node(start, Kind::Literal(value))
    }

    fn field_or_call(&mut self) -> Parsed<Node> {
        let start = self.span().start;
        let mut qualifier = None;
        let mut name = self.name("a value")?;
        if self.eat(".") {
            qualifier = Some(std::mem::replace(&mut name, self.any_name("a field")?));
        }
        if self.peek(0) == "." {
            let note = Note::new(self.span(), "a dot does not reach into a nested document");
            return Err(note.hint("use `field ->> 'key'` or `field ->> '$.a.b'`").into());
        }
        if !self.eat("(") {
            return self.node(start, Kind::Field { table: qualifier, name });
        }
        if ["count", "sum", "avg", "min", "max", "total", "group_concat"].contains(&name.text.as_str()) {
            let note = Note::new(&name.span, format!("`{}` is an aggregate, which sync rules lack", name.text));
            return Err(note.hint(NO_SUMMARIES).into());
        }
        let arguments = self.list(")")?;
        self.node(start, Kind::Call { namespace: qualifier, name, arguments })
    }
}

fn deepest<'n>(nodes: impl IntoIterator<Item = &'n Node>) -> usize {
    nodes.into_iter().map(|node| node.depth).max().unwrap_or(0)
}

fn select_depth(select: &Select) -> usize {
    let columns = select.columns.iter().filter_map(|column| match column {
        Column::Value { node, .. } => Some(node),
        Column::Star { .. } => None,
    });
    let tables = select.from.iter().map(|table| match &table.source {
        Source::Named { .. } => 0,
        Source::Function { arguments, .. } => deepest(arguments),
        Source::Subquery(select) => select_depth(select),
    });
    1 + tables.fold(deepest(columns.chain(&select.conditions)), usize::max)
}
