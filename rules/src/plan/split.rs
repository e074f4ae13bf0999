//! Cuts one branch into the side of its root, which a document answers, and a resolver for the rest.
//!
//! Values that must match, directly or through others, form a *class*, which becomes one variable of the resolver.
//! The request binds variables first. Each other table is then looked up by its values that are bound, and gives
//! those that are not. What the root needs of them names its bucket, along with what the parents that it follows need.

use std::{rc::Rc, sync::Arc};

use super::{
    formula::Atom,
    parents::Chain,
    planner::{Joins, Owner, Planner, Reads, Term},
};
use crate::{
    ir::{Branch, Condition, Expr, Input, Loop, Query, Resolver, Step, ViewKind, Yields},
    view::View,
};

pub(super) struct Split {
    /// Its keys go with the resolver's `parameters`, but for the link, in whose place the parent's do.
    pub branch: Branch,
    pub parent: Option<Arc<View>>,
    pub resolver: Resolver,
    /// Why links are not followed.
    pub left_links: Vec<String>,
}

/// Renumbers tables and loops, so that a plan does not depend on what else the query holds.
#[derive(Clone, Default)]
pub(super) struct Slots(Vec<usize>);

impl Slots {
    fn of(&mut self, slot: usize) -> usize {
        self.0.iter().position(|known| *known == slot).unwrap_or_else(|| {
            self.0.push(slot);
            self.0.len() - 1
        })
    }

    pub fn renumber(&mut self, condition: &Condition) -> Condition {
        let mut copy = condition.clone();
        self.renumber_in(&mut copy.expr);
        copy
    }

    fn renumber_in(&mut self, expr: &mut Expr) {
        match expr {
            Expr::Field { table, .. } | Expr::Collection { table, .. } => *table = 0,
            Expr::Element { slot, .. } => *slot = self.of(*slot),
            Expr::Call(_, arguments) => arguments.iter_mut().for_each(|argument| self.renumber_in(argument)),
            _ => {}
        }
    }
}

/// Numbers variables in the order that they are bound, so that equal joins give equal resolvers.
#[derive(Default)]
struct Variables(Vec<usize>);

impl Variables {
    fn is_bound(&self, term: &Term) -> bool {
        self.0.contains(&term.class)
    }

    fn of(&mut self, terms: &[(Condition, &Term)]) -> Vec<usize> {
        let variable = |(_, term): &(Condition, &Term)| {
            if !self.is_bound(term) {
                self.0.push(term.class);
            }
            self.0.iter().take_while(|class| **class != term.class).count()
        };
        terms.iter().map(variable).collect()
    }
}

