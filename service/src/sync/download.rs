//! Stored segments to `data` lines.

use std::sync::OnceLock;

use bytes::Bytes;
use sakia_storage::{
    Error, OpId,
    segment::{Action, Checksum, Op, Stored},
};

use super::{
    budget::{self, Budget, Share},
    wire::{self, Format},
};

/// Clients expect no more in a line. A larger row travels alone.
const LINE_OPS: usize = 1000;
const LINE_BYTES: usize = 1 << 20;

/// Where a client stands in a bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    pub position: OpId,
    /// Its checksum there, if the server knows it.
    pub running: Option<Checksum>,
}

/// Lines, for one bucket after another.
#[derive(Default)]
pub struct Download {
    pub lines: Vec<Vec<u8>>,
    pub bytes: usize,
    pub ops: usize,
}

impl Download {
    /// Adds one bucket's ops after `from`, until the download holds `limit` bytes. `end` is the bucket's last op.
    pub fn add(
        &mut self,
        format: Format,
        name: &str,
        segments: &[Stored],
        from: Cursor,
        end: OpId,
        limit: usize,
    ) -> Result<Cursor, Error> {
        let decoded = segments.iter().map(Stored::decode).collect::<Result<Vec<_>, _>>()?;
        let (mut ops, mut running): (Vec<Op<'_>>, _) = (Vec::new(), from.running);
        for (decoded, stored) in decoded.iter().zip(segments) {
            ops.append(&mut decoded.ops(from.position, running)?);
            running = Some(stored.checksum);
        }
        let (mut rest, mut position) = (&ops[..], from.position);
        while !rest.is_empty() && self.bytes < limit {
            let (count, rows) = fitting(rest, LINE_BYTES.min(limit - self.bytes));
            let (ops, after) = (&rest[..count], position);
            (rest, position) = (&rest[count..], ops[count - 1].id);
            let line = wire::Data { bucket: name, after, has_more: position < end, ops }.encode(format);
            (self.bytes, self.ops) = (self.bytes + line.len(), self.ops + rows.max(1));
            self.lines.push(line);
        }
        Ok(Cursor { position, running: running.filter(|_| rest.is_empty()) })
    }
}

/// How many ops go into the next line, at least one, and how many of those are not MOVEs.
fn fitting(ops: &[Op<'_>], limit: usize) -> (usize, usize) {
    let (mut bytes, mut rows) = (0, 0);
    for (count, op) in ops.iter().enumerate().filter(|(_, op)| !matches!(op.action, Action::Move)) {
        bytes += wire::size(op);
        // One place is kept for the line's MOVE.
        if rows > 0 && (bytes > limit || rows == LINE_OPS - 1) {
            return (count, rows);
        }
        rows += 1;
    }
    (ops.len(), rows)
}

/// What a bucket gained between two checkpoints. It is read once, and encoded once for each format, however many
/// clients hold the bucket.
pub struct Tail {
    after: OpId,
    segments: Vec<Stored>,
    encoded: [OnceLock<Option<Encoded>>; 3],
    _share: Share,
}

pub struct Encoded {
    pub lines: Vec<Bytes>,
    pub ops: usize,
}

impl Tail {
    pub fn new(after: OpId, segments: Vec<Stored>, budget: &Budget) -> Option<Self> {
        let share = budget.try_take(segments.iter().map(|segment| segment.body.len() + 512).sum())?;
        Some(Self { after, segments, encoded: Default::default(), _share: share })
    }

    /// `None` sends the caller to storage, which also reports any damage.
    pub fn lines(&self, format: Format, name: &str, budget: &Budget) -> Option<&Encoded> {
        let encode = || {
            let (mut download, from) = (Download::default(), Cursor { position: self.after, running: None });
            download.add(format, name, &self.segments, from, self.segments.last()?.last_op, usize::MAX).ok()?;
            let share = budget.try_take(download.bytes)?;
            Some(Encoded { lines: budget::hold(download.lines, Some(share)), ops: download.ops })
        };
        self.encoded[format as usize].get_or_init(encode).as_ref()
    }
}
