//! A sync service for offline-first apps: MongoDB to Postgres buckets to PowerSync client SDKs.

mod auth;
mod cli;
mod config;
mod error;
mod logging;
mod metrics;
mod rate;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main()
}
