//! What a client holds, what it has been told, and what it gets next. No I/O.

use std::{collections::BTreeSet, sync::Arc};

use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use sakia_rules::Subscribed;
use sakia_storage::{
    BucketKey, OpId, WriteCheckpoint,
    segment::{BucketState, Checksum},
};

use crate::hub::{Description, News, Size, TailId};
use crate::protocol::download::{Cursor, Hidden, Wanted};
use crate::protocol::line::{self, Decimal, Format, Line};

/// That one page is read for.
const BUCKETS_MAX: usize = 500;

/// A bucket that the client has access to.
pub struct ClientBucket {
    description: Arc<Description>,
    cursor: Cursor,
    /// The checkpoint at which the client began with none of its ops, or zero.
    empty_at: OpId,
    state: BucketState,
    /// Everything from the cursor to the state, or nothing.
    tails: Vec<TailId>,
}

impl ClientBucket {
    /// `claimed` is the client's own word on its position.
    pub fn new(description: Arc<Description>, claimed: OpId, checkpoint: OpId) -> Self {
        let is_empty = claimed == OpId::ZERO;
        // A client that claims more than exists still gets what comes later, and its checksum tells it the rest.
        let cursor = Cursor { position: claimed.min(checkpoint), running: is_empty.then(Checksum::default) };
        let empty_at = if is_empty { checkpoint } else { OpId::ZERO };
        Self { description, cursor, empty_at, state: BucketState::default(), tails: Vec::new() }
    }

    pub fn name(&self) -> &str {
        &self.description.name
    }

    fn priority(&self) -> i32 {
        self.description.priority
    }

    pub fn position(&self) -> OpId {
        self.cursor.position
    }

    /// Where the client stands once it has every op.
    pub fn end(&self) -> Cursor {
        Cursor { position: self.state.last_op, running: Some(self.state.checksum) }
    }

    /// About how many ops the client lacks, if it has none yet. Otherwise that is not known, and mostly few.
    pub fn first_ops(&self) -> usize {
        if self.position() == OpId::ZERO { self.state.count as usize } else { 0 }
    }

    pub fn tails(&self) -> &[TailId] {
        &self.tails
    }

    pub fn wanted<'a>(&'a self, superseded: &'a [OpId]) -> Wanted<'a> {
        let hidden = Hidden { superseded, removes_through: self.empty_at };
        Wanted { name: self.name(), from: self.cursor, end: self.state.last_op, hidden }
    }

    fn is_complete(&self) -> bool {
        self.cursor.position >= self.state.last_op
    }

    fn describe(&self) -> line::Bucket<'_> {
        line::Bucket {
            bucket: self.name(),
            checksum: self.state.checksum.0 as i32,
            count: self.state.count.clamp(0, i32::MAX.into()) as i32,
            priority: self.priority(),
            subscriptions: &self.description.reasons,
        }
    }
}

pub enum NextStep {
    /// Send these buckets' ops.
    Download(Vec<BucketKey>),
    Send(Bytes),
    Wait,
}

/// The checkpoint that the client was told of last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Unannounced,
    Sending(OpId),
    Complete(OpId),
}

/// What the client has yet to be told.
#[derive(Default)]
struct Untold {
    updated: Vec<BucketKey>,
    removed: HashMap<BucketKey, ClientBucket>,
    has_write_checkpoint: bool,
}

impl Untold {
    fn is_empty(&self) -> bool {
        self.updated.is_empty() && self.removed.is_empty() && !self.has_write_checkpoint
    }
}

pub struct Progress {
    format: Format,
    buckets: HashMap<BucketKey, ClientBucket>,
    /// Of their descriptions.
    shared_bytes: usize,
    write_checkpoint: Option<WriteCheckpoint>,
    stage: Stage,
    untold: Untold,
    /// The buckets with ops to send, by priority.
    unsent: BTreeSet<(i32, BucketKey)>,
    /// The priorities that have no completion line yet.
    open: BTreeSet<i32>,
}

