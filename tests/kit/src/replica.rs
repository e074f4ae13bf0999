//! What a device makes of the lines that it receives. Where an SDK would quietly download again, this objects.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

/// A row's table, id and subkey.
type Key = (String, String, String);

#[derive(Clone, Default)]
struct Bucket {
    after: i64,
    sum: u32,
    /// Shared with the checkpoints that were completed since it last changed.
    rows: Arc<BTreeMap<Key, (i64, Arc<Value>)>>,
}

/// A checkpoint whose checksums added up.
#[derive(Clone)]
pub struct Checkpoint {
    pub op_id: i64,
    pub write_checkpoint: Option<i64>,
    /// Set if it is partial.
    pub priority: Option<i64>,
    /// The index of its completion line.
    pub line: usize,
    buckets: BTreeMap<String, Bucket>,
}

impl Checkpoint {
    /// The visible rows, ordered by id. Of several copies the latest wins.
    pub fn rows(&self, table: &str) -> Vec<Value> {
        let copies = self.buckets.values().flat_map(|bucket| bucket.rows.iter());
        let mut copies: Vec<_> = copies.filter(|(key, _)| key.0 == table).collect();
        copies.sort_by_key(|(_, (op_id, _))| op_id);
        let rows: BTreeMap<_, _> = copies.into_iter().map(|(key, (_, row))| (&key.1, row)).collect();
        rows.into_values().map(|row| Value::clone(row)).collect()
    }

    /// How many entries of `table` the buckets hold, copies included.
    pub fn count(&self, table: &str) -> usize {
        self.buckets.values().flat_map(|bucket| bucket.rows.keys()).filter(|key| key.0 == table).count()
    }

    pub fn bucket_names(&self) -> Vec<String> {
        self.buckets.keys().cloned().collect()
    }
}

struct Target {
    op_id: i64,
    write_checkpoint: Option<i64>,
    /// Checksum and priority.
    buckets: BTreeMap<String, (u32, i64)>,
}

#[derive(Default)]
pub struct Replica {
    pub lines: Vec<Value>,
    pub checkpoints: Vec<Checkpoint>,
    pub partials: Vec<Checkpoint>,
    /// Expects storage to go back in time. Then, like an SDK, it drops a bucket that does not add up.
    pub heals: bool,
    /// How many buckets were dropped that way.
    pub healed: usize,
    buckets: BTreeMap<String, Bucket>,
    target: Option<Target>,
}

fn number(text: &Value) -> Result<i64> {
    text.as_str().and_then(|text| text.parse().ok()).with_context(|| format!("{text} is not a decimal string"))
}

fn text(value: &Value) -> Result<&str> {
    value.as_str().with_context(|| format!("{value} is not a string"))
}

fn list(value: &Value) -> Result<&Vec<Value>> {
    value.as_array().with_context(|| format!("{value} is not an array"))
}

fn checksum(value: &Value) -> Result<u32> {
    let is_valid = |sum: &f64| sum.fract() == 0.0 && (f64::from(i32::MIN)..=f64::from(u32::MAX)).contains(sum);
    Ok(value.as_f64().filter(is_valid).with_context(|| format!("{value} is not a checksum"))? as i64 as u32)
}

impl Replica {
    /// Begins a connection, and returns the request's `buckets`.
    pub fn resume(&mut self) -> Value {
        self.target = None;
        self.buckets.iter().map(|(name, bucket)| json!({ "name": name, "after": bucket.after.to_string() })).collect()
    }

    /// Every op received.
    pub fn ops(&self) -> impl Iterator<Item = &Value> {
        self.lines.iter().filter_map(|line| line["data"]["data"].as_array()).flatten()
    }

    /// Takes the next line. Returns whether the connection goes on, which it does unless a bucket must heal.
    pub fn apply(&mut self, line: Value) -> Result<bool> {
        let healed = self.healed;
        let result = self.handle(&line).with_context(|| format!("in the line {:.400}", line.to_string()));
        self.lines.push(line);
        result.map(|()| self.healed == healed)
    }

    fn handle(&mut self, line: &Value) -> Result<()> {
        let fields = line.as_object().filter(|fields| fields.len() == 1).context("a line has exactly one key")?;
        let (kind, body) = fields.iter().next().unwrap();
        match kind.as_str() {
            "token_expires_in" => ensure!(body.is_u64(), "the time left is not a whole number"),
            "checkpoint" => self.aim_at(body, BTreeMap::new(), &body["buckets"])?,
            "checkpoint_diff" => {
                let mut kept = self.target.as_ref().context("a diff before any checkpoint")?.buckets.clone();
                for name in list(&body["removed_buckets"])? {
                    kept.remove(text(name)?).context("removes a bucket that was not announced")?;
                }
                self.aim_at(body, kept, &body["updated_buckets"])?;
            }
            "data" => self.store(body)?,
            "partial_checkpoint_complete" => {
                self.complete(body, Some(body["priority"].as_i64().context("no priority")?))?;
            }
            "checkpoint_complete" => self.complete(body, None)?,
            _ => bail!("unknown kind of line"),
        }
        Ok(())
    }

