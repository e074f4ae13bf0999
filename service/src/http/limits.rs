//! How many connections and write checkpoints callers may have.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sakia_common::rate::Rate;
use sakia_sync::Limits;
use sakia_sync::Token;
use sakia_sync::refusal::{Kind, Refusal};
use tokio::time::Instant;

/// A user's default share is a quarter of all connections, but never less than one person's devices and tabs.
const USER_CONNECTIONS_MIN: usize = 20;
/// An SDK asks once per emptied upload queue, one request at a time.
const DEVICE_RATE: Rate = Rate { burst: 1000, interval: Duration::from_millis(5) };
/// Stops a user who makes up client ids, yet lets a fleet of devices share one `sub`.
const USER_RATE: Rate = Rate { burst: 20_000, interval: Duration::from_millis(1) };

/// The limits on one transport's connections.
#[derive(Clone)]
pub struct Slots {
    taken: Arc<Mutex<Taken>>,
    limit: usize,
    user_limit: usize,
}

#[derive(Default)]
struct Taken {
    all: usize,
    by_user: HashMap<Arc<str>, usize>,
}

/// Frees its place when it is dropped.
pub struct Slot {
    taken: Arc<Mutex<Taken>>,
    user: Arc<str>,
}

impl Slots {
    pub fn new(limits: &Limits) -> Self {
        let user_limit = limits.connections_per_user.unwrap_or((limits.connections / 4).max(USER_CONNECTIONS_MIN));
        Self { taken: Arc::default(), limit: limits.connections, user_limit }
    }

    pub fn take(&self, user: &str) -> Result<Slot, Refusal> {
        let mut taken = self.taken.lock();
        if taken.all >= self.limit {
            return Err(Refusal::new(Kind::TooMany, format!("Too many connections (limit of {})", self.limit))
                .with_details("Raise `api.parameters.max_concurrent_connections`, or add API processes"));
        }
        if taken.by_user.get(user).is_some_and(|count| *count >= self.user_limit) {
            let description = format!("Too many connections of one user (limit of {})", self.user_limit);
            return Err(Refusal::new(Kind::TooMany, description)
                .with_details("Close some, or raise `api.parameters.max_connections_per_user`"));
        }
        let user: Arc<str> = user.into();
        taken.all += 1;
        *taken.by_user.entry(user.clone()).or_default() += 1;
        Ok(Slot { taken: self.taken.clone(), user })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut taken = self.taken.lock();
        taken.all -= 1;
        match taken.by_user.get_mut(&self.user) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = taken.by_user.remove(&self.user),
        }
    }
}

/// Holds an entry only for callers who have asked lately.
#[derive(Default)]
pub struct Rates {
    hasher: RandomState,
    rested_at: Mutex<HashMap<u64, Instant>>,
}

impl Rates {
    pub fn check(&self, token: &Token, client_id: Option<&str>) -> Result<(), Refusal> {
        self.admit(&DEVICE_RATE, (&token.user, client_id), "device")?;
        self.admit(&USER_RATE, &token.user, "user")
    }

    pub fn admits(&self, rate: &Rate, caller: impl Hash) -> bool {
        let now = Instant::now();
        let mut callers = self.rested_at.lock();
        if callers.len() == callers.capacity() {
            callers.retain(|_, rested_at| *rested_at > now);
            let left = callers.len();
            callers.reserve(left);
        }
        rate.admits(callers.entry(self.hasher.hash_one(caller)).or_insert(now), now)
    }

    fn admit(&self, rate: &Rate, caller: impl Hash, kind: &str) -> Result<(), Refusal> {
        if self.admits(rate, caller) {
            return Ok(());
        }
        let per_second = 1000 / rate.interval.as_millis();
        let description = format!("Too many write checkpoints for one {kind} (limit of {per_second} a second)");
        Err(Refusal::new(Kind::TooMany, description))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_has_a_share_of_the_connections_and_gets_it_back() {
        for (connections, connections_per_user, share) in
            [(200, None, 50), (40, None, 20), (2, None, 2), (200, Some(3), 3)]
        {
            let slots = Slots::new(&Limits { connections, connections_per_user, ..Limits::default() });
            let held: Vec<Slot> = std::iter::from_fn(|| slots.take("ann").ok()).collect();
            assert_eq!(held.len(), share);
            assert_eq!(slots.take("bea").is_ok(), share < connections);
            drop(held);
            assert!(slots.taken.lock().by_user.is_empty() && slots.take("ann").is_ok());
        }
    }

    #[test]
    fn a_caller_past_the_rate_is_refused_alone_and_quiet_ones_are_forgotten() {
        let (rates, slow) = (Rates::default(), Rate { burst: 2, interval: Duration::from_secs(1000) });
        assert!(rates.admit(&slow, "ann", "user").is_ok() && rates.admit(&slow, "ann", "user").is_ok());
        for caller in 0..10_000 {
            rates.admit(&Rate { burst: 1, interval: Duration::ZERO }, caller, "user").unwrap();
        }
        assert_eq!(rates.admit(&slow, "ann", "user").unwrap_err().kind.status(), 429);
        assert!(rates.rested_at.lock().len() < 100);
    }
}
