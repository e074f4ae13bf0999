//! `sakia init`: the files of a new project.

mod command;
mod project;

pub use self::command::Args;
