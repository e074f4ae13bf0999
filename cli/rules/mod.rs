//! `sakia rules`: write sync rules, then deploy them as one migrates a schema.

mod check;
mod command;
mod convert;
mod deploy;
mod fix;
mod history;
mod impact;
mod plan;
mod preview;
mod report;
mod request;
mod schema;
mod steps;
mod table;
mod test;
mod typos;
mod upload;
mod watch;
mod write_steps;

pub use command::Command;
pub use history::describe_errors;
pub use report::{accept, render};
