//! `sakia dev`: the service on loopback, following a rule file as it is edited.

mod command;
mod private_postgres;
mod saves;
mod secrets;

pub use self::command::Args;
