//! What buckets have gained lately, read once and encoded once for each format and compression, however many clients hold them.
//!
//! The newest push out the oldest. Clients hold only ids, and read from storage when they come too late.

use std::{
    collections::VecDeque,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use sakia_storage::{OpId, Served, segment::Stored};

use super::budget::{Budget, SMALL_BYTES, hold};
use crate::protocol::compress::WireLine;
use crate::protocol::download::{Cursor, Download, Hidden, Wanted, Wire};

const CACHE_BYTES: usize = 24 << 20;
/// Only a client that has stalled comes later.
const LIFETIME: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TailId(pub(super) u64);

/// What one bucket gained between two checkpoints.
pub struct Tail {
    after: OpId,
    segments: Vec<Served>,
    /// Of the segments, before compression.
    bytes: usize,
    /// By format, then by encoding.
    encoded: [[OnceLock<Option<Encoded>>; 3]; 3],
}

pub struct Encoded {
    pub lines: Vec<WireLine>,
    pub ops: usize,
}

impl Tail {
    pub fn new(after: OpId, segments: Vec<Served>, bytes: usize) -> Self {
        Self { after, segments, bytes, encoded: Default::default() }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn segments(&self) -> impl Iterator<Item = &Stored> + Clone {
        self.segments.iter().map(|segment| &segment.stored)
    }

    pub fn supersedes(&self) -> impl Iterator<Item = OpId> {
        self.segments.iter().flat_map(|segment| &segment.supersedes).copied()
    }

    /// Whether it replaces or removes a row that an earlier tail put, from `first` on.
    pub fn supersedes_since(&self, first: &Self) -> bool {
        self.supersedes().any(|put| put > first.after && put <= self.after)
    }

    /// For a client whose checkpoint replaces none of its rows. `None` sends the caller to storage, which also reports
    /// any damage.
    pub fn encoded(&self, wire: Wire, name: &str, budget: &Budget) -> Option<&Encoded> {
        let encoding = wire.encoding.map_or(0, |encoding| 1 + encoding as usize);
        self.encoded[wire.format as usize][encoding].get_or_init(|| self.encode(wire, name, budget)).as_ref()
    }

    fn encode(&self, wire: Wire, name: &str, budget: &Budget) -> Option<Encoded> {
        let mut superseded: Vec<OpId> = self.supersedes().collect();
        superseded.sort_unstable();
        let wanted = Wanted {
            name,
            from: Cursor { position: self.after, running: None },
            end: self.segments.last()?.stored.last_op,
            hidden: Hidden { superseded: &superseded, ..Hidden::default() },
        };
        let mut download = Download::new(wire.format, usize::MAX);
        download.add(&wanted, self.segments()).ok()?;
        download.compress(wire.encoding);
        // Lines outlive the tail while a client has yet to take them.
        let share = if download.bytes() > SMALL_BYTES { Some(budget.try_take(download.bytes())?) } else { None };
        Some(Encoded { ops: download.ops(), lines: hold(download.into_lines(), share) })
    }

    /// The segments, and about what their lines take.
    fn weight(&self) -> usize {
        3 * self.bytes + 1024
    }
}

#[derive(Default)]
pub struct Tails {
    /// Oldest first, each with when it came.
    queue: VecDeque<(Arc<Tail>, Instant)>,
    first_id: u64,
    weight: usize,
}

impl Tails {
    pub fn push(&mut self, tail: Tail, now: Instant) -> TailId {
        let id = TailId(self.first_id + self.queue.len() as u64);
        self.weight += tail.weight();
        self.queue.push_back((Arc::new(tail), now));
        self.evict(now);
        id
    }

    /// All of them, or `None`.
    pub fn get(&self, ids: &[TailId]) -> Option<Vec<Arc<Tail>>> {
        let find = |id: &TailId| self.queue.get(id.0.checked_sub(self.first_id)? as usize);
        ids.iter().map(|id| find(id).map(|(tail, _)| tail.clone())).collect()
    }

    pub fn evict(&mut self, now: Instant) {
        while let Some((tail, _)) = self.queue.pop_front_if(|(_, at)| self.weight > CACHE_BYTES || now > *at + LIFETIME)
        {
            self.weight -= tail.weight();
            self.first_id += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_leave_for_room_or_by_age_whoever_has_their_ids() {
        let start = Instant::now();
        let mut tails = Tails::default();
        let ids = [0; 3].map(|_| tails.push(Tail::new(OpId::ZERO, Vec::new(), CACHE_BYTES / 7), start));
        assert!(tails.get(&ids).is_none());
        assert_eq!(tails.get(&ids[1..]).unwrap().len(), 2);
        tails.evict(start + LIFETIME * 2);
        assert!(tails.get(&ids[2..]).is_none());
        assert_eq!(tails.weight, 0);
    }
}