    fn aim_at(&mut self, body: &Value, mut buckets: BTreeMap<String, (u32, i64)>, updates: &Value) -> Result<()> {
        let op_id = number(&body["last_op_id"])?;
        let earlier = self.target.as_ref().map_or(0, |target| target.op_id);
        ensure!(op_id >= earlier || self.heals, "the checkpoint went back from {earlier}");
        for bucket in list(updates)? {
            let state = (checksum(&bucket["checksum"])?, bucket["priority"].as_i64().context("no priority")?);
            buckets.insert(text(&bucket["bucket"])?.into(), state);
        }
        self.buckets.retain(|name, _| buckets.contains_key(name));
        let write_checkpoint = body.get("write_checkpoint").map(number).transpose()?;
        self.target = Some(Target { op_id, write_checkpoint, buckets });
        Ok(())
    }

    fn store(&mut self, body: &Value) -> Result<()> {
        let target = self.target.as_ref().context("data before any checkpoint")?;
        let name = text(&body["bucket"])?;
        ensure!(target.buckets.contains_key(name), "data for a bucket outside the checkpoint");
        let bucket = self.buckets.entry(name.into()).or_default();
        let rows = Arc::make_mut(&mut bucket.rows);
        for op in list(&body["data"])? {
            let op_id = number(&op["op_id"])?;
            ensure!(op_id > bucket.after, "op {op_id} does not follow op {}", bucket.after);
            ensure!(op_id <= target.op_id, "op {op_id} lies beyond checkpoint {}", target.op_id);
            bucket.after = op_id;
            let key = || -> Result<Key> {
                Ok((text(&op["object_type"])?.into(), text(&op["object_id"])?.into(), op["subkey"].to_string()))
            };
            match text(&op["op"])? {
                "PUT" => {
                    let mut row = op["data"].as_str().map_or_else(|| Ok(op["data"].clone()), serde_json::from_str)?;
                    row.as_object_mut().context("a row is not an object")?.insert("id".into(), op["object_id"].clone());
                    rows.insert(key()?, (op_id, Arc::new(row)));
                }
                "REMOVE" => drop(rows.remove(&key()?)),
                "MOVE" => {}
                "CLEAR" => {
                    rows.clear();
                    bucket.sum = 0;
                }
                other => bail!("unknown op {other}"),
            }
            bucket.sum = bucket.sum.wrapping_add(checksum(&op["checksum"])?);
        }
        Ok(())
    }

    fn complete(&mut self, body: &Value, priority: Option<i64>) -> Result<()> {
        let target = self.target.as_ref().context("a completion before any checkpoint")?;
        ensure!(number(&body["last_op_id"])? == target.op_id, "completes a checkpoint that was not announced");
        let covered = target.buckets.iter().filter(|(_, (_, own))| priority.is_none_or(|bound| *own <= bound));
        let healed = self.healed;
        let mut buckets = BTreeMap::new();
        for (name, (sum, _)) in covered {
            let bucket = self.buckets.get(name).cloned().unwrap_or_default();
            ensure!(bucket.after <= target.op_id || self.heals, "{name} is ahead of the checkpoint");
            if bucket.sum != *sum {
                ensure!(self.heals, "the checksums of {name} do not add up");
                self.buckets.remove(name);
                self.healed += 1;
            }
            buckets.insert(name.clone(), Bucket { after: target.op_id, ..bucket });
        }
        if self.healed == healed {
            self.buckets.extend(buckets.clone());
            let (op_id, write_checkpoint) = (target.op_id, target.write_checkpoint);
            let completed = if priority.is_some() { &mut self.partials } else { &mut self.checkpoints };
            completed.push(Checkpoint { op_id, write_checkpoint, priority, line: self.lines.len(), buckets });
        }
        Ok(())
    }
}

/// Compares two sets of rows. Order does not matter, and a null column equals a missing one.
pub fn same_rows(actual: &[Value], expected: &[Value]) -> Result<()> {
    fn by_id(rows: &[Value]) -> BTreeMap<&str, BTreeMap<&String, &Value>> {
        let columns = |row| Value::as_object(row).unwrap().iter().filter(|(_, value)| !value.is_null()).collect();
        rows.iter().map(|row| (row["id"].as_str().expect("a row's id is text"), columns(row))).collect()
    }
    let (actual, expected) = (by_id(actual), by_id(expected));
    let wrong: BTreeSet<_> =
        actual.keys().chain(expected.keys()).filter(|id| actual.get(*id) != expected.get(*id)).collect();
    let show = |row: Option<_>| format!("{:.300}", json!(row).to_string());
    let examples = wrong
        .iter()
        .take(5)
        .map(|id| format!("\n  has {}, expected {}", show(actual.get(*id)), show(expected.get(*id))));
    ensure!(
        wrong.is_empty(),
        "{} rows differ (has {}, expected {}){}",
        wrong.len(),
        actual.len(),
        expected.len(),
        examples.collect::<String>()
    );
    Ok(())
}
