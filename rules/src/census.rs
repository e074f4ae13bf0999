//! How many buckets the users of some rules have, worked out from the documents of their lookups.
//!
//! The rules do not know who their users are. So each value that a lookup holds for a claim stands for one user, whose
//! token has that claim alone and who has the default streams.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use serde::Serialize;
use serde_json::{Value as Json, json};

use crate::{
    collection::{Collection, CollectionPattern},
    eval::Output,
    interner::split_keys,
    ir::{Expr, Form, Input, Origin, Resolver, ViewKind},
    resolve::{Limits, Request, ResolveError},
    rules::Rules,
    value::Document,
};

const BYTES_MAX: usize = 256 << 20;
/// What an entry costs in memory beside its text.
const ENTRY_BYTES: usize = 100;
/// A user with more counts as having this many.
const BUCKETS_MAX: usize = 100_000;
/// The users that are drawn evenly, and those that are taken because they have the most entries.
const USERS_DRAWN: usize = 500;
const USERS_BUSIEST: usize = 50;

pub struct Census<'r> {
    rules: &'r Rules,
    /// For each lookup view, the results under each key.
    entries: HashMap<usize, HashMap<String, BTreeSet<String>>>,
    bytes: usize,
    output: Output,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct BucketCounts {
    /// The claim that tells the users apart.
    pub claim: String,
    pub users: usize,
    /// The median.
    pub typical: usize,
    pub largest: usize,
    /// The claim's value for the user who has the most, as JSON.
    pub largest_user: String,
}

/// The path to a claim in a token.
type Claim<'r> = Vec<&'r str>;

impl<'r> Census<'r> {
    pub fn new(rules: &'r Rules) -> Self {
        let views = rules.streams.iter().filter(|stream| stream.is_default).flat_map(|stream| &stream.views);
        let lookups = views.filter(|view| rules.views[**view].kind() == ViewKind::Lookup);
        Self {
            rules,
            entries: lookups.map(|view| (*view, HashMap::new())).collect(),
            bytes: 0,
            output: Output::default(),
        }
    }

    /// The collections whose documents it needs.
    pub fn patterns(&self) -> Vec<CollectionPattern> {
        let patterns: BTreeSet<_> = self.entries.keys().flat_map(|view| self.rules.views[*view].patterns()).collect();
        patterns.into_iter().cloned().collect()
    }

    pub fn is_full(&self) -> bool {
        self.bytes > BYTES_MAX
    }

    pub fn feed(&mut self, collection: &Collection, document: &Document) {
        for (view, entries) in &mut self.entries {
            self.output.clear();
            self.rules.views[*view].evaluate(collection, document, &mut self.output);
            for row in self.output.rows() {
                if entries.entry(row.parameters.to_owned()).or_default().insert(row.data.to_owned()) {
                    self.bytes += row.parameters.len() + row.data.len() + ENTRY_BYTES;
                }
            }
        }
    }

    /// For the claim that has the largest user. `None` if no lookup holds a user.
    pub fn counts(&self) -> Option<BucketCounts> {
        let mut users = BTreeMap::<Claim, BTreeMap<&str, usize>>::new();
        for grant in self.rules.streams.iter().filter(|stream| stream.is_default).flat_map(|stream| &stream.grants) {
            for (claim, view, place) in claim_lookups(&grant.resolver) {
                for (key, results) in &self.entries[&view] {
                    let user = split_keys(key).nth(place).unwrap_or_default();
                    *users.entry(claim.clone()).or_default().entry(user).or_default() += results.len();
                }
            }
        }
        users.iter().filter_map(|(claim, users)| self.count_users(claim, users)).max_by_key(|counts| counts.largest)
    }

    /// `users` has how many entries name each.
    fn count_users(&self, claim: &Claim, users: &BTreeMap<&str, usize>) -> Option<BucketCounts> {
        let count = |user: &&str| (self.buckets_of(claim, user), (*user).to_owned());
        let mut drawn: Vec<_> = users.keys().step_by(users.len().div_ceil(USERS_DRAWN)).map(count).collect();
        drawn.sort_unstable();
        let mut busiest: Vec<_> = users.keys().collect();
        busiest.sort_by_key(|user| std::cmp::Reverse(users[*user]));
        let typical = drawn.get(drawn.len() / 2)?.0;
        let (largest, largest_user) = busiest.into_iter().take(USERS_BUSIEST).map(count).chain(drawn).max()?;
        Some(BucketCounts { claim: claim.join("."), users: users.len(), typical, largest, largest_user })
    }

    fn buckets_of(&self, claim: &Claim, user: &str) -> usize {
        let value = serde_json::from_str(user).unwrap_or_default();
        let claims = claim.iter().rev().fold(value, |inner: Json, name| json!({ *name: inner }));
        let claims = claims.as_object().cloned().unwrap_or_default();
        let request = Request { claims, include_defaults: true, ..Request::default() };
        let limits = Limits { buckets: BUCKETS_MAX, lookup_results: BUCKETS_MAX };
        let resolution = self.rules.resolve(&request, limits, &mut |view, key| {
            Some(self.entries.get(&view)?.get(key).into_iter().flatten().cloned().collect::<Arc<[String]>>())
        });
        match resolution {
            Ok(resolution) => resolution.buckets.len(),
            // The made-up token may lack what a bucket definition needs.
            Err(ResolveError::Evaluation { .. }) => 0,
            Err(_) => BUCKETS_MAX,
        }
    }
}

/// Each lookup that has a claim for a key: the claim, the view, and the key's place.
fn claim_lookups(resolver: &Resolver) -> Vec<(Claim<'_>, usize, usize)> {
    let mut claims = HashMap::new();
    let mut lookups = Vec::new();
    for step in &resolver.steps {
        match &step.input {
            Input::Request(branch) => {
                claims
                    .extend(step.binds.iter().zip(&branch.keys).filter_map(|(at, key)| Some((at, claim(&key.expr)?))));
            }
            Input::Lookup { view, keys } => {
                lookups.extend(
                    keys.iter().zip(0..).filter_map(|(at, place)| Some((claims.get(at)?.clone(), *view, place))),
                );
            }
        }
    }
    lookups
}

fn claim(expr: &Expr) -> Option<Claim<'_>> {
    match expr {
        Expr::UserId => Some(vec!["sub"]),
        Expr::Member(Origin::Claims, name) => Some(vec![name]),
        Expr::Member(Origin::TokenParameters, name) => Some(vec!["parameters", name]),
        Expr::Call(Form::Extract(_), sides) if sides[0] == Expr::Request(Origin::Claims) => {
            let path = sides[1].as_text()?;
            Some(path.strip_prefix("$.").unwrap_or(path).split('.').collect())
        }
        _ => None,
    }
}
