//! From MongoDB into storage. Each is timed from the server's first answer until a client has the result.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bson::{Binary, Bson, Uuid, doc};

use super::Size;
use super::editing::pauses;
use crate::figures::{Figures, MB, per_second};
use crate::rig::{Rig, create_collection};
use crate::workload::{OWNERS, Task, fill, random, scan_floor, stream_floor, user, words};

pub async fn snapshot(rig: &mut Rig<'_>, size: Size) -> Result<Figures> {
    snapshot_of(rig, size.of(200_000), |_| Task::of_anyone()).await
}

pub async fn small_buckets(rig: &mut Rig<'_>, size: Size) -> Result<Figures> {
    let buckets = size.of(100_000);
    snapshot_of(rig, buckets * 2, |row| Task::of(user(row % buckets))).await
}

pub async fn uuid_ids(rig: &mut Rig<'_>, size: Size) -> Result<Figures> {
    snapshot_of(rig, size.of(200_000), |_| Task { id: Binary::from_uuid(Uuid::new()).into(), ..Task::of_anyone() })
        .await
}

pub async fn large_documents(rig: &mut Rig<'_>, size: Size) -> Result<Figures> {
    snapshot_of(rig, size.of(1000), |row| Task { notes: words(15_500), ..Task::of(user(row % OWNERS)) }).await
}

/// Every stream tests every document, and exactly one takes it.
pub async fn many_streams(rig: &mut Rig<'_>, size: Size) -> Result<Figures> {
    let stream = |rank: usize| {
        format!(
            "
  ranks_from_{rank}:
    auto_subscribe: true
    query: SELECT _id AS id, * FROM tasks WHERE owner = auth.user_id() AND rank >= {rank} AND rank < {}",
            rank + 5
        )
    };
    rig.streams = (0..1000).step_by(5).map(stream).collect();
    snapshot_of(rig, size.of(50_000), |row| Task::of(user(row % 50))).await
}

async fn snapshot_of(rig: &mut Rig<'_>, rows: usize, task: impl Fn(usize) -> Task) -> Result<Figures> {
    let bytes = fill(&rig.tasks, rows, |row| task(row).document()).await?;
    let floor = scan_floor(&rig.tasks, rows).await?;
    let from = rig.start().await?;
    let client = rig.connect("user0");
    let to = client.synced().await?;
    rig.check_holds_own_tasks(&client).await?;
    let rate = per_second(rows, from, to);
    let figures = Figures::from([
        ("rows", rows as f64),
        ("rows_per_s", rate),
        ("floor_rows_per_s", floor),
        ("ratio", rate / floor),
        ("mb_per_s", per_second(bytes, from, to) / MB),
        ("stored_mb", rig.stored_mb().await?),
    ]);
    Ok(figures.and(rig.footprint()?))
}

