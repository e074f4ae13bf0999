//! Pending write checkpoints, with a head that was read after they were requested.

use std::time::Duration;

use sakia_common::rate::Rate;
use sakia_source::{Demand, Feed, Source, Time};
use sakia_storage::{DeviceKey, Inbox, WriteCheckpoint};
use tokio::{sync::watch, time::Instant};

/// One head serves all requests before it, and costs MongoDB up to three operations. Atlas's free tier allows 100 a
/// second.
const HEADS: Rate = Rate { burst: 100, interval: Duration::from_millis(50) };

pub struct PendingCheckpoints {
    pub requests: Vec<(DeviceKey, WriteCheckpoint)>,
    pub head: Time,
}

pub fn read_heads(source: Source, mut inbox: watch::Receiver<Inbox>, demand: Demand) -> Feed<PendingCheckpoints> {
    Feed::spawn(async move |outlet| {
        let mut rested_at = Instant::now();
        inbox.mark_changed();
        while inbox.changed().await.is_ok() {
            if inbox.borrow().write_checkpoints.is_empty() {
                continue;
            }
            while !HEADS.admits(&mut rested_at, Instant::now()) {
                tokio::time::sleep(HEADS.interval / 4).await;
            }
            let requests = inbox.borrow_and_update().write_checkpoints.clone();
            let head = source.head().await?.time;
            demand.want(head);
            outlet.send(PendingCheckpoints { requests, head }).await;
        }
        Ok(())
    })
}
