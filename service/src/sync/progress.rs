//! What a client holds, what it has been told, and what it gets next. No I/O.

use std::{collections::BTreeSet, sync::Arc};

use bytes::Bytes;
use foldhash::HashMap;
use sakia_rules::Subscribed;
use sakia_storage::{
    BucketKey, OpId, WriteCheckpoint,
    segment::{BucketState, Checksum},
};

use super::{
    download::{Cursor, Tail},
    mail::News,
    wire::{self, Decimal, Format, Line, Reason},
};

/// A bucket that the client has access to.
pub struct Held {
    pub name: String,
    pub priority: i32,
    pub reasons: Vec<Reason>,
    pub cursor: Cursor,
    pub state: BucketState,
    /// Everything from the cursor to the state, or nothing.
    pub tails: Vec<Arc<Tail>>,
}

impl Held {
    pub fn new(name: String, priority: i32, reasons: Vec<Reason>, position: OpId) -> Self {
        let cursor = Cursor { position, running: (position == OpId::ZERO).then(Checksum::default) };
        Self { name, priority, reasons, cursor, state: BucketState::default(), tails: Vec::new() }
    }

    fn is_complete(&self) -> bool {
        self.cursor.position >= self.state.last_op
    }
}

pub enum Step {
    /// Send these buckets' ops.
    Download(Vec<BucketKey>),
    Send(Bytes),
    Wait,
}

#[derive(Default)]
pub struct Progress {
    pub buckets: HashMap<BucketKey, Held>,
    write_checkpoint: Option<WriteCheckpoint>,
    /// The checkpoint that the client was told of last.
    announced: Option<OpId>,
    // What it has yet to be told.
    updated: Vec<BucketKey>,
    removed: HashMap<BucketKey, Held>,
    has_news: bool,
    /// The buckets with ops to send, by priority.
    unsent: BTreeSet<(i32, BucketKey)>,
    /// The priorities that have no completion line yet.
    open: BTreeSet<i32>,
    is_incomplete: bool,
}

impl Progress {
    /// Makes `granted` the client's buckets. Returns those that are new, whose state must be read, and those that left.
    pub fn grant(&mut self, granted: Vec<(BucketKey, Held)>) -> (Vec<BucketKey>, Vec<BucketKey>) {
        let mut before = std::mem::take(&mut self.buckets);
        self.buckets.reserve(granted.len());
        let mut added = Vec::new();
        for (key, new) in granted {
            let old = before.remove(&key);
            if old.as_ref().is_none_or(|old| (old.priority, &old.reasons) != (new.priority, &new.reasons)) {
                self.updated.push(key);
            }
            let held = match old {
                Some(old) => {
                    self.unsent.remove(&(old.priority, key));
                    Held { priority: new.priority, reasons: new.reasons, ..old }
                }
                None => {
                    added.push(key);
                    // It came back before the client heard that it had left, so the client still holds its ops.
                    Held { cursor: self.removed.remove(&key).map_or(new.cursor, |left| left.cursor), ..new }
                }
            };
            if !held.is_complete() {
                self.unsent.insert((held.priority, key));
            }
            self.buckets.insert(key, held);
        }
        let left = before.keys().copied().collect();
        for (key, held) in before {
            self.unsent.remove(&(held.priority, key));
            self.removed.insert(key, held);
        }
        (added, left)
    }

    pub fn update(&mut self, key: BucketKey, news: News) {
        let Some(held) = self.buckets.get_mut(&key) else { return };
        held.tails = news.tails.filter(|_| held.is_complete()).unwrap_or_default();
        if (held.state.last_op, held.state.checksum) != (news.state.last_op, news.state.checksum) {
            self.updated.push(key);
        }
        held.state = news.state;
        if held.is_complete() {
            self.unsent.remove(&(held.priority, key));
        } else {
            self.unsent.insert((held.priority, key));
        }
    }

    pub fn reach(&mut self, write_checkpoint: WriteCheckpoint) {
        self.has_news |= self.write_checkpoint.replace(write_checkpoint) != Some(write_checkpoint);
    }

    /// Tells the client of the checkpoint at `op`, unless nothing in it concerns the client.
    pub fn announce(&mut self, op: OpId, streams: &[Subscribed], format: Format) -> Option<Bytes> {
        let has_news = self.has_news || !self.updated.is_empty() || !self.removed.is_empty();
        if self.announced.is_some() && !has_news && (!self.is_incomplete || self.announced == Some(op)) {
            return None;
        }
        let mut updated = std::mem::take(&mut self.updated);
        let mut seen = foldhash::HashSet::default();
        updated.retain(|key| self.buckets.contains_key(key) && seen.insert(*key));
        let held = updated.iter().map(|key| &self.buckets[key]);
        self.open.extend(held.clone().map(|held| held.priority));
        let buckets = held.map(|held| wire::Bucket {
            bucket: &held.name,
            checksum: held.state.checksum.0 as i32,
            count: held.state.count.clamp(0, i32::MAX.into()) as i32,
            priority: held.priority,
            subscriptions: &held.reasons,
        });
        let (last_op_id, write_checkpoint) = (Decimal(op.0), self.write_checkpoint.map(|number| Decimal(number.0)));
        let removed: Vec<String> = std::mem::take(&mut self.removed).into_values().map(|held| held.name).collect();
        let line = match self.announced.replace(op) {
            None => Line::Checkpoint {
                last_op_id,
                write_checkpoint,
                buckets: buckets.collect(),
                streams: streams.iter().map(Into::into).collect(),
            },
            Some(_) => Line::CheckpointDiff {
                last_op_id,
                write_checkpoint,
                removed_buckets: &removed,
                updated_buckets: buckets.collect(),
            },
        };
        (self.has_news, self.is_incomplete) = (false, true);
        Some(line.encode(format))
    }

    /// The priority whose ops are being sent.
    pub fn priority(&self) -> Option<i32> {
        self.unsent.first().map(|(priority, _)| *priority)
    }

    /// Buckets go out by priority, and each priority ends with a completion line.
    pub fn step(&mut self, format: Format, buckets_max: usize) -> Step {
        let (Some(op), true) = (self.announced, self.is_incomplete) else { return Step::Wait };
        if let Some(priority) = self.priority().filter(|unsent| self.open.first().is_none_or(|open| unsent <= open)) {
            let group = self.unsent.iter().take_while(|(of, _)| *of == priority);
            return Step::Download(group.take(buckets_max).map(|(_, key)| *key).collect());
        }
        let line = match self.open.pop_first() {
            Some(priority) if !self.open.is_empty() || !self.unsent.is_empty() => {
                Line::PartialCheckpointComplete { last_op_id: Decimal(op.0), priority }
            }
            _ => {
                self.is_incomplete = false;
                Line::CheckpointComplete { last_op_id: Decimal(op.0) }
            }
        };
        Step::Send(line.encode(format))
    }

    pub fn sent(&mut self, key: BucketKey, cursor: Cursor) {
        let Some(held) = self.buckets.get_mut(&key) else { return };
        (held.cursor, held.tails) = (cursor, Vec::new());
        if held.is_complete() {
            self.unsent.remove(&(held.priority, key));
        }
    }
}
