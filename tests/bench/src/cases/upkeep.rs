//! What a deployment costs as time goes by: new rules, growing history, and doing nothing.

use std::time::{Duration, Instant};

use anyhow::Result;
use bson::doc;
use sakia_testkit::Transport;
use tokio::time::sleep;

use super::Size;
use super::serving::connect_all;
use crate::figures::{Figures, MB, ms};
use crate::rig::{Rig, create_collection};
use crate::workload::{OWNERS, Task, fill, user};

/// Timed from the first answer after a restart with new rules, until a client has the new stream.
pub async fn add_stream(rig: &mut Rig<'_>, size: Size) -> Result<Figures> {
    let rows = size.of(20_000);
    rig.start().await?;
    let client = rig.connect("user0");
    let (mut times, mut sent_again) = (Vec::new(), 0);
    for (round, (name, more_rows)) in [("notes", rows), ("labels", rows * 9)].into_iter().enumerate() {
        const NEW_ROWS: usize = 1000;
        fill(&rig.tasks, more_rows, |row| Task::of(user(row % OWNERS)).document()).await?;
        let small = create_collection(&rig.source, name).await?;
        fill(&small, NEW_ROWS - 1, |_| Task::of("user0").document()).await?;
        small.insert_one(Task::marked("user0", name).document()).await?;
        rig.round_trip(&client, "user0", round).await?;

        let puts = client.puts();
        rig.streams += &format!("\n  {name}:\n    auto_subscribe: true\n    query: SELECT _id AS id, * FROM {name}");
        let from = rig.start().await?;
        times.push(ms(client.sees(name).await? - from));
        sent_again += (client.puts() - puts).saturating_sub(NEW_ROWS);
    }
    Ok(Figures::from([
        ("rows", rows as f64),
        ("beside_rows_ms", times[0]),
        ("beside_ten_times_ms", times[1]),
        ("ratio", times[1] / times[0]),
        ("rows_sent_again", sent_again as f64),
    ]))
}

/// The sizes count as settled when none has shrunk for this long.
const QUIET: Duration = Duration::from_secs(25);

pub async fn rewrites(rig: &mut Rig<'_>, size: Size) -> Result<Figures> {
    let rows = size.of(4000);
    fill(&rig.tasks, rows, |row| Task::of(user(row % 10)).document()).await?;
    rig.start_serving().await?;
    let first = sizes_mb(rig).await?;

    let watcher = rig.connect("watcher");
    for round in 0..50 {
        rig.tasks.update_many(doc! {}, doc! { "$inc": { "rank": 1 } }).await?;
        // Waiting keeps the server from merging rounds, and leaves it the most history.
        rig.round_trip(&watcher, "watcher", round).await?;
        rig.tasks.delete_one(doc! { "owner": "watcher" }).await?;
    }
    let rewritten_at = Instant::now();
    let (mut settled, mut settled_at) = (sizes_mb(rig).await?, rewritten_at);
    while settled_at.elapsed() < QUIET {
        sleep(Duration::from_secs(1)).await;
        let now = sizes_mb(rig).await?;
        if now.iter().zip(settled).any(|(now, before)| *now < before * 0.97) {
            settled_at = Instant::now();
        }
        settled = now;
    }
    let [download, live, stored] = settled;
    let figures = Figures::from([
        ("rows", rows as f64),
        ("settled_s", (settled_at - rewritten_at).as_secs_f64()),
        ("download_mb", download),
        ("download_ratio", download / first[0]),
        ("live_mb", live),
        ("live_ratio", live / first[1]),
        ("stored_mb", stored),
        ("stored_ratio", stored / first[2]),
    ]);
    Ok(figures.and(rig.footprint()?))
}

/// A new device's download, the rows in storage, and the files of storage.
async fn sizes_mb(rig: &mut Rig<'_>) -> Result<[f64; 3]> {
    let newcomer = rig.connect("user0");
    newcomer.synced().await?;
    rig.check_holds_own_tasks(&newcomer).await?;
    Ok([newcomer.data_bytes() as f64 / MB, rig.live_mb().await?, rig.stored_mb().await?])
}

pub async fn idle(rig: &mut Rig<'_>, size: Size) -> Result<Figures> {
    let count = size.of(100);
    fill(&rig.tasks, count * 10, |row| Task::of(user(row % count)).document()).await?;
    rig.start_serving().await?;
    let empty = rig.server()?.resident_bytes();
    let _clients = connect_all(&rig.endpoint, Transport::Json, count).await?;
    sleep(Duration::from_secs(1)).await;
    let (from, before) = (Instant::now(), rig.server()?.cpu_time());
    sleep(Duration::from_secs(size.samples(10) as u64)).await;
    let share = (rig.server()?.cpu_time() - before).div_duration_f64(from.elapsed());
    let each = rig.server()?.resident_bytes().saturating_sub(empty) as f64 / count as f64;
    let figures =
        [("clients", count as f64), ("cpu_percent_of_one_core", share * 100.0), ("kb_per_client", each / 1024.0)];
    Ok(Figures::from(figures).and(rig.footprint()?))
}
