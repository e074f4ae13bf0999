//! Counts a hub's polls of storage, so that a client can wait for one that began after it came.

use tokio::sync::{Notify, watch};

/// Names a poll.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Poll(u64);

impl Poll {
    pub const FIRST: Self = Self(1);
}

#[derive(Default)]
pub struct PollCounter {
    begun: parking_lot::Mutex<Poll>,
    succeeded: watch::Sender<Poll>,
    hurry: Notify,
}

impl PollCounter {
    /// Has another poll begin soon.
    pub fn ask(&self) -> Poll {
        let next = Poll(self.begun.lock().0 + 1);
        self.hurry.notify_one();
        next
    }

    pub(super) async fn until_asked(&self) {
        self.hurry.notified().await;
    }

    pub(super) fn begin(&self) -> Poll {
        let mut begun = self.begun.lock();
        begun.0 += 1;
        *begun
    }

    pub(super) fn succeed(&self, poll: Poll) {
        self.succeeded.send_replace(poll);
    }

    /// Waits until that poll or a later one has succeeded.
    pub async fn until(&self, poll: Poll) {
        let _ = self.succeeded.subscribe().wait_for(|succeeded| *succeeded >= poll).await;
    }
}
