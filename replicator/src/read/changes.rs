//! The change stream's versions, evaluated.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use sakia_source::{Changes, Error, Feed, Namespace, Passed, Reshape, Source, Time};
use sakia_storage::{CollectionId, DocumentKey};

use crate::metrics::Metrics;
use crate::plan::Plan;
use crate::rows::{self, Evaluated, Input, Target};

/// The rows of one commit of changes. Larger batches give longer segments, and cost memory several times over.
pub const BATCH_BYTES: usize = 12 << 20;

/// Evaluated changes.
pub struct ChangeBatch {
    pub evaluated: Vec<Evaluated>,
    /// The versions of those documents that a limit ranks.
    pub ranked: Vec<(DocumentKey, Input)>,
    /// No version is later than this.
    pub as_of: Time,
    /// Collections that are seen for the first time.
    pub appeared: Vec<Arc<Target>>,
    /// `None` if the position moves only with a later batch.
    pub passed: Option<Passed>,
    pub read_at: Instant,
    /// The rules' clock does not pass this, whatever the cluster time says.
    pub real_time: Time,
}

impl ChangeBatch {
    pub fn closed(&self) -> Option<Time> {
        self.passed.as_ref()?.closed
    }

    /// In whole seconds, how long ago its last change was made. Zero if MongoDB has no more.
    pub fn trails_by(&self) -> Duration {
        let time = self.passed.as_ref().filter(|passed| !passed.is_head).map(|passed| passed.position.time());
        Duration::from_secs(time.map_or(0, |time| self.real_time.seconds().saturating_sub(time.seconds())).into())
    }

    pub fn reshapes(&self) -> &[Reshape] {
        self.passed.as_ref().map_or(&[], |passed| &passed.reshapes)
    }
}

/// The collections that have an id. While a session runs, only this gives out new ones.
pub struct Targets {
    plan: Arc<Plan>,
    known: HashMap<Arc<Namespace>, Arc<Target>>,
    next_id: CollectionId,
    appeared: Vec<Arc<Target>>,
}

impl Targets {
    pub fn new(plan: Arc<Plan>, known: impl Iterator<Item = Target>, next_id: CollectionId) -> Self {
        let known = known.map(|target| (target.namespace.clone(), Arc::new(target))).collect();
        Self { plan, known, next_id, appeared: Vec::new() }
    }

    /// `None` if no view reads it.
    fn of(&mut self, namespace: &Namespace) -> Option<Arc<Target>> {
        if let Some(known) = self.known.get(namespace) {
            return Some(known.clone()).filter(|known| known.is_read());
        }
        let target = Arc::new(Target::new(&self.plan, self.next_id, namespace.clone()));
        if !target.is_read() {
            return None;
        }
        self.next_id = self.next_id.next();
        self.known.insert(target.namespace.clone(), target.clone());
        self.appeared.push(target.clone());
        Some(target)
    }
}

pub fn follow(
    source: Source,
    mut changes: Feed<Changes>,
    mut targets: Targets,
    metrics: Arc<Metrics>,
) -> Feed<ChangeBatch> {
    Feed::spawn(async move |outlet| {
        loop {
            let Changes { versions, as_of, mut passed, transactions } = changes.next().await?;
            let read_at = Instant::now();
            metrics.count_read(versions.iter().map(|version| version.bson.len()));
            metrics.transactions_replicated.inc_by(transactions as u64);

            let mut inputs = Vec::with_capacity(versions.len());
            for version in versions {
                let target = targets.of(&version.namespace);
                inputs.extend(target.map(|target| Input { target, bson: version.bson, existence: version.existence }));
            }
            for reshape in passed.iter().flat_map(|passed| &passed.reshapes) {
                if let Reshape::Replaced(namespace) = reshape {
                    targets.of(namespace);
                }
            }
            let mut rest = &inputs[..];
            loop {
                let real_time = source.real_time();
                let inputs = rest;
                let evaluated = evaluate_batch(&mut rest, as_of.min(real_time), &metrics)?;
                let ranked = ranked(&evaluated, inputs);
                let appeared = std::mem::take(&mut targets.appeared);
                let passed = passed.take_if(|_| rest.is_empty());
                outlet.send(ChangeBatch { evaluated, ranked, as_of, appeared, passed, read_at, real_time }).await;
                if rest.is_empty() {
                    break;
                }
            }
        }
    })
}

/// Copies, since a version shares the memory of its whole reply.
fn ranked(evaluated: &[Evaluated], inputs: &[Input]) -> Vec<(DocumentKey, Input)> {
    let versions = rows::documents(evaluated).zip(inputs).filter(|(_, input)| input.target.has_limit);
    let copy = |input: &Input| Input { bson: Bytes::copy_from_slice(&input.bson), ..input.clone() };
    versions.map(|(document, input)| (*document.key(), copy(input))).collect()
}

/// Takes one commit's worth from the front.
pub fn evaluate_batch(inputs: &mut &[Input], now: Time, metrics: &Metrics) -> Result<Vec<Evaluated>, Error> {
    let mut evaluated = Vec::new();
    while !inputs.is_empty() && rows::bytes(&evaluated) < BATCH_BYTES {
        let started = Instant::now();
        evaluated.extend(rows::next_round(inputs, now)?);
        metrics.evaluate_seconds.observe(started.elapsed().as_secs_f64());
    }
    Ok(evaluated)
}
