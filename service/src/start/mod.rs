//! Starting and running the parts of one process.

mod cuts;
mod ports;
mod replication;
mod role;
mod service;

pub use self::replication::InvalidRules;
pub use self::role::Role;
pub use self::service::{connect, serve};
