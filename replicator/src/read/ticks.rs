//! Time windows go by the closed cluster time, so that a replay gives the same rows. This moves it on when a document
//! is due and nothing is being written.

use std::{
    convert::Infallible,
    time::{Duration, Instant},
};

use sakia_source::{Clock, Demand, Feed, Source};
use tokio::{sync::watch, time::timeout};

/// A busy source closes the second by itself within this time.
const GRACE_MS: i64 = 50;
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// Two clocks drift apart over a long wait. By then MongoDB's own no-ops have long done the job.
const WAIT_MAX: Duration = Duration::from_secs(3600);

/// `due` is the first second at which a document has to be evaluated again.
pub fn tick(
    source: Source,
    mut clock: Clock,
    mut due: watch::Receiver<Option<i64>>,
    demand: Demand,
) -> Feed<Infallible> {
    Feed::spawn(async move |_| {
        loop {
            let second = due.borrow_and_update().unwrap_or(i64::MAX);
            let mut wait = clock.until(second.saturating_mul(1000).saturating_add(GRACE_MS), Instant::now());
            if wait.is_zero() {
                let mut head = source.head().await?;
                if i64::from(head.time.seconds()) < second {
                    source.nudge().await?;
                    head = source.head().await?;
                }
                demand.want(head.time);
                clock = head.clock;
                wait = RETRY_PAUSE;
            }
            if let Ok(Err(_)) = timeout(wait.min(WAIT_MAX), due.changed()).await {
                return Ok(());
            }
        }
    })
}
