//! What each path answers.

pub mod admin;
pub mod console;
pub mod probes;
pub mod stream;
pub mod upload;
pub mod write_checkpoint;
