//! Stored segments to `data` lines. Every op that a client gets passes through here.

use std::ops::Range;

use bytes::Bytes;
use sakia_storage::{
    Error, OpId,
    segment::{Action, Checksum, Op, Stored},
};

use super::{
    compress::{Encoding, WireLine},
    data::{self, Data},
    line::Format,
};

/// Clients expect no more in a line. A larger row travels alone.
const LINE_OPS: usize = 1000;
const LINE_BYTES: usize = 1 << 20;
/// The lines that are compressed ahead. Shorter ones shrink more together, and a longer one would hold up its thread.
const COMPRESSED_LINE_BYTES: Range<usize> = 16 << 10..2 * LINE_BYTES;

/// How a client wants its lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Wire {
    pub format: Format,
    pub encoding: Option<Encoding>,
}

/// Where a client stands in a bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    pub position: OpId,
    /// Its checksum there, if the server knows it.
    pub running: Option<Checksum>,
}

/// The ops that a client is sent as MOVEs, which keep the checksum and tell it nothing.
#[derive(Clone, Copy, Default)]
pub struct Hidden<'a> {
    /// Sorted. The PUTs that are replaced or removed at the client's checkpoint.
    pub superseded: &'a [OpId],
    /// A client that began with an empty bucket at this checkpoint never got the rows that were removed up to it.
    pub removes_through: OpId,
}

impl Hidden<'_> {
    fn covers(&self, op: &Op<'_>) -> bool {
        match op.action {
            Action::Put(..) => self.superseded.binary_search(&op.id).is_ok(),
            Action::Remove(_) => op.id <= self.removes_through,
            Action::Move | Action::Clear(_) => false,
        }
    }
}

/// What one client lacks of one bucket.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub name: &'a str,
    pub from: Cursor,
    /// The bucket's last op at the client's checkpoint.
    pub end: OpId,
    pub hidden: Hidden<'a>,
}

/// Lines, for one bucket after another.
pub struct Download {
    format: Format,
    bytes_max: usize,
    lines: Vec<WireLine>,
    /// Before compression.
    bytes: usize,
    ops: usize,
}

impl Download {
    pub fn new(format: Format, bytes_max: usize) -> Self {
        Self { format, bytes_max, lines: Vec::new(), bytes: 0, ops: 0 }
    }

    /// Adds one bucket's ops until the download is full, and returns where that leaves the client.
    pub fn add<'s>(
        &mut self,
        wanted: &Wanted<'_>,
        segments: impl Iterator<Item = &'s Stored> + Clone,
    ) -> Result<Cursor, Error> {
        let decoded = segments.clone().map(Stored::decode).collect::<Result<Vec<_>, _>>()?;
        let mut ops: Vec<Op<'_>> = Vec::new();
        let mut running = wanted.from.running;
        for (decoded, stored) in decoded.iter().zip(segments) {
            ops.append(&mut decoded.ops(wanted.from.position, running)?);
            running = Some(stored.checksum);
        }
        for op in ops.iter_mut().filter(|op| wanted.hidden.covers(op)) {
            op.action = Action::Move;
        }

        let mut rest = &ops[..];
        let mut position = wanted.from.position;
        while !rest.is_empty() && !self.is_full() {
            let (ops, later) = rest.split_at(fitting(rest, LINE_BYTES.min(self.bytes_max - self.bytes)));
            let last = ops[ops.len() - 1].id;
            let line =
                Data { bucket: wanted.name, after: position, has_more: last < wanted.end, ops }.encode(self.format);
            self.bytes += line.len();
            self.ops += ops.iter().filter(|op| !is_move(op)).count().max(1);
            self.lines.push(Bytes::from(line).into());
            position = last;
            rest = later;
        }
        Ok(Cursor { position, running: running.filter(|_| rest.is_empty()) })
    }

    pub fn append(&mut self, other: &Self) {
        self.lines.extend_from_slice(&other.lines);
        self.bytes += other.bytes;
        self.ops += other.ops;
    }

    /// Compresses the lines that are worth it, so that those who share them need not.
    pub fn compress(&mut self, encoding: Option<Encoding>) {
        let Some(encoding) = encoding else { return };
        for line in self.lines.iter_mut().filter(|line| COMPRESSED_LINE_BYTES.contains(&line.size())) {
            *line = line.clone().compress(encoding);
        }
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= self.bytes_max
    }

    /// The memory that its lines take.
    pub fn bytes(&self) -> usize {
        self.lines.iter().map(WireLine::size).sum()
    }

    pub fn ops(&self) -> usize {
        self.ops
    }

    pub fn into_lines(self) -> Vec<WireLine> {
        self.lines
    }
}

fn is_move(op: &Op<'_>) -> bool {
    matches!(op.action, Action::Move)
}

/// How many ops go into the next line: one at least.
fn fitting(ops: &[Op<'_>], bytes_max: usize) -> usize {
    let mut bytes = 0;
    let others = ops.iter().enumerate().filter(|(_, op)| !is_move(op));
    for (rows, (count, op)) in others.enumerate() {
        bytes += data::size(op);
        // One place is kept for the line's MOVE.
        if rows > 0 && (bytes > bytes_max || rows == LINE_OPS - 1) {
            return count;
        }
    }
    ops.len()
}

#[cfg(test)]
mod tests {
    use sakia_storage::{
        BucketKey, ViewId,
        segment::{BucketState, Builder, RowId, RowKey},
    };
    use serde_json::Value;

    use super::*;

    #[test]
    fn hidden_ops_become_one_move_and_the_checksum_stays() {
        let row = RowKey { document: b"\0\0\0\x01a", table: b"todos", id: RowId::Text(b"a") };
        let mut builder = Builder::new(BucketKey::new(ViewId(1), "[]"), BucketState::default(), true);
        for (id, action) in (1..).zip([Action::Put(row, b"{}"), Action::Remove(row), Action::Put(row, b"{}")]) {
            builder.push(&Op { id: OpId(id), action }, None);
        }
        let stored = Stored::from(&builder.finish()[0]);

        for (superseded, removes_through, expected) in [
            (vec![], 0, "1 PUT, 2 REMOVE, 3 PUT"),
            (vec![OpId(1)], 1, "1 MOVE, 2 REMOVE, 3 PUT"),
            (vec![OpId(1)], 2, "2 MOVE, 3 PUT"),
            (vec![OpId(1), OpId(3)], 0, "2 REMOVE, 3 MOVE"),
        ] {
            let hidden = Hidden { superseded: &superseded, removes_through: OpId(removes_through) };
            let from = Cursor { position: OpId::ZERO, running: Some(Checksum(0)) };
            let mut download = Download::new(Format::Json, usize::MAX);
            let cursor = download.add(&Wanted { name: "b", from, end: OpId(3), hidden }, [&stored].into_iter());
            assert_eq!(cursor.unwrap(), Cursor { position: OpId(3), running: Some(stored.checksum) });

            let line: Value = serde_json::from_slice(&download.into_lines()[0].bytes).unwrap();
            let ops = line["data"]["data"].as_array().unwrap();
            let told: Vec<_> = ops.iter().map(|op| format!("{} {}", op["op_id"], op["op"]).replace('"', "")).collect();
            assert_eq!(told.join(", "), expected);
            let sum: u64 = ops.iter().map(|op| op["checksum"].as_u64().unwrap()).sum();
            assert_eq!(Checksum(sum as u32), stored.checksum);
        }
    }
}
