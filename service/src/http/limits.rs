//! How many connections and write checkpoints callers may have.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use crate::auth::Token;
use crate::base::rate::Rate;
use crate::base::refusal::{Kind, Refusal};

/// An SDK asks once per emptied upload queue, one request at a time.
const DEVICE_RATE: Rate = Rate { burst: 1000, interval: Duration::from_millis(5) };
/// Stops a user who makes up client ids, yet lets a fleet of devices share one `sub`.
const USER_RATE: Rate = Rate { burst: 20_000, interval: Duration::from_millis(1) };

/// The limit on one transport's connections.
#[derive(Clone)]
pub struct Slots {
    free: Arc<Semaphore>,
    limit: usize,
}

impl Slots {
    pub fn new(limit: usize) -> Self {
        Self { free: Arc::new(Semaphore::new(limit)), limit }
    }

    pub fn take(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        self.free.clone().try_acquire_owned().map_err(|_| {
            Refusal::new(Kind::TooMany, format!("Too many connections (limit of {})", self.limit))
                .with_details("Raise `api.parameters.max_concurrent_connections`, or add API processes")
        })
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
        let (now, mut callers) = (Instant::now(), self.rested_at.lock());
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
