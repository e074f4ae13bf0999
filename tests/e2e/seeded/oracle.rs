//! What a client may see, worked out from the writes that the test made. It shares no code with the service.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use sakia_testkit::{Checkpoint, Replica};
use serde_json::{Value, json};

pub const SYNCED: [&str; 3] = ["notices", "todos", "items"];

/// Every collection has these fields.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fields {
    /// Unique to the write, so that a row tells which one it came from.
    pub n: i32,
    pub person: i32,
    pub list: i32,
    pub is_open: bool,
}

/// A collection and an `_id`.
pub type Key = (&'static str, i32);
pub type Source = BTreeMap<Key, Fields>;

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub only_open_todos: bool,
    /// Members reach the items of their list's child lists, in place of its own.
    pub is_nested: bool,
    pub notices_first: bool,
}

impl Rules {
    pub fn text(self) -> String {
        let priority = if self.notices_first { 1 } else { 3 };
        let open = if self.only_open_todos { "AND is_open" } else { "" };
        let mut lists = "SELECT list FROM members WHERE person = auth.parameter('person')".to_owned();
        if self.is_nested {
            lists = format!("SELECT _id FROM lists WHERE list IN ({lists})");
        }
        format!(
            "
config:
  edition: 3
streams:
  notices:
    auto_subscribe: true
    priority: {priority}
    query: SELECT _id AS id, n FROM notices
  todos:
    auto_subscribe: true
    query: SELECT _id AS id, n FROM todos WHERE person = auth.parameter('person') {open}
  items:
    auto_subscribe: true
    query: SELECT _id AS id, n FROM items WHERE list IN ({lists})
"
        )
    }

    /// Whether the memberships in `source` let `person` see such a document.
    fn admit(self, source: &Source, person: i32, table: &str, document: &Fields) -> bool {
        let is_member =
            |list| source.iter().any(|(key, seat)| key.0 == "members" && seat.person == person && seat.list == list);
        match table {
            "notices" => true,
            "todos" => document.person == person && (document.is_open || !self.only_open_todos),
            _ if self.is_nested => source.get(&("lists", document.list)).is_some_and(|child| is_member(child.list)),
            _ => is_member(document.list),
        }
    }

    fn select(self, source: &Source, person: i32, table: &str) -> Vec<Value> {
        let admitted =
            source.iter().filter(|(key, fields)| key.0 == table && self.admit(source, person, table, fields));
        let mut rows: Vec<Value> =
            admitted.map(|((_, id), fields)| json!({ "id": id.to_string(), "n": fields.n })).collect();
        rows.sort_by_key(|row| row["id"].as_str().map(String::from));
        rows
    }
}

/// Each state that the source has been in, called a point, and each deployment that was asked for.
pub struct History {
    pub points: Vec<Source>,
    pub deployments: Vec<Rules>,
    /// What transactions that are stored in pieces wrote, even if they wrote over it, and the point that they led to.
    pub pieces: Vec<(usize, (Key, Fields))>,
}

/// Follows one client.
#[derive(Default)]
pub struct Oracle {
    pub person: i32,
    /// Each write checkpoint's number, and the point at which it was requested.
    pub write_checkpoints: Vec<(i64, usize)>,
    /// The earliest point and deployment that explain what the client has completed. It may never fall behind them.
    point: usize,
    deployment: usize,
    judged_lines: usize,
}

impl Oracle {
    /// Judges the lines that have arrived. Called before each write, so a line cannot be explained by a later one.
    pub fn judge(&mut self, history: &History, replica: &Replica) -> Result<()> {
        for (index, line) in replica.lines.iter().enumerate().skip(self.judged_lines) {
            for op in line["data"]["data"].as_array().into_iter().flatten().filter(|op| op["op"] == "PUT") {
                self.judge_row(history, op).with_context(|| format!("no right to {op}"))?;
            }
            if let Some(partial) = replica.partials.iter().find(|partial| partial.line == index) {
                self.explain(history, partial, &["notices"], self.point)?;
            }
            if let Some(checkpoint) = replica.checkpoints.iter().find(|checkpoint| checkpoint.line == index) {
                self.judge_checkpoint(history, checkpoint)?;
            }
        }
        self.judged_lines = replica.lines.len();
        Ok(())
    }

    /// A bucket comes with its history, so an old version is fine if the client was entitled to it at a later point.
    fn judge_row(&self, history: &History, op: &Value) -> Result<()> {
        let row: Value = serde_json::from_str(op["data"].as_str().context("no data")?)?;
        let is_row = |(key, fields): &(&Key, &Fields)| {
            op["object_type"] == key.0 && row == json!({ "id": key.1, "n": fields.n })
        };
        let mut points = history.points.iter().enumerate();
        let mut pieces = history.pieces.iter().map(|(point, (key, fields))| (*point, (key, fields)));
        let (born, (key, fields)) = points
            .find_map(|(point, source)| Some((point, source.iter().find(is_row)?)))
            .or_else(|| pieces.find(|(_, version)| is_row(version)))
            .context("never written")?;
        let admits = |rules: &Rules| {
            history.points[born.max(self.point)..].iter().any(|source| rules.admit(source, self.person, key.0, fields))
        };
        ensure!(history.deployments[self.deployment..].iter().any(admits), "{fields:?} of point {born}");
        Ok(())
    }

    fn judge_checkpoint(&mut self, history: &History, checkpoint: &Checkpoint) -> Result<()> {
        self.explain(history, checkpoint, &SYNCED, 0).context("a checkpoint matches no point of the history")?;
        self.explain(history, checkpoint, &SYNCED, self.point).context("a checkpoint went back in time")?;
        let acknowledged =
            self.write_checkpoints.iter().filter(|(number, _)| Some(*number) <= checkpoint.write_checkpoint);
        let earliest = acknowledged.map(|(_, point)| *point).fold(self.point, usize::max);
        (self.point, self.deployment) =
            self.explain(history, checkpoint, &SYNCED, earliest).context("a write checkpoint came early")?;
        Ok(())
    }

    /// The earliest point from `earliest` on, and the earliest deployment, that select the checkpoint's rows.
    fn explain(
        &self,
        history: &History,
        checkpoint: &Checkpoint,
        tables: &[&str],
        earliest: usize,
    ) -> Result<(usize, usize)> {
        let rows: Vec<Vec<Value>> = tables.iter().map(|table| checkpoint.rows(table)).collect();
        let deployments = self.deployment..history.deployments.len();
        let candidates =
            (earliest..history.points.len()).flat_map(|point| deployments.clone().map(move |rules| (point, rules)));
        let matches = candidates.filter(|&(point, rules)| {
            let select = |table| history.deployments[rules].select(&history.points[point], self.person, table);
            tables.iter().zip(&rows).all(|(table, rows)| select(table) == *rows)
        });
        matches.reduce(|a, b| (a.0.min(b.0), a.1.min(b.1))).with_context(|| {
            format!(
                "person {} has {tables:?} = {} in line {}, looking from point {earliest}",
                self.person,
                json!(rows),
                checkpoint.line
            )
        })
    }

    /// Whether the checkpoint shows the newest point under the newest rules.
    pub fn is_current(&self, history: &History, checkpoint: &Checkpoint) -> bool {
        let (source, rules) = (history.points.last().unwrap(), history.deployments.last().unwrap());
        SYNCED.iter().all(|table| rules.select(source, self.person, table) == checkpoint.rows(table))
    }
}
