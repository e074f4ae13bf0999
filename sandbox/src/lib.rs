//! Private MongoDB and Postgres servers for the sakia demo and tests.
//!
//! Servers listen on loopback only. They and their data are gone once their owner is dropped or the owning process
//! ends, however it ends. No type here holds a connection, so a server can be shared between Tokio runtimes.

mod certificates;
mod install;
mod mongo;
mod port;
mod postgres;
mod process;
mod sample;
mod server;

pub use certificates::Certificates;
pub use install::install;
pub use mongo::{Mongo, MongoOptions};
pub use port::Port;
pub use postgres::{Postgres, PostgresOptions};
pub use process::{Folder, Process};
pub use rustix::process::Signal;
pub use sample::Sample;
pub use server::{Backup, Server};

/// 128 random bits as hex.
fn secret() -> std::io::Result<String> {
    let mut bytes = [0; 16];
    std::io::Read::read_exact(&mut std::fs::File::open("/dev/urandom")?, &mut bytes)?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}
