//! Where a query may read the clock: in a condition that compares it with a document's value.

use super::planner::{ClockUse, Owner, Planner, Reads};
use crate::{
    diagnostic::{Note, Span},
    ir::Expr,
    sql::{Kind, Node, Operator, Sql, WINDOW_FORM},
    value::Value,
};

const MODIFIERS: &str = "write text such as '-30 days' or '+2 hours' (seconds, minutes, hours, days, months or years), \
    'start of day', 'start of month', 'start of year' or 'weekday 1'. Times are in UTC";

impl Planner<'_> {
    pub fn note_clock_use(&mut self, sql: &Sql, span: &Span, call: &Expr) {
        let Some((_, _, modifiers)) = call.as_time_call() else { return };
        let is_plain = |modifier: &Expr| {
            modifier.as_text().is_none()
                || ["unixepoch", "subsec", "subsecond"].iter().any(|word| modifier.is_word(word))
        };
        if call.is_now() && call.to_operand().is_none() {
            self.refuse(sql, Note::new(span, "`'now'` cannot take this modifier").hint(MODIFIERS));
        } else if call.is_now() {
            self.query.clock_uses.push(ClockUse::Now(sql.in_file(span)));
        } else if !modifiers.iter().all(is_plain) {
            self.query.clock_uses.push(ClockUse::Modifier(sql.in_file(span)));
        }
    }

    /// Lets the operands of `node` read the clock, if its `test` is a window. They are the uses from `first` on.
    pub fn allow_window(&mut self, sql: &Sql, node: &Node, test: &Expr, first: usize) {
        let Kind::Operation(operator, operands) = &*node.kind else { return };
        let is_bare_now = |node: &&Node| matches!(&*node.kind, Kind::Literal(Value::Text(text)) if text == "now");
        if let Operator::Function("<" | "<=" | ">" | ">=" | "BETWEEN") = operator
            && let Some(now) = operands.iter().find(is_bare_now)
        {
            self.refuse(sql, Note::new(&now.span, "this is the text `now`, and no time").hint(WINDOW_FORM));
        }
        let reads_document = match self.reads(test) {
            Reads::One(Owner::Table(_)) => true,
            Reads::One(Owner::Request) => self.query.written_table.is_some(),
            _ => false,
        };
        if test.is_window() && reads_document {
            let is_operand = |(ClockUse::Now(span) | ClockUse::Modifier(span)): &mut ClockUse| {
                operands.iter().any(|operand| sql.in_file(&operand.span) == *span)
            };
            self.query.clock_uses.extract_if(first.., is_operand).for_each(drop);
        }
    }

    pub fn refuse_clock_uses(&mut self) {
        for each in self.query.clock_uses.drain(..) {
            match each {
                ClockUse::Now(span) => {
                    let note = Note::new(&span, "`'now'` can only be compared with a document's value, in a condition");
                    self.report.refusals.add(note.hint(WINDOW_FORM));
                }
                ClockUse::Modifier(span) => {
                    let note = Note::new(&span, "this is always NULL, as its modifier is unknown here");
                    let hint = "outside a comparison with `'now'`, the modifiers are 'unixepoch' and 'subsec'";
                    self.report.warnings.add(note.hint(hint));
                }
            }
        }
    }
}
