//! Tells when an error that sakia does not know is the fault of one transaction.
//!
//! Retrying it for ever would block its device, and refusing it at once would let an outage drain every queue. So it
//! is refused once it has kept coming for a while, and only if other writes to its collections succeed meanwhile.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::time::Instant;

use crate::limits::UNKNOWN_ERROR_RETRIED_FOR;

/// Further transactions are only tried again, as they would be in an outage.
const WATCHED_MAX: usize = 10_000;
/// The errors of a device that stays away for longer start afresh.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct UnknownErrors(Mutex<Record>);

#[derive(Default)]
struct Record {
    /// When each failing transaction first and last failed.
    failing: HashMap<String, (Instant, Instant)>,
    /// When each collection was last written.
    written: HashMap<String, Instant>,
}

impl UnknownErrors {
    pub fn note_success<'c>(&self, collections: impl IntoIterator<Item = &'c str>, now: Instant) {
        self.record().written.extend(collections.into_iter().map(|collection| (collection.to_owned(), now)));
    }

    /// Notes a failure, and says whether the transaction is now to be refused.
    pub fn note_failure<'c>(
        &self,
        transaction: &str,
        collections: impl IntoIterator<Item = &'c str>,
        now: Instant,
    ) -> bool {
        let Record { failing, written } = &mut *self.record();
        failing.retain(|_, (_, last)| now - *last < FORGOTTEN_AFTER);
        if failing.len() >= WATCHED_MAX && !failing.contains_key(transaction) {
            return false;
        }
        let (first, last) = failing.entry(transaction.to_owned()).or_insert((now, now));
        *last = now;
        let takes_others =
            |name| written.get(name).is_some_and(|at| at > first && now - *at < UNKNOWN_ERROR_RETRIED_FOR);
        now - *first >= UNKNOWN_ERROR_RETRIED_FOR && collections.into_iter().all(takes_others)
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_becomes_a_refusal_only_after_a_minute_in_which_its_collection_took_other_writes() {
        let (errors, start) = (UnknownErrors::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        let is_refused = |transaction, seconds| errors.note_failure(transaction, ["todos"], at(seconds));
        errors.note_success(["todos"], at(0));
        assert!(!is_refused("a", 1));
        errors.note_success(["lists"], at(90));
        assert!(!is_refused("a", 100), "nobody can write to it");
        errors.note_success(["todos"], at(110));
        assert!(is_refused("a", 120));
        assert!(!is_refused("b", 120), "its first failure");
        errors.note_success(["todos"], at(130));
        assert!(!is_refused("b", 140), "too soon");
        assert!(!is_refused("b", 200), "the others have stopped succeeding");
    }
}
