//! Decides when a stream that has brought nothing is worth a fence. No I/O.
//!
//! `mongos` holds an event back until every shard has passed it, and a fence brings that about. But a fence makes every
//! shard log a no-op, so an idle cluster should see few. That the cluster time has moved says little: the config server
//! logs a no-op each second, also where it is a shard, and other databases are written too. What tells is that a shard
//! has sent the router an event, which `$currentOp` shows as a count on that shard's cursor.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use crate::{Time, cluster::Deliveries};

/// A write moves the cluster time before a majority has it, and only then does its shard send it. So one move gets this
/// many looks, a poll apart. A slower write is found at the config server's next no-op.
const LOOKS_PER_MOVE: u32 = 3;
/// A fence runs this often anyway if the shards have logged something, which keeps the closed time near the present.
const FENCE_PERIOD: Duration = Duration::from_secs(10);

pub(super) struct IdleWatch {
    /// The cluster time that the latest looks are for.
    examined: Time,
    looks_left: u32,
    /// The events that each shard's cursor had sent when it was last listed. A look can miss a cursor.
    sent: HashMap<i64, i64>,
    fenced_at: Instant,
}

impl IdleWatch {
    pub fn new(now: Instant) -> Self {
        Self { examined: Time::default(), looks_left: 0, sent: HashMap::new(), fenced_at: now }
    }

    pub fn note_fence(&mut self, now: Instant) {
        self.fenced_at = now;
    }

    pub fn wants_look(&mut self, cluster_time: Time) -> bool {
        if cluster_time > self.examined {
            self.examined = cluster_time;
            self.looks_left = LOOKS_PER_MOVE;
        }
        self.looks_left > 0
    }

    /// Up to the cluster time `explained`, the last fence has accounted for what the shards have logged.
    pub fn wants_fence(&mut self, look: Deliveries, explained: Time, now: Instant) -> bool {
        let has_logged = look.logged > explained;
        self.looks_left = if has_logged { self.looks_left.saturating_sub(1) } else { 0 };
        let mut has_sent = false;
        for (cursor, count) in look.sent {
            has_sent |= self.sent.insert(cursor, count).unwrap_or(0) != count;
        }
        let cannot_tell = self.sent.is_empty();
        has_sent || has_logged && (cannot_tell || now - self.fenced_at >= FENCE_PERIOD)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXPLAINED: Time = Time(5);

    fn look(logged: u64, sent: &[(i64, i64)]) -> Deliveries {
        Deliveries { time: Time(logged), logged: Time(logged), sent: sent.into(), shards: Default::default() }
    }

    #[test]
    fn an_event_on_its_way_gets_a_fence_at_once_and_a_no_op_only_now_and_then() {
        let start = Instant::now();
        let mut watch = IdleWatch::new(start);
        for (what, second, look, expected) in [
            ("no cursor has ever been listed", 0, look(6, &[]), true),
            ("a no-op", 1, look(6, &[(1, 0), (2, 0)]), false),
            ("an event", 1, look(7, &[(1, 0), (2, 1)]), true),
            ("a look that misses the cursors", 2, look(8, &[]), false),
            ("the same event", 2, look(8, &[(1, 0), (2, 1)]), false),
            ("an event among the last fence's no-ops", 3, look(5, &[(1, 1), (2, 1)]), true),
            ("nothing for long", 10, look(5, &[(1, 1), (2, 1)]), false),
            ("a no-op after long", 10, look(9, &[(1, 1), (2, 1)]), true),
        ] {
            assert_eq!(watch.wants_fence(look, EXPLAINED, start + Duration::from_secs(second)), expected, "{what}");
        }
    }

    #[test]
    fn a_move_of_the_cluster_time_gets_several_looks_only_if_a_shard_has_logged_it() {
        let now = Instant::now();
        let mut watch = IdleWatch::new(now);
        for (cluster_time, logged, expected) in [(6, 5, 1), (7, 7, LOOKS_PER_MOVE), (7, 7, 0)] {
            let mut looks = 0;
            while watch.wants_look(Time(cluster_time)) {
                watch.wants_fence(look(logged, &[(1, 0)]), EXPLAINED, now);
                looks += 1;
            }
            assert_eq!(looks, expected);
        }
    }
}
