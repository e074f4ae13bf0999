//! Random histories, compacted at random moments and cut short at random steps. A client at any position that it can
//! hold must end with the right rows and the right checksum.

use std::collections::BTreeMap;

use proptest::{prelude::*, test_runner::RngSeed};

use super::{Job, Outline, Totals};
use crate::{
    format::segment::{Action, BucketState, Builder, Checksum, Op, RowId, RowKey, Segment, Stored},
    ids::{BucketKey, OpId, ViewId},
};

#[derive(Clone, Debug)]
enum Event {
    /// Rows to write, with the size of their data, or to remove.
    Commit(Vec<(u8, Option<usize>)>),
    /// Raises the horizon to this many checkpoints ago, and crashes after this many runs.
    Compact(usize, usize),
}

fn event() -> impl Strategy<Value = Event> {
    // Large rows make segments that are not merged, and jobs of several runs.
    let size = prop_oneof![6 => Just(20), 1 => Just(40_000), 1 => Just(300_000)];
    let write = (0..12u8, proptest::option::weighted(0.6, size));
    prop_oneof![
        4 => proptest::collection::vec(write, 1..8).prop_map(Event::Commit),
        1 => (0..4usize, prop_oneof![0..3usize, Just(usize::MAX)]).prop_map(|(age, runs)| Event::Compact(age, runs)),
    ]
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Client {
    position: OpId,
    checksum: Checksum,
    /// Each row's op id and size.
    rows: BTreeMap<u8, (OpId, usize)>,
}

impl Client {
    fn apply(&mut self, op: &Op) {
        assert!(op.id > self.position);
        (self.position, self.checksum) = (op.id, op.advance(self.checksum));
        match op.action {
            Action::Put(row, data) => drop(self.rows.insert(row.document[0], (op.id, data.len()))),
            Action::Remove(row) => drop(self.rows.remove(&row.document[0])),
            Action::Clear(_) => self.rows.clear(),
            Action::Move => {}
        }
    }
}

#[derive(Default)]
struct World {
    segments: Vec<Segment>,
    horizon: OpId,
    checkpoints: Vec<OpId>,
    /// It has seen every op as it was written.
    truth: Client,
    /// Stopped at some op, or at a checkpoint.
    clients: Vec<Client>,
}

impl World {
    fn commit(&mut self, writes: &[(u8, Option<usize>)]) {
        let state = self.segments.last().map_or(BucketState::default(), |segment| segment.state);
        let mut builder = Builder::new(BucketKey::new(ViewId(1), "[]"), state, true);
        for (row, size) in writes {
            let superseded = self.truth.rows.get(row).map(|(op, _)| *op);
            let (key, data) =
                (RowKey { document: &[*row], table: b"t", id: RowId::Text(b"i") }, vec![b'x'; size.unwrap_or(0)]);
            let action = match (size, superseded) {
                (Some(_), _) => Action::Put(key, &data),
                (None, Some(_)) => Action::Remove(key),
                (None, None) => continue,
            };
            // Other buckets take the ids between.
            let op = Op { id: OpId(self.truth.position.0 + 3), action };
            builder.push(&op, superseded);
            self.truth.apply(&op);
            self.clients.push(self.truth.clone());
        }
        self.segments.extend(builder.finish());
        self.checkpoints.push(self.truth.position.next());
        self.clients.push(Client { position: self.truth.position.next(), ..self.truth.clone() });
    }

    fn compact(&mut self, age: usize, runs: usize) {
        self.horizon = self.horizon.max(self.checkpoints.iter().rev().nth(age).copied().unwrap_or_default());
        let below = self.segments.iter().filter(|segment| segment.state.last_op <= self.horizon);
        let outlines =
            below.map(|one| Outline { state: one.state, tally: one.tally, supersedes: one.supersedes.clone() });
        let mut job = Job::new(BucketKey::new(ViewId(1), "[]"), outlines.collect());
        for _ in 0..runs {
            let Some(run) = job.next_run() else { break };
            let within = self.segments.iter().filter(|segment| (run.first..=run.last).contains(&segment.state.last_op));
            let rewrite = job.rewrite(run.clone(), &within.map(Stored::from).collect::<Vec<_>>()).unwrap();
            self.segments.retain(|segment| !(rewrite.run.first..=rewrite.run.last).contains(&segment.state.last_op));
            self.segments.extend(rewrite.segments);
            self.segments.sort_by_key(|segment| segment.state.last_op);
        }
        let Totals { puts, removes, moves } = job.totals();
        let is_wasteful = removes > (puts / 2).max(4) || moves > puts * 32 + 4096;
        if let Some(through) = job.last_garbage().filter(|_| is_wasteful && job.is_done()) {
            let pinned = self.truth.rows.iter().filter(|(_, (op, _))| *op <= through);
            self.commit(&pinned.map(|(row, (_, size))| (*row, Some(*size))).collect::<Vec<_>>());
        }
    }

    /// Also leaves a new client halfway through the compacted history. Returns the ops that a new client is sent.
    fn check(&mut self) -> usize {
        let decoded: Vec<_> = self.segments.iter().map(|segment| Stored::from(segment).decode().unwrap()).collect();
        let (mut ops, mut running) = (Vec::new(), Checksum::default());
        for (decoded, segment) in decoded.iter().zip(&self.segments) {
            ops.extend(decoded.ops(OpId::ZERO, Some(running)).unwrap());
            running = segment.state.checksum;
        }
        let mut halfway = Client::default();
        ops[..ops.len() / 2].iter().for_each(|op| halfway.apply(op));
        self.clients.extend([Client::default(), halfway]);
        for held in &self.clients {
            let mut client = held.clone();
            ops.iter().filter(|op| op.id > held.position).for_each(|op| client.apply(op));
            assert_eq!(
                (client.checksum, &client.rows),
                (self.truth.checksum, &self.truth.rows),
                "from {}",
                held.position
            );
        }
        ops.iter().filter(|op| !matches!(op.action, Action::Move)).count()
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), cases: 128, ..ProptestConfig::default() })]

    #[test]
    fn clients_converge_from_every_position(events in proptest::collection::vec(event(), 1..60)) {
        let mut world = World::default();
        for event in events {
            match event {
                Event::Commit(writes) => world.commit(&writes),
                Event::Compact(age, runs) => {
                    world.compact(age, runs);
                    world.check();
                }
            }
        }
        world.compact(0, usize::MAX);
        world.compact(0, usize::MAX);
        let (sent, live) = (world.check(), world.truth.rows.len());
        prop_assert!(sent <= live + live.max(4) + 1, "{sent} ops for {live} rows");
        let stored: i32 = world.segments.iter().map(|segment| segment.tally.puts).sum();
        prop_assert_eq!(stored as usize, live, "superseded data is left");
    }
}
