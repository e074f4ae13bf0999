//! Asking for write checkpoints. They are stored as pending, and the leader does the rest.

use std::{sync::Arc, time::Duration};

use sakia_storage::{DeviceIdentity, DeviceKey, Error, OpId, WriteCheckpoint};

use crate::hub::{Hub, Watch, Watcher};
use crate::refusal::{Kind, Refusal};
use crate::token::Token;

const HEAD_PATIENCE: Duration = Duration::from_secs(50);

pub async fn allocate(hub: &Hub, token: &Token, client_id: Option<&str>) -> Result<WriteCheckpoint, Refusal> {
    hub.unless_out(async {
        hub.current().await?;
        let device = DeviceIdentity::new(&token.user, client_id);
        hub.storage().requests().allocate_write_checkpoint(&device).await.map_err(refusal)
    })
    .await
}

/// For a device that chooses its own numbers. Returns the highest that is stored.
pub async fn record(
    hub: &Hub,
    token: &Token,
    client_id: &str,
    number: WriteCheckpoint,
) -> Result<WriteCheckpoint, Refusal> {
    hub.unless_out(async {
        hub.current().await?;
        let device = DeviceIdentity::new(&token.user, Some(client_id));
        let retention = hub.limits().checkpoint_request_retention;
        hub.storage().requests().request_write_checkpoint(&device, number, retention).await.map_err(refusal)
    })
    .await
}

/// The op id of a checkpoint that holds every write made before this call.
pub async fn await_head(hub: &Arc<Hub>, token: &Token) -> Result<OpId, Refusal> {
    // A record that no device of this user sees.
    let device = DeviceIdentity::new(&token.user, Some("\0head"));
    let reached = hub.unless_out(async {
        let checkpoint = hub.current().await?.checkpoint;
        let waiter = Waiter { watcher: Watcher::new(hub.clone(), None), device: device.key() };
        waiter.watcher.watch([Watch::Device(waiter.device)], &checkpoint);
        let number = hub.storage().requests().allocate_write_checkpoint(&device).await.map_err(refusal)?;
        waiter.until_reached(hub, number).await
    });
    let late = |_| Refusal::new(Kind::Unavailable, "Replication has not reached the source's last write in time");
    tokio::time::timeout(HEAD_PATIENCE, reached).await.map_err(late)?
}

struct Waiter {
    watcher: Watcher,
    device: DeviceKey,
}

impl Waiter {
    async fn until_reached(&self, hub: &Hub, number: WriteCheckpoint) -> Result<OpId, Refusal> {
        loop {
            self.watcher.take();
            let checkpoint = hub.current().await?.checkpoint;
            match hub.storage().serve().write_checkpoint(&checkpoint, self.device).await {
                Ok(reached) if reached >= Some(number) => return Ok(checkpoint.op),
                Ok(_) => self.watcher.until_mail().await,
                Err(Error::Moved) => hub.refresh().await?,
                Err(error) => return Err(refusal(error)),
            }
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.watcher.unwatch([Watch::Device(self.device)]);
    }
}

fn refusal(error: Error) -> Refusal {
    match error {
        Error::TooManyDevices(limit) => Refusal::new(
            Kind::TooMany,
            format!("Too many devices of one user have asked for a write checkpoint lately (limit of {limit})"),
        ),
        error => Refusal::internal(error),
    }
}
