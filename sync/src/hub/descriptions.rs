//! What clients are told of a bucket, kept once for all the connections that are told the same.

use std::sync::{
    Arc, Weak,
    atomic::{AtomicUsize, Ordering},
};

use foldhash::HashMap;
use sakia_storage::BucketKey;

use crate::protocol::line::Reason;

/// Its place in the map of [`Descriptions`], its counts of references, and the rounding of its allocations.
const OVERHEAD_BYTES: usize = 96;

pub struct Description {
    pub name: Box<str>,
    pub priority: i32,
    pub reasons: Box<[Reason]>,
    all_bytes: Arc<AtomicUsize>,
}

impl Description {
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.name.len() + size_of_val(&*self.reasons) + OVERHEAD_BYTES
    }
}

impl PartialEq for Description {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, self.priority, &self.reasons) == (&other.name, other.priority, &other.reasons)
    }
}

impl Drop for Description {
    fn drop(&mut self) {
        self.all_bytes.fetch_sub(self.bytes(), Ordering::Relaxed);
    }
}

#[derive(Default)]
pub struct Descriptions {
    /// Only the latest of each bucket, which is the one that most connections want.
    latest: HashMap<BucketKey, Weak<Description>>,
    bytes: Arc<AtomicUsize>,
}

impl Descriptions {
    /// Of those that some connection holds.
    pub(super) fn bytes(&self) -> Arc<AtomicUsize> {
        self.bytes.clone()
    }

    pub fn share(&mut self, key: BucketKey, name: String, priority: i32, reasons: Box<[Reason]>) -> Arc<Description> {
        let new = Description { name: name.into(), priority, reasons, all_bytes: self.bytes.clone() };
        self.bytes.fetch_add(new.bytes(), Ordering::Relaxed);
        if let Some(same) = self.latest.get(&key).and_then(Weak::upgrade).filter(|known| **known == new) {
            return same;
        }
        if self.latest.len() == self.latest.capacity() {
            self.latest.retain(|_, description| description.strong_count() > 0);
            self.latest.reserve(self.latest.len() / 2);
        }
        let new = Arc::new(new);
        self.latest.insert(key, Arc::downgrade(&new));
        new
    }
}

#[cfg(test)]
mod tests {
    use sakia_storage::ViewId;

    use super::*;

    #[test]
    fn equal_descriptions_are_held_once_and_none_outlives_its_connections() {
        let mut descriptions = Descriptions::default();
        let bytes = descriptions.bytes();
        let mut share = |name: &str, priority| {
            descriptions.share(BucketKey::new(ViewId(1), name), name.into(), priority, Box::default())
        };
        let held = [share("a", 3), share("a", 3), share("a", 1)];
        assert!(Arc::ptr_eq(&held[0], &held[1]) && held[2].priority == 1);
        assert_eq!(bytes.load(Ordering::Relaxed), 2 * held[0].bytes());

        drop(held);
        (0..10_000).for_each(|number| drop(share(&number.to_string(), 3)));
        assert!(bytes.load(Ordering::Relaxed) == 0 && descriptions.latest.len() < 100);
    }
}
