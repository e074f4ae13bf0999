//! Tokens to a syntax tree, by recursive descent for clauses and precedence climbing for expressions.

use super::{
    Column, DEPTH_MAX, Kind, Name, Node, Operator, SUBQUERY_DEPTH, Select, Source, Table, lexer::Token, too_deep,
};
use crate::{
    diagnostic::{Note, Span},
    eval::Value,
};

/// Boxed to keep the frames of the recursion small.
type Parsed<T> = Result<T, Box<Note>>;

const RESERVED: &str = "all and any array as asc case cast check collate column constraint create default desc \
    distinct do else end except false fetch for foreign from grant group having in intersect into limit not null \
    offset on only or order primary references returning select table then to true union unique user using when \
    where window with current_date current_role current_time current_timestamp current_user localtime localtimestamp \
    session_user";
/// These may name a field, but are never an alias without `AS`.
const CONNECTIVES: &str = "between cross escape full glob ilike inner is isnull join left like natural notnull outer \
    regexp right";

const NO_OUTER_JOINS: &str =
    "all columns come from one collection, so use `JOIN … ON`, or sync both and join on the device";
const NO_SUMMARIES: &str = "each document is synced by itself; sort, limit and sum up on the device";
const UNSUPPORTED: [(&str, &str, &str); 15] = [
    ("group", "GROUP BY", NO_SUMMARIES),
    ("having", "HAVING", NO_SUMMARIES),
    ("order", "ORDER BY", NO_SUMMARIES),
    ("limit", "LIMIT", NO_SUMMARIES),
    ("offset", "OFFSET", NO_SUMMARIES),
    ("window", "WINDOW", NO_SUMMARIES),
    ("union", "UNION", "list each query under `queries`, or join conditions with `OR`"),
    ("intersect", "INTERSECT", "join conditions with `AND`"),
    ("except", "EXCEPT", "rules can only grant rows"),
    ("left", "LEFT JOIN", NO_OUTER_JOINS),
    ("right", "RIGHT JOIN", NO_OUTER_JOINS),
    ("full", "FULL JOIN", NO_OUTER_JOINS),
    ("natural", "NATURAL JOIN", "name the fields with `JOIN … ON`"),
    ("using", "USING", "name the fields with `JOIN … ON`"),
    ("with", "WITH", "name the subquery under the stream's `with` key"),
];

pub(crate) fn is_reserved(word: &str) -> bool {
    RESERVED.split(' ').any(|reserved| reserved == word)
}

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

pub(super) fn statement(text: &str, tokens: &[(Token, Span)]) -> Parsed<Select> {
    let mut parser = Parser { text, tokens, at: 0, depth: 0 };
    let select = parser.select()?;
    let is_ended = parser.eat(";");
    while parser.eat(";") {}
    match parser.token() {
        Token::End => Ok(select),
        _ if is_ended => Err(Note::new(parser.span(), "a query is one statement").hint("list each by itself").into()),
        _ => Err(parser.unexpected("the end of the query")),
    }
}

