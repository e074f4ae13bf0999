//! Everything that talks to MongoDB.

mod attempt;
mod fault;
mod read;
mod receipt;
mod rejections;
mod rights;
mod session;
mod unknown_errors;
mod upkeep;
mod uploader;
mod write;

pub use fault::Fault;
pub use rejections::RuleRefusals;
pub use rights::{Need, needs};
pub use uploader::Uploader;
