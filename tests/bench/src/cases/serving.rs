//! From a write, or from storage, to clients.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bson::rawdoc;
use futures_util::{StreamExt, TryStreamExt, stream};
use sakia_testkit::{Endpoint, Lines, Meter, Transport, token};
use serde_json::json;
use tokio::time::{sleep, sleep_until};

use super::Size;
use crate::bare::{BareServer, Burst};
use crate::figures::{Figures, ms, per_second, quantile};
use crate::rig::{Rig, create_collection};
use crate::workload::{Task, fill, random, scan_floor, user};

/// Between timed writes, so that each meets an idle server.
const PAUSE: Duration = Duration::from_millis(20);

pub async fn latency(rig: &mut Rig<'_>, size: Size) -> Result<Figures> {
    let (mut floors, mut changes, mut write_checkpoints) = (Vec::new(), Vec::new(), Vec::new());
    // Through `mongos`, a read ends no sooner than the shards' own waits.
    let mut events = rig.tasks.watch().max_await_time(rig.stream_wait()).await?;
    for _ in 0..size.samples(100) {
        let write = async {
            sleep(PAUSE).await;
            let (task, from) = (Task::of("other").document(), Instant::now());
            rig.tasks.insert_one(task).await?;
            rig.nudge().await.map(|()| from)
        };
        let (from, _) = tokio::try_join!(write, async { anyhow::Ok(events.try_next().await?) })?;
        floors.push(ms(from.elapsed()));
    }
    drop(events);

    // The size is that of the bucket's history, which should make no difference.
    fill(&rig.tasks, size.of(1000), |_| Task::of("user0").document()).await?;
    rig.start().await?;
    let client = rig.connect("user0");
    client.synced().await?;
    for mark in 0..size.samples(200) {
        sleep(PAUSE).await;
        changes.push(rig.round_trip(&client, "user0", mark).await?);
    }
    for _ in 0..size.samples(100) {
        sleep(PAUSE).await;
        let from = Instant::now();
        write_checkpoints.push(ms(client.catches_up().await? - from));
    }
    let [floor, change, write_checkpoint] = [&floors, &changes, &write_checkpoints].map(|times| quantile(times, 0.5));
    Ok(Figures::from([
        ("change_p50_ms", change),
        ("change_p99_ms", quantile(&changes, 0.99)),
        ("write_checkpoint_p50_ms", write_checkpoint),
        ("floor_p50_ms", floor),
        ("change_ratio", change / floor),
        ("write_checkpoint_ratio", write_checkpoint / floor),
    ]))
}

/// `copies` new devices download one bucket at once.
pub async fn download(rig: &mut Rig<'_>, size: Size, transport: Transport, copies: usize) -> Result<Figures> {
    let rows = size.of(100_000);
    fill(&rig.tasks, rows, |_| Task::of("user0").document()).await?;
    let floor = scan_floor(&rig.tasks, rows).await?;
    rig.start_serving().await?;
    // Again, so that nothing is cached in the process.
    rig.start_serving().await?;
    let (from, cpu_before) = (Instant::now(), rig.server()?.cpu_time());
    let clients: Vec<_> = (0..copies).map(|_| Meter::connect(&rig.endpoint, transport, "user0", Vec::new())).collect();
    let mut to = from;
    for client in &clients {
        to = to.max(client.synced().await?);
    }
    let cpu_rate = (rows * copies) as f64 / (rig.server()?.cpu_time() - cpu_before).as_secs_f64();
    for client in &clients {
        rig.check_holds_own_tasks(client).await?;
    }
    let rate = per_second(rows * copies, from, to);
    let figures = Figures::from([
        ("rows", rows as f64),
        ("rows_per_s", rate),
        ("rows_per_cpu_s", cpu_rate),
        ("floor_rows_per_s", floor),
        ("ratio", rate / floor),
        ("cpu_ratio", cpu_rate / floor),
    ]);
    Ok(figures.and(rig.footprint()?))
}

/// Every client has its own bucket of ten rows. The floor is the same server with its first 100 clients.
pub async fn fanout(rig: &mut Rig<'_>, size: Size) -> Result<Figures> {
    let count = size.of(1000);
    fill(&rig.tasks, count * 10, |row| Task::of(user(row % count)).document()).await?;
    rig.start_serving().await?;
    let few = connect_all(&rig.endpoint, Transport::Json, count.min(100)).await?;
    let floor = quantile(&scatter_writes(rig, &few, 0..size.samples(500)).await?, 0.5);
    drop(few);

    let from = Instant::now();
    let clients = connect_all(&rig.endpoint, Transport::Json, count).await?;
    let connects = per_second(count, from, Instant::now());
    let delays = scatter_writes(rig, &clients, 500..500 + size.samples(1500)).await?;
    let (p50, p99) = (quantile(&delays, 0.5), quantile(&delays, 0.99));
    let figures = Figures::from([
        ("clients", count as f64),
        ("connects_per_s", connects),
        ("p50_ms", p50),
        ("p99_ms", p99),
        ("floor_p50_ms", floor),
        ("p50_ratio", p50 / floor),
        ("p99_ratio", p99 / floor),
    ]);
    Ok(figures.and(rig.footprint()?))
}

