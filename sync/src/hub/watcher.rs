//! One client's place among a hub's watches.

use std::sync::Arc;

use sakia_storage::Checkpoint;
use tokio::sync::Notify;

use super::{
    memory::Account,
    shared::{Current, Hub},
    watches::{Mail, Watch, WatcherId},
};

/// Its owner unwatches every key before dropping it.
pub struct Watcher {
    hub: Arc<Hub>,
    id: WatcherId,
    bell: Arc<Notify>,
}

impl Watcher {
    /// `account` is for the mail of a watcher with many keys.
    pub fn new(hub: Arc<Hub>, account: Option<Account>) -> Self {
        let bell = Arc::new(Notify::new());
        let id = hub.board().watches.open(bell.clone(), account);
        Self { hub, id, bell }
    }

    /// For keys that are about to be read at a checkpoint. If the hub is past it, changes may have passed them by.
    pub fn watch(&self, keys: impl IntoIterator<Item = Watch>, at: &Checkpoint) {
        let mut board = self.hub.board();
        let is_late = board.current.as_ref().is_none_or(|current| current.checkpoint != *at);
        for key in keys {
            board.watches.watch(self.id, key);
            if is_late {
                board.watches.mail(self.id).stale.insert(key);
                self.bell.notify_one();
            }
        }
    }

    pub fn unwatch(&self, keys: impl IntoIterator<Item = Watch>) {
        let mut board = self.hub.board();
        keys.into_iter().for_each(|key| board.watches.unwatch(self.id, key));
    }

    pub async fn until_mail(&self) {
        self.bell.notified().await;
    }

    pub fn peek<T>(&self, read: impl FnOnce(&Mail) -> T) -> T {
        read(self.hub.board().watches.mail(self.id))
    }

    /// What is being served, if anything, and the mail that leads there.
    pub fn take(&self) -> Option<(Current, Mail)> {
        let mut board = self.hub.board();
        let mail = board.watches.take_mail(self.id);
        Some((board.current.clone()?, mail))
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.hub.board().watches.close(self.id);
    }
}