struct Parser<'a> {
    text: &'a str,
    tokens: &'a [(Token, Span)],
    at: usize,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn token(&self) -> &'a Token {
        &self.tokens[self.at].0
    }

    fn span(&self) -> &'a Span {
        &self.tokens[self.at].1
    }

    fn since(&self, start: usize) -> Span {
        start..self.tokens[self.at - 1].1.end
    }

    /// The keyword or symbol that many tokens ahead, or else nothing.
    fn peek(&self, ahead: usize) -> &'a str {
        match self.tokens.get(self.at + ahead) {
            Some((Token::Word(word), _)) => word,
            Some((Token::Symbol(symbol), _)) => symbol,
            _ => "",
        }
    }

    fn eat(&mut self, expected: &str) -> bool {
        let is_there = self.peek(0) == expected;
        self.at += usize::from(is_there);
        is_there
    }

    fn expect(&mut self, expected: &str) -> Parsed<()> {
        if self.eat(expected) { Ok(()) } else { Err(self.unexpected(&format!("`{}`", expected.to_uppercase()))) }
    }

    fn unexpected(&self, expected: &str) -> Box<Note> {
        let (word, wants_name) = (self.peek(0), expected.starts_with("a "));
        if let Some((_, clause, hint)) = UNSUPPORTED.iter().find(|(keyword, ..)| *keyword == word && !wants_name) {
            return Note::new(self.span(), format!("`{clause}` is not supported in sync rules")).hint(*hint).into();
        }
        let found = match self.token() {
            Token::End => "the end of the query".to_owned(),
            _ => format!("`{}`", self.text[self.span().clone()].chars().take(40).collect::<String>()),
        };
        let note = Note::new(self.span(), format!("expected {expected}, found {found}"));
        Box::new(match wants_name && is_reserved(word) {
            true => note.hint(format!("this word is reserved; as a name it needs quotes: \"{word}\"")),
            false => note,
        })
    }

    fn descend(&mut self, levels: usize) -> Parsed<()> {
        self.depth += levels;
        if self.depth > DEPTH_MAX { Err(too_deep(self.span()).into()) } else { Ok(()) }
    }

    fn select(&mut self) -> Parsed<Select> {
        self.descend(SUBQUERY_DEPTH)?;
        let start = self.span().start;
        self.expect("select")?;
        // Rows and subquery results are sets anyway.
        _ = self.eat("distinct") || self.eat("all");
        let mut select = Select { span: 0..0, columns: Vec::new(), from: Vec::new(), conditions: Vec::new() };
        if !matches!(self.peek(0), "from" | "where" | ";") && *self.token() != Token::End {
            select.columns = self.separated(Self::column)?;
        }
        let mut has_table = self.eat("from");
        while has_table {
            select.from.push(self.table()?);
            if select.from.len() > 1 && self.eat("on") {
                select.conditions.push(self.expression()?);
            }
            has_table = if self.eat("inner") || self.eat("cross") {
                self.expect("join")?;
                true
            } else {
                self.eat("join") || self.eat(",")
            };
        }
        if self.eat("where") {
            select.conditions.push(self.expression()?);
        }
        select.span = self.since(start);
        self.depth -= SUBQUERY_DEPTH;
        Ok(select)
    }

    fn separated<T>(&mut self, item: fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// The rest of a list whose opening bracket has been read.
    fn list(&mut self, close: &str) -> Parsed<Vec<Node>> {
        let items = if self.peek(0) == close { Vec::new() } else { self.separated(Self::expression)? };
        self.expect(close)?;
        Ok(items)
    }

    fn column(&mut self) -> Parsed<Column> {
        let start = self.span().start;
        let mut table = None;
        if self.peek(1) == "." && self.peek(2) == "*" {
            table = Some(self.name("a table")?);
            self.at += 1;
        }
        if self.eat("*") {
            return Ok(Column::Star { table, span: self.since(start) });
        }
        Ok(Column::Value { node: self.expression()?, alias: self.alias()? })
    }

    fn table(&mut self) -> Parsed<Table> {
        let start = self.span().start;
        let source = if self.eat("(") {
            let select = self.select()?;
            self.expect(")")?;
            Source::Subquery(Box::new(select))
        } else {
            let name = self.name("a collection")?;
            if self.eat("(") {
                Source::Function { name, arguments: self.list(")")? }
            } else if self.eat(".") {
                Source::Named { database: Some(name), name: self.any_name("a collection")? }
            } else {
                Source::Named { database: None, name }
            }
        };
        Ok(Table { span: self.since(start), source, alias: self.alias()? })
    }

    fn alias(&mut self) -> Parsed<Option<Name>> {
        let is_alias = self.eat("as")
            || match self.token() {
                Token::Word(word) => !is_reserved(word) && !CONNECTIVES.split(' ').any(|other| other == word),
                token => matches!(token, Token::QuotedName(_)),
            };
        is_alias.then(|| if self.peek(0) == "from" { self.name("a name") } else { self.any_name("a name") }).transpose()
    }

    fn name(&mut self, what: &str) -> Parsed<Name> {
        if is_reserved(self.peek(0)) { Err(self.unexpected(what)) } else { self.any_name(what) }
    }

    /// A name in a place where even a reserved word can be nothing else.
    fn any_name(&mut self, what: &str) -> Parsed<Name> {
        let (Token::Word(text) | Token::QuotedName(text)) = self.token() else { return Err(self.unexpected(what)) };
        let name = Name { text: text.clone(), is_quoted: self.peek(0).is_empty(), span: self.span().clone() };
        self.at += 1;
        Ok(name)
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

    fn expression(&mut self) -> Parsed<Node> {
        self.tighter_than(Level::Any)
    }

    fn tighter_than(&mut self, floor: Level) -> Parsed<Node> {
        self.descend(1)?;
        let mut left = self.prefixed()?;
        while let Some((level, operator)) = self.infix().filter(|(level, _)| *level > floor) {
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
            Note::new(&name.span, format!("unknown type `{}`", name.text))
                .suggest(&name.text, casts.map(|cast| &cast[2..]))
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
        let (mut qualifier, mut name) = (None, self.name("a value")?);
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
