//! A sync service for offline-first apps: MongoDB to Postgres buckets to PowerSync client SDKs.

mod cli;
mod config;
mod logging;
mod metrics;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main()
}
