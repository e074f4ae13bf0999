//! The loops between the roster and Postgres.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use sakia_common::process::process_name;
use sakia_common::trouble::Trouble;
use sakia_storage::{DeviceRecord, DeviceStore, Error, RevocationStore, ServingProcess, Storage};
use tokio::time::{sleep, timeout};

use super::tracking::Devices;

const REVOCATIONS_INTERVAL: Duration = Duration::from_secs(1);
const WRITE_INTERVAL: Duration = Duration::from_secs(2);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(60);
/// One batch at a time, on one pooled connection, so that a crowd of new streams keeps the rest of the pool.
const BATCH_STREAMS: usize = 2000;
/// Of a batch's texts, which are copied several times on their way.
const BATCH_BYTES: usize = 2 << 20;
/// A process that stops does not wait longer to say that its streams have ended.
const LAST_WRITE_DEADLINE: Duration = Duration::from_secs(1);

/// Keeps `devices` and storage in step for as long as `serving` runs.
pub async fn keep_up(devices: &Devices, storage: &Storage, serving: impl Future<Output = ()>) {
    let process = ServingProcess { id: rand::random(), name: process_name() };
    tokio::select! {
        () = serving => {}
        never = follow_revocations(devices, storage.revocations()) => match never {},
        never = keep_writing(devices, storage.devices(), &process) => match never {},
    }
    let _ = timeout(LAST_WRITE_DEADLINE, write(devices, storage.devices(), &process)).await;
}

async fn follow_revocations(devices: &Devices, store: &RevocationStore) -> Infallible {
    let mut trouble = Trouble::new("reading revocations");
    let mut read_at = 0;
    loop {
        let asked_at = Instant::now();
        match store.since(read_at).await {
            Ok(recent) => {
                devices.roster().apply_revocations(&recent);
                read_at = recent.read_at;
            }
            // Where there is no table, nobody has been revoked.
            Err(error) if error.is_unmigrated() => {}
            Err(error) => {
                trouble.pause_after(&error).await;
                continue;
            }
        }
        trouble.end();
        devices.mark_revocations_read(asked_at);
        sleep(REVOCATIONS_INTERVAL).await;
    }
}

async fn keep_writing(devices: &Devices, store: &DeviceStore, process: &ServingProcess) -> Infallible {
    let mut trouble = Trouble::new("recording devices");
    let mut expire_at = Instant::now();
    let mut compared_at = Instant::now();
    loop {
        sleep(WRITE_INTERVAL).await;
        let round = async {
            write(devices, store, process).await?;
            let now = Instant::now();
            if !devices.roster().is_empty() {
                // The rounds overlap, so a row that was committed late is not missed.
                let away = store.lately_away(now - compared_at + WRITE_INTERVAL).await?;
                if !away.is_empty() {
                    devices.roster().rewrite(&away);
                    write(devices, store, process).await?;
                }
            }
            compared_at = now;
            if Instant::now() >= expire_at && store.expire().await? {
                expire_at = Instant::now() + EXPIRY_INTERVAL;
            }
            Ok::<_, Error>(())
        };
        match round.await {
            Ok(()) => trouble.end(),
            Err(error) if error.is_unmigrated() => {}
            Err(error) => trouble.pause_after(&error).await,
        }
    }
}

/// Writes all that is due now. Streams that open meanwhile wait for the next round.
async fn write(devices: &Devices, store: &DeviceStore, process: &ServingProcess) -> Result<(), Error> {
    if devices.roster().is_empty() {
        return Ok(());
    }
    store.beat(process).await?;
    let batch = devices.roster().due(Instant::now());
    let mut rest = &batch.records[..];
    while !rest.is_empty() {
        let (records, later) = rest.split_at(batch_length(rest));
        store.record(process, records).await?;
        rest = later;
    }
    devices.roster().mark_written(batch);
    Ok(())
}

/// How many of the first records go into one statement.
fn batch_length(records: &[DeviceRecord]) -> usize {
    let mut bytes = 0;
    let fitting = records.iter().take(BATCH_STREAMS).take_while(|record| {
        bytes += record.info.bytes();
        bytes <= BATCH_BYTES
    });
    fitting.count().max(1)
}
