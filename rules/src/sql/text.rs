//! One query, and where it stands in the file.

use super::{lexer, select, syntax::Select};
use crate::diagnostic::{Note, Notes, Span};

pub(crate) struct Sql {
    pub text: String,
    /// `None` after a syntax error.
    pub select: Option<Select>,
    offsets: Vec<usize>,
}

impl Sql {
    /// The bytes of the file that a span of this text came from.
    pub fn in_file(&self, span: &Span) -> Span {
        let start = self.offsets[span.start];
        start..if span.is_empty() { start } else { self.offsets[span.end - 1] + 1 }
    }

    pub fn place(&self, mut note: Note) -> Note {
        note.span = self.in_file(&note.span);
        note
    }
}

pub(crate) fn parse(text: &str, offsets: Vec<usize>, errors: &mut Notes) -> Sql {
    let mut sql = Sql { text: text.to_owned(), select: None, offsets };
    match lexer::tokens(text).and_then(|tokens| select::statement(text, &tokens)) {
        Ok(select) => sql.select = Some(select),
        Err(note) => errors.add(sql.place(*note)),
    }
    sql
}
