//! Judges each line that one client receives.

use anyhow::{Context, Result, bail, ensure};
use sakia_testkit::{Checkpoint, Replica};
use serde_json::Value;

use super::documents::Key;
use super::history::{History, Moment};
use super::rules::{Row, Rows, SYNCED};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Compaction {
    /// It runs all the time, and may append a live row again.
    Eager,
    /// It never runs, so a row that a client holds has no reason to arrive again.
    Off,
}

struct WriteCheckpoint {
    number: i64,
    requested_at_point: usize,
}

pub struct Oracle {
    person: i32,
    compaction: Compaction,
    write_checkpoints: Vec<WriteCheckpoint>,
    /// The earliest moment that explains what the client has completed. It may never fall behind that.
    reached: Moment,
    /// The rows of its last complete checkpoint.
    held: Rows,
    /// The rows that were sent for the checkpoint that was announced last.
    sent: Rows,
    judged_lines: usize,
}

impl Oracle {
    pub fn new(person: i32, compaction: Compaction) -> Self {
        Self {
            person,
            compaction,
            write_checkpoints: vec![],
            reached: Moment::default(),
            held: Rows::new(),
            sent: Rows::new(),
            judged_lines: 0,
        }
    }

    pub fn expect_write_checkpoint(&mut self, number: i64, history: &History) {
        self.write_checkpoints.push(WriteCheckpoint { number, requested_at_point: history.newest_point() });
    }

    /// Whether the client's rows are those of `moment`, or of a later one.
    pub fn has_reached(&self, history: &History, moment: Moment) -> bool {
        history.moments(moment).into_iter().any(|moment| history.select(moment, self.person) == self.held)
    }

    /// Judges the lines that have arrived. Called before each write, so a line cannot be explained by a later one.
    pub fn judge(&mut self, history: &History, replica: &Replica) -> Result<()> {
        ensure!(self.reached.deployment <= history.present().deployment, "a cancelled deployment was served");
        for (index, line) in replica.lines.iter().enumerate().skip(self.judged_lines) {
            let completed = |checkpoints: &[Checkpoint]| checkpoints.iter().rfind(|one| one.line == index).cloned();
            let verdict = if let Some(ops) = line["data"]["data"].as_array() {
                self.judge_ops(history, ops)
            } else if let Some(partial) = completed(&replica.partials) {
                self.judge_partial(history, &partial)
            } else if let Some(checkpoint) = completed(&replica.checkpoints) {
                self.judge_checkpoint(history, &checkpoint)
            } else {
                if line.get("checkpoint").or(line.get("checkpoint_diff")).is_some() {
                    self.sent.clear();
                }
                Ok(())
            };
            verdict
                .with_context(|| format!("person {}, past {:?}, in line {index}: {line}", self.person, self.reached))?;
        }
        self.judged_lines = replica.lines.len();
        Ok(())
    }

    /// Also for a checkpoint that never completes, one moment has to explain every row that was sent.
    fn judge_ops(&mut self, history: &History, ops: &[Value]) -> Result<()> {
        for op in ops.iter().filter(|op| op["op"] == "PUT") {
            let table = SYNCED.into_iter().find(|table| op["object_type"] == *table).context("an unknown table")?;
            let key = key_of(table, &op["object_id"])?;
            let row = row_of(&serde_json::from_str(op["data"].as_str().context("no data")?)?)?;
            ensure!(self.sent.insert(key, row).is_none(), "{key:?} was sent twice for one checkpoint");
            ensure!(!self.is_needless(history, key, row), "{key:?} was sent again though it has not changed");
        }
        let explains = |moment| includes(&history.select(moment, self.person), &self.sent);
        let is_explained = history.moments(self.reached).into_iter().any(explains);
        ensure!(is_explained, "a row is replaced, deleted or not the client's to read, among {:?}", self.sent);
        Ok(())
    }

