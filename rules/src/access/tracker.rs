//! Which lookups a request needs read, and how its buckets differ once they are.

use std::{hash::Hash, mem::take};

use foldhash::{HashMap, HashSet};

use super::graph::{Excess, Graph, Key};
use crate::{
    interner::Interner,
    ir::Input,
    resolve::{Bucket, Join, Limits, Request, ResolveError, Stop, Subscribed, TEXT_WORK, Values},
    rules::Rules,
};

#[derive(Debug)]
pub enum Resolved<K> {
    Granted(Regrant<K>),
    /// Read these lookups, `fill` them in and resolve again. Each level of subquery takes one round.
    Missing {
        keys: Vec<K>,
        /// Those among them that it did not depend on before.
        new: Vec<K>,
    },
}

/// How a grant differs from the one before.
#[derive(Debug)]
pub struct Regrant<K> {
    /// The buckets that are new, or may have another priority or other reasons. By stream, then by parameters.
    pub granted: Vec<Bucket>,
    /// Each as its view and parameters.
    pub revoked: Vec<(usize, String)>,
    /// The lookups that it no longer depends on.
    pub unused: Vec<K>,
}

/// Gives what [`Rules::resolve`] gives, as differences. `K` is what the caller names a lookup by. An error is final.
pub struct Access<K> {
    limits: Limits,
    /// Of the subscribed streams, for errors.
    streams: Vec<String>,
    interner: Interner,
    graph: Graph,
    /// The lookups that the caller has been told of, both ways.
    keys: HashMap<K, Key>,
    names: HashMap<Key, K>,
    unread: HashSet<K>,
    /// Values that have left a lookup. They keep their numbers until nothing that was touched refers to them.
    left: Vec<Values>,
    is_resolved: bool,
}

impl<K: Copy + Eq + Hash> Access<K> {
    /// Also gives the streams that are subscribed. Neither the rules nor the request is needed again.
    pub fn new(rules: &Rules, request: &Request, limits: Limits) -> Result<(Self, Vec<Subscribed>), ResolveError> {
        let mut graph = Graph::new(limits);
        let mut no_lookups = |_, _: &str| None;
        let mut join = Join::new(limits, &mut no_lookups);
        let streams = join.subscribe_all(&rules.streams, request, |join, stream, grant, terms| {
            let steps = grant.resolver.steps.iter().take_while(|step| matches!(step.input, Input::Request(_)));
            let starts = join.run(grant.resolver.variables, steps)?;
            graph.add_grant(stream, grant, terms, starts).map_err(|excess| match excess.stop {
                // Only work can run out here, and that must not pass for a fault of one branch.
                Stop::Fault(_) => Stop::TooManyBuckets,
                stop => stop,
            })
        })?;
        let names = streams.iter().map(|stream| stream.name.clone()).collect();
        Ok((Self { streams: names, interner: join.into_interner(), graph, ..Self::empty(limits) }, streams))
    }

    fn empty(limits: Limits) -> Self {
        Self {
            limits,
            streams: Vec::new(),
            interner: Interner::default(),
            graph: Graph::new(limits),
            keys: HashMap::default(),
            names: HashMap::default(),
            unread: HashSet::default(),
            left: Vec::new(),
            is_resolved: false,
        }
    }

    /// Whether the last grant still holds.
    pub fn is_resolved(&self) -> bool {
        self.is_resolved
    }

    /// The lookups that it depends on.
    pub fn lookups(&self) -> impl Iterator<Item = K> {
        self.keys.keys().copied()
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        let names = (2 * size_of::<(K, Key)>() + 48) * self.keys.capacity();
        self.graph.bytes() + self.interner.bytes() + names + 64 * self.streams.len()
    }

    pub fn lookup_count(&self) -> usize {
        self.keys.len()
    }

    pub fn depends_on(&self, name: &K) -> bool {
        self.keys.contains_key(name)
    }

    /// How many values to read at most: one more than is allowed.
    pub fn read_limit(&self) -> usize {
        self.limits.lookup_results.saturating_add(1)
    }

    /// Takes in the way from one checkpoint to another. `stale` lookups may have changed in any way. Of the others,
    /// `changes` has each value once, with how many more entries give it.
    pub fn hear<'v>(
        &mut self,
        stale: impl Iterator<Item = K>,
        changes: impl Iterator<Item = (K, &'v str, i64)>,
    ) -> Result<(), ResolveError> {
        // Losses go first, so that no limit is passed on the way that the end would not pass.
        let (losses, gains): (Vec<_>, Vec<_>) = changes.partition(|(.., entries)| *entries < 0);
        for name in stale {
            self.forget(name)?;
        }
        losses.into_iter().chain(gains).try_for_each(|(name, value, entries)| self.change(name, value, entries))
    }

    /// `found` are the distinct values under the `missing` keys, each with how many entries give it.
    pub fn fill(&mut self, missing: &[K], found: &[(K, String, i64)]) -> Result<(), ResolveError> {
        // A read that reached its limit is not whole, and ends here.
        if let Some((name, ..)) = found.last().filter(|_| !self.graph.has_room_for(found.len())) {
            let stream = self.keys.get(name).and_then(|key| self.graph.reader_of(key)).unwrap_or(0);
            return Err(self.error(Excess { stream, stop: Stop::TooManyLookupResults }));
        }
        missing.iter().for_each(|name| _ = self.unread.remove(name));
        found.iter().try_for_each(|(name, value, entries)| self.change(*name, value, *entries))
    }

