//! A bound on the bytes that a process holds for its clients' requests and buckets. No I/O.
//!
//! Whatever holds such bytes has an [`Account`], and says when they change. Growth that passes the limit falls on
//! whoever takes the most. Say the limit is 256 MB, and Ann's 80 connections hold it all. Her next one is refused. If
//! Bea connects, Ann's newest connection is ended to make room. Among users of about the same size, the one who asks is
//! refused, since ending another would only have that one connect again.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use foldhash::HashMap;
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio_util::sync::CancellationToken;

use crate::refusal::{Kind, Refusal};

pub struct Memory {
    limit: usize,
    /// What connections have in common, counted once.
    shared: Arc<AtomicUsize>,
    accounts: Mutex<Accounts>,
    gauge: Gauge,
}

#[derive(Clone, Copy, Default)]
pub struct Size {
    pub own: usize,
    /// What it keeps alive of the shared bytes. It counts toward who takes the most.
    pub shared: usize,
}

impl Size {
    fn all(self) -> usize {
        self.own + self.shared
    }
}

#[derive(Default)]
struct Accounts {
    by_user: HashMap<Arc<str>, User>,
    own: usize,
    last_id: u64,
}

#[derive(Default)]
struct User {
    bytes: usize,
    /// Oldest first.
    accounts: BTreeMap<u64, (Size, CancellationToken)>,
}

/// Gives its bytes back when it is dropped.
pub struct Account {
    memory: Arc<Memory>,
    user: Arc<str>,
    /// It gets one when it first holds something.
    id: Option<u64>,
    size: Size,
    evicted: CancellationToken,
}

impl Memory {
    pub(super) fn new(limit: usize, shared: Arc<AtomicUsize>, gauge: Gauge) -> Self {
        Self { limit, shared, accounts: Mutex::default(), gauge }
    }

    pub fn account(self: &Arc<Self>, user: &str) -> Account {
        let evicted = CancellationToken::new();
        Account { memory: self.clone(), user: user.into(), id: None, size: Size::default(), evicted }
    }

    /// Refuses a new connection of a large user before anything is read for it. The last eighth of the memory is left
    /// for small users, and for the connections that are open to grow into.
    pub(crate) fn admit(&self, user: &str) -> Result<(), Refusal> {
        let accounts = self.accounts.lock();
        let is_nearly_full = self.used(&accounts) > self.limit / 8 * 7;
        if is_nearly_full && accounts.much_larger_than(user).is_none() { Err(self.refusal()) } else { Ok(()) }
    }

    fn used(&self, accounts: &Accounts) -> usize {
        accounts.own + self.shared.load(Ordering::Relaxed)
    }

    fn refusal(&self) -> Refusal {
        Refusal::new(Kind::TooMany, format!("Connections take too much memory (limit of {} MB)", self.limit >> 20))
            .with_details(
                "Close some, give them fewer buckets, add API processes or raise `api.parameters.max_client_memory_mb`",
            )
    }
}

impl Accounts {
    /// The user who takes the most, if that is more than twice what `user` takes.
    fn much_larger_than(&self, user: &str) -> Option<Arc<str>> {
        let bytes = self.by_user.get(user).map_or(0, |user| user.bytes);
        let (name, largest) = self.by_user.iter().max_by_key(|(_, user)| user.bytes)?;
        (largest.bytes > 2 * bytes).then(|| name.clone())
    }

    fn insert(&mut self, user: &Arc<str>, id: u64, size: Size, evicted: CancellationToken) {
        let user = self.by_user.entry(user.clone()).or_default();
        let (before, _) = user.accounts.insert(id, (size, evicted)).unwrap_or_default();
        user.bytes = user.bytes - before.all() + size.all();
        self.own = self.own - before.own + size.own;
    }

    fn remove(&mut self, name: &str, id: u64) -> Option<(Size, CancellationToken)> {
        let user = self.by_user.get_mut(name)?;
        let (size, evicted) = user.accounts.remove(&id)?;
        user.bytes -= size.all();
        self.own -= size.own;
        if user.accounts.is_empty() {
            self.by_user.remove(name);
        }
        Some((size, evicted))
    }

    /// Returns about how many bytes that frees.
    fn evict_newest(&mut self, user: &str) -> Option<usize> {
        let newest = *self.by_user.get(user)?.accounts.last_key_value()?.0;
        let (size, evicted) = self.remove(user, newest)?;
        evicted.cancel();
        Some(size.all())
    }
}

impl Account {
    /// A smaller change is not worth the lock.
    pub const STEP_BYTES: usize = 1 << 10;

    /// Another account of the same holder. When either is refused or evicted, both are.
    pub fn sibling(&self) -> Self {
        let (memory, user, evicted) = (self.memory.clone(), self.user.clone(), self.evicted.clone());
        Self { memory, user, id: None, size: Size::default(), evicted }
    }

    /// For bytes that nobody else holds. After a refusal the caller must let go of them.
    pub fn hold(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.resize(Size { own: bytes, shared: 0 })
    }

