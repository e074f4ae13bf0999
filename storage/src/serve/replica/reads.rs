//! Trying a read on the replica.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use tokio::sync::watch;

use super::bypass::{Bypass, BypassCause};
use crate::{
    error::Error,
    postgres::{Pool, Settings, within},
};

/// With the longest wait for replay, it stays below the time after which a process counts as stale.
const ANSWER_DEADLINE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct ReplicaSettings {
    pub server: Settings,
    /// How long a checkpoint may wait for the replica.
    pub lag_max: Duration,
}

/// Counts of the reads that were tried on the replica.
#[derive(Clone, Copy, Debug)]
pub struct ReplicaReads {
    pub answered: u64,
    /// On the primary.
    pub repeated: u64,
}

#[derive(Clone)]
pub struct Replica(Arc<Shared>);

struct Shared {
    settings: ReplicaSettings,
    pool: Pool,
    bypass: watch::Sender<Option<Bypass>>,
    answered: AtomicU64,
    repeated: AtomicU64,
}

impl Replica {
    /// Makes no connection, so that a replica which is down keeps no process from starting.
    pub(crate) fn new(settings: &ReplicaSettings) -> Result<Self, Error> {
        Ok(Self(Arc::new(Shared {
            settings: settings.clone(),
            pool: Pool::new(&settings.server).map_err(Error::of_replica)?,
            bypass: watch::Sender::new(Some(Bypass { cause: BypassCause::Unexamined, since: Instant::now() })),
            answered: AtomicU64::new(0),
            repeated: AtomicU64::new(0),
        })))
    }

    pub fn settings(&self) -> &ReplicaSettings {
        &self.0.settings
    }

    /// `None` while the replica is read.
    pub fn bypass(&self) -> Option<Bypass> {
        *self.0.bypass.borrow()
    }

    /// Those since the last call.
    pub fn take_reads(&self) -> ReplicaReads {
        let take = |count: &AtomicU64| count.swap(0, Ordering::Relaxed);
        ReplicaReads { answered: take(&self.0.answered), repeated: take(&self.0.repeated) }
    }

    pub(in crate::serve) fn pool(&self) -> &Pool {
        &self.0.pool
    }

    /// For a wait for replay, and a read after it.
    pub(in crate::serve) fn deadline(&self) -> Duration {
        self.0.settings.lag_max + ANSWER_DEADLINE
    }

    /// `None` leaves the read to the primary, whatever the failure: a checkpoint that is not here yet, a conflict with
    /// recovery, or a restart. Only the primary can say that a checkpoint is too old.
    pub(in crate::serve) async fn attempt<T>(&self, read: impl Future<Output = Result<T, Error>>) -> Option<T> {
        if self.bypass().is_some() {
            return None;
        }
        let mut bypass = self.0.bypass.subscribe();
        let answer = tokio::select! {
            outcome = within(self.deadline(), read) => {
                outcome.inspect_err(|error| tracing::debug!(%error, "a read of the replica goes to the primary")).ok()
            }
            _ = bypass.wait_for(Option::is_some) => None,
        };
        let count = if answer.is_some() { &self.0.answered } else { &self.0.repeated };
        count.fetch_add(1, Ordering::Relaxed);
        answer
    }

    pub(super) fn set_bypass(&self, cause: Option<BypassCause>) {
        self.0.bypass.send_modify(|bypass| {
            let since = bypass.map_or_else(Instant::now, |bypass| bypass.since);
            *bypass = cause.map(|cause| Bypass { cause, since });
        });
    }
}
