//! Asking for write checkpoints. They are stored as pending, and the leader does the rest.

use std::{sync::Arc, time::Duration};

use sakia_storage::{DeviceKey, OpId, WriteCheckpoint};
use tokio::sync::Notify;

use super::{Hub, mail::Watch};
use crate::{
    auth::Token,
    base::refusal::{Kind, Refusal},
};

const HEAD_PATIENCE: Duration = Duration::from_secs(50);

impl Hub {
    pub async fn write_checkpoint(&self, token: &Token, client_id: Option<&str>) -> Result<WriteCheckpoint, Refusal> {
        self.current().await?;
        self.storage
            .requests()
            .allocate_write_checkpoint(DeviceKey::new(&token.user, client_id))
            .await
            .map_err(Refusal::internal)
    }

    pub async fn checkpoint_request(
        &self,
        token: &Token,
        client_id: &str,
        id: WriteCheckpoint,
    ) -> Result<WriteCheckpoint, Refusal> {
        self.current().await?;
        let (key, retention) = (DeviceKey::new(&token.user, Some(client_id)), self.limits.checkpoint_request_retention);
        self.storage.requests().request_write_checkpoint(key, id, retention).await.map_err(Refusal::internal)
    }

    /// The op id of a checkpoint that holds every write made before this call.
    pub async fn await_head(&self, token: &Token) -> Result<OpId, Refusal> {
        struct Waiter<'a>(&'a Hub, u64, DeviceKey);
        impl Drop for Waiter<'_> {
            fn drop(&mut self) {
                self.0.office.lock().close(self.1, [Watch::Device(self.2)]);
            }
        }
        let checkpoint = self.current().await?.checkpoint;
        // A record that no device of this user sees.
        let (key, wake) = (DeviceKey::new(&token.user, Some("\0head")), Arc::new(Notify::new()));
        let waiter = Waiter(self, self.office.lock().open(wake.clone()), key);
        self.office.lock().watch(waiter.1, &[Watch::Device(key)], &checkpoint);
        let number = self.storage.requests().allocate_write_checkpoint(key).await.map_err(Refusal::internal)?;
        let reached = async {
            loop {
                wake.notified().await;
                let checkpoint = self.current().await?.checkpoint;
                match self.storage.serve().write_checkpoint(&checkpoint, key).await {
                    Ok(reached) if reached >= Some(number) => return Ok(checkpoint.op),
                    Ok(_) => {}
                    Err(sakia_storage::Error::Moved) => {
                        self.refresh().await;
                        wake.notify_one();
                    }
                    Err(error) => return Err(Refusal::internal(error)),
                }
            }
        };
        let late = || Refusal::new(Kind::Unavailable, "Replication has not reached the source's last write in time");
        tokio::time::timeout(HEAD_PATIENCE, reached).await.map_err(|_| late())?
    }
}
