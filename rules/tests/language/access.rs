//! Access that is kept current must grant what resolving anew does.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use sakia_rules::{
    Access, Bucket, Document, Limits, Output, Request, ResolveError, Resolved, Rules, ViewKind, compile_stored,
};
use serde_json::{Value, json};

use crate::naive::{COLLECTIONS, queries, records};
use crate::support::{LIMITS, ann, collection, config, raw, request, rules, stream};

type Name = [u8; 32];
/// For each lookup and value, the entries that give it.
type Entries = BTreeMap<(Name, String), i64>;
type Buckets = BTreeMap<(usize, String), Bucket>;

fn name_of(view: usize, parameters: &str) -> Name {
    *blake3::hash(format!("{view}{parameters}").as_bytes()).as_bytes()
}

fn entries(rules: &Rules, documents: &[(&str, Value)]) -> Entries {
    let mut entries = Entries::new();
    for (index, view) in rules.views().iter().enumerate().filter(|(_, view)| view.kind() == ViewKind::Lookup) {
        for (name, document) in documents {
            let mut output = Output::default();
            view.evaluate(&collection(name), &Document::new(raw(document).as_bytes(), 0), &mut output);
            for row in output.rows() {
                *entries.entry((name_of(index, row.parameters), row.data.into())).or_default() += 1;
            }
        }
    }
    entries
}

/// What a connection keeps.
struct Client {
    access: Access<Name>,
    heard: Entries,
    buckets: Buckets,
    watched: BTreeSet<Name>,
    reads: usize,
}

impl Client {
    fn new(rules: &Rules, request: &Request, limits: Limits) -> Result<Self, ResolveError> {
        let (access, _) = Access::new(rules, request, limits)?;
        Ok(Self { access, heard: Entries::new(), buckets: Buckets::new(), watched: BTreeSet::new(), reads: 0 })
    }

    /// Of a stale lookup, it hears changes that are wrong.
    fn hear(&mut self, now: &Entries, is_stale: impl Fn(&Name) -> bool) -> Result<(), ResolveError> {
        let count = |entries: &Entries, key| entries.get(key).copied().unwrap_or(0);
        let all: BTreeSet<_> = self.heard.keys().chain(now.keys()).collect();
        let changes = all.into_iter().map(|key| {
            (key.0, key.1.as_str(), if is_stale(&key.0) { 1 } else { count(now, key) - count(&self.heard, key) })
        });
        self.access.hear(self.watched.iter().copied().filter(&is_stale), changes.filter(|change| change.2 != 0))?;
        self.heard = now.clone();
        Ok(())
    }

    /// Stops after so many reads, as when a checkpoint has moved.
    fn resolve(&mut self, reads_max: usize) -> Result<(), ResolveError> {
        self.reads = 0;
        while !self.access.is_resolved() {
            match self.access.resolve(name_of)? {
                Resolved::Missing { keys, new } => {
                    new.into_iter().for_each(|name| assert!(self.watched.insert(name)));
                    if self.reads == reads_max {
                        break;
                    }
                    let found = self.heard.iter().filter(|((name, _), _)| keys.contains(name));
                    let found = found.map(|((name, value), entries)| (*name, value.clone(), *entries));
                    self.access.fill(&keys, &found.take(self.access.read_limit()).collect::<Vec<_>>())?;
                    self.reads += 1;
                }
                Resolved::Granted(regrant) => {
                    regrant.unused.iter().for_each(|name| assert!(self.watched.remove(name)));
                    regrant.revoked.iter().for_each(|bucket| assert!(self.buckets.remove(bucket).is_some()));
                    self.buckets.extend(by_key(regrant.granted));
                }
            }
        }
        Ok(())
    }
}

fn by_key(buckets: Vec<Bucket>) -> Buckets {
    buckets.into_iter().map(|bucket| ((bucket.view, bucket.parameters.clone()), bucket)).collect()
}

/// The buckets and the lookups that they depend on, or `None` past a limit.
fn anew(rules: &Rules, request: &Request, limits: Limits, entries: &Entries) -> Option<(Buckets, BTreeSet<Name>)> {
    let mut asked = BTreeSet::new();
    let resolution = rules.resolve(request, limits, &mut |view, parameters| {
        let name = name_of(view, parameters);
        asked.insert(name);
        Some(entries.keys().filter(|(of, _)| *of == name).map(|(_, value)| value.clone()).collect())
    });
    Some((by_key(resolution.ok()?.buckets), asked))
}

