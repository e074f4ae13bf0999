//! What operators and commands read.

mod inspector;
mod ledger;
mod server;
mod status;

pub use inspector::Inspector;
pub use server::ServerFacts;
pub use status::{BucketSize, Sizes, Status};