impl Progress {
    pub fn new(format: Format) -> Self {
        Self {
            format,
            buckets: HashMap::default(),
            shared_bytes: 0,
            write_checkpoint: None,
            stage: Stage::Unannounced,
            untold: Untold::default(),
            unsent: BTreeSet::new(),
            open: BTreeSet::new(),
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = BucketKey> {
        self.buckets.keys().copied()
    }

    pub fn bucket_count(&self) -> usize {
        self.buckets.len()
    }

    /// What a client with nothing would end up holding.
    pub fn rows(&self) -> i64 {
        self.buckets.values().map(|held| held.state.live).sum()
    }

    /// About how much memory it takes. A map keeps an eighth of its room free, and a B-tree up to half.
    pub fn size(&self) -> Size {
        let buckets = self.buckets.capacity() * size_of::<(BucketKey, ClientBucket)>() * 8 / 7;
        Size { own: buckets + self.unsent.len() * 2 * size_of::<(i32, BucketKey)>(), shared: self.shared_bytes }
    }

    pub fn holds(&self, key: &BucketKey) -> bool {
        self.buckets.contains_key(key)
    }

    /// For a bucket of [`NextStep::Download`].
    pub fn held(&self, key: &BucketKey) -> &ClientBucket {
        &self.buckets[key]
    }

    /// Whether the bucket would go before the one that is being sent.
    pub fn is_urgent(&self, key: &BucketKey) -> bool {
        self.buckets.get(key).is_some_and(|held| Some(held.priority()) < self.priority())
    }

    /// Adds buckets, or gives them another priority or other reasons. Returns the new ones, whose state must be read.
    pub fn grant(&mut self, granted: impl Iterator<Item = (BucketKey, ClientBucket)>) -> Vec<BucketKey> {
        let mut added = Vec::new();
        for (key, new) in granted {
            let old = self.buckets.remove(&key);
            if old.as_ref().is_none_or(|old| old.description != new.description) {
                self.untold.updated.push(key);
            }
            let held = if let Some(old) = old {
                self.unsent.remove(&(old.priority(), key));
                self.shared_bytes -= old.description.bytes();
                ClientBucket { description: new.description, ..old }
            } else {
                added.push(key);
                match self.untold.removed.remove(&key) {
                    // It came back before the client heard that it had left, so the client still holds its ops.
                    Some(left) => ClientBucket { cursor: left.cursor, empty_at: left.empty_at, ..new },
                    None => new,
                }
            };
            if !held.is_complete() {
                self.unsent.insert((held.priority(), key));
            }
            self.shared_bytes += held.description.bytes();
            self.buckets.insert(key, held);
        }
        added
    }

    pub fn revoke(&mut self, key: BucketKey) {
        if let Some(held) = self.buckets.remove(&key) {
            self.unsent.remove(&(held.priority(), key));
            self.shared_bytes -= held.description.bytes();
            self.untold.removed.insert(key, held);
        }
    }

    pub fn update(&mut self, key: BucketKey, news: News) {
        let Some(held) = self.buckets.get_mut(&key) else { return };
        held.tails = if held.is_complete() { news.tails } else { Vec::new() };
        if held.state.last_op != news.state.last_op || held.state.checksum != news.state.checksum {
            self.untold.updated.push(key);
        }
        held.state = news.state;
        if held.is_complete() {
            self.unsent.remove(&(held.priority(), key));
        } else {
            self.unsent.insert((held.priority(), key));
        }
    }

    pub fn reach(&mut self, write_checkpoint: WriteCheckpoint) {
        if self.write_checkpoint != Some(write_checkpoint) {
            self.write_checkpoint = Some(write_checkpoint);
            self.untold.has_write_checkpoint = true;
        }
    }

    /// Tells the client of the checkpoint at `op`, unless nothing in it concerns the client.
    pub fn announce(&mut self, op: OpId, streams: &[Subscribed]) -> Option<Bytes> {
        let is_needed = match self.stage {
            Stage::Unannounced => true,
            Stage::Sending(announced) => announced != op || !self.untold.is_empty(),
            Stage::Complete(_) => !self.untold.is_empty(),
        };
        if !is_needed {
            return None;
        }
        let Untold { mut updated, removed, .. } = std::mem::take(&mut self.untold);
        let mut seen = HashSet::default();
        updated.retain(|key| self.buckets.contains_key(key) && seen.insert(*key));
        let buckets: Vec<_> = updated.iter().map(|key| self.buckets[key].describe()).collect();
        self.open.extend(buckets.iter().map(|bucket| bucket.priority));

        let last_op_id = Decimal(op.0);
        let write_checkpoint = self.write_checkpoint.map(|number| Decimal(number.0));
        let removed: Vec<String> = removed.into_values().map(|held| held.name().to_owned()).collect();
        let line = if self.stage == Stage::Unannounced {
            Line::Checkpoint {
                last_op_id,
                write_checkpoint,
                buckets,
                streams: streams.iter().map(Into::into).collect(),
            }
        } else {
            Line::CheckpointDiff { last_op_id, write_checkpoint, removed_buckets: &removed, updated_buckets: buckets }
        };
        self.stage = Stage::Sending(op);
        Some(line.encode(self.format))
    }

    pub fn stage(&self) -> Stage {
        self.stage
    }

    /// Buckets go out by priority, and each priority ends with a completion line.
    pub fn step(&mut self) -> NextStep {
        let Stage::Sending(op) = self.stage else { return NextStep::Wait };
        if let Some(priority) = self.priority().filter(|unsent| self.open.first().is_none_or(|open| unsent <= open)) {
            let group = self.unsent.iter().take_while(|(of, _)| *of == priority);
            return NextStep::Download(group.take(BUCKETS_MAX).map(|(_, key)| *key).collect());
        }
        let last_op_id = Decimal(op.0);
        let line = match self.open.pop_first() {
            Some(priority) if !self.open.is_empty() || !self.unsent.is_empty() => {
                Line::PartialCheckpointComplete { last_op_id, priority }
            }
            _ => {
                self.stage = Stage::Complete(op);
                Line::CheckpointComplete { last_op_id }
            }
        };
        NextStep::Send(line.encode(self.format))
    }

    pub fn sent(&mut self, key: BucketKey, cursor: Cursor) {
        let Some(held) = self.buckets.get_mut(&key) else { return };
        held.cursor = cursor;
        held.tails = Vec::new();
        if held.is_complete() {
            self.unsent.remove(&(held.priority(), key));
        }
    }

    /// The priority whose ops are being sent.
    fn priority(&self) -> Option<i32> {
        self.unsent.first().map(|(priority, _)| *priority)
    }
}

#[cfg(test)]
mod tests;
