//! A sync service for offline-first apps: MongoDB to Postgres buckets to PowerSync client SDKs.

mod auth;
mod cli;
mod config;
mod deployment;
mod error;
mod health;
mod http;
mod logging;
mod metrics;
mod rate;
mod replicator;
mod survey;
mod sync;
mod trouble;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main()
}
