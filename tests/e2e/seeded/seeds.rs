//! Runs a scenario for many seeds at once. `SAKIA_SEEDS` names one seed, as `17`, or a range, as `0..200`.
//!
//! `SAKIA_SEEDS_ON=cluster` makes the source a sharded cluster, and `read-replica` gives one API process a replica of
//! Postgres.

use std::ops::Range;

use parking_lot::Mutex;
use sakia_testkit::Topology;

/// A few failures say enough, and one that stalls takes long.
const FAILURES_MAX: usize = 5;

/// `filter` picks the calling test on the command line. `usual` are the seeds when `SAKIA_SEEDS` is not set.
pub fn run_each(filter: &str, usual: Range<u64>, scenario: impl AsyncFn(u64) + Sync) {
    let seeds = std::env::var("SAKIA_SEEDS").map_or(usual, |text| parse(&text));
    assert!(!seeds.is_empty(), "SAKIA_SEEDS names no seed");
    let waiting = Mutex::new(seeds);
    let failed = Mutex::new(vec![]);
    let next = || waiting.lock().next().filter(|_| failed.lock().len() < FAILURES_MAX);
    std::thread::scope(|scope| {
        for _ in 0..workers() {
            scope.spawn(|| {
                for seed in std::iter::from_fn(next).filter(|seed| !passes(*seed, &scenario)) {
                    failed.lock().push(format!("SAKIA_SEEDS={seed} cargo test --workspace --test e2e {filter}"));
                }
            });
        }
    });
    let failed = failed.into_inner();
    assert!(failed.is_empty(), "replay the seeds that failed with\n{}", failed.join("\n"));
}

pub fn topology() -> Topology {
    match std::env::var("SAKIA_SEEDS_ON").as_deref() {
        Err(_) | Ok("read-replica") => Topology::ReplicaSet,
        Ok("cluster") => Topology::Sharded,
        Ok(other) => panic!("SAKIA_SEEDS_ON is `cluster`, `read-replica` or not set, but not {other:?}"),
    }
}

pub fn has_read_replica() -> bool {
    std::env::var("SAKIA_SEEDS_ON").is_ok_and(|on| on == "read-replica")
}

fn parse(text: &str) -> Range<u64> {
    let number = |text: &str| text.parse::<u64>().expect("SAKIA_SEEDS is a number or a range, as 17 or 0..200");
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(text)..number(text) + 1,
    }
}

/// A seed mostly waits, so more of them run at once than there are cores.
fn workers() -> usize {
    match std::env::var("SAKIA_WORKERS") {
        Ok(text) => text.parse::<std::num::NonZeroUsize>().expect("SAKIA_WORKERS is a number above 0").get(),
        Err(_) => std::thread::available_parallelism().map_or(2, |cores| (cores.get() * 2).min(8)),
    }
}

fn passes(seed: u64, scenario: &(impl AsyncFn(u64) + Sync)) -> bool {
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(scenario(seed));
    };
    let thread = std::thread::Builder::new().name(format!("seed {seed}"));
    std::thread::scope(|scope| thread.spawn_scoped(scope, run).unwrap().join().is_ok())
}
