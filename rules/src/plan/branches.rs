//! Multiplies a formula's `OR`s out into branches.

use std::rc::Rc;

use super::{
    formula::{Atom, Formula},
    planner::{Owner, Planner, TABLES_MAX},
};
use crate::{
    diagnostic::{Note, Span},
    ir::{Condition, Expr, Form},
    sql::Sql,
    value::Value,
};

const BRANCHES_MAX: usize = 256;
const MATCHES_MAX: usize = 128;

impl Planner<'_> {
    /// None after any error in the query.
    pub fn branches(&mut self, sql: &Sql, span: &Span, parts: Vec<Formula>) -> Vec<Vec<Rc<Atom>>> {
        self.refuse_doubts(&parts);
        self.refuse_clock_uses();
        let formula = Formula::All(parts);
        let count = formula.count_branches();
        if count > BRANCHES_MAX {
            let note = Note::new(span, format!("the `OR`s multiply out past the limit of {BRANCHES_MAX} branches"));
            self.error(sql, note.hint("each branch needs its own buckets; try `IN` with one array or subquery"));
        }
        let mut all = Vec::new();
        formula.atoms(&mut all);
        let weight: usize = all.iter().flat_map(|atom| self.conditions(atom)).map(|each| each.expr.weight()).sum();
        if self.query.has_failed || !self.spend((weight + all.len()) * count, sql, span) {
            return Vec::new();
        }
        let mut branches = vec![Vec::new(); count];
        for (number, atoms) in branches.iter_mut().enumerate() {
            formula.branch(number, atoms);
            let matches = atoms.iter().filter(|atom| matches!(***atom, Atom::Match(_))).count();
            let tables = atoms.iter().filter(|atom| matches!(***atom, Atom::Table(_) | Atom::Loop(_))).count();
            if matches > MATCHES_MAX || tables > TABLES_MAX {
                let message =
                    format!("a query may join at most {TABLES_MAX} tables and arrays, by {MATCHES_MAX} values");
                self.error(sql, Note::new(span, message));
                return Vec::new();
            }
            if self.config.legacy_errors && count > 1 {
                self.share_faults(&all, atoms);
            }
        }
        branches
    }

    fn conditions<'c>(&'c self, atom: &'c Atom) -> &'c [Condition] {
        match atom {
            Atom::Table(_) => &[],
            Atom::Loop(slot) => std::slice::from_ref(&self.query.loops[*slot].0.source),
            Atom::Test(test) => std::slice::from_ref(test),
            Atom::Match(sides) => sides,
        }
    }

    /// Before edition 3 a fault drops a document from the whole query, so a branch also tries what the others read.
    fn share_faults(&self, all: &[&Rc<Atom>], atoms: &mut Vec<Rc<Atom>>) {
        let may_fail = |expr: &Expr| match expr {
            Expr::Call(Form::Function(function), _) => function.may_fail(),
            other => matches!(other, Expr::Call(Form::Extract(_) | Form::In(_) | Form::Overlap(_), _)),
        };
        let own: std::collections::HashSet<_> = atoms.iter().map(Rc::as_ptr).collect();
        let tables: Vec<_> = atoms
            .iter()
            .filter_map(|atom| if let Atom::Table(table) = **atom { Some(Owner::Table(table)) } else { None })
            .collect();
        for atom in all.iter().filter(|atom| !own.contains(&Rc::as_ptr(atom))) {
            for condition in self.conditions(atom) {
                let mut expr = condition.expr.clone();
                if let Atom::Loop(slot) = ***atom {
                    let elements = self.query.loops[slot].0.elements;
                    expr = Expr::Call(Form::In(elements), vec![Expr::Literal(Value::Integer(0)), expr]);
                }
                if tables.contains(&self.owner(&expr)) && expr.any(may_fail) && !expr.reads_elements() {
                    atoms.push(Rc::new(Atom::Test(condition.with(Expr::Call(Form::Succeeds, vec![expr])))));
                }
            }
        }
    }
}
