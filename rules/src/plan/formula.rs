//! Formulas: a query as `AND`s and `OR`s of atoms.

use std::rc::Rc;

use crate::ir::{Condition, Form};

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

    pub fn count_branches(&self) -> usize {
        match self {
            Self::Atom(_) => 1,
            Self::All(parts) => parts.iter().map(Self::count_branches).fold(1, usize::saturating_mul),
            Self::Any(parts) => parts.iter().map(Self::count_branches).fold(0, usize::saturating_add),
        }
    }

    /// The atoms of the branch with this number, which is below `count_branches`.
    pub fn branch(&self, mut number: usize, atoms: &mut Vec<Rc<Atom>>) {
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

    pub fn atoms<'f>(&'f self, atoms: &mut Vec<&'f Rc<Atom>>) {
        match self {
            Self::Atom(atom) => atoms.push(atom),
            Self::All(parts) | Self::Any(parts) => parts.iter().for_each(|part| part.atoms(atoms)),
        }
    }
}
