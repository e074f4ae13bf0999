//! A sync service for offline-first apps: MongoDB to Postgres buckets to PowerSync client SDKs.

mod auth;
mod base;
mod cli;
mod config;
mod deploy;
mod devices;
mod http;
mod observe;
mod replicator;
mod sync;
mod trace;
mod uploads;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main()
}
