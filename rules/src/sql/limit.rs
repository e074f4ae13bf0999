//! `ORDER BY … LIMIT n BY …`, which may end a whole query.

use super::{
    lexer::Token,
    parser::{LIMIT_FORM, Parsed, Parser},
    syntax::{Limit, Node},
};
use crate::diagnostic::Note;

/// A change to a group reads this many of its rows.
const COUNT_MAX: usize = 10_000;

impl Parser<'_> {
    pub fn limit(&mut self) -> Parsed<Option<Limit>> {
        let start = self.span().start;
        if self.peek(0) == "limit" {
            return Err(self.refusal("`LIMIT` needs `ORDER BY`, to say which rows are kept"));
        }
        if !self.eat("order") {
            return Ok(None);
        }
        self.expect("by")?;
        let order = self.separated(Self::sort_term)?;
        if !self.eat("limit") {
            let note =
                Note::new(&self.since(start), "`ORDER BY` does nothing without `LIMIT`, since devices sort rows");
            return Err(note.hint(LIMIT_FORM).into());
        }
        let count = self.count()?;
        let group = if self.eat("by") { self.separated(Self::expression)? } else { Vec::new() };
        if matches!(self.peek(0), "offset" | ",") {
            return Err(self.refusal("a limit cannot skip rows"));
        }
        Ok(Some(Limit { span: self.since(start), order, count, group }))
    }

    /// The value, and whether it descends.
    fn sort_term(&mut self) -> Parsed<(Node, bool)> {
        let value = self.expression()?;
        let descends = !self.eat("asc") && self.eat("desc");
        if self.peek(0) == "nulls" {
            let note = Note::new(self.span(), "NULL always sorts lowest");
            return Err(note.hint("to turn that around, sort by `field IS NULL` first").into());
        }
        Ok((value, descends))
    }

    fn count(&mut self) -> Parsed<usize> {
        let digits = (*self.token() == Token::Number).then(|| &self.text[self.span().clone()]);
        let count = digits.and_then(|digits| digits.parse().ok()).filter(|count| (1..=COUNT_MAX).contains(count));
        let message = format!("a limit is a whole number from 1 to {COUNT_MAX}, and the same for every device");
        let count = count.ok_or_else(|| self.refusal(&message))?;
        self.at += 1;
        Ok(count)
    }

    fn refusal(&self, message: &str) -> Box<Note> {
        Note::new(self.span(), message).hint(LIMIT_FORM).into()
    }
}
