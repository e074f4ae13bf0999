//! The whole system under a seeded mix of writes, deployments and faults, judged by an independent oracle.
//!
//! `plan` turns a seed into steps, and `world` takes them on the `fleet` and the `source`. What the test did is its
//! `history`, from which `rules` works out what a client may see. The `oracle` holds each line against that.

mod cluster;
mod documents;
mod fleet;
mod history;
mod oracle;
mod plan;
mod rules;
mod seeds;
mod source;
mod step;
mod uploads;
mod world;

#[test]
fn every_checkpoint_is_a_point_of_the_source_s_history() {
    let topology = seeds::topology();
    seeds::run_each("seeded::every_checkpoint", 0..10, async |seed| world::run(plan::Plan::of(seed, topology)).await);
}
