//! The whole system under a seeded mix of writes, deployments and faults, judged by an independent oracle.

mod oracle;
mod plan;
mod seeds;
mod uploads;
mod world;

#[test]
fn every_checkpoint_is_a_point_of_the_source_s_history() {
    seeds::run_each("seeded::every_checkpoint", 0..6, async |seed| world::run(plan::Plan::of(seed)).await);
}
