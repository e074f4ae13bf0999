//! How the values of a resolver hang together: which come from the token, and which lead to the rows.
//!
//! The *rows* of a stream are its buckets, and those of a write rule are the written document.

use std::collections::BTreeSet;

use crate::{
    ir::{Branch, Condition, Expr, Form, Input, Path, Resolver, Yields, path_of, paths_in},
    view::View,
};

pub(crate) type Variables = BTreeSet<usize>;

pub(crate) struct Ties<'r> {
    /// The steps that read the request, each with the variables of its keys.
    pub requests: Vec<(&'r Branch, &'r [usize])>,
    pub lookups: Vec<Lookup<'r>>,
    /// These equal a value of the token.
    pub token: Variables,
    /// These equal the user's id.
    pub user: Variables,
    rows: Variables,
}

pub(crate) struct Lookup<'r> {
    pub view: &'r View,
    pub branch: &'r Branch,
    /// The values that it is matched by, each with its variable.
    pub columns: Vec<(&'r Condition, usize)>,
}

impl<'r> Ties<'r> {
    /// `views` are those that the resolver's lookups are numbered in.
    pub fn of(resolver: &'r Resolver, views: &[&'r View]) -> Self {
        let rows = resolver.parameters.iter().copied().collect();
        let mut ties = Self { requests: Vec::new(), lookups: Vec::new(), token: [].into(), user: [].into(), rows };
        for step in &resolver.steps {
            match &step.input {
                Input::Request(branch) => ties.add_request(branch, &step.binds),
                Input::Lookup { view, keys } => {
                    let query = &views[*view].queries()[0];
                    let results = if let Yields::Results(results) = &query.yields { &results[..] } else { &[] };
                    let branch = &query.branches[0];
                    let columns = branch.keys.iter().chain(results).zip(keys.iter().chain(&step.binds).copied());
                    ties.lookups.push(Lookup { view: views[*view], branch, columns: columns.collect() });
                }
            }
        }
        ties
    }

    fn add_request(&mut self, branch: &'r Branch, variables: &'r [usize]) {
        self.requests.push((branch, variables));
        for (key, variable) in branch.keys.iter().zip(variables) {
            if branch.reads(&key.expr, |expr| matches!(expr, Expr::Field { .. })) {
                self.rows.insert(*variable);
            } else if branch.is_vouched_for(&key.expr) {
                self.token.insert(*variable);
                self.user.extend(key.expr.any(Expr::is_user_id).then_some(variable));
            }
        }
    }

    /// The variables that lead to the rows other than through this lookup, or through the token.
    pub fn toward_rows(&self, lookup: usize) -> Variables {
        self.reach(&self.rows - &self.token, Some(lookup), &self.token)
    }

    /// The variables that the token leads to, other than through this lookup.
    pub fn reached_by_token(&self, lookup: Option<usize>) -> Variables {
        self.reach(self.token.clone(), lookup, &Variables::new())
    }

    fn reach(&self, mut reached: Variables, except: Option<usize>, barred: &Variables) -> Variables {
        let others = self.lookups.iter().enumerate().filter(|(at, _)| Some(*at) != except);
        let mut others: Vec<_> = others.map(|(_, lookup)| lookup).collect();
        while let Some(next) = others.iter().position(|lookup| lookup.variables().any(|own| reached.contains(&own))) {
            reached.extend(others.swap_remove(next).variables().filter(|variable| !barred.contains(variable)));
        }
        reached
    }
}

impl Lookup<'_> {
    pub fn variables(&self) -> impl Iterator<Item = usize> {
        self.columns.iter().map(|(_, variable)| *variable)
    }

    /// Whether it reads this collection of the default database.
    pub fn reads(&self, collection: &str) -> bool {
        let pattern = &self.view.patterns()[0];
        pattern.database.is_none() && pattern.names(collection)
    }
}

/// The parts of the document that an expression of the branch reads.
pub(crate) fn paths(expr: &Expr, branch: &Branch) -> Vec<Path> {
    let mut paths: Vec<_> = paths_in(expr, &branch.loops).into_iter().map(|(_, path)| path).collect();
    // The elements of an array that is computed have no path, so they stand for all that it is computed from.
    for each in &branch.loops {
        if path_of(&each.source.expr, &branch.loops).is_none()
            && branch.reads(expr, |expr| matches!(expr, Expr::Element { slot, .. } if *slot == each.slot))
        {
            paths.extend(paths_in(&each.source.expr, &branch.loops).into_iter().map(|(_, path)| path));
        }
    }
    paths
}

/// Whether some part of the test meets `is_met`, whichever side of its `OR`s holds.
pub(crate) fn always<'e>(test: &'e Expr, is_met: &impl Fn(&'e Expr) -> bool) -> bool {
    match test {
        Expr::Call(Form::And, parts) => parts.iter().any(|part| always(part, is_met)),
        Expr::Call(Form::Or | Form::Branches, sides) => sides.iter().all(|side| always(side, is_met)),
        Expr::Watched(watched) => always(&watched.test, is_met),
        _ => is_met(test),
    }
}