/// Writes to a random client every 10 ms, however late earlier writes are, and returns each write's delay.
async fn scatter_writes(rig: &Rig<'_>, clients: &[Meter], marks: Range<usize>) -> Result<Vec<f64>> {
    let start = Instant::now();
    let mut writes = Vec::new();
    for (turn, mark) in (0..).zip(marks) {
        sleep_until((start + Duration::from_millis(10) * turn).into()).await;
        let client = &clients[random(clients.len())];
        let (tasks, task) = (rig.tasks.clone(), Task::marked(&client.user, mark).document());
        writes.push((client, mark, Instant::now(), tokio::spawn(async move { tasks.insert_one(task).await })));
    }
    let mut delays = Vec::new();
    for (client, mark, from, write) in writes {
        write.await??;
        delays.push(ms(client.sees(mark).await? - from));
    }
    Ok(delays)
}

/// Clients of `user0` and up, 200 connecting at a time, each with its first checkpoint.
pub(super) async fn connect_all(endpoint: &Endpoint, transport: Transport, count: usize) -> Result<Vec<Meter>> {
    let connect = |number| async move {
        let client = Meter::connect(endpoint, transport, &user(number), Vec::new());
        client.synced().await.map(|_| client)
    };
    stream::iter(0..count).map(connect).buffer_unordered(200).try_collect().await
}

/// One bucket of 100 rows. Each write is made once the one before it has reached everyone. The floor is a bare
/// server that replays what one more client was sent.
pub async fn shared(rig: &mut Rig<'_>, size: Size, transport: Transport) -> Result<Figures> {
    rig.streams = "
  all_tasks:
    auto_subscribe: true
    query: SELECT _id AS id, * FROM tasks"
        .into();
    let count = size.of(1000);
    fill(&rig.tasks, 100, |_| Task::of_anyone().document()).await?;
    rig.start_serving().await?;
    let from = Instant::now();
    let clients = connect_all(&rig.endpoint, transport, count).await?;
    let connects = per_second(count, from, Instant::now());
    ensure!(clients.iter().all(|client| client.puts() == 100), "a client did not get exactly the 100 rows");

    let mut recorder = rig.endpoint.sync(transport, &token("recorder"), &json!({ "raw_data": true })).await?;
    let first = record(&mut recorder, transport).await?;

    let (mut delays, mut slowest, mut bursts) = (Vec::new(), Vec::new(), Vec::new());
    let cpu_before = rig.server()?.cpu_time();
    for mark in 0..size.samples(20) {
        sleep(PAUSE).await;
        let from = Instant::now();
        rig.tasks.insert_one(Task::marked("anyone", mark).document()).await?;
        delays.extend(delays_of(&clients, mark, from).await?);
        slowest.push(quantile(&delays[mark * count..], 1.0));
        bursts.push(record(&mut recorder, transport).await?);
    }
    let (cpu, footprint) = (rig.server()?.cpu_time() - cpu_before, rig.footprint()?);
    drop(clients);
    rig.stop().await;

    let mut bare = BareServer::start(transport, count, &first).await?;
    let clients = connect_all(&bare.endpoint, transport, count).await?;
    let mut floors = Vec::new();
    for (mark, burst) in bursts.iter().enumerate() {
        sleep(PAUSE).await;
        let from = Instant::now();
        bare.send(burst).await?;
        floors.extend(delays_of(&clients, mark, from).await?);
    }
    let (p50, floor) = (quantile(&delays, 0.5), quantile(&floors, 0.5));
    let figures = Figures::from([
        ("clients", count as f64),
        ("connects_per_s", connects),
        ("p50_ms", p50),
        ("p99_ms", quantile(&delays, 0.99)),
        ("floor_p50_ms", floor),
        ("p50_ratio", p50 / floor),
        ("deliveries_per_s", count as f64 * 1000.0 / quantile(&slowest, 0.5)),
        ("cpu_us_per_delivery", ms(cpu) * 1000.0 / delays.len() as f64),
    ]);
    Ok(figures.and(footprint))
}

async fn delays_of(clients: &[Meter], mark: usize, from: Instant) -> Result<Vec<f64>> {
    stream::iter(clients).then(|client| client.sees(mark)).map_ok(|at| ms(at - from)).try_collect().await
}

