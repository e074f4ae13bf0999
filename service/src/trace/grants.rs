//! The buckets of one device at one checkpoint.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use sakia_common::deployed::Deployed;
use sakia_rules::{Access, Bucket, Limits, Reason, Request, Resolution, ResolveError, Resolved, Wanted};
use sakia_storage::{BucketKey, Checkpoint, LookupKey, ServeStore};
use sakia_sync::refusal::excerpt;

pub struct Grants<'a> {
    deployed: &'a Deployed,
    request: &'a Request,
    limits: Limits,
    resolution: Resolution,
    /// Where each bucket is in the resolution.
    places: HashMap<BucketKey, usize>,
    lookups: HashMap<LookupKey, Arc<[String]>>,
}

impl<'a> Grants<'a> {
    /// The inner error is why the device's own sync request would be refused.
    pub async fn read(
        store: &ServeStore,
        checkpoint: &Checkpoint,
        deployed: &'a Deployed,
        request: &'a Request,
        limits: Limits,
    ) -> Result<Result<Self, ResolveError>, sakia_storage::Error> {
        let (mut access, streams) = match Access::new(&deployed.rules, request, limits) {
            Ok(subscribed) => subscribed,
            Err(error) => return Ok(Err(error)),
        };
        let mut lookups: HashMap<LookupKey, Vec<String>> = HashMap::new();
        let resolution = loop {
            let filled = match access.resolve(|view, parameters| deployed.key(view, parameters).as_lookup()) {
                Ok(Resolved::Granted(regrant)) => break Resolution { buckets: regrant.granted, streams },
                Ok(Resolved::Missing { keys, .. }) => {
                    let found = store.lookups(checkpoint, &keys, access.read_limit()).await?;
                    found.iter().for_each(|(key, value, _)| lookups.entry(*key).or_default().push(value.clone()));
                    access.fill(&keys, &found)
                }
                Err(error) => Err(error),
            };
            if let Err(error) = filled {
                return Ok(Err(error));
            }
        };
        let keys = resolution.buckets.iter().map(|bucket| deployed.key(bucket.view, &bucket.parameters).as_bucket());
        let places = keys.zip(0..).collect();
        let lookups = lookups.into_iter().map(|(key, values)| (key, values.into())).collect();
        Ok(Ok(Self { deployed, request, limits, resolution, places, lookups }))
    }

    pub fn buckets(&self) -> &[Bucket] {
        &self.resolution.buckets
    }

    /// The streams through which the device has the bucket. Streams with equal plans share their buckets.
    pub fn streams_of(&self, bucket: &Bucket) -> BTreeSet<&str> {
        let name = |reason: &Reason| match *reason {
            Reason::Default(index) => self.resolution.streams[index].name.as_str(),
            Reason::Subscription(index) => self.request.subscriptions[index].stream.as_str(),
        };
        bucket.reasons.iter().map(name).collect()
    }

    pub fn key(&self, bucket: &Bucket) -> BucketKey {
        self.deployed.key(bucket.view, &bucket.parameters).as_bucket()
    }

    /// The device's bucket with this key, if it has one.
    pub fn bucket(&self, key: BucketKey) -> Option<&Bucket> {
        self.places.get(&key).map(|place| &self.buckets()[*place])
    }

    pub fn denials(&self, wanted: Wanted) -> Vec<String> {
        self.deployed.rules.denials(wanted, self.request, self.limits, &mut |view, parameters| {
            self.lookups.get(&self.deployed.key(view, parameters).as_lookup()).cloned()
        })
    }

    /// What a device only logs, or is never told.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = BTreeSet::new();
        for stream in &self.resolution.streams {
            warnings.extend(stream.errors.iter().map(|(_, error)| format!("Stream `{}`: {error}", stream.name)));
        }
        let known: Vec<_> = self.deployed.rules.streams().iter().map(|stream| stream.name.as_str()).collect();
        for subscription in self.request.subscriptions.iter().filter(|each| !known.contains(&each.stream.as_str())) {
            let name = excerpt(&subscription.stream);
            warnings.insert(format!("The active rules have no stream {name:?}, only {}.", known.join(", ")));
        }
        warnings.into_iter().collect()
    }
}