    pub(crate) fn resize(&mut self, size: Size) -> Result<(), Refusal> {
        // Most connections are this small, and are then not listed at all.
        let size = if size.all() < Self::STEP_BYTES { Size::default() } else { size };
        if size.all().abs_diff(self.size.all()) < Self::STEP_BYTES {
            return Ok(());
        }
        let has_grown = size.all() > std::mem::replace(&mut self.size, size).all();
        let memory = &self.memory;
        let mut accounts = memory.accounts.lock();
        if self.evicted.is_cancelled() {
            return Err(memory.refusal());
        }
        let id = *self.id.get_or_insert_with(|| {
            accounts.last_id += 1;
            accounts.last_id
        });
        match size.all() {
            0 => _ = accounts.remove(&self.user, id),
            _ => accounts.insert(&self.user, id, size, self.evicted.clone()),
        }
        let mut excess = if has_grown { memory.used(&accounts).saturating_sub(memory.limit) } else { 0 };
        while excess > 0 {
            let Some(freed) = accounts.much_larger_than(&self.user).and_then(|user| accounts.evict_newest(&user))
            else {
                accounts.remove(&self.user, id);
                self.evicted.cancel();
                return Err(memory.refusal());
            };
            excess = excess.saturating_sub(freed);
        }
        memory.gauge.set(memory.used(&accounts) as i64);
        Ok(())
    }

    pub fn eviction(&self) -> Eviction {
        Eviction { memory: self.memory.clone(), evicted: self.evicted.clone() }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            let mut accounts = self.memory.accounts.lock();
            accounts.remove(&self.user, id);
            self.memory.gauge.set(self.memory.used(&accounts) as i64);
        }
    }
}

/// Tells whoever owns an account's holder to drop it, since a client that takes no lines is never asked to grow.
#[derive(Clone)]
pub struct Eviction {
    memory: Arc<Memory>,
    evicted: CancellationToken,
}

impl Eviction {
    pub async fn wait(self) -> Refusal {
        self.evicted.cancelled().await;
        self.memory.refusal()
    }

    /// Drops `work` at the eviction.
    pub async fn interrupt<T>(self, work: impl Future<Output = Result<T, Refusal>>) -> Result<T, Refusal> {
        self.evicted.run_until_cancelled(work).await.unwrap_or_else(|| Err(self.memory.refusal()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: usize = 1 << 20;

    fn memory(limit: usize) -> Arc<Memory> {
        Arc::new(Memory::new(limit, Arc::default(), Gauge::default()))
    }

    fn connect(memory: &Arc<Memory>, user: &str, bytes: usize) -> Result<Account, Refusal> {
        let mut account = memory.account(user);
        account.hold(bytes).map(|()| account)
    }

    #[test]
    fn whoever_takes_the_most_is_refused_and_gives_way_to_others() {
        let memory = memory(10 * MB);
        let mut anns: Vec<_> = std::iter::from_fn(|| connect(&memory, "ann", MB).ok()).collect();
        assert_eq!(anns.len(), 10);
        assert!(memory.admit("ann").is_err() && memory.admit("bea").is_ok());

        let bea = connect(&memory, "bea", 2 * MB).unwrap();
        let evicted: Vec<_> = (0..10).filter(|index| anns[*index].evicted.is_cancelled()).collect();
        assert_eq!(evicted, [8, 9]);
        assert_eq!(anns[9].hold(0).unwrap_err().kind.status(), 429);

        drop((anns, bea));
        assert!(memory.gauge.get() == 0 && memory.accounts.lock().by_user.is_empty() && memory.admit("ann").is_ok());
    }

    #[tokio::test]
    async fn the_eviction_of_an_account_interrupts_its_sibling_s_work() {
        let memory = memory(4 * MB);
        let ann = connect(&memory, "ann", MB).unwrap();
        let mut sibling = ann.sibling();
        sibling.hold(3 * MB).unwrap();
        let waiting = ann.eviction().interrupt(std::future::pending::<Result<(), Refusal>>());
        let (outcome, bea) = tokio::join!(waiting, async { connect(&memory, "bea", MB) });
        assert!(outcome.is_err() && bea.is_ok());
    }

    #[test]
    fn among_equals_the_newcomer_is_refused_and_anyone_may_shrink() {
        let memory = memory(4 * MB);
        let mut users = ["ann", "bea"].map(|user| connect(&memory, user, 2 * MB).unwrap());
        assert!(connect(&memory, "cat", MB).is_err());
        memory.shared.store(3 * MB, Ordering::Relaxed);
        assert!(users.iter_mut().all(|account| account.hold(MB).is_ok()));
    }

    #[test]
    fn shared_bytes_count_once_for_the_process_and_fully_for_each_user() {
        let memory = memory(10 * MB);
        memory.shared.store(8 * MB, Ordering::Relaxed);
        let mut anns = [memory.account("ann"), memory.account("ann")];
        anns.iter_mut().for_each(|account| account.resize(Size { own: MB / 2, shared: 8 * MB }).unwrap());
        let _bea = connect(&memory, "bea", 2 * MB).unwrap();
        assert_eq!(anns.map(|account| account.evicted.is_cancelled()), [false, true]);
    }
}
