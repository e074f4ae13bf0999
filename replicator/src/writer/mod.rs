//! Everything that is written to storage passes through here.

mod batch;
mod heads;
mod pipeline;

pub use batch::Batch;
pub use pipeline::{Progress, Writer};
