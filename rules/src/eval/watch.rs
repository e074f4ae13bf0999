//! Withholds a document that lacks a guard's name, and has a misspelling of it that would have hidden something.
//!
//! A deployment is checked against the documents, but an empty collection proves nothing, and a large one is not read
//! to its end. So each document is judged by itself too, and the result never depends on which others there are.

use super::context::Context;
use crate::{
    ir::{Expr, Guard, Guarded, Watched},
    miss::{Likeness, Meant, Miss, Search},
    value::{Fault, NOT_FALSE, Value},
};

impl<'a> Context<'a> {
    /// A test that holds leaves a doubt if it would not with what a guard may have been meant to be.
    pub(super) fn watched(&self, Watched { test, guards }: &'a Watched) -> Result<Value<'a>, Fault> {
        let value = self.evaluate(test)?;
        for guard in guards.iter().filter(|_| value.is_true()) {
            let Guarded::Rows { name, .. } = &guard.subject else { continue };
            let search = self.search(guard);
            if let Some(miss @ Miss { value: Some(meant), .. }) = &search.miss {
                if self.fails_with(test, name, meant.to_value(self.format)?) {
                    self.note_doubt(describe(guard, miss));
                }
            } else if !search.has_name && self.is_text_meant(test, guard) {
                self.note_doubt(describe(guard, &Miss { step: 0, meant: Meant::Text, value: None }));
            }
        }
        Ok(value)
    }

    /// Whether the document would fail the test if the guard's name were text in single quotes.
    pub fn is_text_meant(&self, test: &'a Expr, guard: &'a Guard) -> bool {
        let Guarded::Rows { name, may_be_text: true } = &guard.subject else { return false };
        let text = Value::Text(guard.path[0].as_str().into());
        match test.arguments_of(NOT_FALSE) {
            // Any text would fail `status = "open"` in a check, so only the one that matches it shows the slip.
            Some([inner]) => {
                self.evaluate(inner).is_ok_and(|value| value.is_null()) && self.supposing(name, text).is_certain(inner)
            }
            _ => self.evaluate(test).is_ok_and(|value| value.is_true()) && self.fails_with(test, name, text),
        }
    }

    fn fails_with(&self, test: &'a Expr, name: &'a Expr, value: Value<'a>) -> bool {
        !self.supposing(name, value).is_certain(test)
    }

    /// Fails if the columns would send a field that one of their guards was meant to hide.
    pub(super) fn check_hiding(&self, guards: &'a [Guard]) -> Result<(), Fault> {
        for guard in guards.iter().filter(|_| !self.is_lenient) {
            if let Some(miss @ Miss { value: Some(_), .. }) = &self.search(guard).miss {
                return Err(describe(guard, miss));
            }
        }
        Ok(())
    }

    fn search(&self, guard: &'a Guard) -> Search<'a, 'a> {
        let mut search = Search::new(guard, Likeness::Misspelt);
        let mut element = None;
        if let Guarded::Rows { name, .. } = &guard.subject {
            name.walk(&mut |expr| element = if let Expr::Element { slot, .. } = expr { Some(*slot) } else { element });
        }
        match (element, self.document) {
            (Some(slot), _) if let Some(raw) = self.element_bson[slot] => search.inside(raw, guard.first_step),
            (None, Some((_, document))) => search.among(document.fields().iter().copied(), 0),
            _ => {}
        }
        search
    }
}

fn describe(guard: &Guard, miss: &Miss) -> Fault {
    let name = &guard.path[miss.step];
    let lacks = format!("`{name}` hides nothing, since the document has no such field");
    match &miss.meant {
        Meant::Field(field) => format!("{lacks}, but has `{field}`"),
        Meant::Text => format!("{lacks}; text takes single quotes"),
        _ => format!("{lacks}; a dot in a name does not lead into a field"),
    }
}
