//! Who may talk to MongoDB next, so that waiting and memory fall on those who cause them. No I/O.
//!
//! Each attempt of a transaction waits for three things, always in this order, so that none waits in a circle:
//!
//! 1. Its turn at each of its documents, and among its user's transactions.
//! 2. Memory, if it is not small. Large ones have a pool of their own, so that they never delay medium ones.
//! 3. One of the process's places, of which at least 44 are always left to small transactions.
//!
//! It gives all of them back when it ends. Say a back end holds a counter that 100 devices add to. One of them at a
//! time has a place and meets the conflict, while 99 hold only their text. Other uploads find 63 places free.

use std::{
    collections::{BTreeSet, HashMap},
    hash::{BuildHasher, RandomState},
    sync::{Arc, Mutex, PoisonError},
};

use tokio::sync::{Semaphore, SemaphorePermit};

use super::fault::Fault;

/// Transactions that run at once.
pub const PLACES: usize = 64;
const PLACES_OF_USER: usize = 32;
const LARGE_PLACES_OF_USER: usize = 2;
/// Those that wait for others, in all and in one queue. Each keeps a request open, and the route admits 1,024.
const WAITING_MAX: usize = 512;
const QUEUE_MAX: usize = 256;

/// A transaction that takes no more memory than this needs only a place.
pub const SMALL_BYTES_MAX: usize = 512 << 10;
const MEDIUM_BYTES_MAX: usize = 8 << 20;
const MEDIUM_POOL_BYTES: usize = 32 << 20;
pub const LARGE_POOL_BYTES: usize = 64 << 20;

pub struct Turns {
    hasher: RandomState,
    /// By the hash of a [`Key`]. Only those that have members are here.
    queues: Mutex<HashMap<u64, Arc<Semaphore>>>,
    waiting: Semaphore,
    medium: Semaphore,
    large: Semaphore,
    places: Semaphore,
}

#[derive(Hash)]
enum Key<'a> {
    Document { collection: &'a str, id: &'a str },
    User(&'a str),
    LargeOfUser(&'a str),
}

/// One transaction's membership of its queues, over all its attempts.
pub struct Ticket<'t> {
    turns: &'t Turns,
    /// In the order in which they are waited for. The last is the user's queue for large transactions.
    queues: Vec<(u64, Arc<Semaphore>)>,
    waiting: Option<SemaphorePermit<'t>>,
}

/// What one attempt holds.
pub struct Turn<'t> {
    pub memory: Memory<'t>,
    pub permits: Vec<SemaphorePermit<'t>>,
}

/// An attempt's share of the memory.
pub struct Memory<'t> {
    turns: &'t Turns,
    /// For the transaction's own operations, before it reads anything.
    own_bytes: usize,
    charged: usize,
    _permit: Option<SemaphorePermit<'t>>,
}

impl Default for Turns {
    fn default() -> Self {
        Self {
            hasher: RandomState::new(),
            queues: Mutex::default(),
            waiting: Semaphore::new(WAITING_MAX),
            medium: Semaphore::new(MEDIUM_POOL_BYTES),
            large: Semaphore::new(LARGE_POOL_BYTES),
            places: Semaphore::new(PLACES),
        }
    }
}

impl Turns {
    /// `documents` are pairs of a collection and a row's id. Their queues only spare MongoDB conflicts, so it does no
    /// harm to leave one out.
    pub fn join<'a>(
        &self,
        user: &str,
        documents: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Ticket<'_>, Fault> {
        let hash = |key: Key| self.hasher.hash_one(key);
        let documents: BTreeSet<_> =
            documents.into_iter().map(|(collection, id)| hash(Key::Document { collection, id })).collect();
        let of_user = [(hash(Key::User(user)), PLACES_OF_USER), (hash(Key::LargeOfUser(user)), LARGE_PLACES_OF_USER)];
        let queues: Vec<_> = {
            let mut all = self.queues.lock().unwrap_or_else(PoisonError::into_inner);
            let join =
                |(key, places)| (key, all.entry(key).or_insert_with(|| Arc::new(Semaphore::new(places))).clone());
            documents.iter().map(|key| (*key, 1)).chain(of_user).map(join).collect()
        };
        let longest = queues[..documents.len()].iter().map(|(_, queue)| members(queue)).max();
        let mut ticket = Ticket { turns: self, queues, waiting: None };
        match longest {
            None | Some(1) => {}
            Some(..=QUEUE_MAX) => ticket.start_waiting()?,
            Some(_) => return Err(Fault::TooManyWaiting),
        }
        Ok(ticket)
    }

    /// For work that takes no turn.
    pub fn memory(&self) -> Memory<'_> {
        Memory { turns: self, own_bytes: 0, charged: SMALL_BYTES_MAX, _permit: None }
    }

    /// The least charge lets 16 medium and 4 large transactions run at once. One that needs all of its pool runs alone.
    fn charge(&self, bytes: usize) -> (&Semaphore, usize) {
        match bytes.next_power_of_two() {
            bytes @ ..=MEDIUM_BYTES_MAX => (&self.medium, bytes.max(MEDIUM_POOL_BYTES / 16)),
            bytes => (&self.large, bytes.min(LARGE_POOL_BYTES)),
        }
    }
}

