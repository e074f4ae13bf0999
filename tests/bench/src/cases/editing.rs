//! Rules whose result changes with no write: an edit in place, and a time window. Cost should follow the change.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bson::{DateTime, doc, rawdoc};
use sakia_testkit::Meter;
use tokio::time::sleep;

use super::Size;
use crate::figures::{Figures, ms, quantile};
use crate::rig::Rig;
use crate::workload::generate;

const CROSSINGS_PER_SECOND: usize = 100;
/// Bounds a hang.
const PATIENCE: Duration = Duration::from_secs(900);
/// Between the writes that show whether checkpoints keep coming.
const PULSE: Duration = Duration::from_millis(20);

/// `user0` gets one large bucket of it, and `pulse` a small one.
pub fn stream(condition: &str) -> String {
    format!(
        "
  tasks:
    auto_subscribe: true
    query: SELECT _id AS id, n, title FROM tasks WHERE owner = auth.user_id(){condition}"
    )
}

/// Writes until `is_done`, and says how long a write took to reach a checkpoint.
pub async fn pauses(rig: &Rig<'_>, is_done: impl Fn() -> bool) -> Result<Figures> {
    let deadline = Instant::now() + PATIENCE;
    let pulse = rig.connect("pulse");
    pulse.synced().await?;
    let (mut delays, mut longest_write) = (Vec::new(), Duration::ZERO);
    while delays.is_empty() || !is_done() {
        // With no `n` and no `due`, it passes every filter here.
        let from = Instant::now();
        let mark = delays.len();
        rig.tasks.insert_one(rawdoc! { "owner": "pulse", "title": format!("~mark:{mark};") }).await?;
        longest_write = longest_write.max(from.elapsed());
        delays.push(ms(pulse.sees(mark).await? - from));
        ensure!(Instant::now() < deadline, "the change has not reached the client");
        sleep(PULSE).await;
    }
    Ok(Figures::from([
        ("median_pause_ms", quantile(&delays, 0.5)),
        ("p95_pause_ms", quantile(&delays, 0.95)),
        ("longest_pause_ms", quantile(&delays, 1.0)),
        ("floor_longest_pause_ms", ms(longest_write)),
    ]))
}

/// A client that holds all `rows`, and a server that has started since, so that its memory is not the snapshot's.
async fn caught_up(rig: &mut Rig<'_>, rows: usize) -> Result<Meter> {
    rig.start().await?;
    let client = rig.connect("user0");
    client.synced().await?;
    ensure!(client.puts() == rows, "got {} of {rows} rows", client.puts());
    rig.start_with_stored_rules().await?;
    client.catches_up().await?;
    Ok(client)
}

/// A filter that removes one row. Timed from the deployment until the client has that.
pub async fn edit(rig: &mut Rig<'_>, size: Size) -> Result<Figures> {
    let rows = size.of(1_000_000);
    generate(&rig.tasks, 0..rows, doc! { "owner": "user0" }).await?;
    rig.streams = stream("");
    let client = caught_up(rig, rows).await?;
    let earlier = client.ops();

    rig.streams = stream(" AND ifnull(n, 1) != 0");
    let from = Instant::now();
    rig.deploy().await?;
    let pauses = pauses(rig, || client.ops() > earlier).await?;
    let edit_ms = ms(client.catches_up().await? - from);
    let figures =
        Figures::from([("rows", rows as f64), ("edit_ms", edit_ms), ("ops_sent", (client.ops() - earlier) as f64)]);
    Ok(figures.and(pauses).and(rig.footprint()?))
}

/// All rows are inside the window and will leave it. Most do so in the coming year, and some while this watches.
pub async fn window(rig: &mut Rig<'_>, size: Size) -> Result<Figures> {
    const DAY_MS: i64 = 86_400_000;
    let seconds = size.samples(30);
    let crossing = seconds * CROSSINGS_PER_SECOND;
    let staying = size.of(1_000_000).saturating_sub(crossing).max(1);
    let now = DateTime::now().timestamp_millis();
    let due =
        doc! { "$add": [DateTime::from_millis(now), { "$mod": [{ "$multiply": ["$n", 10_007] }, 365 * DAY_MS] }] };
    generate(&rig.tasks, 0..staying, doc! { "owner": "user0", "due": due }).await?;
    rig.streams = stream(" AND (due IS NULL OR due > datetime('now', '-1 days'))");
    let client = caught_up(rig, staying).await?;

    // These are written last, since no one knows how long the snapshot takes.
    let lead = Duration::from_secs(3);
    let first_leaves_at = Instant::now() + lead;
    let first_due = DateTime::from_millis(DateTime::now().timestamp_millis() + lead.as_millis() as i64 - DAY_MS);
    let step_ms = (1000 / CROSSINGS_PER_SECOND) as i64;
    let due = doc! { "$add": [first_due, { "$multiply": [{ "$subtract": ["$n", staying as i64] }, step_ms] }] };
    generate(&rig.tasks, staying..staying + crossing, doc! { "owner": "user0", "due": due }).await?;
    client.catches_up().await?;
    let entered = client.puts() - staying;
    let cpu_before = rig.server()?.cpu_time();
    let from = Instant::now();

    let removals = || client.ops() - client.puts();
    let pauses = pauses(rig, || removals() >= entered).await?;
    let last_leaves_at = first_leaves_at + Duration::from_secs(seconds as u64);
    let figures = Figures::from([
        ("rows", (staying + crossing) as f64),
        ("crossed", entered as f64),
        ("ops_sent", (client.ops() - staying - entered) as f64),
        ("late_ms", ms(last_leaves_at.elapsed())),
        ("cpu_percent_of_one_core", (rig.server()?.cpu_time() - cpu_before).div_duration_f64(from.elapsed()) * 100.0),
    ]);
    Ok(figures.and(pauses).and(rig.footprint()?))
}
