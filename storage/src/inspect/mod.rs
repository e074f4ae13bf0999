//! What operators and commands read.

mod inspector;
mod ledger;
mod status;

pub use inspector::Inspector;
pub use status::{BucketSize, ServerFacts, Sizes, Status};
