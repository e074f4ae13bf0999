//! Which buckets a request is granted, given the lookups that have been read for it. No I/O.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use sakia_rules::{Limits, Request, Resolution, ResolveError, Rules};
use sakia_storage::LookupKey;

#[derive(Debug)]
pub enum Resolved {
    Granted {
        resolution: Resolution,
        /// The lookups that it no longer depends on.
        unused: Vec<LookupKey>,
    },
    /// Read these lookups, `fill` them in and resolve again. Each level of subquery takes one round.
    Missing {
        keys: Vec<LookupKey>,
        /// Those among them that it did not depend on before.
        new: Vec<LookupKey>,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Resolved,
    Outdated,
    /// The last read passed the limit, so its values are not whole.
    CutShort,
}

pub struct Access {
    request: Request,
    limits: Limits,
    /// The lookups that the buckets depend on. `None` must be read.
    lookups: HashMap<LookupKey, Option<Arc<[String]>>>,
    standing: Standing,
}

impl Access {
    pub fn new(request: Request, limits: Limits) -> Self {
        Self { request, limits, lookups: HashMap::default(), standing: Standing::Outdated }
    }

    /// Whether the last grant still holds.
    pub fn is_resolved(&self) -> bool {
        self.standing == Standing::Resolved
    }

    /// The lookups that it depends on, with their values where they are known.
    pub fn lookups(&self) -> impl Iterator<Item = (LookupKey, Option<&[String]>)> {
        self.lookups.iter().map(|(key, values)| (*key, values.as_deref()))
    }

    pub fn depends_on(&self, key: &LookupKey) -> bool {
        self.lookups.contains_key(key)
    }

    /// For a lookup that may have changed.
    pub fn forget(&mut self, key: &LookupKey) {
        if let Some(values) = self.lookups.get_mut(key) {
            *values = None;
            self.standing = Standing::Outdated;
        }
    }

    /// `key_of` gives the key for a view of the rules and some parameters.
    pub fn resolve(
        &mut self,
        rules: &Rules,
        key_of: impl Fn(usize, &str) -> LookupKey,
    ) -> Result<Resolved, ResolveError> {
        let mut used = HashSet::default();
        let mut missing = Vec::new();
        let resolution = rules.resolve(&self.request, self.limits, &mut |view, parameters| {
            let key = key_of(view, parameters);
            let values = self.lookups.get(&key).cloned().flatten();
            if used.insert(key) && values.is_none() {
                missing.push(key);
            }
            values
        });
        if self.standing == Standing::CutShort {
            // The rules' own error names the stream, so it is preferred.
            resolution?;
            return Err(ResolveError::TooManyLookupResults {
                stream: String::new(),
                limit: self.limits.lookup_results,
            });
        }
        if !missing.is_empty() {
            let new: Vec<LookupKey> = missing.iter().copied().filter(|key| !self.depends_on(key)).collect();
            self.lookups.extend(new.iter().map(|key| (*key, None)));
            return Ok(Resolved::Missing { keys: missing, new });
        }
        let resolution = resolution?;
        let unused = self.lookups.extract_if(|key, _| !used.contains(key)).map(|(key, _)| key).collect();
        self.standing = Standing::Resolved;
        Ok(Resolved::Granted { resolution, unused })
    }

    /// How many values to read at most: one more than is allowed.
    pub fn read_limit(&self) -> usize {
        self.limits.lookup_results.saturating_add(1)
    }

    /// `found` are the values under the `missing` keys.
    pub fn fill(&mut self, missing: &[LookupKey], found: Vec<(LookupKey, String)>) {
        if found.len() > self.limits.lookup_results {
            self.standing = Standing::CutShort;
        }
        let mut values: HashMap<LookupKey, Vec<String>> = missing.iter().map(|key| (*key, Vec::new())).collect();
        for (key, value) in found {
            values.entry(key).or_default().push(value);
        }
        self.lookups.extend(values.into_iter().map(|(key, values)| (key, Some(values.into()))));
    }
}

#[cfg(test)]
mod tests {
    use sakia_storage::{ViewId, ViewKey};
    use serde_json::{Map, json};

    use super::*;

    const RULES: &str = "
config: { edition: 3 }
streams:
  items:
    auto_subscribe: true
    query: SELECT _id AS id FROM items WHERE list IN (SELECT _id FROM lists WHERE team IN
      (SELECT team FROM members WHERE member = auth.user_id()))
";

    fn key_of(_view: usize, parameters: &str) -> LookupKey {
        ViewKey::new(ViewId(1), parameters).as_lookup()
    }

    fn access() -> Access {
        let claims = json!({ "sub": "ann" }).as_object().unwrap().clone();
        let request = Request { claims, parameters: Map::new(), include_defaults: true, subscriptions: Vec::new() };
        Access::new(request, Limits { buckets: 3, lookup_results: 5 })
    }

    /// Resolves against `stored`, which is "key>value" pairs, and tells what happened.
    fn outcome(access: &mut Access, stored: &str) -> String {
        let rules = sakia_rules::compile(RULES).rules.unwrap();
        let pairs = stored.split_whitespace().map(|pair| pair.split_once('>').unwrap());
        let stored: Vec<_> = pairs.map(|(key, value)| (key_of(0, &json!([key]).to_string()), json!([value]))).collect();
        let mut reads = 0;
        loop {
            match access.resolve(&rules, key_of) {
                Ok(Resolved::Missing { keys, .. }) => {
                    let found = stored.iter().filter(|(key, _)| keys.contains(key)).take(access.read_limit());
                    let found = found.map(|(key, value)| (*key, value.to_string())).collect();
                    access.fill(&keys, found);
                    reads += 1;
                }
                Ok(Resolved::Granted { resolution, unused }) => {
                    return format!("{} buckets, {reads} reads, {} unused", resolution.buckets.len(), unused.len());
                }
                Err(ResolveError::TooManyBuckets { .. }) => return "too many buckets".into(),
                Err(ResolveError::TooManyLookupResults { .. }) => return "too many results".into(),
                Err(error) => panic!("{error}"),
            }
        }
    }

    #[test]
    fn each_level_takes_one_read_and_a_limit_refuses_rather_than_cuts() {
        for (stored, expected) in [
            ("bea>red red>a", "0 buckets, 1 reads, 0 unused"),
            ("ann>red ann>blue red>a blue>a blue>b", "2 buckets, 2 reads, 0 unused"),
            ("ann>red red>a red>b red>c red>d", "too many buckets"),
            ("ann>t ann>u ann>v ann>w ann>x ann>y ann>z", "too many results"),
        ] {
            assert_eq!(outcome(&mut access(), stored), expected, "{stored}");
        }
    }

    #[test]
    fn only_a_lookup_that_it_depends_on_outdates_a_grant_and_is_read_again() {
        let mut access = access();
        outcome(&mut access, "ann>red ann>blue red>a blue>b");
        access.forget(&key_of(0, r#"["bea"]"#));
        assert!(access.is_resolved());
        access.forget(&key_of(0, r#"["ann"]"#));
        assert!(!access.is_resolved());
        assert_eq!(outcome(&mut access, "ann>red red>a blue>b"), "1 buckets, 1 reads, 1 unused");
    }
}
