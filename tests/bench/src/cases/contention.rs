//! Uploads that compete for one document or for memory, and the longest that another user's uploads wait meanwhile.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use axum::body::Bytes;
use bson::{Document, doc};
use futures_util::future::try_join_all;
use reqwest::Client;
use sakia_testkit::{Reply, http, token};
use serde_json::{Value, json};
use tokio::runtime::Builder;
use tokio::sync::oneshot;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::Size;
use crate::figures::{Figures, ms, per_second, quantile};
use crate::rig::Rig;
use crate::workload::user;

const ADDITIONS_OF_DEVICE: usize = 10;
/// Between the bystander's uploads.
const PULSE: Duration = Duration::from_millis(20);

/// No stream reads these tables, so the figures are those of uploads alone.
pub const WRITES: &str = "
writes:
  counters: { columns: { n: counter }, update: true }
  tracks: { columns: { points: json }, insert: true }";

pub async fn hot_counter(rig: &mut Rig<'_>, size: Size) -> Result<Figures> {
    let devices = size.of(200);
    let counters = rig.source.collection::<Document>("counters");
    counters.insert_one(doc! { "_id": "hot", "n": 0 }).await?;
    let add = json!([{ "op": "PATCH", "table": "counters", "id": "hot", "op_data": { "n": 1 }, "previous_values": { "n": 0 } }]);
    let figures = beside_bystander(rig, devices, ADDITIONS_OF_DEVICE, |_| add.to_string()).await?;
    let is_right = doc! { "n": (devices * ADDITIONS_OF_DEVICE) as i64 };
    ensure!(counters.count_documents(is_right).await? == 1, "the counter has not counted each addition once");
    Ok(figures)
}

/// A size below 1 makes the uploads smaller too, and one above makes only more of them.
pub async fn large_uploads(rig: &mut Rig<'_>, size: Size) -> Result<Figures> {
    let (devices, rows) = (size.of(12), size.of(190).min(190));
    beside_bystander(rig, devices, 1, |device| large_rows(device, rows)).await
}

/// Operations of 40 kB each, which take far more once they are parsed.
pub fn large_rows(device: usize, rows: usize) -> String {
    let points = Value::from_iter((0..20_000).map(|n| n % 10)).to_string();
    let put = |row| format!(r#"{{"op":"PUT","table":"tracks","id":"{device}-{row}","op_data":{{"points":{points}}}}}"#);
    format!("[{}]", (0..rows).map(put).collect::<Vec<_>>().join(","))
}

pub fn one_row(user: &str, number: usize) -> Bytes {
    body(number, &json!([{ "op": "PUT", "table": "tracks", "id": format!("{user}-{number}") }]).to_string())
}

/// A request of one transaction.
pub fn body(number: usize, crud: &str) -> Bytes {
    format!(r#"{{"client_id":"phone","transactions":[{{"transaction_id":{number},"crud":{crud}}}]}}"#).into()
}

/// Each device sends its operations in `each` transactions, one after another.
async fn beside_bystander(
    rig: &mut Rig<'_>,
    devices: usize,
    each: usize,
    crud: impl Fn(usize) -> String,
) -> Result<Figures> {
    rig.streams += WRITES;
    rig.start_serving().await?;
    let url = &format!("{}/api/data", rig.server()?.url);
    deliver(url, "first", one_row("first", 0)).await?;
    // Making the bodies takes seconds, which must not count as anybody's wait.
    let bodies = |device| Vec::from_iter((0..each).map(|number| body(number, &crud(device))));
    let bodies = Vec::from_iter((0..devices).map(bodies));

    let from = Instant::now();
    let load = try_join_all(bodies.into_iter().enumerate().map(|(device, bodies)| async move {
        for body in bodies {
            deliver(url, &user(device), body).await?;
        }
        anyhow::Ok(Instant::now())
    }));
    let is_done = CancellationToken::new();
    let keeping = Client::builder().no_proxy().tls_certs_only([]).build()?;
    let (bystander, newcomer) =
        (watch(keeping, url, "bystander", &is_done), watch(http().clone(), url, "newcomer", &is_done));
    let ends = load.await;
    is_done.cancel();
    let (waits, newcomer_waits, ends) = (bystander.await??, newcomer.await??, ends?);
    let figures = Figures::from([
        ("devices", devices as f64),
        ("transactions_per_s", per_second(devices * each, from, ends.into_iter().max().unwrap_or(from))),
        ("median_wait_ms", quantile(&waits, 0.5)),
        ("p95_wait_ms", quantile(&waits, 0.95)),
        ("longest_wait_ms", quantile(&waits, 1.0)),
        ("longest_newcomer_wait_ms", quantile(&newcomer_waits, 1.0)),
    ]);
    Ok(figures.and(rig.footprint()?))
}

/// The milliseconds that each of this user's small uploads takes, until `is_done`.
fn watch(
    client: Client,
    url: &str,
    user: &'static str,
    is_done: &CancellationToken,
) -> oneshot::Receiver<Result<Vec<f64>>> {
    let (url, is_done) = (url.to_owned(), is_done.clone());
    let uploading = async move {
        let mut waits = Vec::new();
        while waits.is_empty() || !is_done.is_cancelled() {
            let sent = Instant::now();
            deliver_by(&client, &url, user, one_row(user, waits.len())).await?;
            waits.push(ms(sent.elapsed()));
            sleep(PULSE).await;
        }
        Ok(waits)
    };
    // She is another device, so she gets a runtime in which she does not queue behind the other clients.
    let runtime = Builder::new_current_thread().enable_all().build().expect("a runtime can be built");
    let (mut sender, waits) = oneshot::channel();
    thread::spawn(move || {
        runtime.block_on(async {
            tokio::select! {
                waits = uploading => drop(sender.send(waits)),
                () = sender.closed() => {}
            }
        });
    });
    waits
}

/// Sends a request until its transaction is applied, as a connector does. Each try opens a connection.
pub async fn deliver(url: &str, user: &str, body: Bytes) -> Result<()> {
    deliver_by(http(), url, user, body).await
}

async fn deliver_by(client: &Client, url: &str, user: &str, body: Bytes) -> Result<()> {
    loop {
        let pause_ms = match Reply::to(client.post(url).bearer_auth(token(user)).body(body.clone())).await {
            Ok(reply) if reply.json["results"][0]["status"] == "success" => return Ok(()),
            Ok(reply) if let Some(pause_ms) = reply.json["results"][0]["retry_after_ms"].as_u64() => pause_ms,
            Ok(reply) if ![429, 503].contains(&reply.status) => bail!("{}", reply.text),
            // A body that is refused half way can also end as a broken connection.
            _ => 1000,
        };
        sleep(Duration::from_millis(pause_ms)).await;
    }
}
