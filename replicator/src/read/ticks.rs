//! Time windows go by the closed cluster time, so that a replay gives the same rows, but never pass the real time. This
//! moves the stream on when a document is due and nothing is being written.

use std::{
    convert::Infallible,
    time::{Duration, Instant},
};

use sakia_source::{Break, Demand, Feed, Source};
use tokio::{sync::watch, time::timeout};

/// A busy source closes the second by itself within this time.
const GRACE_MS: i64 = 50;
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// MongoDB's clock is read at least this often, since clocks drift and are set.
const READ_PERIOD: Duration = Duration::from_secs(60);
/// If the real time turns out to be this much earlier than it seemed, stored documents were judged too early.
const SETBACK_MAX: Duration = Duration::from_secs(5);

/// `due` is the first second at which a document has to be evaluated again.
pub fn tick(source: Source, mut due: watch::Receiver<Option<i64>>, demand: Demand) -> Feed<Infallible> {
    Feed::spawn(async move |_| {
        let mut clock = source.real_clock();
        let mut read_at = Instant::now();
        loop {
            let second = due.borrow_and_update().unwrap_or(i64::MAX);
            let mut wait = clock.until(second.saturating_mul(1000).saturating_add(GRACE_MS), Instant::now());
            if wait.is_zero() {
                let mut head = source.head().await?;
                // A cluster time that is ahead of the real time has been closed already, so a new one is needed too.
                if i64::from(head.time.seconds()) < second || source.rules_time(head.time) < head.time {
                    source.nudge().await?;
                    head = source.head().await?;
                }
                demand.want(head.time);
                read_at = Instant::now();
                wait = RETRY_PAUSE;
            } else if read_at.elapsed() >= READ_PERIOD {
                source.head().await?;
                read_at = Instant::now();
            }
            let earlier = std::mem::replace(&mut clock, source.real_clock());
            if earlier.lead_over(clock) > SETBACK_MAX {
                return Err(Break::ClockWentBack.into());
            }
            if let Ok(Err(_)) = timeout(wait.min(READ_PERIOD), due.changed()).await {
                return Ok(());
            }
        }
    })
}
