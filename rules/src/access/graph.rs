//! The joins of one request from their first lookup on. Each combination and bucket counts the ways that lead to it, so
//! a value that comes or goes touches only what follows from it.

use std::collections::hash_map::Entry;

use foldhash::{HashMap, HashSet};

use crate::{
    eval::too_much_work,
    ir::{Grant, Input, Step},
    resolve::{COMBINATION_WORK, Limits, Reason, Stop, UNBOUND, Values, bind, pick},
};

/// A combination that stays in memory costs more than one that only passes.
const READER_WORK: isize = 4 * COMBINATION_WORK as isize;

/// A view and its parameters: a lookup or a bucket.
pub(super) type Key = (usize, Values);

/// A limit that was passed, and by which of the subscribed streams.
pub(super) struct Excess {
    pub stream: usize,
    pub stop: Stop,
}

/// A grant of one subscription is a run of nodes: one for each lookup step, and one for its buckets.
struct Node {
    stream: usize,
    view: usize,
    /// The variables that name the lookup or bucket.
    parameters: Vec<usize>,
    kind: Kind,
}

enum Kind {
    Lookup { binds: Vec<usize>, forgets: Vec<usize>, readers: isize },
    Bucket { reason: Reason, priority: i32 },
}

#[derive(Default)]
struct Lookup {
    /// With the number of entries that give each.
    values: HashMap<Values, i64>,
    /// The combinations that read it, each at its node, with the ways that lead there.
    readers: HashMap<(usize, Values), isize>,
}

/// The nodes that give a bucket, in order, each with the ways that lead there.
type Ways = Vec<(u32, u32)>;

pub(super) struct Graph {
    limits: Limits,
    nodes: Vec<Node>,
    lookups: HashMap<Key, Lookup>,
    buckets: HashMap<Key, Ways>,
    /// How many lookups have readers, and how many values those have.
    keys: isize,
    results: isize,
    /// Of all lookups.
    readers: isize,
    /// What it would take to build all this anew.
    work: isize,
    /// Lookups that have gained their first reader or lost their last.
    pub touched_lookups: HashSet<Key>,
    /// Buckets whose nodes have changed, and whether they had any before.
    pub touched_buckets: HashMap<Key, bool>,
}

