//! The clauses of a `SELECT`.

use super::{
    lexer::Token,
    parser::{Parsed, Parser, is_reserved},
    syntax::{Column, Name, SUBQUERY_DEPTH, Select, Source, Table},
};
use crate::diagnostic::{Note, Span};

/// These may name a field, but are never an alias without `AS`.
const CONNECTIVES: &str = "between cross escape full glob ilike inner is isnull join left like natural notnull outer \
    regexp right";

pub(super) fn statement(text: &str, tokens: &[(Token, Span)]) -> Parsed<Select> {
    let mut parser = Parser { text, tokens, at: 0, depth: 0 };
    let mut select = parser.select()?;
    select.limit = parser.limit()?.map(Box::new);
    let is_ended = parser.eat(";");
    while parser.eat(";") {}
    match parser.token() {
        Token::End => Ok(select),
        _ if is_ended => Err(Note::new(parser.span(), "a query is one statement").hint("list each by itself").into()),
        _ => Err(parser.unexpected("the end of the query")),
    }
}

pub(super) fn lone_expression(text: &str, tokens: &[(Token, Span)]) -> Parsed<Select> {
    let mut parser = Parser { text, tokens, at: 0, depth: 0 };
    let node = parser.expression()?;
    if *parser.token() != Token::End {
        return Err(parser.unexpected("the end of the expression"));
    }
    Ok(Select { span: node.span.clone(), conditions: vec![node], ..Select::default() })
}

impl Parser<'_> {
    pub fn select(&mut self) -> Parsed<Select> {
        self.descend(SUBQUERY_DEPTH)?;
        let start = self.span().start;
        self.expect("select")?;
        // Rows and subquery results are sets anyway.
        _ = self.eat("distinct") || self.eat("all");
        let mut select = Select::default();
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

    fn column(&mut self) -> Parsed<Column> {
        let start = self.span().start;
        let mut table = None;
        if self.peek(1) == "." && self.peek(2) == "*" {
            table = Some(self.name("a table")?);
            self.at += 1;
        }
        if self.eat("*") {
            let span = self.since(start);
            return Ok(Column::Star { table, except: self.except()?, span });
        }
        Ok(Column::Value { node: self.expression()?, alias: self.alias()? })
    }

    fn except(&mut self) -> Parsed<Vec<Name>> {
        if !self.eat("except") {
            return Ok(Vec::new());
        }
        self.expect("(")?;
        let names = self.separated(|parser| {
            let name = parser.name("a field")?;
            // A path would hide nothing, as no top-level field has that name.
            if name.text.contains('.') || matches!(parser.peek(0), "." | "->" | "->>") {
                let note = Note::new(&name.span, "`EXCEPT` takes the names of top-level fields");
                return Err(note.hint("to hide a nested one, write `*, json_remove(field, '$.key') AS field`").into());
            }
            Ok(name)
        })?;
        self.expect(")")?;
        Ok(names)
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
}
