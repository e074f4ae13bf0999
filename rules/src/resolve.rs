//! A request to its buckets.

use std::{
    rc::Rc,
    sync::{Arc, LazyLock},
};

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};
use serde_json::{Map, Value as Json};

use crate::{
    eval::{Context, RequestValues, WORK_MAX},
    interner::Interner,
    ir::{Branch, Grant, Input, Resolver, Step},
    stream::SyncStream,
    value::Fault,
};

/// A join may hold this many combinations on its way, even under lower limits, as later steps can narrow it.
const COMBINATIONS_MIN: usize = 10_000;
/// What one combination, key or bucket costs of the work that a request may take, besides its text.
pub(crate) const COMBINATION_WORK: usize = 128;
/// For each byte. Text that outlives the call costs more than text that is only read.
pub(crate) const TEXT_WORK: usize = 8;
pub(crate) const UNBOUND: u32 = u32::MAX;

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub claims: Map<String, Json>,
    pub parameters: Map<String, Json>,
    pub include_defaults: bool,
    pub subscriptions: Vec<Subscription>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Subscription {
    pub stream: String,
    pub parameters: Option<Map<String, Json>>,
    pub priority: Option<i32>,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub buckets: usize,
    pub lookup_results: usize,
}

impl Limits {
    pub(crate) fn combinations_max(self) -> usize {
        self.buckets.max(self.lookup_results).max(COMBINATIONS_MIN)
    }

    /// A key with no results still costs a read, and a place among the keys that the connection watches.
    pub(crate) fn keys_max(self) -> usize {
        self.combinations_max().saturating_mul(4)
    }

    pub(crate) fn work_max(self) -> usize {
        WORK_MAX.saturating_add(self.extra_work())
    }