impl Planner<'_> {
    /// `slots` holds the loops that the root's columns read.
    pub fn split(&mut self, label: &str, atoms: &[Rc<Atom>], root: Owner, slots: Slots) -> Split {
        let terms = self.terms(atoms);
        let chain = match root {
            Owner::Table(table) if self.joins == Joins::WhenWritten => self.chain(atoms, &terms, table),
            _ => Chain::default(),
        };
        let mut variables = Variables::default();
        let mut steps = Vec::new();
        self.request_steps(atoms, &terms, root, &mut variables, &mut steps);

        let mut tables = by_distance(atoms, &terms, root);
        tables.retain(|table| !chain.has_parent(*table));
        while !tables.is_empty() {
            // A table with no bound value is read whole, so it waits as long as it can.
            let is_keyed = |table: &usize| owned_by(&terms, Owner::Table(*table)).any(|term| variables.is_bound(term));
            let table = tables.remove(tables.iter().position(is_keyed).unwrap_or(0));
            let owner = Owner::Table(table);
            let mut slots = Slots::default();
            let mut branch = self.side(atoms, owner, root, &mut slots);
            let (keys, results): (Vec<_>, Vec<_>) =
                sorted(owned_by(&terms, owner), &mut slots).into_iter().partition(|(_, term)| variables.is_bound(term));
            branch.keys = values(&keys);
            let pattern = self.query.tables[table].pattern.clone();
            let query = Query::new(pattern, Yields::Results(values(&results)), vec![branch]);
            let view = self.add_view(&View::new(ViewKind::Lookup, label, self.config.format, vec![query]));
            let input = Input::Lookup { view, keys: variables.of(&keys) };
            steps.push(Step { input, binds: variables.of(&results), forgets: Vec::new() });
        }

        // The root comes first, and each parent after its child.
        let mut parameters = Vec::new();
        let mut side_at = |level: usize, owner: Owner, mut slots: Slots| {
            let mut branch = self.side(atoms, owner, root, &mut slots);
            let own = terms.iter().enumerate().filter(|(place, term)| term.owner == owner && !chain.has_term(*place));
            let keys = sorted(own.map(|(_, term)| term), &mut slots);
            parameters.extend(variables.of(&keys));
            branch.keys = values(&keys);
            branch.keys.extend(chain.links.get(level).map(|link| slots.renumber(&terms[link.value].value)));
            branch
        };
        let branch = side_at(0, root, slots);
        let above = chain.links.iter().zip(1..);
        let above: Vec<_> = above.map(|(link, at)| side_at(at, Owner::Table(link.parent), Slots::default())).collect();
        let mut parent = None;
        for (link, branch) in chain.links.iter().zip(above).rev() {
            let pattern = self.query.tables[link.parent].pattern.clone();
            let query = Query { parent, ..Query::new(pattern, Yields::Results(Vec::new()), vec![branch]) };
            let view = View::new(ViewKind::Parent, label, self.config.format, vec![query]);
            self.add_view(&view);
            parent = Some(view);
        }

        let mut needed = parameters.clone();
        for Step { input, binds, forgets } in steps.iter_mut().rev() {
            let keys = if let Input::Lookup { keys, .. } = input { &keys[..] } else { &[] };
            for variable in keys.iter().chain(&*binds) {
                if !needed.contains(variable) {
                    forgets.push(*variable);
                    needed.push(*variable);
                }
            }
        }
        let resolver = Resolver { steps, variables: variables.0.len(), parameters };
        Split { branch, parent, resolver, left_links: chain.left }
    }

    fn terms(&self, atoms: &[Rc<Atom>]) -> Vec<Term> {
        let mut terms: Vec<Term> = Vec::new();
        for atom in atoms {
            let Atom::Match(sides) = &**atom else { continue };
            let [kept, merged] = sides.each_ref().map(|value| {
                let owner = self.owner(&value.expr);
                // Each request value stands alone, or the keys of a view would depend on the request side.
                let known = terms.iter().find(|term| owner != Owner::Request && term.value == *value);
                known.map(|term| term.class).unwrap_or_else(|| {
                    terms.push(Term { owner, value: value.clone(), class: terms.len() });
                    terms.len() - 1
                })
            });
            terms.iter_mut().filter(|term| term.class == merged).for_each(|term| term.class = kept);
        }
        terms
    }

    /// The loops and filters of one owner.
    pub fn side(&self, atoms: &[Rc<Atom>], owner: Owner, root: Owner, slots: &mut Slots) -> Branch {
        let mut branch = Branch::default();
        for atom in atoms {
            if let Atom::Loop(slot) = **atom
                && let (each, its_owner) = &self.query.loops[slot]
                && *its_owner == owner
            {
                branch.loops.push(Loop { slot: slots.of(slot), source: slots.renumber(&each.source), ..*each });
            }
        }
        for atom in atoms {
            let Atom::Test(test) = &**atom else { continue };
            // A constant test is cheapest where it keeps documents out.
            let is_constant = self.reads(&test.expr) == Reads::Nothing;
            if owner == if is_constant && root != Owner::Bucket { root } else { self.owner(&test.expr) } {
                let filters =
                    if test.expr.reads_elements() { &mut branch.element_filters } else { &mut branch.filters };
                filters.push(slots.renumber(test));
            }
        }
        branch
    }

    /// One step for the request's single values, then one for each group of loops that expressions tie together.
    fn request_steps(
        &self,
        atoms: &[Rc<Atom>],
        terms: &[Term],
        root: Owner,
        variables: &mut Variables,
        steps: &mut Vec<Step>,
    ) {
        let mut slots = Slots::default();
        let whole = self.side(atoms, Owner::Request, root, &mut slots);
        let terms = sorted(owned_by(terms, Owner::Request), &mut slots);

        let mut groups: Vec<usize> = (0..whole.loops.len()).collect();
        let sources = whole.loops.iter().map(|each| (Some(each.slot), &each.source));
        let others = whole.element_filters.iter().chain(terms.iter().map(|(value, _)| value));
        for (mut first, condition) in sources.chain(others.map(|condition| (None, condition))) {
            condition.expr.walk(&mut |expr| {
                if let Expr::Element { slot, .. } = expr {
                    let kept = groups[*first.get_or_insert(*slot)];
                    let merged = groups[*slot];
                    groups.iter_mut().filter(|group| **group == merged).for_each(|group| *group = kept);
                }
            });
        }
        let group_of = |condition: &Condition| {
            let mut group = None;
            condition.expr.walk(&mut |expr| {
                if let Expr::Element { slot, .. } = expr {
                    group = Some(groups[*slot]);
                }
            });
            group
        };

        for group in [None].into_iter().chain((0..groups.len()).map(Some)) {
            let mut slots = Slots::default();
            let loops = whole.loops.iter().filter(|each| Some(groups[each.slot]) == group);
            let loops = loops
                .map(|each| Loop { slot: slots.of(each.slot), source: slots.renumber(&each.source), ..*each })
                .collect();
            let own: Vec<_> = terms.iter().filter(|(value, _)| group_of(value) == group).cloned().collect();
            let filters = whole.element_filters.iter().filter(|filter| group_of(filter) == group);
            let branch = Branch {
                filters: if group.is_none() { whole.filters.clone() } else { Vec::new() },
                loops,
                element_filters: filters.map(|filter| slots.renumber(filter)).collect(),
                keys: own.iter().map(|(value, _)| slots.renumber(value)).collect(),
            };
            if branch != Branch::default() {
                steps.push(Step { input: Input::Request(branch), binds: variables.of(&own), forgets: Vec::new() });
            }
        }
    }
}

