//! `sakia start`: the service itself.

mod command;
mod cuts;
mod ports;
mod replication;
mod role;
mod service;

pub use self::command::Args;
pub use self::role::Role;
pub use self::service::serve;