    fn extra_work(self) -> usize {
        self.buckets.saturating_add(self.lookup_results).saturating_mul(16 * COMBINATION_WORK)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resolution {
    /// Distinct, and in an order that depends only on the request and the lookups.
    pub buckets: Vec<Bucket>,
    /// The streams that are subscribed, by default or not, in the order of the file.
    pub streams: Vec<Subscribed>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bucket {
    pub view: usize,
    pub parameters: String,
    pub priority: i32,
    pub reasons: Vec<Reason>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    /// An index in `Resolution::streams`.
    Default(usize),
    /// An index in `Request::subscriptions`.
    Subscription(usize),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subscribed {
    pub name: String,
    pub is_default: bool,
    pub errors: Vec<(Reason, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ResolveError {
    #[error("too many buckets: stream `{stream}` takes the connection past the limit of {limit}")]
    TooManyBuckets { stream: String, limit: usize },
    #[error("too many looked-up rows: stream `{stream}` takes the connection past the limit of {limit}")]
    TooManyLookupResults { stream: String, limit: usize },
    #[error("stream `{stream}` cannot be evaluated for this request: {message}")]
    Evaluation { stream: String, message: String },
}

pub(crate) type Lookups<'l> = &'l mut dyn FnMut(usize, &str) -> Option<Arc<[String]>>;
/// The interned value of each variable, or of each column of a step's input.
pub(crate) type Values = Vec<u32>;

pub(crate) enum Stop {
    Fault(Fault),
    TooManyBuckets,
    TooManyLookupResults,
}

impl Stop {
    pub fn in_stream(self, stream: String, limits: Limits) -> ResolveError {
        match self {
            Self::Fault(message) => ResolveError::Evaluation { stream, message },
            Self::TooManyBuckets => ResolveError::TooManyBuckets { stream, limit: limits.buckets },
            Self::TooManyLookupResults => ResolveError::TooManyLookupResults { stream, limit: limits.lookup_results },
        }
    }
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

pub(crate) fn resolve(
    all: &[SyncStream],
    request: &Request,
    limits: Limits,
    lookups: Lookups,
) -> Result<Resolution, ResolveError> {
    let mut join = Join::new(limits, lookups);
    let streams =
        join.subscribe_all(all, request, |join, _, grant, (reason, priority)| join.grant(grant, reason, priority))?;
    Ok(Resolution { buckets: join.buckets, streams })
}

/// Whether any of the grants gives a bucket. A fault costs only its own grant. `None` past a limit.
pub(crate) fn grants_any<'a>(
    grants: &'a [Grant],
    context: Context<'a>,
    limits: Limits,
    lookups: Lookups,
) -> Option<bool> {
    let mut join = Join { context, ..Join::new(limits, lookups) };
    for grant in grants {
        match join.grant(grant, Reason::Default(0), 0) {
            Ok(()) if !join.buckets.is_empty() => return Some(true),
            Ok(()) | Err(Stop::Fault(_)) if !join.context.is_spent() => {}
            _ => return None,
        }
    }
    Some(false)
}

/// The step of a resolver that leaves no way to a bucket. Values are JSON.
pub(crate) struct DeadEnd {
    pub step: usize,
    /// The combinations that got as far as the step, with the value of each variable that is bound.
    pub reached: Vec<Vec<Option<Arc<str>>>>,
    /// What the request gives, if the step reads it.
    pub offered: Vec<Vec<Arc<str>>>,
}

/// Joins as a request is resolved, but towards some buckets only. `None` if the resolver grants one of them.
pub(crate) fn dead_end<'a>(
    resolver: &'a Resolver,
    buckets: &[&str],
    request: RequestValues<'a>,
    limits: Limits,
    lookups: Lookups,
) -> Result<Option<DeadEnd>, Fault> {
    let mut join = Join::new(limits, lookups);
    join.context.request = Some(request);
    let unbound = vec![UNBOUND; resolver.variables];
    let start = |parameters: &&str| bind(&unbound, &resolver.parameters, &join.interner.numbers(parameters));
    let mut combinations: Vec<_> = buckets.iter().filter_map(start).collect();
    if combinations.is_empty() {
        return Err("one value is matched to several of the document's, which differ".into());
    }
    for (index, step) in resolver.steps.iter().enumerate() {
        let joined = join.step(step, &combinations).map_err(|stop| match stop {
            Stop::Fault(fault) => fault,
            Stop::TooManyBuckets | Stop::TooManyLookupResults => "the join is past the connection's limits".into(),
        })?;
        if !joined.is_empty() {
            combinations = joined;
            continue;
        }
        let offered = if let Input::Request(branch) = &step.input { join.request_values(branch)? } else { Vec::new() };
        let text = |value: &u32| join.interner.text(*value);
        return Ok(Some(DeadEnd {
            step: index,
            reached: combinations.iter().map(|values| values.iter().map(text).collect()).collect(),
            offered: offered.iter().map(|values| values.iter().filter_map(text).collect()).collect(),
        }));
    }
    Ok(None)
}

pub(crate) struct Join<'a, 'l> {
    context: Context<'a>,
    limits: Limits,
    lookups: Lookups<'l>,
    interner: Interner,
    found: HashMap<(usize, Values), Rc<[Values]>>,
    results: usize,
    buckets: Vec<Bucket>,
    places: HashMap<(usize, Values), usize>,
}

impl<'a, 'l> Join<'a, 'l> {
    pub fn new(limits: Limits, lookups: Lookups<'l>) -> Self {
        let mut context = Context::default();
        context.allow(limits.extra_work());
        Self {
            context,
            limits,
            lookups,
            interner: Interner::default(),
            found: HashMap::new(),
            results: 0,
            buckets: Vec::new(),
            places: HashMap::new(),
        }
    }

    pub fn into_interner(self) -> Interner {
        self.interner
    }

    /// Gives `add` each grant of each subscription, with its stream's place in the result, its reason and its priority.
    pub fn subscribe_all(
        &mut self,
        all: &'a [SyncStream],
        request: &'a Request,
        mut add: impl FnMut(&mut Self, usize, &'a Grant, (Reason, i32)) -> Result<(), Stop>,
    ) -> Result<Vec<Subscribed>, ResolveError> {
        static NONE: LazyLock<Map<String, Json>> = LazyLock::new(Map::new);
        let mut subscriptions: HashMap<&str, Vec<_>> = HashMap::new();
        for (index, Subscription { stream, parameters, priority }) in request.subscriptions.iter().enumerate() {
            let subscription = (Reason::Subscription(index), parameters.as_ref().unwrap_or(&NONE), *priority);
            subscriptions.entry(stream).or_default().push(subscription);
        }
        let mut streams = Vec::new();
        for stream in all {
            let default = (Reason::Default(streams.len()), &*NONE, None);
            let default = (stream.is_default && request.include_defaults).then_some(default);
            let explicit = subscriptions.remove(stream.name.as_str()).unwrap_or_default();
            if default.is_none() && explicit.is_empty() {
                continue;
            }
            let mut errors = Vec::new();
            for (reason, subscription, priority) in default.into_iter().chain(explicit) {
                self.context.request =
                    Some(RequestValues { claims: &request.claims, connection: &request.parameters, subscription });
                let fault = self.subscribe(stream, |join, grant| {
                    add(join, streams.len(), grant, (reason, priority.unwrap_or(grant.priority.into())))
                })?;
                errors.extend(fault.map(|fault| (reason, fault)));
            }
            streams.push(Subscribed { name: stream.name.clone(), is_default: stream.is_default, errors });
        }
        Ok(streams)
    }

    /// Adds the grants of one subscription. Returns the first fault that cost it a branch.
    fn subscribe(
        &mut self,
        stream: &'a SyncStream,
        mut add: impl FnMut(&mut Self, &'a Grant) -> Result<(), Stop>,
    ) -> Result<Option<Fault>, ResolveError> {
        let mut first_fault = None;
        for grant in &stream.grants {
            let outcome = add(self, grant);
            first_fault = first_fault.or(self.context.passed_fault.take());
            match outcome {
                Ok(()) => {}
                Err(Stop::Fault(fault)) if !grant.is_fatal && !self.context.is_spent() => {
                    _ = first_fault.get_or_insert(fault)
                }
                Err(stop) => return Err(stop.in_stream(stream.name.clone(), self.limits)),
            }
        }
        Ok(first_fault)
    }

    /// The combinations that these steps leave.
    pub fn run(&mut self, variables: usize, steps: impl Iterator<Item = &'a Step>) -> Result<Vec<Values>, Stop> {
        let mut combinations = vec![vec![UNBOUND; variables]];
        for step in steps {
            if !combinations.is_empty() {
                combinations = self.step(step, &combinations)?;
            }
        }
        Ok(combinations)
    }

    fn grant(&mut self, Grant { view, resolver, .. }: &'a Grant, reason: Reason, priority: i32) -> Result<(), Stop> {
        for combination in self.run(resolver.variables, resolver.steps.iter())? {
            let key = (*view, pick(&combination, &resolver.parameters));
            self.context.spend(COMBINATION_WORK)?;
            if let Some(place) = self.places.get(&key) {
                let bucket = &mut self.buckets[*place];
                bucket.priority = bucket.priority.min(priority);
                if bucket.reasons.last() != Some(&reason) {
                    bucket.reasons.push(reason);
                }
            } else if self.buckets.len() < self.limits.buckets {
                let parameters = self.array(&key.1)?;
                self.places.insert(key, self.buckets.len());
                self.buckets.push(Bucket { view: *view, parameters, priority, reasons: vec![reason] });
            } else {
                return Err(Stop::TooManyBuckets);
            }
        }
        Ok(())
    }

    fn array(&self, values: &[u32]) -> Result<String, Fault> {
        let array = self.interner.array(values);
        self.context.spend(array.len() * TEXT_WORK).map(|()| array)
    }

    fn step(&mut self, step: &'a Step, combinations: &[Values]) -> Result<Vec<Values>, Stop> {
        // The same variables are bound in every combination.
        let bound: Vec<_> = (0..step.binds.len()).filter(|at| combinations[0][step.binds[*at]] != UNBOUND).collect();
        let mut by_bound: HashMap<Values, Vec<Values>> = HashMap::new();
        if let Input::Request(branch) = &step.input {
            for values in self.request_values(branch)? {
                by_bound.entry(pick(&values, &bound)).or_default().push(values);
            }
        }
        let bound_variables: Vec<_> = bound.iter().map(|at| step.binds[*at]).collect();
        let mut joined = Vec::new();
        let mut seen = HashSet::new();
        for combination in combinations {
            let found;
            let matching = match &step.input {
                Input::Request(_) => by_bound.get(&pick(combination, &bound_variables)).map_or(&[][..], |all| all),
                Input::Lookup { view, keys } => {
                    found = self.look_up(*view, pick(combination, keys))?;
                    &found
                }
            };
            for values in matching {
                self.context.spend(COMBINATION_WORK)?;
                let Some(mut next) = bind(combination, &step.binds, values) else { continue };
                step.forgets.iter().for_each(|variable| next[*variable] = UNBOUND);
                // Without forgetting, distinct combinations stay distinct.
                if step.forgets.is_empty() || seen.insert(next.clone()) {
                    joined.push(next);
                }
                if joined.len() > self.limits.combinations_max() {
                    return Err(Stop::TooManyBuckets);
                }
            }
        }
        Ok(joined)
    }

    fn request_values(&mut self, branch: &'a Branch) -> Result<Vec<Values>, Fault> {
        let mut all = Vec::new();
        let mut seen = HashSet::new();
        let mut key = Vec::new();
        self.context.run(branch, &mut |context| {
            context.spend(COMBINATION_WORK)?;
            let mut values = Values::with_capacity(branch.keys.len());
            for value in &branch.keys {
                key.clear();
                if !context.write_key(value, &mut key)? {
                    return Ok(());
                }
                values.push(self.interner.number(&String::from_utf8_lossy(&key)));
            }
            if branch.loops.is_empty() || seen.insert(values.clone()) {
                all.push(values);
            }
            Ok(())
        })?;
        Ok(all)
    }

    fn look_up(&mut self, view: usize, key: Values) -> Result<Rc<[Values]>, Stop> {
        let key = (view, key);
        if let Some(found) = self.found.get(&key) {
            return Ok(found.clone());
        }
        if self.found.len() >= self.limits.keys_max() {
            return Err(Stop::TooManyLookupResults);
        }
        let parameters = self.array(&key.1)?;
        let results = (self.lookups)(view, &parameters).unwrap_or_default();
        self.results += results.len();
        if self.results > self.limits.lookup_results {
            return Err(Stop::TooManyLookupResults);
        }
        let found: Rc<[Values]> = results.iter().map(|result| self.interner.numbers(result)).collect();
        self.found.insert(key, found.clone());
        Ok(found)
    }
}

pub(crate) fn pick(values: &[u32], places: &[usize]) -> Values {
    places.iter().map(|place| values[*place]).collect()
}

/// The combination with these values, unless they disagree with it or with each other.
pub(crate) fn bind(combination: &[u32], variables: &[usize], values: &[u32]) -> Option<Values> {
    let mut next = combination.to_vec();
    for (at, variable) in variables.iter().enumerate() {
        let value = *values.get(at)?;
        if next[*variable] != UNBOUND && next[*variable] != value {
            return None;
        }
        next[*variable] = value;
    }
    Some(next)
}
