//! `sakia init`: the files of a new project.

mod choose;
mod command;
mod project;

pub use self::command::Args;
