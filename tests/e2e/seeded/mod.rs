//! The whole system under a seeded mix of writes, deployments and faults, judged by an independent oracle.
//!
//! `SAKIA_SEEDS` names one seed, as `17`, or a range, as `0..200`. `SAKIA_BINARY` names another build to try.

mod oracle;
mod plan;
mod world;

use std::ops::Range;
use std::sync::Mutex;

use plan::Plan;

fn seeds() -> Range<u64> {
    let text = std::env::var("SAKIA_SEEDS").unwrap_or_else(|_| "0..6".into());
    let number = |text: &str| text.parse::<u64>().expect("SAKIA_SEEDS is a number or a range, as 17 or 0..200");
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

fn passes(seed: u64) -> bool {
    let run = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(world::run(Plan::of(seed)));
    };
    std::thread::Builder::new().name(format!("seed {seed}")).spawn(run).unwrap().join().is_ok()
}

#[test]
fn every_checkpoint_is_a_point_of_the_source_s_history() {
    assert!(!seeds().is_empty(), "SAKIA_SEEDS names no seed");
    let (waiting, failed) = (Mutex::new(seeds()), Mutex::new(vec![]));
    // A few failures say enough, and one that stalls takes long.
    let next = || waiting.lock().unwrap().next().filter(|_| failed.lock().unwrap().len() < 5);
    // A seed mostly waits, so more of them run at once than there are cores.
    let workers = std::thread::available_parallelism().map_or(2, |cores| cores.get().min(8) + 1);
    std::thread::scope(|scope| {
        for _ in 0..workers {
            scope.spawn(|| {
                for seed in std::iter::from_fn(next).filter(|seed| !passes(*seed)) {
                    failed.lock().unwrap().push(format!("SAKIA_SEEDS={seed} cargo test --workspace --test e2e seeded"));
                }
            });
        }
    });
    let failed = failed.into_inner().unwrap();
    assert!(failed.is_empty(), "replay the seeds that failed with\n{}", failed.join("\n"));
}
