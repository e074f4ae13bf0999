//! `sakia rules schema`: the client's schema, as source code.

mod command;
mod languages;
mod model;

pub use self::command::Args;