    /// `name_of` names the lookup for a view of the rules and some parameters.
    pub fn resolve(&mut self, name_of: impl Fn(usize, &str) -> K) -> Result<Resolved<K>, ResolveError> {
        let new = self.name_lookups(name_of).map_err(|excess| self.error(excess))?;
        let is_needed = |name: &K| self.keys.get(name).is_some_and(|key| self.graph.reader_of(key).is_some());
        let keys: Vec<K> = self.unread.iter().copied().filter(is_needed).collect();
        if !keys.is_empty() {
            return Ok(Resolved::Missing { keys, new });
        }
        let regrant = self.settle().map_err(|excess| self.error(excess))?;
        if self.keys.is_empty() {
            // Nothing can change any more, so nothing is kept.
            *self = Self::empty(self.limits);
        }
        self.is_resolved = true;
        Ok(Resolved::Granted(regrant))
    }

    fn error(&self, Excess { stream, stop }: Excess) -> ResolveError {
        stop.in_stream(self.streams.get(stream).cloned().unwrap_or_default(), self.limits)
    }

    fn forget(&mut self, name: K) -> Result<(), ResolveError> {
        let Some(key) = self.keys.get(&name).cloned() else { return Ok(()) };
        self.is_resolved = false;
        self.unread.insert(name);
        for value in self.graph.values(&key) {
            self.graph.set(&key, &value, 0).map_err(|excess| self.error(excess))?;
            self.left.push(value);
        }
        Ok(())
    }

    fn change(&mut self, name: K, value: &str, gained: i64) -> Result<(), ResolveError> {
        let Some(key) = self.keys.get(&name).filter(|_| !self.unread.contains(&name)) else { return Ok(()) };
        self.is_resolved = false;
        let value = self.interner.numbers(value);
        let before = self.graph.entries(key, &value);
        let after = before.saturating_add(gained);
        if after < 0 {
            // It does not fit what was read, so that is in doubt.
            self.left.push(value);
            return self.forget(name);
        }
        self.graph.set(key, &value, after).map_err(|excess| self.error(excess))?;
        // A lookup holds each of its values' numbers once.
        let spare = 1 + usize::from(before > 0) - usize::from(after > 0);
        self.left.extend(std::iter::repeat_n(value, spare));
        Ok(())
    }

    fn name_lookups(&mut self, name_of: impl Fn(usize, &str) -> K) -> Result<Vec<K>, Excess> {
        let mut new = Vec::new();
        let unnamed = self.graph.touched_lookups.iter().filter(|key| !self.names.contains_key(*key));
        let unnamed: Vec<_> = unnamed.filter_map(|key| Some((key.clone(), self.graph.reader_of(key)?))).collect();
        for (key, stream) in unnamed {
            let parameters = self.interner.array(&key.1);
            self.graph.spend(stream, text_work(&parameters))?;
            let name = name_of(key.0, &parameters);
            self.names.insert(key.clone(), name);
            self.keys.insert(name, key);
            self.unread.insert(name);
            new.push(name);
        }
        Ok(new)
    }

    /// Lets go of what is no longer needed, and tells what has changed.
    fn settle(&mut self) -> Result<Regrant<K>, Excess> {
        let unused = self.drop_unused()?;
        let (mut ranked, mut revoked) = (Vec::new(), Vec::new());
        for (key, was_granted) in take(&mut self.graph.touched_buckets) {
            match self.graph.rank(&key) {
                Some(rank) => ranked.push((rank, key, was_granted)),
                None if was_granted => {
                    let parameters = self.interner.array(&key.1);
                    self.graph.spend(0, -text_work(&parameters))?;
                    revoked.push((key.0, parameters));
                }
                None => {}
            }
        }
        let mut granted = Vec::with_capacity(ranked.len());
        for (rank, key, was_granted) in ranked {
            let parameters = self.interner.array(&key.1);
            if !was_granted {
                self.graph.spend(self.graph.stream_of(rank), text_work(&parameters))?;
            }
            let (priority, reasons) = self.graph.terms(&key);
            granted.push((rank, Bucket { view: key.0, parameters, priority, reasons }));
        }
        granted.sort_unstable_by(|a, b| (a.0, &a.1.parameters).cmp(&(b.0, &b.1.parameters)));
        take(&mut self.left).iter().for_each(|value| self.interner.release(value));
        Ok(Regrant { granted: granted.into_iter().map(|(_, bucket)| bucket).collect(), revoked, unused })
    }

    fn drop_unused(&mut self) -> Result<Vec<K>, Excess> {
        let mut unused = Vec::new();
        for key in take(&mut self.graph.touched_lookups) {
            if self.graph.reader_of(&key).is_some() {
                continue;
            }
            self.left.extend(self.graph.values(&key));
            self.graph.remove(&key);
            if let Some(name) = self.names.remove(&key) {
                self.keys.remove(&name);
                self.graph.spend(0, -text_work(&self.interner.array(&key.1)))?;
                unused.push(name);
            }
        }
        // Whatever is still unread was unused.
        self.unread = HashSet::default();
        Ok(unused)
    }
}

fn text_work(text: &str) -> isize {
    (text.len() * TEXT_WORK) as isize
}