impl Graph {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            nodes: Vec::new(),
            lookups: HashMap::default(),
            buckets: HashMap::default(),
            keys: 0,
            results: 0,
            readers: 0,
            work: 0,
            touched_lookups: HashSet::default(),
            touched_buckets: HashMap::default(),
        }
    }

    /// `starts` are the combinations that the grant's request steps give. Those come before its lookup steps.
    pub fn add_grant(
        &mut self,
        stream: usize,
        grant: &Grant,
        (reason, priority): (Reason, i32),
        starts: Vec<Values>,
    ) -> Result<(), Excess> {
        if starts.is_empty() {
            return Ok(());
        }
        let first = self.nodes.len();
        for Step { input, binds, forgets } in &grant.resolver.steps {
            if let Input::Lookup { view, keys } = input {
                let kind = Kind::Lookup { binds: binds.clone(), forgets: forgets.clone(), readers: 0 };
                self.nodes.push(Node { stream, view: *view, parameters: keys.clone(), kind });
            }
        }
        let parameters = grant.resolver.parameters.clone();
        self.nodes.push(Node { stream, view: grant.view, parameters, kind: Kind::Bucket { reason, priority } });
        starts.into_iter().try_for_each(|start| self.flow(first, start, 1))
    }

    /// The first stream that reads the lookup, if any does.
    pub fn reader_of(&self, key: &Key) -> Option<usize> {
        self.lookups.get(key)?.readers.keys().map(|(node, _)| self.nodes[*node].stream).min()
    }

    pub fn values(&self, key: &Key) -> Vec<Values> {
        self.lookups.get(key).into_iter().flat_map(|lookup| lookup.values.keys().cloned()).collect()
    }

    pub fn entries(&self, key: &Key, value: &Values) -> i64 {
        self.lookups.get(key).and_then(|lookup| lookup.values.get(value)).copied().unwrap_or(0)
    }

    /// About how much memory it takes. A lookup's two maps start at four entries, and a way to a bucket has 8 bytes.
    pub fn bytes(&self) -> usize {
        let lookups = 128 * self.lookups.capacity() + 320 * self.lookups.len();
        let entries = 80 * (self.results + self.readers) as usize;
        let buckets =
            64 * self.buckets.capacity() + 16 * self.buckets.len() + 8 * self.work as usize / COMBINATION_WORK;
        2 * size_of::<Node>() * self.nodes.len() + lookups + entries + buckets
    }

    pub fn has_room_for(&self, results: usize) -> bool {
        results.saturating_add_signed(self.results) <= self.limits.lookup_results
    }

    /// Sets how many entries give a value of a lookup.
    pub fn set(&mut self, key: &Key, value: &Values, entries: i64) -> Result<(), Excess> {
        let Some(lookup) = self.lookups.get_mut(key) else { return Ok(()) };
        let before =
            if entries > 0 { lookup.values.insert(value.clone(), entries) } else { lookup.values.remove(value) };
        let sign = isize::from(entries > 0) - isize::from(before.is_some());
        if sign == 0 || lookup.readers.is_empty() {
            return Ok(());
        }
        self.results += sign;
        // A reader that comes or goes on the way sees the values as they are now, so these are the ones that differ.
        let readers: Vec<_> = lookup.readers.keys().cloned().collect();
        readers.iter().try_for_each(|(node, combination)| self.join(*node, combination, value, sign))
    }

    /// For a lookup with no readers.
    pub fn remove(&mut self, key: &Key) {
        self.lookups.remove(key);
    }

    /// The first node that gives the bucket, which orders buckets by stream.
    pub fn rank(&self, key: &Key) -> Option<usize> {
        Some(self.buckets.get(key)?.first()?.0 as usize)
    }

    pub fn stream_of(&self, node: usize) -> usize {
        self.nodes[node].stream
    }

    /// A bucket's priority and reasons.
    pub fn terms(&self, key: &Key) -> (i32, Vec<Reason>) {
        let (mut lowest, mut reasons) = (i32::MAX, Vec::new());
        for (node, _) in self.buckets.get(key).into_iter().flatten() {
            if let Kind::Bucket { reason, priority } = self.nodes[*node as usize].kind {
                lowest = lowest.min(priority);
                reasons.push(reason);
            }
        }
        reasons.dedup();
        (lowest, reasons)
    }

    /// Negative work is given back.
    pub fn spend(&mut self, stream: usize, work: isize) -> Result<(), Excess> {
        self.work += work;
        let stop = if self.work as usize > self.limits.work_max() {
            Stop::Fault(too_much_work())
        } else if !self.has_room_for(0) || self.keys as usize > self.limits.keys_max() {
            Stop::TooManyLookupResults
        } else if self.buckets.len() > self.limits.buckets {
            Stop::TooManyBuckets
        } else {
            return Ok(());
        };
        Err(Excess { stream, stop })
    }

    /// Adds or takes away what a reader makes of one value.
    fn join(&mut self, node: usize, combination: &[u32], value: &[u32], sign: isize) -> Result<(), Excess> {
        self.spend(self.nodes[node].stream, sign * COMBINATION_WORK as isize)?;
        let Kind::Lookup { binds, forgets, .. } = &self.nodes[node].kind else { return Ok(()) };
        let Some(mut next) = bind(combination, binds, value) else { return Ok(()) };
        forgets.iter().for_each(|variable| next[*variable] = UNBOUND);
        self.flow(node + 1, next, sign)
    }

    /// Adds or takes away one way for a combination to reach a node.
    fn flow(&mut self, node: usize, combination: Values, sign: isize) -> Result<(), Excess> {
        let Node { stream, view, parameters, kind } = &mut self.nodes[node];
        let (stream, key) = (*stream, (*view, pick(&combination, parameters)));
        let Kind::Lookup { readers, .. } = kind else {
            self.count_way(node as u32, key, sign);
            return self.spend(stream, sign * COMBINATION_WORK as isize);
        };
        let lookup = self.lookups.entry(key.clone()).or_default();
        let had_readers = !lookup.readers.is_empty();
        match lookup.readers.entry((node, combination.clone())) {
            Entry::Vacant(reader) => _ = reader.insert(sign),
            Entry::Occupied(reader) if *reader.get() + sign == 0 => _ = reader.remove(),
            Entry::Occupied(mut reader) => {
                *reader.get_mut() += sign;
                return Ok(());
            }
        }
        *readers += sign;
        self.readers += sign;
        if *readers as usize > self.limits.combinations_max() {
            return Err(Excess { stream, stop: Stop::TooManyBuckets });
        }
        if had_readers == lookup.readers.is_empty() {
            self.keys += sign;
            self.results += sign * lookup.values.len() as isize;
            self.touched_lookups.insert(key);
        }
        let values: Vec<_> = lookup.values.keys().cloned().collect();
        self.spend(stream, sign * READER_WORK)?;
        values.iter().try_for_each(|value| self.join(node, &combination, value, sign))
    }

    fn count_way(&mut self, node: u32, key: Key, sign: isize) {
        let ways = self.buckets.entry(key.clone()).or_insert_with(|| Vec::with_capacity(1));
        let was_granted = !ways.is_empty();
        match ways.binary_search_by_key(&node, |(node, _)| *node) {
            Err(place) => ways.insert(place, (node, 1)),
            Ok(place) if ways[place].1 == 1 && sign < 0 => _ = ways.remove(place),
            Ok(place) => return ways[place].1 = ways[place].1.saturating_add_signed(sign as i32),
        }
        if ways.is_empty() {
            self.buckets.remove(&key);
        }
        self.touched_buckets.entry(key).or_insert(was_granted);
    }
}
