//! `sakia demo`: a whole deployment on private databases, gone again when the command ends.

mod client;
mod command;
mod processes;

pub use self::command::Args;
