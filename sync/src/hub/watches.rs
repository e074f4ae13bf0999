//! Who watches which key, what each watcher has yet to hear, and so who wakes. No I/O.
//!
//! A connection watches each key before it reads it. Its mail then covers exactly the way from the checkpoint that it
//! took last to the one that it takes next. Mail holds no rows and counts toward its owner's memory, so a client that
//! does not take it costs others nothing.

use std::{collections::BTreeSet, sync::Arc};

use foldhash::{HashMap, HashSet};
use sakia_storage::{BucketKey, DeviceKey, LookupChange, LookupKey, WriteCheckpoint, segment::BucketState};

use super::{memory::Account, tails::TailId};

/// A client that is further behind reads from storage.
const TAILS_MAX: usize = 32;
/// Past so many values in one mail, lookups are read again.
const LOOKUP_VALUES_MAX: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Watch {
    Bucket(BucketKey),
    Lookup(LookupKey),
    Device(DeviceKey),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WatcherId(u64);

/// One change from a checkpoint to the next.
pub enum Event {
    Bucket { key: BucketKey, state: BucketState, tail: Option<TailId> },
    Lookup(LookupChange),
    Reached(DeviceKey, WriteCheckpoint),
}

#[derive(Debug, Default, PartialEq)]
pub struct Mail {
    /// Anything may have changed.
    pub everything: bool,
    /// Keys that must be read again.
    pub stale: HashSet<Watch>,
    pub buckets: HashMap<BucketKey, News>,
    /// For values of lookups, how many more entries give them. It may be short of some for a stale lookup.
    pub lookups: HashMap<(LookupKey, Arc<str>), i64>,
    pub write_checkpoint: Option<WriteCheckpoint>,
    /// Of the lists of tails, and the lookups' values.
    pub entry_bytes: usize,
}

#[derive(Debug, PartialEq)]
pub struct News {
    pub state: BucketState,
    /// All that the bucket has gained, or else nothing.
    pub tails: Vec<TailId>,
}

impl Mail {
    fn is_empty(&self) -> bool {
        !self.everything
            && self.stale.is_empty()
            && self.buckets.is_empty()
            && self.lookups.is_empty()
            && self.write_checkpoint.is_none()
    }

    /// About how much memory it takes.
    fn bytes(&self) -> usize {
        self.stale.capacity() * size_of::<Watch>()
            + self.buckets.capacity() * size_of::<(BucketKey, News)>()
            + self.lookups.capacity() * size_of::<((LookupKey, Arc<str>), i64)>()
            + self.entry_bytes
    }

    fn add(&mut self, event: &Event) {
        match *event {
            Event::Bucket { key, state, tail } => {
                let earlier = self.buckets.remove(&key);
                self.entry_bytes -= earlier.as_ref().map_or(0, |news| news.tails.capacity() * size_of::<TailId>());
                let tails = match (earlier, tail) {
                    (None, Some(tail)) => vec![tail],
                    (Some(News { mut tails, .. }), Some(tail)) if (1..TAILS_MAX).contains(&tails.len()) => {
                        tails.push(tail);
                        tails
                    }
                    _ => Vec::new(),
                };
                self.entry_bytes += tails.capacity() * size_of::<TailId>();
                self.buckets.insert(key, News { state, tails });
            }
            Event::Lookup(LookupChange { key, value: Some(ref value), entries })
                if self.lookups.len() < LOOKUP_VALUES_MAX =>
            {
                *self.lookups.entry((key, value.clone())).or_insert_with(|| {
                    self.entry_bytes += value.len();
                    0
                }) += entries;
            }
            Event::Lookup(LookupChange { key, .. }) => _ = self.stale.insert(Watch::Lookup(key)),
            Event::Reached(_, number) => self.write_checkpoint = Some(number),
        }
    }
}

struct Mailbox<Bell> {
    mail: Mail,
    bell: Bell,
    account: Option<Account>,
}

impl<Bell> Mailbox<Bell> {
    /// A refusal evicts the owner.
    fn count_memory(&mut self) {
        if let Some(account) = &mut self.account {
            let _ = account.hold(self.mail.bytes());
        }
    }
}

/// A `Bell` is whatever wakes a watcher. It is given out when a watcher's mail stops being empty.
pub struct Watches<Bell> {
    watches: BTreeSet<(Watch, WatcherId)>,
    boxes: HashMap<WatcherId, Mailbox<Bell>>,
    last_id: WatcherId,
}

impl<Bell: Clone> Watches<Bell> {
    pub fn new() -> Self {
        Self { watches: BTreeSet::new(), boxes: HashMap::default(), last_id: WatcherId(0) }
    }

    pub fn open(&mut self, bell: Bell, account: Option<Account>) -> WatcherId {
        self.last_id.0 += 1;
        self.boxes.insert(self.last_id, Mailbox { mail: Mail::default(), bell, account });
        self.last_id
    }

    /// The watcher must have unwatched all its keys.
    pub fn close(&mut self, id: WatcherId) {
        self.boxes.remove(&id);
    }

    pub fn is_empty(&self) -> bool {
        self.boxes.is_empty()
    }

    pub fn watch(&mut self, id: WatcherId, key: Watch) {
        self.watches.insert((key, id));
    }

    pub fn unwatch(&mut self, id: WatcherId, key: Watch) {
        self.watches.remove(&(key, id));
    }

    pub fn is_watched(&self, key: Watch) -> bool {
        watchers(&self.watches, key).next().is_some()
    }

    pub fn mail(&mut self, id: WatcherId) -> &mut Mail {
        &mut self.mailbox(id).mail
    }

    pub fn take_mail(&mut self, id: WatcherId) -> Mail {
        let mailbox = self.mailbox(id);
        let mail = std::mem::take(&mut mailbox.mail);
        mailbox.count_memory();
        mail
    }

    fn mailbox(&mut self, id: WatcherId) -> &mut Mailbox<Bell> {
        self.boxes.get_mut(&id).expect("a box is open as long as its owner lives")
    }

    /// Returns whom to wake.
    pub fn deliver(&mut self, events: &[Event]) -> Vec<Bell> {
        let mut bells = Vec::new();
        for event in events {
            let key = match *event {
                Event::Bucket { key, .. } => Watch::Bucket(key),
                Event::Lookup(LookupChange { key, .. }) => Watch::Lookup(key),
                Event::Reached(key, _) => Watch::Device(key),
            };
            for id in watchers(&self.watches, key) {
                let Some(mailbox) = self.boxes.get_mut(&id) else { continue };
                if mailbox.mail.is_empty() {
                    bells.push(mailbox.bell.clone());
                }
                mailbox.mail.add(event);
                mailbox.count_memory();
            }
        }
        bells
    }

    /// For when it is not known what has changed. Returns whom to wake.
    pub fn deliver_everything(&mut self) -> Vec<Bell> {
        let mut bells = Vec::with_capacity(self.boxes.len());
        for mailbox in self.boxes.values_mut() {
            mailbox.mail = Mail { everything: true, ..Mail::default() };
            bells.push(mailbox.bell.clone());
        }
        bells
    }
}

fn watchers(watches: &BTreeSet<(Watch, WatcherId)>, key: Watch) -> impl Iterator<Item = WatcherId> {
    watches.range((key, WatcherId(0))..=(key, WatcherId(u64::MAX))).map(|(_, id)| *id)
}

#[cfg(test)]
mod tests {
    use sakia_storage::{ViewId, ViewKey};

    use super::{super::memory::Memory, *};

    fn key(parameters: &str) -> ViewKey {
        ViewKey::new(ViewId(1), parameters)
    }

    fn grown(parameters: &str, tail: Option<u64>) -> Event {
        Event::Bucket { key: key(parameters).as_bucket(), state: BucketState::default(), tail: tail.map(TailId) }
    }

    fn entry(value: Option<&str>, entries: i64) -> Event {
        Event::Lookup(LookupChange { key: key("ann").as_lookup(), value: value.map(Arc::from), entries })
    }

    #[test]
    fn mail_sums_a_lookup_s_entries_while_its_values_are_listed_and_few() {
        let many = |count: usize| (0..count).map(|n| entry(Some(&n.to_string()), 1)).collect::<Vec<_>>();
        for (events, expected) in [
            (vec![entry(Some("0"), 1), entry(Some("0"), -1), entry(Some("0"), -1)], Some(-1)),
            (vec![entry(Some("0"), 1), entry(None, -1)], None),
            (many(LOOKUP_VALUES_MAX), Some(1)),
            (many(LOOKUP_VALUES_MAX + 1), None),
        ] {
            let mut mail = Mail::default();
            events.iter().for_each(|event| mail.add(event));
            let sum = mail.lookups[&(key("ann").as_lookup(), "0".into())];
            assert_eq!(mail.stale.is_empty().then_some(sum), expected);
        }
    }

    #[test]
    fn only_those_who_watch_a_change_wake_and_each_once() {
        let phone = DeviceKey::new("bea", Some("phone"));
        for (events, expected) in [
            (vec![], vec![]),
            (vec![grown("other", None)], vec![]),
            (vec![grown("ann", None)], vec!["ann"]),
            (vec![grown("ann", None), grown("team", None)], vec!["ann", "bea"]),
            (vec![entry(Some("red"), 1)], vec!["bea"]),
            (vec![Event::Reached(phone, WriteCheckpoint(1))], vec!["bea"]),
        ] {
            let mut watches = Watches::new();
            let ann = watches.open("ann", None);
            let bea = watches.open("bea", None);
            for (id, parameters) in [(ann, "ann"), (ann, "team"), (bea, "team"), (bea, "other")] {
                watches.watch(id, Watch::Bucket(key(parameters).as_bucket()));
            }
            watches.unwatch(bea, Watch::Bucket(key("other").as_bucket()));
            watches.watch(bea, Watch::Lookup(key("ann").as_lookup()));
            watches.watch(bea, Watch::Device(phone));
            assert_eq!(watches.deliver(&events), expected);
            assert_eq!(watches.deliver_everything().len(), 2);
        }
    }

    #[test]
    fn mail_counts_as_its_owner_s_memory_until_it_is_taken() {
        let gauge = prometheus_client::metrics::gauge::Gauge::default();
        let memory = Arc::new(Memory::new(1 << 20, Arc::default(), gauge.clone()));
        let mut watches = Watches::new();
        let ann = watches.open("ann", Some(memory.account("ann")));
        for list in (0..1000).map(|list| list.to_string()) {
            watches.watch(ann, Watch::Bucket(key(&list).as_bucket()));
            watches.deliver(&[grown(&list, Some(1)), grown(&list, Some(2))]);
        }
        assert!(gauge.get() > 100_000, "{}", gauge.get());
        assert_eq!((watches.take_mail(ann).buckets.len(), gauge.get()), (1000, 0));
    }

    #[test]
    fn mail_lists_a_bucket_s_tails_only_while_they_are_all_there_and_few() {
        let many = |count: u64| (0..count).map(Some).collect::<Vec<_>>();
        for (tails, listed) in [
            (many(2), 2),
            (many(TAILS_MAX as u64), TAILS_MAX),
            (many(TAILS_MAX as u64 + 2), 0),
            (vec![Some(1), None], 0),
            (vec![None, Some(1)], 0),
        ] {
            let mut mail = Mail::default();
            tails.iter().for_each(|tail| mail.add(&grown("ann", *tail)));
            assert_eq!(mail.buckets[&key("ann").as_bucket()].tails.len(), listed, "{tails:?}");
        }
    }
}
