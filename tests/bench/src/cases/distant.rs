//! From a write to its client, when both databases are far from the server.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bson::{Document, doc, oid::ObjectId};
use futures_util::TryStreamExt;
use sakia_testkit::{Endpoint, Meter, Port, Transport};
use sqlx::{Connection, Executor, PgConnection};
use tokio::time::sleep;

use super::Size;
use crate::figures::{Figures, ms, quantile};
use crate::rig::Rig;
use crate::workload::{Task, fill};

const ONE_WAY: Duration = Duration::from_millis(10);
/// Between timed writes, so that each meets an idle server.
const PAUSE: Duration = Duration::from_millis(100);
/// Longer than a server trusts a connection that it has not used.
const REST: Duration = Duration::from_millis(2500);
/// These prepare the server's statements.
const WARM_UPS: usize = 2;

/// The milliseconds from sending each write until the leader's client, and that of an API process, has it.
#[derive(Default)]
struct Delays {
    inserts: Vec<f64>,
    updates: Vec<f64>,
    api_inserts: Vec<f64>,
    api_updates: Vec<f64>,
}

pub async fn distant(rig: &mut Rig<'_>, size: Size) -> Result<Figures> {
    let samples = size.samples(40);
    fill(&rig.tasks, 1000, |_| Task::of("user0").document()).await?;
    let links = rig.relay_databases().await?;
    rig.start_serving().await?;
    let port = Port::reserve()?;
    let api = rig.start_role("api", &port).await?;
    let clients = [&rig.endpoint, &Endpoint::at(&api.service.url)]
        .map(|endpoint| Meter::connect(endpoint, Transport::Json, "user0", Vec::new()));
    for client in &clients {
        client.synced().await?;
    }

    write(rig, &clients, WARM_UPS, PAUSE).await?;
    let near = write(rig, &clients, samples, PAUSE).await?;
    links.iter().for_each(|link| link.delay(ONE_WAY));
    let far = write(rig, &clients, samples, PAUSE).await?;
    let rested = write(rig, &clients, size.samples(5), REST).await?;
    api.stop().await;
    rig.stop().await;
    let (round_trip, floor) = floor(rig, samples).await?;

    let median = |delays: &[f64]| quantile(delays, 0.5);
    let round_trips = |far: &[f64], near: &[f64]| (median(far) - median(near)) / round_trip;
    Ok(Figures::from([
        ("round_trip_ms", round_trip),
        ("insert_p50_ms", median(&far.inserts)),
        ("update_p50_ms", median(&far.updates)),
        ("insert_round_trips", round_trips(&far.inserts, &near.inserts)),
        ("update_round_trips", round_trips(&far.updates, &near.updates)),
        ("rested_update_round_trips", round_trips(&rested.updates, &near.updates)),
        ("api_insert_round_trips", round_trips(&far.api_inserts, &near.api_inserts)),
        ("api_update_round_trips", round_trips(&far.api_updates, &near.api_updates)),
        ("floor_p50_ms", floor),
        ("insert_ratio", median(&far.inserts) / floor),
    ]))
}

/// Inserts tasks and updates each, as a back end beside MongoDB would.
async fn write(rig: &Rig<'_>, [own, api]: &[Meter; 2], samples: usize, pause: Duration) -> Result<Delays> {
    let mut delays = Delays::default();
    for _ in 0..samples {
        let (id, mark) = (ObjectId::new(), ObjectId::new());
        sleep(pause).await;
        let (task, from) = (Task { id: id.into(), ..Task::marked("user0", id) }.document(), Instant::now());
        rig.tasks.insert_one(task).await?;
        delays.inserts.push(ms(own.sees(id).await? - from));
        delays.api_inserts.push(ms(api.sees(id).await? - from));

        sleep(pause).await;
        let (change, from) = (doc! { "$set": { "title": Task::marked("user0", mark).title } }, Instant::now());
        rig.tasks.update_one(doc! { "_id": id }, change).await?;
        delays.updates.push(ms(own.sees(mark).await? - from));
        delays.api_updates.push(ms(api.sees(mark).await? - from));
    }
    Ok(delays)
}

/// The round trip of a link, and the least that a server needs which stores an insert before it serves it: the change
/// event arrives, and one row is committed.
async fn floor(rig: &Rig<'_>, samples: usize) -> Result<(f64, f64)> {
    let mut storage = PgConnection::connect(&rig.server_storage_url()?).await?;
    storage.execute("CREATE TABLE floor (n integer)").await?;
    let source = mongodb::Client::with_uri_str(&rig.server_mongo_url).await?.database(rig.source.name());
    let tasks = source.collection::<Document>(rig.tasks.name());
    let mut events = tasks.watch().max_await_time(rig.stream_wait()).await?;
    let (mut round_trips, mut floors) = (Vec::new(), Vec::new());
    for _ in 0..samples {
        let from = Instant::now();
        storage.ping().await?;
        round_trips.push(ms(from.elapsed()));
        let write = async {
            sleep(PAUSE).await;
            let (task, from) = (Task::of("other").document(), Instant::now());
            rig.tasks.insert_one(task).await?;
            rig.nudge().await.map(|()| from)
        };
        let (from, _) = tokio::try_join!(write, async { events.try_next().await?.context("the stream has ended") })?;
        storage.execute("INSERT INTO floor VALUES (1)").await?;
        floors.push(ms(from.elapsed()));
    }
    Ok((quantile(&round_trips, 0.5), quantile(&floors, 0.5)))
}