#[test]
fn after_any_changes_it_grants_and_refuses_as_a_full_resolution_does() {
    let queries = || prop::collection::vec(queries(), 1..3);
    let write = (0..9usize, prop::option::weighted(0.8, records()));
    // The writes, which lookups go stale, and how many reads succeed.
    let checkpoint = (prop::collection::vec(write, 1..6), prop_oneof![Just(0), any::<u8>()], 0..8usize);
    let limits = prop_oneof![3 => Just(LIMITS), 1 => (2..9usize, 2..9usize).prop_map(|(buckets, lookup_results)| Limits { buckets, lookup_results })];
    let checkpoints = prop::collection::vec(checkpoint, 12);
    proptest!(config(400), |(own in queries(), asked in queries(), claims in records(), limits in limits, checkpoints in checkpoints)| {
        let streams = json!({"asked": {"queries": ([&asked[..], &own[..1]].concat())}, "own": {"auto_subscribe": true, "queries": own}});
        let text = json!({"config": {"edition": 3}, "streams": streams}).to_string();
        let Some(rules) = compile_stored(&text).rules else { return Err(TestCaseError::reject("too many branches")) };
        let request = request(&json!({"claims": claims, "subscriptions": [{"stream": "asked", "priority": 1}]}));
        let mut documents = BTreeMap::new();
        let mut connected = None;
        for (writes, stale_below, reads_max) in checkpoints {
            for (id, record) in writes {
                documents.remove(&id);
                documents.extend(record.map(|record| (id, (COLLECTIONS[id % 3], record))));
            }
            let entries = entries(&rules, &documents.values().cloned().collect::<Vec<_>>());
            let expected = anew(&rules, &request, limits, &entries);
            // A client that was refused connects again.
            let client = connected.take().map_or_else(|| Client::new(&rules, &request, limits), Ok);
            connected = client.ok().and_then(|mut client| {
                client.hear(&entries, |name| name[0] < stale_below).and_then(|()| client.resolve(reads_max)).ok()?;
                Some(client)
            });
            if connected.as_ref().is_none_or(|client| client.access.is_resolved()) {
                let kept = connected.as_ref().map(|client| (client.buckets.clone(), client.watched.clone()));
                prop_assert_eq!(kept, expected, "{}", text);
            }
        }
    });
}

/// Goes to `stored`, which is "member>team" and "team>list" pairs, and tells what happened.
fn outcome(client: &mut Client, rules: &Rules, stored: &str) -> String {
    let document = |pair: &str| match pair.split_once('>').unwrap() {
        (member @ ("ann" | "bea"), team) => ("members", json!({"member": member, "team": team})),
        (team, list) => ("lists", json!({"team": team, "list": list})),
    };
    let entries = entries(rules, &stored.split_whitespace().map(document).collect::<Vec<_>>());
    match client.hear(&entries, |_| false).and_then(|()| client.resolve(usize::MAX)) {
        Ok(()) => format!("{} buckets, {} reads, {} watched", client.buckets.len(), client.reads, client.watched.len()),
        Err(ResolveError::TooManyBuckets { stream, .. }) => format!("too many buckets in {stream}"),
        Err(ResolveError::TooManyLookupResults { stream, .. }) => format!("too many results in {stream}"),
        Err(error) => panic!("{error}"),
    }
}

fn nested() -> (Rules, Client) {
    let rules = rules(&stream(
        "SELECT * FROM t WHERE list IN (SELECT list FROM lists WHERE team IN (SELECT team FROM members WHERE member = auth.user_id()))",
    ));
    let client = Client::new(&rules, &request(&ann()), Limits { buckets: 3, lookup_results: 5 }).unwrap();
    (rules, client)
}

#[test]
fn each_level_takes_one_read_only_new_lookups_are_read_and_a_limit_refuses_rather_than_cuts() {
    for (history, expected) in [
        (&["bea>red red>a"][..], "0 buckets, 1 reads, 1 watched"),
        (&["ann>red ann>blue red>a blue>a blue>b"], "2 buckets, 2 reads, 3 watched"),
        (&["ann>red red>a red>b red>c red>d"], "too many buckets in main"),
        (&["ann>t ann>u ann>v ann>w ann>x ann>y ann>z"], "too many results in main"),
        (&["ann>red red>a", "ann>red red>a red>b"], "2 buckets, 0 reads, 2 watched"),
        (&["ann>red red>a blue>b", "ann>red ann>blue red>a blue>b"], "2 buckets, 1 reads, 3 watched"),
        (&["ann>red ann>red red>a", "ann>red red>a"], "1 buckets, 0 reads, 2 watched"),
        (&["ann>red red>a", "red>a red>b"], "0 buckets, 0 reads, 1 watched"),
        (&["ann>red red>a red>b red>c", "ann>red red>d red>e red>f"], "3 buckets, 0 reads, 2 watched"),
    ] {
        let (rules, mut client) = nested();
        let outcomes: Vec<_> = history.iter().map(|stored| outcome(&mut client, &rules, stored)).collect();
        assert_eq!(outcomes[history.len() - 1], expected, "{history:?}");
    }
}

#[test]
fn a_loss_that_does_not_fit_what_was_read_has_the_lookup_read_again() {
    let (rules, mut client) = nested();
    outcome(&mut client, &rules, "ann>red red>a");
    client.heard.values_mut().for_each(|entries| *entries += 2);
    assert_eq!(outcome(&mut client, &rules, "ann>red red>a"), "1 buckets, 2 reads, 2 watched");
}

#[test]
fn long_names_and_cross_products_are_refused() {
    let client = request(&json!({"claims": {"list": Vec::from_iter(0..5000), "long": "x".repeat(1 << 20)}}));
    for condition in [
        "a IN auth.parameter('list') AND b IN auth.parameter('list')",
        "a IN auth.parameter('list') AND b = auth.parameter('long')",
        "a IN (SELECT a FROM u WHERE k IN auth.parameter('list') AND l = auth.parameter('long'))",
    ] {
        let rules = rules(&stream(&format!("SELECT * FROM t WHERE {condition}")));
        let resolved = Access::new(&rules, &client, LIMITS).and_then(|(mut access, _)| access.resolve(name_of));
        assert!(resolved.is_err(), "{condition}");
    }
}
