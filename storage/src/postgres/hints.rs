//! Listens for Postgres's notifications. They are only hints, so whoever waits for them also polls.

use std::{sync::Arc, time::Duration};

use sqlx::{
    Acquire,
    postgres::{PgConnectOptions, PgListener, PgPoolOptions},
};
use tokio::{sync::Notify, task::JoinHandle};

use super::pool::{Pool, check_rested};

/// A connection that a network device has forgotten is silent too, so after this much silence it is asked.
const SILENCE_MAX: Duration = Duration::from_secs(10);

async fn listen(
    options: &PgConnectOptions,
    channel: Channel,
    is_news: &impl Fn(&str) -> bool,
    heard: &Notify,
) -> Result<(), sqlx::Error> {
    let own = PgPoolOptions::new()
        .max_connections(1)
        .acquire_timeout(Duration::from_secs(2))
        .connect_lazy_with(options.clone());
    let mut listener = PgListener::connect_with(&own).await?;
    listener.eager_reconnect(false);
    listener
        .listen(match channel {
            Channel::Checkpoints => "sakia_checkpoints",
            Channel::Inbox => "sakia_inbox",
        })
        .await?;
    // The first hint stands for whatever was missed while nobody listened.
    heard.notify_one();
    loop {
        match tokio::time::timeout(SILENCE_MAX, listener.try_recv()).await {
            Ok(Ok(Some(notification))) if is_news(notification.payload()) => heard.notify_one(),
            Ok(Ok(Some(_))) => {}
            Ok(lost) => return lost.map(drop),
            Err(_) => check_rested(listener.acquire().await?, SILENCE_MAX).await?,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Channel {
    /// The writer tells hubs of a new checkpoint. The payload is its lease token.
    Checkpoints,
    /// Any process tells the writer of a new request.
    Inbox,
}

pub struct Hints {
    heard: Arc<Notify>,
    listener: JoinHandle<()>,
}

impl Hints {
    /// `is_news` judges a notification by its payload.
    pub(crate) fn listen(
        pool: &Pool,
        channel: Channel,
        is_news: impl Fn(&str) -> bool + Send + Sync + 'static,
    ) -> Self {
        let heard = Arc::new(Notify::new());
        let listener = tokio::spawn({
            let heard = heard.clone();
            let pool = pool.clone();
            async move {
                loop {
                    if let Err(error) = listen(&pool.connect_options(), channel, &is_news, &heard).await {
                        tracing::debug!(%error, "lost the notification channel");
                    }
                    tokio::time::sleep(Duration::from_millis(250)).await;
                }
            }
        });
        Self { heard, listener }
    }

    /// Returns at the next hint, or when it is time to poll.
    pub async fn wait(&self) {
        let _ = tokio::time::timeout(Duration::from_secs(1), self.heard.notified()).await;
    }
}

impl Drop for Hints {
    fn drop(&mut self) {
        self.listener.abort();
    }
}