async fn record(lines: &mut Lines, transport: Transport) -> Result<Burst> {
    let mut burst = Burst::new();
    loop {
        let line = lines.next().await?.context("the stream has ended")?;
        burst.push(line.to_vec());
        if transport.decode(line)?.get("checkpoint_complete").is_some() {
            return Ok(burst);
        }
    }
}

/// `user0` is a member of every list, and each list has two tasks and 99 other members. The floor is a member of 100.
pub async fn lookups(rig: &mut Rig<'_>, size: Size) -> Result<Figures> {
    rig.streams = "
  list_tasks:
    auto_subscribe: true
    query: SELECT _id AS id, * FROM tasks WHERE owner IN (SELECT list FROM members WHERE member = auth.user_id())"
        .into();
    let (lists, samples) = (size.of(10_000), size.samples(20));
    let list = |number: usize| format!("list{number}");
    let members = create_collection(&rig.source, "members").await?;
    fill(&members, lists * 100, |row| {
        let member = if row.is_multiple_of(100) { 0 } else { 1 + random(lists * 10) };
        rawdoc! { "member": user(member), "list": list(row / 100) }
    })
    .await?;
    fill(&members, lists.min(100), |row| rawdoc! { "member": "few", "list": list(row) }).await?;
    fill(&rig.tasks, lists * 2, |row| Task::of(list(row % lists)).document()).await?;
    fill(&rig.tasks, samples * 2, |row| Task::marked(list(lists + row), format!("joined {row}")).document()).await?;

    let from = rig.start().await?;
    let snapshot = per_second(lists * 100, from, rig.connect("nobody").synced().await?);
    let from = Instant::now();
    let client = rig.connect("user0");
    let first_sync = ms(client.synced().await? - from);
    ensure!(client.puts() == lists * 2, "got {} of {} rows", client.puts(), lists * 2);

    let few = rig.connect("few");
    few.synced().await?;
    let join = async |client: &Meter, row: usize| {
        sleep(PAUSE).await;
        let from = Instant::now();
        members.insert_one(rawdoc! { "member": client.user.as_str(), "list": list(lists + row) }).await?;
        anyhow::Ok(ms(client.sees(format!("joined {row}")).await? - from))
    };
    let (mut changes, mut joins, mut floors) = (Vec::new(), Vec::new(), Vec::new());
    for sample in 0..samples {
        sleep(PAUSE).await;
        changes.push(rig.round_trip(&client, &list(random(lists)), sample).await?);
        joins.push(join(&client, sample).await?);
        floors.push(join(&few, samples + sample).await?);
    }
    let (join, floor) = (quantile(&joins, 0.5), quantile(&floors, 0.5));
    let figures = Figures::from([
        ("buckets", lists as f64),
        ("memberships_per_s", snapshot),
        ("first_sync_ms", first_sync),
        ("change_p50_ms", quantile(&changes, 0.5)),
        ("join_p50_ms", join),
        ("floor_join_p50_ms", floor),
        ("join_ratio", join / floor),
    ]);
    Ok(figures.and(rig.footprint()?))
}

/// Up-to-date clients all come back in the same instant, while Postgres is asked again and again for its load.
pub async fn reconnect(rig: &mut Rig<'_>, size: Size) -> Result<Figures> {
    let count = size.of(1000);
    fill(&rig.tasks, count * 10, |row| Task::of(user(row % count)).document()).await?;
    rig.start_serving().await?;
    let clients = connect_all(&rig.endpoint, Transport::Json, count).await?;
    let devices: Vec<_> = clients.into_iter().map(|client| (client.positions(), client.user)).collect();
    rig.start_serving().await?;

    let (mut peak_queries, mut peak_connections) = rig.postgres_load().await?;
    let from = Instant::now();
    let resume = |(positions, user): (_, String)| Meter::connect(&rig.endpoint, Transport::Json, &user, positions);
    let clients: Vec<_> = devices.into_iter().map(resume).collect();
    let sample = async {
        loop {
            let (queries, connections) = rig.postgres_load().await?;
            (peak_queries, peak_connections) = (peak_queries.max(queries), peak_connections.max(connections));
            sleep(Duration::from_millis(2)).await;
        }
    };
    let delays: Vec<f64> = tokio::select! {
        failure = sample => return failure,
        delays = stream::iter(&clients).then(Meter::synced).map_ok(|at| ms(at - from)).try_collect() => delays?,
    };
    let figures = Figures::from([
        ("clients", count as f64),
        ("p50_ms", quantile(&delays, 0.5)),
        ("all_ms", quantile(&delays, 1.0)),
        ("peak_postgres_queries", peak_queries as f64),
        ("peak_postgres_connections", peak_connections as f64),
        ("rows_sent_again", clients.iter().map(Meter::puts).sum::<usize>() as f64),
    ]);
    Ok(figures.and(rig.footprint()?))
}
