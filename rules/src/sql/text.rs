//! One query, and where it stands in the file.

use super::{
    lexer, select,
    syntax::{Name, Select},
};
use crate::{
    diagnostic::{Note, Notes, Span},
    repair::{Alias, Capital, Quotes, Site},
};

pub(crate) struct Sql {
    pub text: String,
    /// `None` after a syntax error.
    pub select: Option<Select>,
    offsets: Vec<usize>,
    quotes: Quotes,
}

impl Sql {
    /// The bytes of the file that a span of this text came from.
    pub fn in_file(&self, span: &Span) -> Span {
        let start = self.offsets[span.start];
        start..if span.is_empty() { start } else { self.offsets[span.end - 1] + 1 }
    }

    /// Unlike [`Self::in_file`], it takes in the whole of a YAML escape at its end.
    pub fn site(&self, span: &Span) -> Site {
        Site { span: self.offsets[span.start]..self.offsets[span.end], quotes: self.quotes, is_first: span.start == 0 }
    }

    /// `None` if the name has quotes or no capitals.
    pub fn capital(&self, name: &Name) -> Option<Capital> {
        let written = &self.text[name.span.clone()];
        let is_folded = !name.is_quoted && written != name.text;
        is_folded.then(|| Capital { site: self.site(&name.span), written: written.to_owned(), alias: Alias::None })
    }

    /// Whole tokens, without the comments and line breaks between them.
    pub fn one_line(&self, span: &Span) -> String {
        let text = &self.text[span.clone()];
        let mut line = String::new();
        let mut end = 0;
        for (_, token) in lexer::tokens(text).unwrap_or_default() {
            line.extend([if token.start > end { " " } else { "" }, &text[token.clone()]]);
            end = token.end;
        }
        line
    }

    pub fn place(&self, mut note: Note) -> Note {
        note.span = self.in_file(&note.span);
        note
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Grammar {
    Statement,
    /// It becomes the one condition of a query with no tables.
    Expression,
}

pub(crate) fn parse(text: &str, grammar: Grammar, offsets: Vec<usize>, quotes: Quotes, errors: &mut Notes) -> Sql {
    let mut sql = Sql { text: text.to_owned(), select: None, offsets, quotes };
    let read = match grammar {
        Grammar::Statement => select::statement,
        Grammar::Expression => select::lone_expression,
    };
    match lexer::tokens(text).and_then(|tokens| read(text, &tokens)) {
        Ok(select) => sql.select = Some(select),
        Err(note) => errors.add(sql.place(*note)),
    }
    sql
}
