//! The parser's place among the tokens, and names.

use super::{
    lexer::Token,
    syntax::{DEPTH_MAX, Name, too_deep},
};
use crate::diagnostic::{Note, Span};

/// Boxed to keep the frames of the recursion small.
pub(super) type Parsed<T> = Result<T, Box<Note>>;

const RESERVED: &str = "all and any array as asc case cast check collate column constraint create default desc \
    distinct do else end except false fetch for foreign from grant group having in intersect into limit not null \
    offset on only or order primary references returning select table then to true union unique user using when \
    where window with current_date current_role current_time current_timestamp current_user localtime localtimestamp \
    session_user";

const NO_OUTER_JOINS: &str =
    "all columns come from one collection, so use `JOIN … ON`, or sync both and join on the device";
pub(crate) const WINDOW_FORM: &str = "compare a field with the time in `WHERE`, as in \
    `due > datetime('now', '-30 days')` or `unixepoch(until) > unixepoch('now')`";
pub(crate) const LIMIT_FORM: &str =
    "to keep the latest rows of each room, end a stream's query with `ORDER BY sent DESC LIMIT 50 BY room`";
pub(crate) const MISPLACED_LIMIT: &str = "`ORDER BY` and `LIMIT` can only end the whole query of a stream";
pub(super) const NO_SUMMARIES: &str = "each document is synced by itself; group and sum up on the device";
const UNSUPPORTED: [(&str, &str, &str); 13] = [
    ("group", "GROUP BY", NO_SUMMARIES),
    ("having", "HAVING", NO_SUMMARIES),
    ("offset", "OFFSET", LIMIT_FORM),
    ("window", "WINDOW", NO_SUMMARIES),
    ("union", "UNION", "list each query under `queries`, or join conditions with `OR`"),
    ("intersect", "INTERSECT", "join conditions with `AND`"),
    ("except", "EXCEPT", "rules can only grant rows; to hide fields, write `SELECT * EXCEPT (a, b)`"),
    ("left", "LEFT JOIN", NO_OUTER_JOINS),
    ("right", "RIGHT JOIN", NO_OUTER_JOINS),
    ("full", "FULL JOIN", NO_OUTER_JOINS),
    ("natural", "NATURAL JOIN", "name the fields with `JOIN … ON`"),
    ("using", "USING", "name the fields with `JOIN … ON`"),
    ("with", "WITH", "name the subquery under the stream's `with` key"),
];

/// A name as a query must write it.
pub fn quote(name: &str) -> String {
    let is_bare = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        && !is_reserved(name);
    if is_bare { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

pub(super) fn is_reserved(word: &str) -> bool {
    RESERVED.split(' ').any(|reserved| reserved == word)
}

pub(super) struct Parser<'a> {
    pub text: &'a str,
    pub tokens: &'a [(Token, Span)],
    pub at: usize,
    pub depth: usize,
}

impl<'a> Parser<'a> {
    pub fn token(&self) -> &'a Token {
        &self.tokens[self.at].0
    }

    pub fn span(&self) -> &'a Span {
        &self.tokens[self.at].1
    }

    pub fn since(&self, start: usize) -> Span {
        start..self.tokens[self.at - 1].1.end
    }

    /// The keyword or symbol that many tokens ahead, or else nothing.
    pub fn peek(&self, ahead: usize) -> &'a str {
        match self.tokens.get(self.at + ahead) {
            Some((Token::Word(word), _)) => word,
            Some((Token::Symbol(symbol), _)) => symbol,
            _ => "",
        }
    }

    pub fn eat(&mut self, expected: &str) -> bool {
        let is_there = self.peek(0) == expected;
        self.at += usize::from(is_there);
        is_there
    }

    pub fn expect(&mut self, expected: &str) -> Parsed<()> {
        if self.eat(expected) { Ok(()) } else { Err(self.unexpected(&format!("`{}`", expected.to_uppercase()))) }
    }

    pub fn unexpected(&self, expected: &str) -> Box<Note> {
        let word = self.peek(0);
        let wants_name = expected.starts_with("a ");
        if let Some(note) = self.habit() {
            return note.into();
        }
        if let Some((_, clause, hint)) = UNSUPPORTED.iter().find(|(keyword, ..)| *keyword == word && !wants_name) {
            return Note::new(self.span(), format!("`{clause}` is not supported in sync rules")).hint(*hint).into();
        }
        if matches!(word, "order" | "limit") && !wants_name {
            return Note::new(self.span(), MISPLACED_LIMIT).hint(LIMIT_FORM).into();
        }
        let found = match self.token() {
            Token::End => "the end of the query".to_owned(),
            _ => format!("`{}`", self.text[self.span().clone()].chars().take(40).collect::<String>()),
        };
        let note = Note::new(self.span(), format!("expected {expected}, found {found}"));
        Box::new(match wants_name && is_reserved(word) {
            true if ["current_date", "current_time", "current_timestamp"].contains(&word) => note.hint(WINDOW_FORM),
            true => note.hint(format!("this word is reserved; as a name it needs quotes: \"{word}\"")),
            false => note,
        })
    }

    pub fn descend(&mut self, levels: usize) -> Parsed<()> {
        self.depth += levels;
        if self.depth > DEPTH_MAX { Err(too_deep(self.span()).into()) } else { Ok(()) }
    }

    pub fn separated<T>(&mut self, item: fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn name(&mut self, what: &str) -> Parsed<Name> {
        if is_reserved(self.peek(0)) { Err(self.unexpected(what)) } else { self.any_name(what) }
    }

    /// A name in a place where even a reserved word can be nothing else.
    pub fn any_name(&mut self, what: &str) -> Parsed<Name> {
        let (Token::Word(text) | Token::QuotedName(text)) = self.token() else { return Err(self.unexpected(what)) };
        let name = Name { text: text.clone(), is_quoted: self.peek(0).is_empty(), span: self.span().clone() };
        self.at += 1;
        Ok(name)
    }
}
