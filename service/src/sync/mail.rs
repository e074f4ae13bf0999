//! Who watches which key, and what each watcher has yet to hear. No I/O.
//!
//! A connection watches each key before it reads it. Its mail then covers exactly the way from the checkpoint that it
//! took last to the one that it takes next.

use std::{
    collections::{BTreeSet, hash_map::Entry},
    sync::Arc,
};

use foldhash::{HashMap, HashSet};
use sakia_storage::{BucketKey, Changed, Checkpoint, DeviceKey, LookupKey, WriteCheckpoint, segment::BucketState};
use tokio::sync::Notify;

use super::{budget::Budget, download::Tail};
use crate::deploy::deployed::Deployed;

/// A client that is further behind reads from storage.
const TAILS_MAX: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Watch {
    Bucket(BucketKey),
    Lookup(LookupKey),
    Device(DeviceKey),
}

#[derive(Default)]
pub struct Mail {
    /// Anything may have changed.
    pub everything: bool,
    /// Keys that must be read again.
    pub stale: HashSet<Watch>,
    pub buckets: HashMap<BucketKey, News>,
    pub write_checkpoint: Option<WriteCheckpoint>,
}

pub struct News {
    pub state: BucketState,
    /// All that the bucket has gained, if that is at hand.
    pub tails: Option<Vec<Arc<Tail>>>,
}

#[derive(Clone)]
pub struct Current {
    pub checkpoint: Checkpoint,
    pub deployed: Arc<Deployed>,
}

#[derive(Default)]
pub struct PostOffice {
    /// `None` until the first snapshot is published.
    pub current: Option<Current>,
    watches: BTreeSet<(Watch, u64)>,
    boxes: HashMap<u64, (Mail, Arc<Notify>)>,
    last_id: u64,
}

impl PostOffice {
    pub fn open(&mut self, wake: Arc<Notify>) -> u64 {
        self.last_id += 1;
        self.boxes.insert(self.last_id, (Mail::default(), wake));
        self.last_id
    }

    pub fn close(&mut self, id: u64, keys: impl IntoIterator<Item = Watch>) {
        self.unwatch(id, keys);
        self.boxes.remove(&id);
    }

    pub fn is_empty(&self) -> bool {
        self.boxes.is_empty()
    }

    /// If the keys are about to be read at an older checkpoint, changes since then have passed them by.
    pub fn watch(&mut self, id: u64, keys: &[Watch], at: &Checkpoint) {
        self.watches.extend(keys.iter().map(|key| (*key, id)));
        let is_late = self.current.as_ref().is_none_or(|current| current.checkpoint != *at);
        if let (true, false, Some((mail, wake))) = (is_late, keys.is_empty(), self.boxes.get_mut(&id)) {
            mail.stale.extend(keys);
            wake.notify_one();
        }
    }

    pub fn unwatch(&mut self, id: u64, keys: impl IntoIterator<Item = Watch>) {
        for key in keys {
            self.watches.remove(&(key, id));
        }
    }

    pub fn mail(&mut self, id: u64) -> &mut Mail {
        &mut self.boxes.get_mut(&id).expect("a box is open as long as its owner lives").0
    }

    /// Moves to a new checkpoint, and wakes those whom it concerns. Without `changed`, that is everyone.
    pub fn deliver(&mut self, current: Option<Current>, changed: Option<Changed>, budget: &Budget) {
        let previous = std::mem::replace(&mut self.current, current);
        let since = previous.zip(self.current.as_ref()).filter(|(old, new)| Arc::ptr_eq(&old.deployed, &new.deployed));
        let (Some((since, _)), Some(changed)) = (since, changed) else {
            for (mail, wake) in self.boxes.values_mut() {
                *mail = Mail { everything: true, ..Mail::default() };
                wake.notify_one();
            }
            return;
        };
        for (key, change) in changed.buckets {
            let (mut segments, mut tail) = (change.tail, None);
            self.tell(Watch::Bucket(key), |mail| {
                if let Some(segments) = segments.take() {
                    tail = Tail::new(since.checkpoint.op, segments, budget).map(Arc::new);
                }
                let earlier = match mail.buckets.entry(key) {
                    Entry::Occupied(news) => news.remove().tails.filter(|tails| tails.len() < TAILS_MAX),
                    Entry::Vacant(_) => Some(Vec::new()),
                };
                let tails = earlier.zip(tail.clone()).map(|(mut tails, tail)| {
                    tails.push(tail);
                    tails
                });
                mail.buckets.insert(key, News { state: change.state, tails });
            });
        }
        for key in changed.lookups {
            self.tell(Watch::Lookup(key), |mail| mail.stale.extend([Watch::Lookup(key)]));
        }
        for (key, number) in changed.write_checkpoints {
            self.tell(Watch::Device(key), |mail| mail.write_checkpoint = Some(number));
        }
    }

    fn tell(&mut self, key: Watch, mut write: impl FnMut(&mut Mail)) {
        for (_, id) in self.watches.range((key, 0)..=(key, u64::MAX)) {
            if let Some((mail, wake)) = self.boxes.get_mut(id) {
                write(mail);
                wake.notify_one();
            }
        }
    }
}
