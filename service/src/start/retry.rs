//! Lets a process start while a database restarts.

use std::time::Duration;

use anyhow::{Error, Result};
use tokio::time::{Instant, sleep};

const RETRY_DEADLINE: Duration = Duration::from_secs(10);

/// A connection that was made and then lost says nothing against the config, so a start tries again for a while.
pub async fn retry_on_disconnect<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    let is_connection_lost = |error: &Error| {
        error.downcast_ref().is_some_and(sakia_storage::Error::is_connection_lost)
            || error.downcast_ref().is_some_and(sakia_source::Error::is_connection_lost)
    };
    let deadline = Instant::now() + RETRY_DEADLINE;
    loop {
        match attempt().await {
            Err(error) if is_connection_lost(&error) && Instant::now() < deadline => {
                sleep(Duration::from_millis(100)).await
            }
            outcome => return outcome,
        }
    }
}