/// The map holds one reference too.
fn members(queue: &Arc<Semaphore>) -> usize {
    Arc::strong_count(queue) - 1
}

impl Ticket<'_> {
    /// Counts it among those that wait for others, if there is room for one more.
    pub fn start_waiting(&mut self) -> Result<(), Fault> {
        if self.waiting.is_none() {
            self.waiting = Some(self.turns.waiting.try_acquire().map_err(|_| Fault::TooManyWaiting)?);
        }
        Ok(())
    }

    /// `bytes` is all the memory that the attempt is known to need, of which `own_bytes` are for its operations.
    pub async fn turn(&self, own_bytes: usize, bytes: usize) -> Turn<'_> {
        let is_small = bytes <= SMALL_BYTES_MAX;
        let mut permits = Vec::new();
        for (_, queue) in &self.queues[..self.queues.len() - usize::from(is_small)] {
            permits.extend(queue.acquire().await);
        }
        let mut memory = Memory { own_bytes, ..self.turns.memory() };
        if !is_small {
            let (pool, charged) = self.turns.charge(bytes);
            memory = Memory { charged, _permit: pool.acquire_many(charged as u32).await.ok(), ..memory };
        }
        permits.extend(self.turns.places.acquire().await);
        Turn { memory, permits }
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let mut all = self.turns.queues.lock().unwrap_or_else(PoisonError::into_inner);
        for (key, queue) in self.queues.drain(..) {
            if members(&queue) == 1 {
                all.remove(&key);
            }
        }
    }
}

impl Memory<'_> {
    /// Makes room for so much beside the operations. It never waits, since a transaction is open by now.
    pub fn grow(&mut self, more_bytes: usize) -> Result<(), Fault> {
        let bytes = self.own_bytes + more_bytes;
        if bytes.min(LARGE_POOL_BYTES) > self.charged {
            let (pool, charged) = self.turns.charge(bytes);
            self._permit = Some(pool.try_acquire_many(charged as u32).map_err(|_| Fault::Crowded { bytes })?);
            self.charged = charged;
        }
        Ok(())
    }

    pub fn is_small(&self) -> bool {
        self.charged <= SMALL_BYTES_MAX
    }

    /// Runs work that grows with the transaction. Unless that is small, the thread's other tasks move away first.
    pub fn compute<T>(&self, work: impl FnOnce() -> T) -> T {
        if self.is_small() { work() } else { tokio::task::block_in_place(work) }
    }
}

#[cfg(test)]
mod tests {
    use std::{
        pin::pin,
        task::{Context, Poll, Waker},
    };

    use super::*;

    const HUGE: usize = 1 << 30;

    fn at_once<'t>(ticket: &'t Ticket, bytes: usize) -> Option<Turn<'t>> {
        match pin!(ticket.turn(bytes, bytes)).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(turn) => Some(turn),
            Poll::Pending => None,
        }
    }

    fn crowd<'t>(turns: &'t Turns, id: &str) -> Vec<Ticket<'t>> {
        (0..1000).filter_map(|user| turns.join(&user.to_string(), [("todos", id)]).ok()).collect()
    }

    #[test]
    fn those_who_wait_for_a_document_take_one_place_and_a_bounded_number_of_requests() {
        let turns = Turns::default();
        let crowds = ["hot", "hotter", "hottest"].map(|id| crowd(&turns, id));
        assert_eq!(crowds.each_ref().map(Vec::len), [QUEUE_MAX, QUEUE_MAX, 3]);
        let running: Vec<_> = crowds.iter().flatten().filter_map(|ticket| at_once(ticket, 0)).collect();
        assert_eq!(running.len(), 3);
        assert!(at_once(&turns.join("bea", [("todos", "other"), ("lists", "hot")]).unwrap(), 0).is_some());
        drop(running);
        drop(crowds);
        assert!(turns.queues.lock().unwrap().is_empty() && turns.waiting.available_permits() == WAITING_MAX);
    }

    #[test]
    fn neither_one_user_nor_larger_transactions_keep_others_out() {
        let turns = Turns::default();
        let anns: Vec<_> = (0..100).map(|_| turns.join("ann", []).unwrap()).collect();
        let running = |bytes| anns.iter().filter_map(|ticket| at_once(ticket, bytes)).collect::<Vec<_>>();
        assert_eq!([0, MEDIUM_BYTES_MAX, HUGE].map(|bytes| running(bytes).len()), [32, 2, 1]);

        let (_huge, bea) = (running(HUGE), turns.join("bea", []).unwrap());
        assert_eq!([0, MEDIUM_BYTES_MAX, HUGE].map(|bytes| at_once(&bea, bytes).is_some()), [true, true, false]);
        let mut memory = at_once(&bea, 100).unwrap().memory;
        assert!(memory.grow(1 << 20).is_ok());
        assert!(matches!(memory.grow(HUGE), Err(Fault::Crowded { bytes }) if bytes == HUGE + 100));
    }
}
