//! Formulas, and how their `OR`s multiply out into branches.

use std::rc::Rc;

use super::{
    Condition, Expr, Form,
    scope::{Owner, Planner, TABLES_MAX},
};
use crate::{
    diagnostic::{Note, Span},
    eval::Value,
    sql::Sql,
};

const BRANCHES_MAX: usize = 256;
const MATCHES_MAX: usize = 128;

pub(super) enum Atom {
    /// The table has a row. Every other atom that reads the table is about that row.
    Table(usize),
    Loop(usize),
    /// Reads at most one owner.
    Test(Condition),
    /// Each side reads its own owner.
    Match([Condition; 2]),
}

pub(super) enum Formula {
    Atom(Rc<Atom>),
    All(Vec<Formula>),
    Any(Vec<Formula>),
}

impl Condition {
    pub(super) fn join(form: Form, mut parts: Vec<Self>) -> Self {
        if parts.len() == 1 {
            return parts.remove(0);
        }
        let mut texts: Vec<_> = parts.iter().take(8).map(|part| &*part.text).collect();
        texts.extend((parts.len() > texts.len()).then_some("…"));
        let text = format!("({})", texts.join(if form == Form::And { " AND " } else { " OR " }));
        let text = text[..text.floor_char_boundary(1000)].into();
        Self { expr: Expr::Call(form, parts.into_iter().map(|part| part.expr).collect()), text }
    }
}

impl Formula {
    pub fn atom(atom: Atom) -> Self {
        Self::Atom(Rc::new(atom))
    }

    /// The formula as one test, if it is nothing but tests.
    pub fn as_test(&self) -> Option<Condition> {
        match self {
            Self::Atom(atom) if let Atom::Test(test) = &**atom => Some(test.clone()),
            Self::All(parts) if !parts.is_empty() => {
                Some(Condition::join(Form::And, parts.iter().map(Self::as_test).collect::<Option<_>>()?))
            }
            _ => None,
        }
    }

    fn count_branches(&self) -> usize {
        match self {
            Self::Atom(_) => 1,
            Self::All(parts) => parts.iter().map(Self::count_branches).fold(1, usize::saturating_mul),
            Self::Any(parts) => parts.iter().map(Self::count_branches).fold(0, usize::saturating_add),
        }
    }

    /// The atoms of the branch with this number, which is below `count_branches`.
    fn branch(&self, mut number: usize, atoms: &mut Vec<Rc<Atom>>) {
        match self {
            Self::Atom(atom) => atoms.push(atom.clone()),
            Self::All(parts) => {
                for part in parts {
                    let count = part.count_branches();
                    part.branch(number % count, atoms);
                    number /= count;
                }
            }
            Self::Any(parts) => {
                for part in parts {
                    match number.checked_sub(part.count_branches()) {
                        Some(rest) => number = rest,
                        None => return part.branch(number, atoms),
                    }
                }
            }
        }
    }

    fn atoms<'f>(&'f self, atoms: &mut Vec<&'f Rc<Atom>>) {
        match self {
            Self::Atom(atom) => atoms.push(atom),
            Self::All(parts) | Self::Any(parts) => parts.iter().for_each(|part| part.atoms(atoms)),
        }
    }
}

impl Planner<'_> {
    /// None after any error in the query.
    pub fn branches(&mut self, sql: &Sql, span: &Span, parts: Vec<Formula>) -> Vec<Vec<Rc<Atom>>> {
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
