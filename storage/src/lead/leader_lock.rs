//! Being the leader.
//!
//! An advisory lock decides who leads, and lasts as long as its connection. That connection only reads the inbox, at
//! least once a second, so no commit can delay it. Postgres itself ends it when it falls silent. So a slow leader stays,
//! a killed one is replaced at once, and a frozen one within seconds.

use std::time::Duration;

use sqlx::{Executor, PgConnection};
use tokio::{sync::watch, task::JoinHandle};

use super::inbox::Inbox;
use crate::{
    error::Error,
    postgres::{Channel, Hints, Pool, SHORT, within},
};

/// Whether any process holds the lock, whose two numbers spell "sakia".
macro_rules! has_leader {
    () => {
        "EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND (classid, objid, objsubid) = (115, 1634429281, 2)
            AND granted AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))"
    };
}
pub(crate) use has_leader;

/// The second is for a holder that freezes while Postgres sends it a long reply.
const SILENCE_ENDS_IT: &str = "SET idle_session_timeout = '10s'; SET tcp_user_timeout = '10s'";
/// Pending write checkpoints pile up while nothing can be published, and each read lists them all.
const CROWD: usize = 1000;
const CROWD_PAUSE: Duration = Duration::from_millis(100);

pub struct LeaderLock {
    inbox: watch::Receiver<Inbox>,
    task: JoinHandle<Error>,
}

impl LeaderLock {
    /// `None` while another process leads. `slot` keeps the connection between tries.
    pub(super) async fn try_lock(pool: &Pool, slot: &mut Option<PgConnection>) -> Result<Option<Self>, Error> {
        let mut connection = match slot.take() {
            Some(connection) => connection,
            None => {
                let mut connection = pool.dedicated().await?;
                within(SHORT, async { Ok(connection.execute(SILENCE_ENDS_IT).await?) }).await?;
                connection
            }
        };
        let lock = sqlx::query_scalar("SELECT pg_try_advisory_lock(115, 1634429281)");
        if !within(SHORT, async { Ok(lock.fetch_one(&mut connection).await?) }).await? {
            *slot = Some(connection);
            return Ok(None);
        }
        let (post, inbox) = watch::channel(Inbox::default());
        let task = tokio::spawn(read_inbox(connection, Hints::listen(pool, Channel::Inbox, |_| true), post));
        Ok(Some(Self { inbox, task }))
    }

    pub fn inbox(&self) -> watch::Receiver<Inbox> {
        self.inbox.clone()
    }

    /// Returns once another process may have the lock.
    pub async fn lost(&mut self) -> Error {
        (&mut self.task).await.expect("reading the inbox does not panic")
    }
}

impl Drop for LeaderLock {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn read_inbox(mut connection: PgConnection, hints: Hints, post: watch::Sender<Inbox>) -> Error {
    loop {
        let inbox = match within(SHORT, Inbox::read(&mut connection)).await {
            Ok(inbox) => inbox,
            Err(error) => return error,
        };
        let is_crowded = inbox.write_checkpoints.len() > CROWD;
        post.send_replace(inbox);
        if is_crowded {
            tokio::time::sleep(CROWD_PAUSE).await;
        }
        hints.wait().await;
    }
}
