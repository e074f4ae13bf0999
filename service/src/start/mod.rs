//! Starting and running the parts of one process.

mod ports;
mod replication;
mod retry;
mod role;
mod service;

pub use self::replication::InvalidRules;
pub use self::role::Role;
pub use self::service::{connect, serve};