    /// Whether the client holds the row, and no write, edit of the rules or passing of time has touched it or moved one
    /// of its ancestors since.
    fn is_needless(&self, history: &History, key: Key, row: Row) -> bool {
        let is_same = |moment| {
            history.select(moment, self.person).get(&key) == Some(&row)
                && history.lineage(moment, key) == history.lineage(self.reached, key)
        };
        self.compaction == Compaction::Off
            && self.held.get(&key) == Some(&row)
            && !history.has_rebuilt(self.reached, key.0)
            && history.moments(self.reached).into_iter().all(is_same)
    }

    fn judge_partial(&self, history: &History, partial: &Checkpoint) -> Result<()> {
        let rows = rows_of(partial, &["notices"])?;
        let explains = |moment| history.select(moment, self.person).into_iter().filter(|(key, _)| key.0 == "notices");
        let is_explained = history.moments(self.reached).into_iter().any(|moment| explains(moment).eq(rows.clone()));
        ensure!(is_explained, "a partial checkpoint matches no moment: {rows:?}");
        Ok(())
    }

    fn judge_checkpoint(&mut self, history: &History, checkpoint: &Checkpoint) -> Result<()> {
        let rows = rows_of(checkpoint, &SYNCED)?;
        ensure!(includes(&rows, &self.sent), "a version that the checkpoint lacks was sent, among {:?}", self.sent);
        let explain = |earliest| {
            let moments = history.moments(earliest).into_iter();
            moments.filter(|moment| history.select(*moment, self.person) == rows).reduce(Moment::meet)
        };
        let acknowledged = self.write_checkpoints.iter().filter(|one| Some(one.number) <= checkpoint.write_checkpoint);
        let point = acknowledged.map(|one| one.requested_at_point).fold(self.reached.point, usize::max);
        let Some(reached) = explain(Moment { point, ..self.reached }) else {
            ensure!(explain(self.reached).is_none(), "a write checkpoint of point {point} came early");
            if let Some(moment) = explain(Moment::default()) {
                bail!("a checkpoint went back to {moment:?}");
            }
            bail!("a checkpoint matches no moment. {}", self.nearest(history, &rows));
        };
        self.reached = reached;
        self.held = rows;
        Ok(())
    }

    /// Says how the rows differ from the moment that is most like them.
    fn nearest(&self, history: &History, rows: &Rows) -> String {
        let lacking = |all: &Rows, some: &Rows| -> Rows {
            all.iter().filter(|(key, row)| some.get(key) != Some(row)).map(|(key, row)| (*key, *row)).collect()
        };
        let compare = |moment| {
            let expected = history.select(moment, self.person);
            let missing = lacking(&expected, rows);
            let extra = lacking(rows, &expected);
            (missing.len() + extra.len(), format!("Beside {moment:?} it lacks {missing:?} and has {extra:?}"))
        };
        history.moments(self.reached).into_iter().map(compare).min().unwrap_or_default().1
    }
}

fn includes(all: &Rows, some: &Rows) -> bool {
    some.iter().all(|(key, row)| all.get(key) == Some(row))
}

fn key_of(table: &'static str, id: &Value) -> Result<Key> {
    Ok((table, id.as_str().context("an id is not text")?.parse()?))
}

fn row_of(columns: &Value) -> Result<Row> {
    let is_known = |name: &String| ["id", "n", "tag"].contains(&name.as_str());
    ensure!(columns.as_object().is_some_and(|row| row.keys().all(is_known)), "{columns} has other columns");
    let number = |name: &str| columns[name].as_i64().map(|number| number as i32);
    Ok(Row { n: number("n").context("no n")?, tag: number("tag") })
}

fn rows_of(checkpoint: &Checkpoint, tables: &[&'static str]) -> Result<Rows> {
    let mut rows = Rows::new();
    for table in tables {
        let visible = checkpoint.rows(table);
        ensure!(visible.len() == checkpoint.count(table), "a row of {table} is in two buckets");
        for row in visible {
            rows.insert(key_of(table, &row["id"])?, row_of(&row)?);
        }
    }
    Ok(rows)
}
