//! Writes from devices, beside the same transactions sent straight to MongoDB.

use std::ops::Range;
use std::time::Instant;

use anyhow::{Result, ensure};
use bson::{Document, doc};
use futures_util::future::try_join_all;
use mongodb::options::WriteConcern;
use sakia_testkit::{Reply, http, token};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::Size;
use crate::figures::{Figures, per_second};
use crate::rig::Rig;
use crate::workload::{user, words};

const DEVICES: usize = 16;
const TRANSACTIONS_PER_REQUEST: usize = 20;
const HOOK_SECRET: &str = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3";

/// All tables write to the synced collection, so replication costs the same in every run.
const WRITES: &str = "
writes:
  tasks:
    columns: &columns { title: string, notes: string, done: bool }
    set: { owner: auth.user_id() }
    insert: true
    update: owner = auth.user_id()
  crew_tasks:
    collection: tasks
    columns: *columns
    set: { owner: auth.user_id() }
    insert: owner IN (SELECT crew FROM seats WHERE person = auth.user_id())
    update: owner IN (SELECT crew FROM seats WHERE person = auth.user_id())
  checked_tasks: &checked
    collection: tasks
    columns: *columns
    set: { owner: auth.user_id() }
    stamp: { updatedBy: auth.user_id(), updatedAt: datetime('now') }
    insert: true
    update: owner = auth.user_id()
    checks:
      - { test: title IS NOT NULL AND length(title) <= 200, message: A task needs a short title. }
      - { test: NOT old.done, message: A finished task cannot be changed. }
  hooked_tasks: { <<: *checked, hook: true }";

/// A transaction has one operation, which leaves the least work to spread its overhead over. Even ones insert a task,
/// and odd ones finish it.
pub async fn uploads(rig: &mut Rig<'_>, size: Size) -> Result<Figures> {
    let each = size.of(10_000).div_ceil(2 * DEVICES) * 2;
    let seats = rig.source.collection::<Document>("seats");
    seats.insert_many((0..DEVICES).map(|device| doc! { "person": user(device), "crew": user(device) })).await?;
    rig.streams += WRITES;
    // The hook accepts at once, so its figure is what sakia adds to the time of a team's own code.
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    rig.uploads =
        Some(json!({ "hook": { "url": format!("http://{}/", listener.local_addr()?), "secret": HOOK_SECRET } }));
    let hook = axum::serve(listener, axum::Router::new().fallback(async |_question: String| "{}"));
    let _hook = AbortOnDropHandle::new(tokio::spawn(hook.into_future()));
    rig.start_serving().await?;
    let rig = &*rig;

    let floor = rate(each, |device| send_straight(rig, device, each)).await?;
    let own = rate(each, |device| upload(rig, "tasks", device, each)).await?;
    let looked_up = rate(each, |device| upload(rig, "crew_tasks", device, each)).await?;
    let checked = rate(each, |device| upload(rig, "checked_tasks", device, each)).await?;
    let hooked = rate(each, |device| upload(rig, "hooked_tasks", device, each)).await?;
    let done = rig.tasks.count_documents(doc! { "done": true }).await? as usize;
    ensure!(done == 5 * DEVICES * each / 2, "only {done} tasks were inserted and finished");
    let figures = Figures::from([
        ("transactions", (each * DEVICES) as f64),
        ("transactions_per_s", own),
        ("floor_transactions_per_s", floor),
        ("ratio", own / floor),
        ("with_lookup_per_s", looked_up),
        ("with_lookup_ratio", looked_up / floor),
        ("with_checks_per_s", checked),
        ("with_checks_ratio", checked / floor),
        ("with_hook_per_s", hooked),
        ("with_hook_ratio", hooked / floor),
    ]);
    Ok(figures.and(rig.footprint()?))
}

async fn rate<F: Future<Output = Result<()>>>(each: usize, device: impl Fn(usize) -> F) -> Result<f64> {
    let from = Instant::now();
    try_join_all((0..DEVICES).map(device)).await?;
    Ok(per_second(each * DEVICES, from, Instant::now()))
}

fn id(run: &str, device: usize, number: usize) -> String {
    format!("{run}-{device}-{}", number / 2)
}

async fn send_straight(rig: &Rig<'_>, device: usize, count: usize) -> Result<()> {
    let tasks = rig.tasks.clone_with_type::<Document>();
    let mut session = rig.source.client().start_session().await?;
    for number in 0..count {
        let id = id("straight", device, number);
        session.start_transaction().write_concern(WriteConcern::majority()).await?;
        if number % 2 == 0 {
            let task = doc! { "_id": id, "title": words(4), "notes": words(20), "owner": user(device) };
            tasks.insert_one(task).session(&mut session).await?;
        } else {
            tasks.update_one(doc! { "_id": id }, doc! { "$set": { "done": true } }).session(&mut session).await?;
        }
        session.commit_transaction().await?;
    }
    Ok(())
}

async fn upload(rig: &Rig<'_>, table: &str, device: usize, count: usize) -> Result<()> {
    let url = format!("{}/api/data", rig.server()?.url);
    let token = token(&user(device));
    let mut first = 0;
    while first < count {
        let body = request(table, device, first..count.min(first + TRANSACTIONS_PER_REQUEST));
        let reply = Reply::to(http().post(&url).bearer_auth(&token).json(&body)).await?;
        let results = reply.json["results"].as_array().into_iter().flatten();
        let applied = results.take_while(|result| result["status"] == "success").count();
        ensure!(applied > 0, "{}", reply.text);
        // A slow machine postpones the end of a request, which a connector then sends again.
        first += applied;
    }
    Ok(())
}

fn request(table: &str, device: usize, numbers: Range<usize>) -> Value {
    let transaction = |number: usize| {
        let id = id(table, device, number);
        let operation = match number % 2 {
            0 => json!({ "op": "PUT", "table": table, "id": id, "op_data": { "title": words(4), "notes": words(20) } }),
            _ => json!({ "op": "PATCH", "table": table, "id": id, "op_data": { "done": 1 } }),
        };
        json!({ "transaction_id": number, "crud": [operation] })
    };
    json!({ "client_id": device.to_string(), "transactions": numbers.map(transaction).collect::<Vec<_>>() })
}