/// Of ten changes, three insert, one deletes and six update, one of those the owner.
pub async fn backlog(rig: &mut Rig<'_>, size: Size) -> Result<Figures> {
    let tens = size.of(10_000);
    let mut ids = Vec::new();
    fill(&rig.tasks, tens * 5, |_| {
        let task = Task::of_anyone();
        ids.push(task.id.clone());
        task.document()
    })
    .await?;
    let mut ids = ids.into_iter().map(Bson::try_from).collect::<Result<Vec<_>, _>>()?;
    rig.start_serving().await?;
    rig.stop().await;
    // The stream of the floor starts behind all that the server may have written while it stopped.
    tokio::time::sleep(Duration::from_millis(1100)).await;
    let mut start = rig.source.run_command(doc! { "ping": 1 }).await?.get_timestamp("operationTime")?;
    start.increment += 1;

    for done in (0..tens).step_by(100) {
        let tens = (tens - done).min(100);
        let deleted = ids.split_off(ids.len() - tens);
        let update = |number: usize| {
            let mut change = doc! { "$inc": { "rank": 1 } };
            if number.is_multiple_of(6) {
                change.insert("$set", doc! { "owner": user(random(OWNERS)) });
            }
            doc! { "q": { "_id": &ids[random(ids.len())] }, "u": change }
        };
        let updates: Vec<_> = (0..tens * 6).map(update).collect();
        let deletes: Vec<_> = deleted.iter().map(|id| doc! { "q": { "_id": id }, "limit": 1 }).collect();
        fill(&rig.tasks, tens * 3, |_| Task::of_anyone().document()).await?;
        // Ordered writes would go through `mongos` one at a time.
        rig.source.run_command(doc! { "update": "tasks", "updates": updates, "ordered": false }).await?;
        rig.source.run_command(doc! { "delete": "tasks", "deletes": deletes, "ordered": false }).await?;
    }
    rig.tasks.insert_one(Task::marked("last", "end").document()).await?;

    rig.nudge().await?;

    let changes = tens * 10;
    let floor = stream_floor(&rig.tasks, start, changes).await?;
    let from = rig.start().await?;
    let rate = per_second(changes, from, rig.connect("last").sees("end").await?);
    let figures = Figures::from([
        ("changes", changes as f64),
        ("changes_per_s", rate),
        ("floor_changes_per_s", floor),
        ("ratio", rate / floor),
    ]);
    Ok(figures.and(rig.footprint()?))
}

pub async fn resnapshot(rig: &mut Rig<'_>, size: Size) -> Result<Figures> {
    Ok(fresh_snapshot(rig, size.of(200_000)).await?.1)
}

/// Timed from the launch of the command to its end, on a restarted server. A second one runs beside writes.
pub async fn verify(rig: &mut Rig<'_>, size: Size) -> Result<Figures> {
    let rows = size.of(200_000);
    let (floor, _) = fresh_snapshot(rig, rows).await?;
    rig.start_serving().await?;
    let from = Instant::now();
    rig.verify().await?;
    let rate = per_second(rows, from, Instant::now());

    let is_done = Cell::new(false);
    let again = async { rig.verify().await.map(|()| is_done.set(true)) };
    let ((), pauses) = tokio::try_join!(again, pauses(rig, || is_done.get()))?;
    let figures = Figures::from([
        ("rows", rows as f64),
        ("rows_per_s", rate),
        ("floor_rows_per_s", floor),
        ("ratio", rate / floor),
    ]);
    Ok(figures.and(pauses).and(rig.footprint()?))
}

/// The source becomes a copy of itself, as after a restore. A client that stays should get only the one new row. Returns
/// the rows a second beside the figures.
async fn fresh_snapshot(rig: &mut Rig<'_>, rows: usize) -> Result<(f64, Figures)> {
    fill(&rig.tasks, rows, |row| Task::of(user(row % OWNERS)).document()).await?;
    let spare = rig.spare_source();
    let copy = create_collection(&spare, "tasks").await?;
    rig.tasks.aggregate([doc! { "$out": { "db": spare.name(), "coll": "tasks" } }]).await?;
    copy.insert_one(Task::marked("user0", "copy").document()).await?;
    ensure!(copy.estimated_document_count().await? > rows as u64, "the copy of the source is not whole");

    rig.start().await?;
    let client = rig.connect("user0");
    client.synced().await?;
    let puts = client.puts();
    rig.stop().await;
    let floor = scan_floor(&copy, rows).await?;
    rig.source = spare;
    rig.tasks = copy;
    let from = rig.start().await?;
    let rate = per_second(rows, from, client.sees("copy").await?);
    let figures = Figures::from([
        ("rows", rows as f64),
        ("rows_per_s", rate),
        ("floor_rows_per_s", floor),
        ("ratio", rate / floor),
        ("rows_sent_again", (client.puts() - puts - 1) as f64),
    ]);
    Ok((rate, figures.and(rig.footprint()?)))
}
