//! Everything that talks to MongoDB.

mod attempt;
mod erase;
mod fault;
mod indexes;
mod lock;
mod read;
mod receipt;
mod rejections;
mod rights;
mod session;
mod turns;
mod unknown_errors;
mod upkeep;
mod uploader;
mod write;

pub use erase::{Erased, Reach};
pub use fault::Fault;
pub use indexes::MissingIndex;
pub use rejections::RuleRefusals;
pub use rights::{Need, needs};
pub use uploader::Uploader;
