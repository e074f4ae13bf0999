use tokio::sync::watch;

use crate::Time;

/// The latest time that anyone waits to see closed. Without it, an idle stream asks MongoDB only every few seconds.
#[derive(Clone, Default)]
pub struct Demand(watch::Sender<Time>);

impl Demand {
    pub fn want(&self, time: Time) {
        self.0.send_if_modified(|wanted| {
            let is_later = time > *wanted;
            *wanted = time.max(*wanted);
            is_later
        });
    }

    pub(super) fn wanted(&self) -> Time {
        *self.0.borrow()
    }

    /// Returns once a time after `closed` is wanted.
    pub(super) async fn beyond(&self, closed: Option<Time>) {
        let _ = self.0.subscribe().wait_for(|wanted| *wanted > closed.unwrap_or_default()).await;
    }
}
