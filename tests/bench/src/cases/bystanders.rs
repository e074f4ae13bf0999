//! Changes that concern very many rows, and the longest that a user who has none of them waits meanwhile.

use std::time::{Duration, Instant};

use anyhow::Result;
use bson::{DateTime, Document, doc, rawdoc};

use super::Size;
use super::editing::{pauses, stream};
use crate::figures::{Figures, ms};
use crate::rig::{Rig, create_collection};
use crate::workload::{OWNERS, generate};

const ROWS: usize = 300_000;
const WINDOW: &str = " AND (due IS NULL OR due > datetime('now'))";
/// Each deployment also adds this stream of one row, by which a client can tell that it is active.
const FLAG: &str = "
  flag:
    auto_subscribe: true
    query: SELECT _id AS id FROM flags WHERE owner = auth.user_id()";

fn fields(due_in: Duration) -> Document {
    let owner = doc! { "$concat": ["user", { "$toString": { "$mod": ["$n", OWNERS as i64] } }] };
    doc! { "owner": owner, "due": DateTime::now().saturating_add_duration(due_in) }
}

/// Deploys the streams over `collection`'s rows, after the plain stream of tasks.
async fn deployment(rig: &mut Rig<'_>, size: Size, collection: &str, streams: String) -> Result<Figures> {
    let rows = size.of(ROWS);
    generate(&rig.source.collection(collection), 0..rows, fields(Duration::from_hours(24))).await?;
    create_collection(&rig.source, "flags").await?.insert_one(rawdoc! { "owner": "watcher" }).await?;
    rig.streams = stream("");
    rig.start().await?;
    let (owner, watcher) = (rig.connect("user0"), rig.connect("watcher"));
    owner.synced().await?;
    rig.start_with_stored_rules().await?;
    owner.catches_up().await?;
    let earlier = owner.ops();

    rig.streams = streams + FLAG;
    let from = Instant::now();
    rig.deploy().await?;
    let pauses = pauses(rig, || watcher.puts() > 0).await?;
    let deploy_ms = ms(owner.catches_up().await? - from);
    let figures =
        Figures::from([("rows", rows as f64), ("deploy_ms", deploy_ms), ("ops_sent", (owner.ops() - earlier) as f64)]);
    Ok(figures.and(pauses).and(rig.footprint()?))
}

pub async fn first_window(rig: &mut Rig<'_>, size: Size) -> Result<Figures> {
    deployment(rig, size, "tasks", stream(WINDOW)).await
}

pub async fn half_edit(rig: &mut Rig<'_>, size: Size) -> Result<Figures> {
    deployment(rig, size, "tasks", stream(&format!(" AND ifnull(n, 0) % {} < {OWNERS}", 2 * OWNERS))).await
}

pub async fn added_collection(rig: &mut Rig<'_>, size: Size) -> Result<Figures> {
    let query = |from| format!("\n      - SELECT _id AS id, n, title FROM {from} WHERE owner = auth.user_id()");
    let streams = format!("\n  tasks:\n    auto_subscribe: true\n    queries:{}{}", query("tasks"), query("archive"));
    deployment(rig, size, "archive", streams).await
}

/// All rows leave their window in one second.
pub async fn leaving(rig: &mut Rig<'_>, size: Size) -> Result<Figures> {
    let rows = size.of(ROWS);
    // Time enough to write the documents and to take the snapshot.
    let lead = Duration::from_secs(3).saturating_add(Duration::from_micros(70 * rows as u64));
    let leave_at = Instant::now() + lead;
    generate(&rig.tasks, 0..rows, fields(lead)).await?;
    rig.streams = stream(WINDOW);
    rig.start().await?;
    // Rows that fall due together are read in the order of their `_id`, so this user's last row is the last of all.
    let owner = rig.connect(&crate::workload::user((rows - 1) % OWNERS));
    owner.synced().await?;
    let entered = owner.puts();
    let pauses = pauses(rig, || owner.ops() >= 2 * entered).await?;
    let figures = Figures::from([
        ("rows", rows as f64),
        ("ops_sent", (owner.ops() - entered) as f64),
        ("late_ms", ms(leave_at.elapsed())),
    ]);
    Ok(figures.and(pauses).and(rig.footprint()?))
}
