//! Counts a hub's looks at storage, so that a client can wait for one that began after it came.

use tokio::sync::{Notify, watch};

/// Names a look.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Look(u64);

impl Look {
    pub const FIRST: Self = Self(1);
}

#[derive(Default)]
pub struct Looks {
    begun: parking_lot::Mutex<Look>,
    succeeded: watch::Sender<Look>,
    hurry: Notify,
}

impl Looks {
    /// Has another look begin soon.
    pub fn ask(&self) -> Look {
        let next = Look(self.begun.lock().0 + 1);
        self.hurry.notify_one();
        next
    }

    pub(super) async fn until_asked(&self) {
        self.hurry.notified().await;
    }

    pub(super) fn begin(&self) -> Look {
        let mut begun = self.begun.lock();
        begun.0 += 1;
        *begun
    }

    pub(super) fn succeed(&self, look: Look) {
        self.succeeded.send_replace(look);
    }

    /// Waits until that look or a later one has succeeded.
    pub async fn until(&self, look: Look) {
        let _ = self.succeeded.subscribe().wait_for(|succeeded| *succeeded >= look).await;
    }
}
