//! Finds the joins of a branch that can be resolved when a row is written.
//!
//! A *link* is a value of one table that must match the `_id` of another, its *parent*. In
//! `comments WHERE task IN (SELECT _id FROM tasks WHERE project IN mine)`, each task would be a bucket. If the link
//! is followed, a comment inherits its task's `project` and is filed under that, so the request never meets a task.
//!
//! A link is followed only if that never multiplies a row, and if the request can still reach all that is left.

use std::rc::Rc;

use super::{
    formula::Atom,
    planner::{Owner, Planner, Term},
};
use crate::ir::Expr;

/// A link, as the places of its two terms.
#[derive(Clone, Copy)]
pub(super) struct Link {
    pub parent: usize,
    /// The child's value.
    pub value: usize,
    /// The parent's `_id`.
    pub id: usize,
}

/// The links that a branch follows, from its root upward.
#[derive(Default)]
pub(super) struct Chain {
    pub links: Vec<Link>,
    /// A sentence for each link from the root or from one of those parents that is left as it is.
    pub left: Vec<String>,
}

impl Chain {
    pub fn has_parent(&self, table: usize) -> bool {
        self.links.iter().any(|link| link.parent == table)
    }

    pub fn has_term(&self, term: usize) -> bool {
        self.links.iter().any(|link| link.value == term || link.id == term)
    }
}

impl Planner<'_> {
    pub fn chain(&self, atoms: &[Rc<Atom>], terms: &[Term], root: usize) -> Chain {
        let join = Join { planner: self, atoms, terms, root };
        let starts = join.links_of(root, &[]).filter(|link| join.obstacle(*link).is_none());
        let chains: Vec<_> = starts.map(|link| join.longest_from(link)).collect();
        let links = chains.into_iter().rev().max_by_key(Vec::len).unwrap_or_default();

        let mut left = Vec::new();
        for (level, child) in [root].into_iter().chain(links.iter().map(|link| link.parent)).enumerate() {
            for link in join.links_of(child, &links) {
                let reason = join.obstacle(link).unwrap_or(match level < links.len() {
                    true => "a row follows only one of its parents",
                    false => "the request could not reach the rest of the join without it",
                });
                let [child, parent] = [child, link.parent].map(|table| &self.query.tables[table].pattern);
                left.push(format!("`{child}` does not follow `{parent}`, since {reason}"));
            }
        }
        Chain { links, left }
    }
}

struct Join<'j, 'a> {
    planner: &'j Planner<'a>,
    atoms: &'j [Rc<Atom>],
    terms: &'j [Term],
    root: usize,
}

impl Join<'_, '_> {
    /// The links from a table to parents that are not in `taken`.
    fn links_of(&self, child: usize, taken: &[Link]) -> impl Iterator<Item = Link> {
        self.terms.iter().enumerate().filter_map(move |(id, term)| {
            let Expr::Field { table: parent, name } = &term.value.expr else { return None };
            let is_new = *parent != self.root && *parent != child && taken.iter().all(|link| link.parent != *parent);
            let is_value = |value: &Term| value.class == term.class && value.owner == Owner::Table(child);
            let value = self.terms.iter().position(is_value).filter(|_| name == "_id" && is_new)?;
            Some(Link { parent: *parent, value, id })
        })
    }

    /// What rules a link out, whatever the rest of the chain is.
    fn obstacle(&self, link: Link) -> Option<&'static str> {
        let class = || self.terms.iter().filter(|term| term.class == self.terms[link.id].class);
        let loops_in_parent = |atom: &Rc<Atom>| matches!(**atom, Atom::Loop(slot) if self.planner.query.loops[slot].1 == Owner::Table(link.parent));
        Some(if class().any(|term| term.owner == Owner::Request) {
            "the request itself names the parent"
        } else if class().count() > 2 {
            "each parent is granted by its own id"
        } else if self.terms[link.value].value.expr.reads_elements() {
            "an array names the parents"
        } else if self.atoms.iter().any(loops_in_parent) {
            "an array in the parent would multiply the rows"
        } else if self.planner.query.tables[link.parent].pattern.is_prefix {
            "a wildcard lets many documents have one id"
        } else {
            return None;
        })
    }

    fn longest_from(&self, first: Link) -> Vec<Link> {
        let mut links = vec![first];
        loop {
            let child = links[links.len() - 1].parent;
            let Some(next) = self.links_of(child, &links).find(|link| self.obstacle(*link).is_none()) else { break };
            links.push(next);
        }
        while !links.is_empty() && !self.can_resolve(&links) {
            links.pop();
        }
        links
    }

    /// Whether the rest of the join gives every value that names the bucket, and needs none of these parents on its way.
    fn can_resolve(&self, links: &[Link]) -> bool {
        let is_parent = |owner: Owner| links.iter().any(|link| owner == Owner::Table(link.parent));
        let is_written = |owner: Owner| owner == Owner::Table(self.root) || is_parent(owner);
        let is_given = |term: &Term| {
            links.iter().any(|link| self.terms[link.id].class == term.class)
                || self.terms.iter().any(|other| other.class == term.class && !is_written(other.owner))
        };
        let still_reached = self.reached(is_written);
        let mut reached = self.reached(|owner| owner == Owner::Table(self.root)).into_iter();
        self.terms.iter().all(is_given) && reached.all(|owner| is_parent(owner) || still_reached.contains(&owner))
    }

    /// The owners that matches lead to from the request. Any other table would have to be read whole.
    fn reached(&self, is_barred: impl Fn(Owner) -> bool) -> Vec<Owner> {
        let mut reached = vec![Owner::Request];
        let mut done = 0;
        while let Some(&owner) = reached.get(done) {
            done += 1;
            for own in self.terms.iter().filter(|term| term.owner == owner) {
                for other in self.terms.iter().filter(|term| term.class == own.class && !is_barred(term.owner)) {
                    if !reached.contains(&other.owner) {
                        reached.push(other.owner);
                    }
                }
            }
        }
        reached
    }
}
