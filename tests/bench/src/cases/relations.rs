//! Rows that follow their parent, and limits. Cost should follow the rows that move, and never the size of a group.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bson::{Document, doc, rawdoc};
use sakia_testkit::{Folder, token};
use tokio::process::Command;

use super::Size;
use super::editing::{pauses, stream};
use crate::figures::{Figures, ms, per_second};
use crate::rig::Rig;
use crate::workload::{Documents, generate};

const SITES: usize = 40;
const LIMIT: usize = 50;
const MY_SITES: &str = "SELECT site FROM seats WHERE person = auth.user_id()";

fn collection(rig: &Rig<'_>, name: &str) -> Documents {
    rig.source.collection(name)
}

/// The remainder of the document's number.
fn one_of(count: usize) -> Document {
    doc! { "$mod": ["$n", count as i64] }
}

/// Inspections, findings and comments, which either name only their parent or carry a copy of their site.
fn tree_stream(is_copied: bool) -> String {
    let inspections = format!("site IN ({MY_SITES})");
    let findings = format!("inspection IN (SELECT _id FROM inspections WHERE {inspections})");
    let comments = format!("finding IN (SELECT _id FROM findings WHERE {findings})");
    let query = |(name, condition): (&str, &String)| {
        format!("\n      - SELECT _id AS id, n FROM {name} WHERE {}", if is_copied { &inspections } else { condition })
    };
    let queries = [("inspections", &inspections), ("findings", &findings), ("comments", &comments)].map(query);
    format!("\n  tree:\n    auto_subscribe: true\n    queries:{}", queries.concat())
}

/// Each level has a multiple of the one above it, so a document's number gives its parent and its site.
async fn fill_tree(rig: &Rig<'_>, sites: usize, [inspections, findings, comments]: [usize; 3]) -> Result<()> {
    let site = one_of(sites);
    generate(&collection(rig, "inspections"), 0..inspections, doc! { "site": &site }).await?;
    let fields = doc! { "site": &site, "inspection": one_of(inspections) };
    generate(&collection(rig, "findings"), 0..findings, fields).await?;
    generate(&collection(rig, "comments"), 0..comments, doc! { "site": site, "finding": one_of(findings) }).await?;
    generate(&collection(rig, "seats"), 0..sites, doc! { "person": "user0", "site": "$n" }).await
}

/// The official Node SDK downloads a tree. Its floor is the same rows with the site copied onto each.
pub async fn sdk_tree(rig: &mut Rig<'_>, size: Size) -> Result<Figures> {
    let inspections = size.of(2000).next_multiple_of(SITES);
    let levels = [inspections, 4 * inspections, 20 * inspections];
    let rows: usize = levels.iter().sum();
    fill_tree(rig, SITES, levels).await?;
    let mut first_sync = async |is_copied| {
        rig.streams = tree_stream(is_copied);
        rig.start().await?;
        // The second rules are active once devices have one bucket for each site.
        loop {
            let client = rig.connect("user0");
            client.synced().await?;
            if !is_copied || client.positions().len() == SITES {
                break;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        sdk_first_sync(&rig.server()?.url, rows).await
    };
    let ([cpu_ms, sync_ms, buckets], [floor_cpu_ms, ..]) = (first_sync(false).await?, first_sync(true).await?);
    Ok(Figures::from([
        ("rows", rows as f64),
        ("buckets", buckets),
        ("sync_ms", sync_ms),
        ("sdk_cpu_ms", cpu_ms),
        ("floor_sdk_cpu_ms", floor_cpu_ms),
        ("ratio", cpu_ms / floor_cpu_ms),
    ]))
}

/// The SDK's processor time and the time that has passed, in milliseconds, and its buckets.
async fn sdk_first_sync(url: &str, rows: usize) -> Result<[f64; 3]> {
    let folder = Folder::new()?;
    let mut command = Command::new("node");
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/first-sync.mjs")).arg(url).arg(token("user0")).arg(folder.path());
    let output = command.kill_on_drop(true).output().await.context("this case needs Node 24")?;
    ensure!(output.status.success(), "the SDK failed. Has `npm ci` run?\n{}", String::from_utf8_lossy(&output.stderr));
    let [synced, cpu_ms, sync_ms, buckets]: [f64; 4] = serde_json::from_slice(&output.stdout)?;
    ensure!(synced == rows as f64, "the SDK got {synced} of {rows} rows");
    Ok([cpu_ms, sync_ms, buckets])
}

/// One inspection goes to another site, with all that lies under it.
pub async fn subtree(rig: &mut Rig<'_>, size: Size) -> Result<Figures> {
    let findings = size.of(1000);
    let rows = 1 + 100 * findings;
    fill_tree(rig, 1, [1, findings, 99 * findings]).await?;
    collection(rig, "seats").insert_one(rawdoc! { "person": "heir", "site": 1 }).await?;
    rig.streams = tree_stream(false) + &stream("");
    rig.start_serving().await?;
    // The memory is that of the move, and not of the snapshot.
    rig.start_serving().await?;
    let heir = rig.connect("heir");
    heir.synced().await?;

    let from = Instant::now();
    collection(rig, "inspections").update_one(doc! {}, doc! { "$set": { "site": 1 } }).await?;
    let pauses = pauses(rig, || heir.puts() > 0).await?;
    let to = heir.catches_up().await?;
    ensure!(heir.ops() == rows, "got {} ops for {rows} rows", heir.ops());
    let figures =
        Figures::from([("rows", rows as f64), ("move_ms", ms(to - from)), ("rows_per_s", per_second(rows, from, to))]);
    Ok(figures.and(pauses).and(rig.footprint()?))
}

/// The same backlog goes into small groups and into large ones, which are its floor and its result.
pub async fn limit(rig: &mut Rig<'_>, size: Size) -> Result<Figures> {
    const GROUPS: usize = 4;
    let changes = size.of(50_000).max(GROUPS * LIMIT);
    let groups = [("small", 100), ("large", size.of(100_000).max(100))];
    for (name, rows) in groups {
        generate(&collection(rig, name), 0..GROUPS * rows, doc! { "room": one_of(GROUPS) }).await?;
    }
    let query = |(name, _)| format!("\n      - SELECT _id AS id, n FROM {name} ORDER BY n DESC LIMIT {LIMIT} BY room");
    rig.streams = format!("\n  latest:\n    auto_subscribe: true\n    queries:{}", groups.map(query).concat());
    rig.start().await?;
    let client = rig.connect("user0");
    client.synced().await?;
    ensure!(client.ops() == 2 * GROUPS * LIMIT, "got {} ops at first", client.ops());

    let mut results = Vec::new();
    for (name, rows) in groups {
        rig.stop().await;
        let backlog = GROUPS * rows..GROUPS * rows + changes;
        generate(&collection(rig, name), backlog, doc! { "room": one_of(GROUPS) }).await?;
        rig.nudge().await?;
        let earlier = client.ops();
        let from = rig.start().await?;
        results.push((per_second(changes, from, client.catches_up().await?), client.ops() - earlier));
    }
    let ((floor, _), (rate, ops)) = (results[0], results[1]);
    let figures = Figures::from([
        ("changes", changes as f64),
        ("changes_per_s", rate),
        ("floor_changes_per_s", floor),
        ("ratio", rate / floor),
        ("ops_sent", ops as f64),
    ]);
    Ok(figures.and(rig.footprint()?))
}