fn owned_by(terms: &[Term], owner: Owner) -> impl Iterator<Item = &Term> {
    terms.iter().filter(move |term| term.owner == owner)
}

/// The terms with their renumbered values, in an order that does not depend on how the query was written.
fn sorted<'t>(terms: impl Iterator<Item = &'t Term>, slots: &mut Slots) -> Vec<(Condition, &'t Term)> {
    let mut terms: Vec<_> = terms.map(|term| (slots.renumber(&term.value), term)).collect();
    terms.sort_by_cached_key(|(value, _)| value.expr.sort_key());
    terms
}

fn values(terms: &[(Condition, &Term)]) -> Vec<Condition> {
    terms.iter().map(|(value, _)| value.clone()).collect()
}

/// The tables other than the root, those furthest from it first.
fn by_distance(atoms: &[Rc<Atom>], terms: &[Term], root: Owner) -> Vec<usize> {
    let table = |atom: &Rc<Atom>| if let Atom::Table(table) = **atom { Some(table) } else { None };
    let mut far: Vec<_> = atoms.iter().filter_map(table).filter(|table| Owner::Table(*table) != root).collect();
    let mut near = Vec::new();
    let mut classes: Vec<_> = owned_by(terms, root).map(|term| term.class).collect();
    loop {
        let is_next =
            |table: &mut usize| owned_by(terms, Owner::Table(*table)).any(|term| classes.contains(&term.class));
        let ring: Vec<_> = far.extract_if(.., is_next).collect();
        if ring.is_empty() {
            return [far, near].concat();
        }
        classes = ring.iter().flat_map(|table| owned_by(terms, Owner::Table(*table))).map(|term| term.class).collect();
        near = [ring, near].concat();
    }
}
